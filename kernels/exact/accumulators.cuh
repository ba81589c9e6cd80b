// The two forms of an exact sum. As in arithmetic/grid.py, limb k weighs 2^(32 (k - ORIGIN)).
//
// Both take `add(amount, exponent)`, which adds amount * 2^exponent for |amount| < 2^52, and
// `add_large`, for any amount. They tell through `agree_max` and `agree_min` which threads must use
// the same exponents.
#pragma once
#include "warp.cuh"

// amount * 2^exponent as three digits from limb `first` up. The last one carries the sign.
struct Placed {
  int first;
  u32 low, middle;
  int high;

  INLINE Placed(i64 amount, int exponent) : first(ORIGIN + (exponent >> 5)) {
    const int shift = exponent & 31;
    const i64 upper = amount >> (32 - shift);
    low = u32(amount) << shift, middle = u32(upper), high = int(upper >> 32);
  }
};

// Every limb of the grid, as a warp's own i64 in shared memory. It holds any sum. An addition
// changes a limb by less than 2^32, so a limb takes 2^31 of them before it must carry.
struct WarpLimbs {
  i64* limb;

  static INLINE u32 agree_max(u32 x) { return warp_max(x); }
  static INLINE u32 agree_min(u32 x) { return warp_min(x); }

  // All lanes call this together, with one exponent.
  INLINE void add(i64 amount, int exponent) {
    constexpr int HALF = 26;  // 32 halves of 26 bits fit the 32-bit warp sum
    const u32 low = warp_sum(u32(amount) & ((1u << HALF) - 1));
    const int high = warp_sum(u32(amount >> HALF));
    const Placed placed(i64(high) * (1 << HALF) + low, exponent);
    // Only lane k % 32 ever touches limb k, so no barrier is needed. Nor are atomics, which
    // are slow for 64 bits of shared memory.
    const int digit = (lane_id() - placed.first) & (WARP - 1);
    const i64 change = digit == 2 ? i64(placed.high) : i64(digit ? placed.middle : placed.low);
    if (digit < 3) limb[placed.first + digit] += change;
  }

  INLINE void add_large(i64 amount, int exponent) {
    add(u32(amount), exponent), add(amount >> 32, exponent + 32);
  }
};

// DIGITS limbs from `base` up, in two's complement, in one thread's registers. A sum that outgrows
// them is lost, and its output is done again with WarpLimbs.
template <int DIGITS> struct Window {
  int base;
  u32 digit[DIGITS];

  static INLINE u32 agree_max(u32 x) { return x; }
  static INLINE u32 agree_min(u32 x) { return x; }

  INLINE bool lost() const { return base < 0; }

  INLINE void add(i64 amount, int exponent) {
    if (!amount) return;
    const Placed placed(amount, exponent);
    Window other = {placed.first, {placed.low, placed.middle, u32(placed.high)}};
    UNROLL for (int k = 3; k < DIGITS; ++k) other.digit[k] = placed.high >> 31;
    add_nonzero(other);
  }

  INLINE void add_large(i64 amount, int exponent) { add(amount, exponent); }

  INLINE void merge(const Window& other) {
    if (other.lost()) base = -1;
    else if (!other.is_zero()) add_nonzero(other);
  }

  // What it has for this limb of the grid. Its last digit carries the sign.
  INLINE i64 at(int limb) const {
    const int k = limb - base;
    return u32(k) >= DIGITS ? 0 : k == DIGITS - 1 ? i64(int(digit[k])) : i64(digit[k]);
  }

  // Moves the sum to a full accumulator. A window may reach past the grid, but only with its sign.
  INLINE void pour_into(i64* limbs) {
    i64 carry = 0;
    ROLLED for (int k = base; k < smaller(base + DIGITS + 1, LIMBS); ++k) {
      carry += at(k);
      limbs[k] += int(carry);
      carry = (carry - int(carry)) >> 32;
    }
    *this = {};
  }

 private:
  INLINE bool is_zero() const {
    u32 any = 0;
    UNROLL for (int k = 0; k < DIGITS; ++k) any |= digit[k];
    return !any;
  }

  // Moves the window down to start at `to`, unless that pushes a digit out of the top.
  INLINE bool lower(int to) {
    ROLLED for (; base > to; --base) {
      if (int(digit[DIGITS - 1]) != int(digit[DIGITS - 2]) >> 31) return false;
      UNROLL for (int k = DIGITS - 1; k > 0; --k) digit[k] = digit[k - 1];
      digit[0] = 0;
    }
    return true;
  }

  INLINE void add_nonzero(Window other) {
    if (lost()) return;
    if (base != other.base) {
      if (is_zero()) base = other.base;
      if (!lower(other.base) || !other.lower(base)) {
        base = -1;
        return;
      }
    }
    u64 carry = 0;
    UNROLL for (int k = 0; k < DIGITS - 1; ++k) {
      carry += u64(digit[k]) + other.digit[k];
      digit[k] = u32(carry), carry >>= 32;
    }
    const i64 top = i64(carry) + int(digit[DIGITS - 1]) + int(other.digit[DIGITS - 1]);
    digit[DIGITS - 1] = u32(top);
    if (top != int(top)) base = -1;
  }
};
