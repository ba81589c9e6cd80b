// Adds a tile's values, and their squares, to accumulators. Each function returns the Special flags
// of the values that it left out.
//
// The exponents of an ordinary tile lie close together. It is taken in one sweep through a fixed
// set of levels, whose counts wait in registers for as long as later tiles fit the same levels.
// Any other tile is peeled, level by level, straight into the accumulators, or else scattered.
#pragma once
#include "exact/peel.cuh"
#include "exact/scatter.cuh"

// A thread's waiting counts, for values below 2^top: first those of the sum, then of the squares.
template <class Value, bool SQUARES, bool WIDE> struct Sweeps {
  // A sum alone has registers to spare for more levels, which it uses when it has to.
  static constexpr int USUAL = sizeof(Value) / 4, DEEPEST = WIDE ? 4 : USUAL + 1;
  static constexpr int OF_SUM = IS_FLOAT<Value> && !SQUARES ? DEEPEST : USUAL;
  static constexpr int COUNTS = OF_SUM + (SQUARES ? 2 * USUAL : 0);
  static constexpr int MOST_TILES = 1 << 10;  // each adds at most 2^51 to a count

  int top, tiles;
  i64 counts[COUNTS];

  // Makes room for a tile that allows a `top` from `least` to `most`.
  template <class Sum, class Squares>
  INLINE void aim(int least, int most, Sum& sum, Squares& squares) {
    if (top < least || top > most || tiles == MOST_TILES) {
      flush(sum, squares);
      top = smaller(least + 2, most);  // later tiles may have somewhat greater values
    }
    ++tiles;
  }

  template <class Sum, class Squares> INLINE void flush(Sum& sum, Squares& squares) {
    if (!tiles) return;
    tiles = 0;
    UNROLL for (int k = 0; k < COUNTS; ++k) {
      if (k < OF_SUM) sum.add_large(counts[k], unit(top, k));
      else if (!IS_FLOAT<Value> || k < OF_SUM + 2)
        squares.add_large(counts[k], unit(2 * top, k - OF_SUM));
      else squares.add_large(counts[k], unit(2 * top - ERROR_BELOW, k - OF_SUM - 2));
      counts[k] = 0;
    }
  }

 private:
  static INLINE int unit(int top, int level) {
    return IS_FLOAT<Value> ? top - SPAN - level * STEP : 32 * level;
  }
};

// A float's square fits a double. A double's is its rounded value plus an error.
template <int LEVELS, class Real, bool SQUARES, bool WIDE>
INLINE void sweep(const Real (&x)[TILE], Sweeps<Real, SQUARES, WIDE>& sweeps) {
  constexpr bool SINGLE = sizeof(Real) == 4;
  Levels<LEVELS> values(sweeps.top);
  Levels<2> squares(2 * sweeps.top), errors(2 * sweeps.top - ERROR_BELOW);
  UNROLL for (int j = 0; j < TILE; ++j) {
    const double value = widen(x[j]), square = value * value;
    values.take(value);
    if (SQUARES && SINGLE) squares.take_square(value);
    if (SQUARES && !SINGLE) squares.take(square), errors.take(fma(value, value, -square));
  }
  values.add_counts(sweeps.counts);
  if constexpr (SQUARES) squares.add_counts(sweeps.counts + LEVELS);
  if constexpr (SQUARES && !SINGLE) errors.add_counts(sweeps.counts + LEVELS + 2);
}

template <bool SQUARES, bool WIDE, class Real, class Sum, class Squares, class Far = NoScatter>
INLINE u32 add_floats(Real (&x)[TILE], Sweeps<Real, SQUARES, WIDE>& sweeps, Sum& sum,
                      Squares& squares, Far far = {}) {
  using Plan = Sweeps<Real, SQUARES, WIDE>;
  // A double's rounded square spans 2 (top - bottom) - 52 bits, and must fit two levels.
  constexpr int USUAL =
      SQUARES && sizeof(Real) == 8 ? (Levels<2>::DEPTH + 52) / 2 : Levels<Plan::USUAL>::DEPTH;
  constexpr int WIDEST = SQUARES ? USUAL : Levels<Plan::OF_SUM>::DEPTH;

  const Spread<Real, Sum> spread(x);
  if (!spread.most) return spread.special;
  const int top = spread.top(), bottom = spread.bottom();
  if (top - bottom <= WIDEST && (sizeof(Real) == 4 || (top < BAND && bottom > -BAND))) {
    const bool usual = top - bottom <= USUAL;
    sweeps.aim(top, bottom + (usual ? USUAL : WIDEST), sum, squares);
    if (usual) sweep<Plan::USUAL>(x, sweeps);
    else if constexpr (!SQUARES) sweep<Plan::OF_SUM>(x, sweeps);
    return spread.special;
  }

  // Copies, since whatever a call out of line refers to cannot stay in registers.
  Real values[TILE];
  UNROLL for (int j = 0; j < TILE; ++j) values[j] = x[j];
  if constexpr (Far::EXISTS)
    if (top - bottom > BAND) return Far::add(values, far.part), spread.special;
  Sum sum_copy = sum;
  Squares squares_copy = squares;
  add_any<SQUARES>(values, spread, sum_copy, squares_copy);
  sum = sum_copy;
  if constexpr (SQUARES) squares = squares_copy;
  return spread.special;
}

// Integers are cut into 32-bit pieces, whose sums cannot overflow.
template <bool SQUARES, bool WIDE, class Integer, class Sum, class Squares>
INLINE u32 add_integers(Integer (&x)[TILE], Sweeps<Integer, SQUARES, WIDE>& sweeps, Sum& sum,
                        Squares& squares) {
  constexpr int PIECES = sizeof(Integer) / 4;
  sweeps.aim(0, 0, sum, squares);
  i64* const counts = sweeps.counts;
  u32 special = 0;
  UNROLL for (int j = 0; j < TILE; ++j) {
    if (is_missing(x[j])) special = HAS_NAN, x[j] = Integer();
    const auto value = widen(x[j]);
    if constexpr (PIECES == 1) counts[0] += value;
    else counts[0] += u32(value), counts[1] += value >> 32;
    if constexpr (SQUARES) {
      const u64 size = PIECES == 1 || value > 0 ? u64(value) : 0 - u64(value);
      const u64 square[2] = {size * size, __umul64hi(size, size)};
      UNROLL for (int k = 0; k < 2 * PIECES; ++k)
        counts[PIECES + k] += u32(square[k / 2] >> k % 2 * 32);
    }
  }
  return special;
}
