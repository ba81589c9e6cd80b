// The point between two values, rounded once. exact/interpolation.py does the same on a CPU.
#pragma once
#include "exact/rounding.cuh"

constexpr u32 INVALID = 128;  // as in exact/status.py

// Plus or minus amount * 2^exponent.
struct Number {
  static constexpr int INFINITE = 1 << 20;
  bool negative;
  u64 amount;
  int exponent;

  INLINE bool is_infinite() const { return exponent == INFINITE; }

  INLINE Big as_big(Arena& arena) const {
    const Big size = arena.from(amount, exponent);
    return negative ? -size : size;
  }
};

// As in exact/formats.py.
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

// Writes a + weight (b - a), where a <= b and the weight is not zero unless they are equal.
OUTLINE u32 write_between(Slot slot, Number a, Number b, double weight) {
  if (a.is_infinite() && b.is_infinite() && a.negative != b.negative)
    return slot.write_missing() | INVALID;
  if (a.is_infinite()) return slot.write_infinite(a.negative);
  if (b.is_infinite()) return slot.write_infinite(b.negative);
  if (b.negative && !b.amount && !a.amount) return slot.write_units(true, 0, slot.finest());

  // Three numbers of 3 digits; a gap of up to 67; its product, 70; and a sum that may reach 34 lower.
  constexpr int CAPACITY = 256;
  u32 space[CAPACITY];
  Arena arena = {space, CAPACITY};
  const Big start = a.as_big(arena), gap = arena.add(b.as_big(arena), -start);
  return round_big(slot, arena.add(start, arena.multiply(arena.from(weight), gap)));
}
