// Enclosures of the sums that sum, mean, var, std, average, dot and the norms need.
#pragma once
#include "proved/rounding.cuh"

// What is added up: each times its weight, if WEIGHTED. backends/cuda/estimates.py has the same
// values.
enum Terms { VALUES = 1, SIZES = 2, WEIGHTS = 4, SQUARES = 8 };

// An integer that no double holds becomes NaN, which leaves its output in doubt.
template <class T> INLINE double as_double(T x) {
  if constexpr (IS_FLOAT<T>) return widen(x);
  else if constexpr (sizeof(T) == 4) return double(x);
  else return fabs(double(x)) < 0x1p53 ? double(x) : bit_cast<double>(~0ull);
}

// Unless PAIRED, a tile is added in plain doubles, and the results are narrower floats. With FEW,
// an output may well have just two elements.
template <int TERMS, bool PAIRED, bool FEW = false> struct alignas(8) ProvedSums : Operator {
  static constexpr bool HAS_FIRST = TERMS & (VALUES | SIZES), HAS_WEIGHTS = TERMS & WEIGHTS,
                        HAS_SQUARES = TERMS & SQUARES, SPREADS = HAS_FIRST && HAS_SQUARES;
  static constexpr int OF_WEIGHTS = HAS_FIRST, OF_SQUARES = HAS_FIRST + HAS_WEIGHTS,
                       TOTALS = OF_SQUARES + HAS_SQUARES;
  // The std of two elements is often a tie, which only their difference decides.
  static constexpr bool KEEPS_ONE = SPREADS && !WEIGHTED && FEW;

  using Step = typename Choice<PAIRED, Enclosure, Interval>::Type;
  // Where an offset would cancel, a tile's plain sums are exact, so only theirs need pairs.
  using Total = typename Choice<PAIRED || SPREADS, Enclosure, Interval>::Type;

  Total total[TOTALS];
  u32 special;
  Value one;  // if KEEPS_ONE, an element that is not zero, if there is any

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    if constexpr (!IS_FLOAT<Value> && !WEIGHTED && (!HAS_SQUARES || sizeof(Stored) < 4)) {
      add_integers(tile.value);
    } else if constexpr (sizeof(Step) == sizeof(Total)) {
      add_terms(tile, total);
    } else {
      Step steps[TOTALS] = {};
      add_terms(tile, steps);
      UNROLL for (int k = 0; k < TOTALS; ++k) total[k].merge(Enclosure::of(steps[k]));
    }
    if constexpr (KEEPS_ONE)
      UNROLL for (const Value x : tile.value) one = is_nonzero(x) ? x : one;
    if (total[0].estimate() - total[0].estimate() != 0) note_special(tile);
  }

  INLINE void merge(const ProvedSums& other) {
    UNROLL for (int k = 0; k < TOTALS; ++k) total[k].merge(other.total[k]);
    special |= other.special;
    if constexpr (KEEPS_ONE) one = is_nonzero(other.one) ? other.one : one;
  }

  // As the exact operators do. What is rare is left to them.
  INLINE void finish(Job& job) const {
    const int stat = job.output.stat;
    if (stat == SUM) {
      if (special) job.slot().write_special(special);
      else write_total(job, total[0]);
    } else if (stat == OWN) {
      if constexpr (HAS_WEIGHTS) write_total(job, total[OF_WEIGHTS]);
      else if constexpr (TERMS == SQUARES) finish_length(job);
    } else if constexpr ((TERMS & VALUES) && (HAS_WEIGHTS || !WEIGHTED)) {
      if (stat == MEAN || stat == VAR || stat == STD) finish_ratio(job, stat);
    }
  }

 private:
  template <class T> static INLINE void add_terms(const T& tile, Step (&sum)[TOTALS]) {
    UNROLL for (int j = 0; j < int(sizeof(tile.value) / sizeof(Value)); ++j) {
      const double x = as_double(tile.value[j]);
      if constexpr (WEIGHTED) {
        const double w = as_double(tile.weight[j]);
        sum[0].add_product(x, w);
        if constexpr (HAS_WEIGHTS) sum[OF_WEIGHTS].add(w);
        if constexpr (HAS_SQUARES) {
          Step product = {};
          product.add_product(x, w), sum[OF_SQUARES].add_product(product, x);
        }
      } else {
        if constexpr (HAS_FIRST) sum[0].add(TERMS & SIZES ? fabs(x) : x);
        if constexpr (HAS_SQUARES) sum[OF_SQUARES].add_product(x, x);
      }
    }
  }

  // A tile's sums of these pieces fit a double.
  template <class Whole, int SIZE> INLINE void add_integers(const Whole (&values)[SIZE]) {
    typename Choice<sizeof(Stored) < 4, int, i64>::Type low = 0, high = 0;
    typename Choice<sizeof(Stored) == 1, int, i64>::Type squares = 0;
    UNROLL for (const Whole x : values) {
      const int sign = TERMS & SIZES && x < Whole(1) ? -1 : 1;
      if constexpr (sizeof(Whole) == 8) low += sign * i64(u32(x)), high += sign * i64(x >> 32);
      else low += sign * decltype(low)(x);
      if constexpr (HAS_SQUARES) squares += decltype(squares)(x) * x;
    }
    if constexpr (HAS_FIRST) total[0].add(double(low));
    if constexpr (HAS_FIRST && sizeof(Whole) == 8) total[0].add(double(high) * 0x1p32);
    if constexpr (HAS_SQUARES) total[OF_SQUARES].add(double(squares));
  }

  // With weights only NaN is noted, and an infinity leaves the output in doubt.
  template <class T, class Element = Value> INLINE void note_special(const T& tile) {
    UNROLL for (int j = 0; j < int(sizeof(tile.value) / sizeof(Value)); ++j) {
      const Element x = tile.value[j];
      if constexpr (WEIGHTED) {
        if (is_missing(x) || is_missing(tile.weight[j])) special = HAS_NAN;
      } else if constexpr (IS_FLOAT<Element>) {
        // From the bits, or every element's double would be kept in registers for this.
        constexpr u32 INFINITE = sizeof(Value) == 4 ? 0xffu << 24 : 0x7ffu << 21;
        const bool negative = TERMS & VALUES && leading_bits(x) >> 31;
        if (magnitude(x) > INFINITE) special |= HAS_NAN;
        if (magnitude(x) == INFINITE) special |= negative ? HAS_MINUS_INFINITY : HAS_PLUS_INFINITY;
      }
    }
  }

  static INLINE Step as_step(const Total& x) {
    if constexpr (PAIRED) return x;
    else return x.interval();
  }

  static INLINE void write_total(Job& job, const Total& x) {
    if constexpr (PAIRED)
      if (!job.slot().is_float()) return write_whole(job, x);
    write_proved(job, as_step(x));
  }

  static INLINE void write_root(Job& job, const Step& x) {
    if (x.interval().is_zero()) job.slot().write_bits(0);
    else write_proved(job, root(x));
  }

  INLINE void finish_length(Job& job) const {
    if (special) job.slot().write_special(special);
    else write_root(job, total[0]);
  }

  INLINE void finish_ratio(Job& job, int stat) const {
    const double count = job.count;
    Step top = as_step(total[0]), bottom = Step::of(count);
    if constexpr (HAS_WEIGHTS) bottom = as_step(total[OF_WEIGHTS]);
    const double ddof = job.outputs.ddof;
    if (!job.count)
      return job.write_missing(stat == MEAN ? EMPTY_MEAN : WEIGHTED || ddof >= 0 ? NO_FREEDOM : 0);
    if (HAS_WEIGHTS && bottom.interval().is_zero())
      return job.write_missing(stat == MEAN ? NO_WEIGHT : 0);

    bool rooted = false;
    if (stat == MEAN) {
      if (special) return void(job.slot().write_special(special));
      if (HAS_WEIGHTS && bottom.estimate() < 0) top = -top, bottom = -bottom;
    } else if constexpr (SPREADS) {
      if (!(bottom.interval().low > larger(ddof, 0.0))) {
        if (!WEIGHTED && (special || job.outputs.skip_missing)) job.write_missing(NO_FREEDOM);
        else job.give_up();
        return;
      }
      if (special) return job.write_missing(0);
      if (KEEPS_ONE && stat == STD && job.count == 2 && ddof == 0) {
        top.add(-2 * as_double(one));
        if (top.interval().low < 0) top = -top;
      } else {
        rooted = stat == STD, top = scatter(count), bottom = times_freedom(bottom, ddof);
      }
    }
    const Step ratio = quotient(top, bottom);
    if (SPREADS && rooted) write_root(job, ratio);
    else write_proved(job, ratio);
  }

  // W Σwx² - (Σwx)², where W is Σw or the count.
  INLINE Step scatter(double count) const {
    Enclosure found = {};
    if constexpr (SPREADS) {
      if constexpr (HAS_WEIGHTS) found.add_product(total[OF_SQUARES], total[OF_WEIGHTS]);
      else found.add_product(total[OF_SQUARES], count);
      found.add_product(-total[0], total[0]);
    }
    if constexpr (PAIRED) return found;
    else return found.interval();
  }

  // W (W - ddof), for positive factors.
  static INLINE Step times_freedom(const Step& weight, double ddof) {
    Step freedom = weight, found = {};
    freedom.add(-ddof);
    if constexpr (!HAS_WEIGHTS) found.add_product(freedom, weight.estimate());
    else if constexpr (PAIRED) found.add_product(freedom, weight);
    else found = {__dmul_rd(freedom.low, weight.low), __dmul_ru(freedom.high, weight.high)};
    return found;
  }
};
