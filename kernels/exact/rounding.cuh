// Rounds exact values once, to nearest with ties to even. A CPU has arithmetic/rounding.py.
#pragma once
#include "exact/big.cuh"
#include "exact/pair.cuh"
#include "output.cuh"

// Writes (bits + a little, if `more`) * 2^(top - 63). The top bit of `bits` is set.
INLINE u32 round_bits(const Slot& slot, bool negative, u64 bits, bool more, int top) {
  const int place = slot.quantum(top), dropped = place - (top - 63);
  if (dropped < 0) return slot.write_overflow(negative);
  if (dropped > 64) return slot.write_units(negative, 0, place);
  const u64 units = dropped == 64 ? 0 : bits >> dropped,
            rest = dropped ? bits << (64 - dropped) : 0;
  const bool up = rest > SIGN || (rest == SIGN && (more || units & 1));
  return slot.write_units(negative, units + up, place);
}

// Writes a number below 2^(32 end), given its top three digits and whether there are `more`. It
// must be whole if the slot is not a float.
INLINE u32 round_digits(const Slot& slot, bool negative, u32 first, u32 second, u32 third,
                        bool more, int end) {
  if (!first) return slot.write_bits(0);
  const u64 upper = u64(first) << 32 | second;
  const int spare = __clzll(upper);
  const u64 lower = u64(third) << spare;
  return round_bits(slot, negative, upper << spare | lower >> 32, more || u32(lower),
                    32 * end - 1 - spare);
}

INLINE u32 round_big(const Slot& slot, const Big& x) {
  const int end = x.end();
  return round_digits(slot, x.negative, x.at(end - 1), x.at(end - 2), x.at(end - 3), x.size > 3,
                      end);
}

// A window's size, from its first digit that is not zero. It stays in registers, as a Big does not:
// with short rows, rounding is much of the work.
template <int COUNT> struct Leading {
  u32 digit[COUNT] = {}, more = 0;
  int end = 0;  // as a Big's
  bool negative;

  template <int DIGITS> INLINE explicit Leading(const Window<DIGITS>& x) {
    const u32 sign = int(x.digit[DIGITS - 1]) >> 31;
    u32 size[COUNT + DIGITS] = {}, below = 0;
    u64 carry = sign & 1;
    UNROLL for (int k = 0; k < DIGITS; ++k) {
      carry += x.digit[k] ^ sign;
      size[COUNT + k] = u32(carry), carry >>= 32, below |= size[k];
      if (!size[COUNT + k]) continue;
      UNROLL for (int j = 0; j < COUNT; ++j) digit[j] = size[COUNT + k - j];
      more = below, end = k + 1;
    }
    negative = sign, end += x.base - ORIGIN;
  }
};

template <int DIGITS> INLINE u32 round_window(const Slot& slot, const Window<DIGITS>& x) {
  const Leading<3> top(x);
  return round_digits(slot, top.negative, top.digit[0], top.digit[1], top.digit[2], top.more,
                      top.end);
}

// Writes x / divisor to a float, by long division. Four digits leave a quotient of 65 bits or more.
template <int DIGITS>
INLINE u32 round_quotient(const Slot& slot, const Window<DIGITS>& x, u32 divisor) {
  Leading<4> top(x);
  const double inverse = 1.0 / divisor;
  u64 rest = 0;
  UNROLL for (u32& digit : top.digit) {
    rest = rest << 32 | digit;
    // The product is off by less than 2^-19, so this is the digit or one less.
    digit = u32(fma(double(rest), inverse, -0x1p-10));
    rest -= u64(digit) * divisor;
    if (rest >= divisor) ++digit, rest -= divisor;
  }
  const u32* const d = top.digit;
  const bool more = top.more || rest, full = d[0];
  return round_digits(slot, top.negative, full ? d[0] : d[1], full ? d[1] : d[2],
                      full ? d[2] : d[3], more || (full && d[3]), top.end - !full);
}

INLINE u32 round_double(const Slot& slot, double x) {
  const bool negative = bit_cast<i64>(x) < 0;
  if (x == 0) return slot.write_units(negative, 0, slot.finest());
  if (x - x != 0) return slot.write_infinite(negative);
  int exponent;
  const u64 bits = u64(frexp(fabs(x), &exponent) * power_of_two(64));
  return round_bits(slot, negative, bits, false, exponent - 1);
}

// Writes a value known to be estimate * 2^scale within a relative 2^-90, for a positive estimate.
// That decides the rounding unless the value is close to (units + 1/2) * 2^place. Then
// `side(units, place)` gives the sign of their exact difference.
template <class Side>
INLINE u32 round_estimate(const Slot& slot, bool negative, Pair estimate, int scale, Side side) {
  int top;
  const bool just_below = frexp(estimate.high, &top) == 0.5 && estimate.low < 0;
  top += scale - 1 - just_below;
  const int place = slot.quantum(top);
  if (top - place > 63) return slot.write_overflow(negative);
  if (top - place < -2) return slot.write_units(negative, 0, place);

  // Halving keeps 2^64, less a little, within the conversion's range.
  const Pair scaled = estimate.scaled(power_of_two(scale - place));
  const double pairs = floor(scaled.high / 2), rest = (scaled.high - 2 * pairs) + scaled.low;
  const u64 units = 2 * u64(pairs) + u64(i64(floor(rest)));
  const double excess = rest - floor(rest) - 0.5;
  const int sign = fabs(excess) > power_of_two(-20) ? (excess > 0 ? 1 : -1) : side(units, place);
  const bool up = sign > 0 || (sign == 0 && units & 1);
  return up && units == ~0ull ? slot.write_overflow(negative)
                              : slot.write_units(negative, units + up, place);
}

// |x| / 2^(32 x.end()), from its first 97 bits or more.
INLINE Pair leading(const Big& x) {
  Pair total = {};
  UNROLL for (int k = 4; k > 0; --k)
    total = total + Pair{x.at(x.end() - k) * power_of_two(-32 * k), 0};
  return total;
}

// Writes top / bottom, or its square root. `bottom` is positive.
OUTLINE u32 round_ratio(Slot slot, Big top, Big bottom, bool root, Arena& arena) {
  if (!top.size || arena.exhausted) return slot.write_bits(0);
  const bool negative = top.negative;
  const Pair ratio = leading(top) / leading(bottom);
  const int scale = (root ? 16 : 32) * (top.end() - bottom.end());
  return round_estimate(
      slot, negative, root ? ratio.root() : ratio, scale, [&](u64 units, int place) {
        Big middle = arena.add(arena.from(units, place), arena.from(1, place - 1));
        if (root) middle = arena.multiply(middle, middle);
        return arena.add(negative ? -top : top, -arena.multiply(middle, bottom)).sign();
      });
}
