// The point between two values, rounded once. arithmetic/interpolation.py does the same on a CPU.
#pragma once
#include "exact/rounding.cuh"

// Plus or minus amount * 2^exponent.
struct Number {
  static constexpr int INFINITE = 1 << 20;
  bool negative;
  u64 amount;
  int exponent;

  INLINE bool is_infinite() const { return exponent == INFINITE; }

  INLINE i64 in_units(int unit) const {
    const i64 size = i64(amount << (exponent - unit));
    return negative ? -size : size;
  }

  INLINE Big as_big(Arena& arena) const {
    const Big size = arena.from(amount, exponent);
    return negative ? -size : size;
  }
};

// As in arithmetic/formats.py.
struct Format {
  enum { FLOAT, SIGNED, UNSIGNED, TIME };
  int kind, width, precision, finest;

  INLINE Number read(u64 bits) const {
    const u64 sign = 1ull << (width - 1);
    const bool negative = kind != UNSIGNED && bits & sign;
    if (kind != FLOAT) return {negative, negative ? 2 * sign - bits : bits, 0};
    const u64 size = bits & ~sign, hidden = 1ull << (precision - 1);
    const int field = int(size >> (precision - 1));
    const int exponent = size == sign - hidden ? Number::INFINITE : finest + larger(field - 1, 0);
    return {negative, (size & (hidden - 1)) | (field ? hidden : 0), exponent};
  }
};

// Whether both are 62-bit multiples of one unit, as most neighbours are, and not both zero.
INLINE bool fits_words(const Number& a, const Number& b, double weight) {
  const int spread = larger(a.exponent, b.exponent) - smaller(a.exponent, b.exponent);
  const u64 either = a.amount | b.amount;
  if (spread > 62 || a.is_infinite() || (weight > 0 && weight < power_of_two(-12))) return false;
  return either && !(either >> (62 - spread));
}

// In fixed point, with one word on each side of the point. It stays in registers, as Bigs do not.
INLINE u32 write_between_words(const Slot& slot, const Number& a, const Number& b, double weight) {
  int unit = smaller(a.exponent, b.exponent);
  const u64 start = a.in_units(unit), gap = b.in_units(unit) - start;
  const u64 share = u64(weight * power_of_two(64));
  u64 high = start + __umul64hi(gap, share), low = gap * share;
  const bool negative = i64(high) < 0;
  if (negative) high = ~high + !low, low = 0 - low;
  if (!high) high = low, low = 0, unit -= 64;
  if (!high) return slot.write_bits(0);
  const int spare = __clzll(high);
  const u64 bits = high << spare | low >> 1 >> (63 - spare);
  return round_bits(slot, negative, bits, low << spare != 0, unit + 63 - spare);
}

OUTLINE u32 write_between_any(Slot slot, Number a, Number b, double weight) {
  if (a.is_infinite() && b.is_infinite() && a.negative != b.negative)
    return slot.write_missing() | INVALID;
  if (a.is_infinite()) return slot.write_infinite(a.negative);
  if (b.is_infinite()) return slot.write_infinite(b.negative);
  if (b.negative && !b.amount && !a.amount) return slot.write_units(true, 0, slot.finest());

  // In digits: three numbers of 3, two products of 6, and sums of up to 40 and 104. Taking b - a
  // first would need more than the 1 KiB of stack that a GPU sets aside for each thread.
  constexpr int CAPACITY = 168;
  u32 space[CAPACITY];
  Arena arena = {space, CAPACITY};
  const Big start = a.as_big(arena), share = arena.from(weight);
  const Big rest = arena.add(start, -arena.multiply(share, start));
  return round_big(slot, arena.add(rest, arena.multiply(share, b.as_big(arena))));
}

// Writes a + weight (b - a), where a <= b and the weight is not zero unless they are equal.
INLINE u32 write_between(const Slot& slot, const Number& a, const Number& b, double weight) {
  return fits_words(a, b, weight) ? write_between_words(slot, a, b, weight)
                                  : write_between_any(slot, a, b, weight);
}
