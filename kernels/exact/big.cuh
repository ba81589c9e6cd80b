// Signed numbers of any length, for the few exact steps between the sums and the rounding.
#pragma once
#include "exact/accumulators.cuh"

// The sum of digit[k] * 2^(32 (base + k)). The first and last digits are not zero.
struct Big {
  const u32* digit;
  int size, base;
  bool negative;

  INLINE int end() const { return base + size; }
  INLINE u32 at(int place) const { return u32(place - base) < u32(size) ? digit[place - base] : 0; }
  INLINE i64 signed_at(int place) const { return negative ? -i64(at(place)) : i64(at(place)); }
  INLINE int sign() const { return !size ? 0 : negative ? -1 : 1; }
  INLINE Big operator-() const { return {digit, size, base, !negative}; }
};

// The part of a full accumulator, not yet carried, that may be nonzero.
struct LimbRange {
  const i64* limb;
  int first, end;
};

// Makes Bigs in a fixed space. Once that is `exhausted`, its results are meaningless.
struct Arena {
  u32* space;
  int capacity, used;
  bool exhausted;

  template <int DIGITS> INLINE Big from(const Window<DIGITS>& window) {
    u32* const digit = allocate(DIGITS);
    if (!digit || window.lost()) return fail();
    UNROLL for (int k = 0; k < DIGITS; ++k) digit[k] = window.digit[k];
    return from_complement(digit, DIGITS, window.base - ORIGIN);
  }

  OUTLINE Big from(const LimbRange& range) {
    const int size = larger(range.end - range.first, 0) + 2;
    u32* const digit = allocate(size);
    if (!digit) return fail();
    i64 carry = 0;
    for (int k = 0; k < size; ++k) {
      if (k < size - 2) carry += range.limb[range.first + k];
      digit[k] = u32(carry), carry >>= 32;
    }
    return from_complement(digit, size, range.first - ORIGIN);
  }

  // amount * 2^exponent
  OUTLINE Big from(u64 amount, int exponent) {
    u32* const digit = allocate(3);
    if (!digit) return fail();
    const u64 upper = amount >> (32 - (exponent & 31));
    digit[0] = u32(amount) << (exponent & 31), digit[1] = u32(upper), digit[2] = upper >> 32;
    return trimmed({digit, 3, exponent >> 5, false});
  }

  INLINE Big from(double x) {
    int exponent;
    const double fraction = frexp(fabs(x), &exponent);
    const Big size = from(u64(fraction * power_of_two(53)), exponent - 53);
    return x < 0 ? -size : size;
  }

  OUTLINE Big add(Big a, Big b) {
    if (!a.size || !b.size) return a.size ? a : b;
    const int base = smaller(a.base, b.base), size = larger(a.end(), b.end()) + 1 - base;
    u32* const digit = allocate(size);
    if (!digit) return fail();
    i64 carry = 0;
    ROLLED for (int k = 0; k < size; ++k) {
      carry += a.signed_at(base + k) + b.signed_at(base + k);
      digit[k] = u32(carry), carry >>= 32;
    }
    return from_complement(digit, size, base);
  }

  OUTLINE Big multiply(Big a, Big b) {
    u32* const digit = allocate(a.size + b.size);
    if (!digit) return fail();
    ROLLED for (int k = 0; k < b.size; ++k) digit[k] = 0;
    ROLLED for (int i = 0; i < a.size; ++i) {
      u64 carry = 0;
      ROLLED for (int k = 0; k < b.size; ++k) {
        carry += u64(a.digit[i]) * b.digit[k] + digit[i + k];
        digit[i + k] = u32(carry), carry >>= 32;
      }
      digit[i + b.size] = u32(carry);
    }
    return trimmed({digit, a.size + b.size, a.base + b.base, a.negative != b.negative});
  }

 private:
  INLINE u32* allocate(int size) {
    if (used + size > capacity) return nullptr;
    used += size;
    return space + used - size;
  }

  INLINE Big fail() {
    exhausted = true;
    return {};
  }

  static INLINE Big trimmed(Big x) {
    ROLLED while (x.size && !x.digit[x.size - 1]) --x.size;
    ROLLED while (x.size && !x.digit[0]) ++x.digit, ++x.base, --x.size;
    return x;
  }

  static INLINE Big from_complement(u32* digit, int size, int base) {
    const bool negative = digit[size - 1] >> 31;
    if (negative) {
      u64 carry = 1;
      for (int k = 0; k < size; ++k) carry += ~digit[k], digit[k] = u32(carry), carry >>= 32;
    }
    return trimmed({digit, size, base, negative});
  }
};
