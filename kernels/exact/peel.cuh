// Adds a tile's values, and their squares, to accumulators with no rounding at all.
//
// Adding 1.5 * 2^(unit + 52) rounds a value to a multiple of 2^unit, and the low bits of the result
// count those multiples. What the rounding left over is exact, and goes to the next level down.
// Needs --fmad=false. Each add_tile returns the Special flags of the values that it left out.
#pragma once
#include "elements.cuh"

enum Special : u32 { HAS_NAN = 1, HAS_PLUS_INFINITY = 2, HAS_MINUS_INFINITY = 4 };

// A level takes TILE values of at most 2^(unit + SPAN), and leaves at most 2^(unit - 1) of each.
constexpr int SPAN = 47, STEP = SPAN + 1;
static_assert(TILE <= 16, "a level's total must stay within one binade");

struct Level {
  int unit;
  double total;

  INLINE explicit Level(int unit) : unit(unit), total(bit_cast<double>(start())) {}

  INLINE double take(double x) {
    const double before = total;
    total += x;
    return x - (total - before);
  }

  // For an x whose square fits a double.
  INLINE double take_square(double x) {
    const double before = total;
    total = fma(x, x, before);
    return fma(x, x, before - total);
  }

  // For a multiple of 2^unit.
  INLINE void take_all(double x) { total += x; }

  template <class Sum> INLINE void pour(Sum& sum, int scale = 0) const {
    sum.add(bit_cast<i64>(total) - start(), unit + scale);
  }

 private:
  INLINE i64 start() const { return i64((unit + 52 + 1023) << 20 | 1 << 19) << 32; }
};

// Two levels, for values of at most 2^top that are multiples of 2^(top - SPAN - STEP).
struct TwoLevels {
  Level upper, lower;

  INLINE explicit TwoLevels(int top) : upper(top - SPAN), lower(top - SPAN - STEP) {}
  INLINE void take(double x) { lower.take_all(upper.take(x)); }
  INLINE void take_square(double x) { lower.take_all(upper.take_square(x)); }
  template <class Sum> INLINE void pour(Sum& sum) const { upper.pour(sum), lower.pour(sum); }
};

// Adds 2^scale times term(j), for terms of at most 2^top that are multiples of 2^bottom.
template <class Sum, class Term> INLINE void peel(Sum& sum, int top, int bottom, int scale, Term term) {
  double rest[TILE];
  UNROLL for (int j = 0; j < TILE; ++j) rest[j] = term(j);
  ROLLED for (int unit = top - SPAN; unit > bottom; unit -= STEP) {
    Level level(unit);
    UNROLL for (int j = 0; j < TILE; ++j) rest[j] = level.take(rest[j]);
    level.pour(sum, scale);
  }
  Level last(bottom);
  UNROLL for (int j = 0; j < TILE; ++j) last.take_all(rest[j]);
  last.pour(sum, scale);
}

// The exponents that a tile spans, agreed among the threads that share an accumulator.
template <class Real, class Sum> struct Spread {
  static constexpr bool SINGLE = sizeof(Real) == 4;
  static constexpr int FIELD = SINGLE ? 24 : 21, BIAS = SINGLE ? 126 : 1022, BITS = SINGLE ? 24 : 53;
  static constexpr u32 INFINITE = ~0u << FIELD;

  u32 most = 0, least = ~0u, special = 0;

  // Replaces NaN and infinities by zero.
  INLINE explicit Spread(Real (&x)[TILE]) {
    UNROLL for (int j = 0; j < TILE; ++j) {
      most = larger(most, magnitude(x[j]));
      least = smaller(least, magnitude(x[j]) - 1);  // zero wraps, and so drops out
    }
    most = Sum::agree_max(most), least = Sum::agree_min(least);
    if (most >= INFINITE) remove_special(x);
  }

  // Values of this magnitude lie below 2^exponent and are multiples of 2^(exponent - BITS).
  static INLINE int exponent(u32 size) { return larger(int(size >> FIELD), 1) - BIAS; }
  INLINE int top() const { return exponent(most); }
  INLINE int bottom() const { return exponent(least) - BITS; }

 private:
  INLINE void remove_special(Real (&x)[TILE]) {
    most = 0;
    UNROLL for (int j = 0; j < TILE; ++j) {
      if (magnitude(x[j]) >= INFINITE) {
        const double wide = widen(x[j]);
        special |= wide > 0 ? HAS_PLUS_INFINITY : wide < 0 ? HAS_MINUS_INFINITY : HAS_NAN;
        x[j] = 0;
      }
      most = larger(most, magnitude(x[j]));
    }
    most = Sum::agree_max(most);
  }
};

template <bool SQUARES, class Sum, class Squares>
INLINE u32 add_tile(float (&x)[TILE], Sum& sum, Squares& squares) {
  const Spread<float, Sum> spread(x);
  if (!spread.most) return spread.special;
  const int top = spread.top(), bottom = spread.bottom();
  if (top - bottom <= SPAN) {
    // Ordinary data: one sweep, and no array of remainders to hold in registers.
    Level values(top - SPAN);
    TwoLevels squared(2 * top);
    UNROLL for (int j = 0; j < TILE; ++j) {
      const double wide = widen(x[j]);
      values.take_all(wide);
      if (SQUARES) squared.take_square(wide);
    }
    values.pour(sum);
    if constexpr (SQUARES) squared.pour(squares);
  } else {
    peel(sum, top, bottom, 0, [&](int j) { return widen(x[j]); });
    if constexpr (SQUARES)
      peel(squares, 2 * top, 2 * bottom, 0, [&](int j) { return widen(x[j]) * widen(x[j]); });
  }
  return spread.special;
}

// Any finite doubles. Takes a band of exponents at a time, scaled to lie below 4, so that neither
// a level nor a square can leave the range of a double.
template <bool SQUARES, class Sum, class Squares>
INLINE void add_bands(const double (&x)[TILE], Spread<double, Sum> spread, Sum& sum, Squares& squares) {
  constexpr u32 BAND = (SQUARES ? 400u : 900u) << spread.FIELD;
  ROLLED while (spread.most) {
    const u32 ceiling = spread.most, floor = ceiling > BAND ? ceiling - BAND : 0;
    const int scale = spread.top() - 2, lowest = spread.exponent(larger(floor, spread.least));
    const int bottom = lowest - spread.BITS - scale;
    const double factor = power_of_two(-scale);
    const auto scaled = [&](int j) { return magnitude(x[j]) - floor <= ceiling - floor ? x[j] * factor : 0.0; };
    peel(sum, 2, bottom, scale, scaled);
    if constexpr (SQUARES) {
      // A square is its rounded value plus an error. Only subnormals have short rounded squares.
      const int rounded_bottom = 2 * bottom + (lowest > 1 - spread.BIAS ? 52 : 0);
      ROLLED for (int error = 0; error < 2; ++error)
        peel(squares, error ? 4 - 54 : 4, error ? 2 * bottom : rounded_bottom, 2 * scale, [&](int j) {
          const double value = scaled(j), square = value * value;
          return error ? fma(value, value, -square) : square;
        });
    }
    if (spread.least >= floor) return;
    u32 next = 0;
    UNROLL for (int j = 0; j < TILE; ++j) next = larger(next, magnitude(x[j]) < floor ? magnitude(x[j]) : 0);
    spread.most = Sum::agree_max(next);
  }
}

template <bool SQUARES, class Sum, class Squares>
INLINE u32 add_tile(double (&x)[TILE], Sum& sum, Squares& squares) {
  const Spread<double, Sum> spread(x);
  const int top = spread.top(), bottom = spread.bottom();
  // A rounded square spans 2 (top - bottom) - 52 bits, and must fit two levels like the rest.
  constexpr int WIDEST = SQUARES ? (SPAN + STEP + 52) / 2 : SPAN + STEP;
  if (top - bottom > WIDEST || top > 400 || top < -400) {
    add_bands<SQUARES>(x, spread, sum, squares);
    return spread.special;
  }
  TwoLevels values(top), rounded(2 * top), errors(2 * top - 54);
  UNROLL for (int j = 0; j < TILE; ++j) {
    values.take(x[j]);
    if (SQUARES) {
      const double square = x[j] * x[j];
      rounded.take(square), errors.take(fma(x[j], x[j], -square));
    }
  }
  values.pour(sum);
  if constexpr (SQUARES) rounded.pour(squares), errors.pour(squares);
  return spread.special;
}

// Integers are cut into 32-bit pieces, whose sums cannot overflow.
template <bool SQUARES, class Integer, class Sum, class Squares>
INLINE u32 add_tile(Integer (&x)[TILE], Sum& sum, Squares& squares) {
  constexpr int PIECES = sizeof(Integer) / 4;
  i64 values[2] = {}, squared[4] = {};
  u32 special = 0;
  UNROLL for (int j = 0; j < TILE; ++j) {
    if (is_missing(x[j])) special = HAS_NAN, x[j] = Integer();
    const auto value = widen(x[j]);
    if (PIECES == 1) values[0] += value;
    else values[0] += u32(value), values[1] += value >> 32;
    const u64 size = PIECES == 1 || value > 0 ? u64(value) : 0 - u64(value);
    const u64 low = size * size, high = PIECES == 1 ? 0 : __umul64hi(size, size);
    squared[0] += u32(low), squared[1] += low >> 32, squared[2] += u32(high), squared[3] += high >> 32;
  }
  UNROLL for (int k = 0; k < PIECES; ++k) sum.add(values[k], 32 * k);
  if constexpr (SQUARES) {
    UNROLL for (int k = 0; k < 2 * PIECES; ++k) squares.add(squared[k], 32 * k);
  }
  return special;
}
