// Turns floats into integers with no rounding at all, however far apart their exponents lie.
//
// Adding 1.5 * 2^(unit + 52) rounds a value to a multiple of 2^unit, and the low bits of the result
// count those multiples. What the rounding left over is exact, and goes to the next level down.
// Needs --fmad=false.
#pragma once
#include "elements.cuh"

// A level takes TILE values of at most 2^(unit + SPAN), and leaves at most 2^(unit - 1) of each.
constexpr int SPAN = 47, STEP = SPAN + 1;
static_assert(TILE <= 16, "a level's total must stay within one binade");

// A square of at most 2^top is rounded by at most 2^(top - ERROR_BELOW).
[[maybe_unused]] constexpr int ERROR_BELOW = 54;

// Doubles with exponents within this of zero have squares, and errors of squares, that levels hold.
enum { BAND = 400 };

struct Level {
  int unit;
  double total;

  Level() = default;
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

  // How many times 2^unit it has taken.
  INLINE i64 count() const { return bit_cast<i64>(total) - start(); }

 private:
  INLINE i64 start() const { return i64((unit + 52 + 1023) << 20 | 1 << 19) << 32; }
};

// COUNT levels, for values of at most 2^top that are multiples of 2^(top - DEPTH).
template <int COUNT> struct Levels {
  static constexpr int DEPTH = SPAN + (COUNT - 1) * STEP;

  Level level[COUNT];

  INLINE explicit Levels(int top) {
    UNROLL for (int k = 0; k < COUNT; ++k) level[k] = Level(top - SPAN - k * STEP);
  }

  INLINE void take(double x, int from = 0) {
    UNROLL for (int k = from; k < COUNT - 1; ++k) x = level[k].take(x);
    level[COUNT - 1].take_all(x);
  }

  INLINE void take_square(double x) { take(level[0].take_square(x), 1); }

  INLINE void add_counts(i64* counts) const {
    UNROLL for (int k = 0; k < COUNT; ++k) counts[k] += level[k].count();
  }
};

// Adds 2^scale times term(j), for terms of at most 2^top that are multiples of 2^bottom.
template <class Sum, class Term>
INLINE void peel(Sum& sum, int top, int bottom, int scale, Term term) {
  double rest[TILE];
  UNROLL for (int j = 0; j < TILE; ++j) rest[j] = term(j);
  ROLLED for (int unit = top - SPAN; unit > bottom; unit -= STEP) {
    Level level(unit);
    UNROLL for (int j = 0; j < TILE; ++j) rest[j] = level.take(rest[j]);
    sum.add(level.count(), unit + scale);
  }
  Level last(bottom);
  UNROLL for (int j = 0; j < TILE; ++j) last.take_all(rest[j]);
  sum.add(last.count(), bottom + scale);
}

// The exponents that a tile spans, agreed among the threads that share an accumulator.
template <class Real, class Sum> struct Spread {
  static constexpr bool SINGLE = sizeof(Real) == 4;
  static constexpr int FIELD = SINGLE ? 24 : 21, BIAS = SINGLE ? 126 : 1022,
                       BITS = SINGLE ? 24 : 53;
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
      if (magnitude(x[j]) >= INFINITE) special |= special_of(widen(x[j])), x[j] = 0;
      most = larger(most, magnitude(x[j]));
    }
    most = Sum::agree_max(most);
  }
};

// Any finite floats, and their squares. Out of line, to keep its registers from the usual path.
template <bool SQUARES, class Sum, class Squares>
OUTLINE void add_any(const float (&x)[TILE], Spread<float, Sum> spread, Sum& sum,
                     Squares& squares) {
  const int top = spread.top(), bottom = spread.bottom();
  peel(sum, top, bottom, 0, [&](int j) { return widen(x[j]); });
  if constexpr (SQUARES)
    peel(squares, 2 * top, 2 * bottom, 0, [&](int j) { return widen(x[j]) * widen(x[j]); });
}

// Doubles are taken a band of exponents at a time, scaled to lie below 4, so that neither a level
// nor a square can leave their range.
template <bool SQUARES, class Sum, class Squares>
OUTLINE void add_any(const double (&x)[TILE], Spread<double, Sum> spread, Sum& sum,
                     Squares& squares) {
  constexpr u32 WIDTH = u32(SQUARES ? BAND : 2 * BAND) << Spread<double, Sum>::FIELD;
  ROLLED while (spread.most) {
    const u32 ceiling = spread.most, floor = ceiling > WIDTH ? ceiling - WIDTH : 0;
    const int scale = spread.top() - 2, lowest = spread.exponent(larger(floor, spread.least));
    const int bottom = lowest - spread.BITS - scale;
    const double factor = power_of_two(-scale);
    const auto scaled = [&](int j) {
      return magnitude(x[j]) - floor <= ceiling - floor ? x[j] * factor : 0.0;
    };
    peel(sum, 2, bottom, scale, scaled);
    if constexpr (SQUARES) {
      // A square is its rounded value plus an error. Only subnormals have short rounded squares.
      const int rounded_bottom = 2 * bottom + (lowest > 1 - spread.BIAS ? 52 : 0);
      ROLLED for (int error = 0; error < 2; ++error)
        peel(squares, error ? 4 - ERROR_BELOW : 4, error ? 2 * bottom : rounded_bottom, 2 * scale,
             [&](int j) {
               const double value = scaled(j), square = value * value;
               return error ? fma(value, value, -square) : square;
             });
    }
    if (spread.least >= floor) return;
    u32 next = 0;
    UNROLL for (int j = 0; j < TILE; ++j)
      next = larger(next, magnitude(x[j]) < floor ? magnitude(x[j]) : 0);
    spread.most = Sum::agree_max(next);
  }
}
