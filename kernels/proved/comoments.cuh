// Enclosures of the sums that covariance, correlation and trend need. docs/exactness.md derives
// the steps.
#pragma once
#include "partners.cuh"
#include "proved/sums.cuh"

// The sum of a tile's terms, in half the steps that an Enclosure takes. The level starts at an
// anchor which they move by about a quarter at most, so the difference of two levels is exact.
struct Anchored {
  double anchor, level;
  Interval tail = {};

  // No term is greater in magnitude than `bound`.
  INLINE explicit Anchored(double bound) : anchor(4 * TILE * bound), level(anchor) {}

  INLINE void add(double x) {
    const double before = level;
    level += x, tail.add(x + (before - level));
  }

  INLINE void add_product(double a, double b) {
    const double before = level;
    level = fma(a, b, before);
    tail.merge({__fma_rd(a, b, before - level), __fma_ru(a, b, before - level)});
  }

  INLINE Enclosure sum() const { return {level - anchor, tail}; }
};

// As Anchored, in plain doubles.
struct Unanchored : Interval {
  INLINE explicit Unanchored(double) : Interval{} {}
  INLINE Enclosure sum() const { return Enclosure::of(*this); }
};

// At least the magnitude of each finite one, or else not finite.
template <class T> INLINE double bound_of(const T (&x)[TILE]) {
  using Real = typename Choice<IS_FLOAT<T>, T, double>::Type;
  u32 most = 0;
  UNROLL for (const T each : x) most = larger(most, leading_bits(Real(each)) & ~0u >> 1);
  if constexpr (sizeof(Real) == 4) return widen(bit_cast<float>(most));
  else return bit_cast<double>(u64(most + 1) << 32);
}

// Unless PAIRED, a tile is added in plain doubles, and the results are narrower floats. With ALONE,
// an output has just one tile. The others are as for the exact operator.
template <int SQUARED, i64 TICK, bool PAIRED, bool ALONE>
struct alignas(8) ProvedComoments : Operator, ComomentSums<SQUARED> {
  using Sums = ComomentSums<SQUARED>;
  using Sums::A, Sums::AA, Sums::AB, Sums::B, Sums::BB, Sums::X, Sums::Y;
  using Step = typename Choice<PAIRED, Anchored, Unanchored>::Type;

  Enclosure total[Sums::COUNT];
  u32 has_nan;  // An infinity leaves the output in doubt.

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    const auto a = [&](int j) { return as_double(tile.value[j]); };
    const double most_a = bound_of(tile.value);
    add_terms(A, most_a, [&](Step& sum, int j) { sum.add(a(j)); });
    if constexpr (SQUARED & ELEMENTS)
      add_terms(AA, most_a * most_a, [&](Step& sum, int j) { sum.add_product(a(j), a(j)); });

    if constexpr (WEIGHTED) {
      const auto b = [&](int j) { return as_double(tile.weight[j]); };
      const double most_b = bound_of(tile.weight);
      add_terms(AB, most_a * most_b, [&](Step& sum, int j) { sum.add_product(a(j), b(j)); });
      add_terms(B, most_b, [&](Step& sum, int j) { sum.add(b(j)); });
      if constexpr (SQUARED & PARTNERS)
        add_terms(BB, most_b * most_b, [&](Step& sum, int j) { sum.add_product(b(j), b(j)); });
    } else {
      add_positions(tile, most_a);
    }

    if (const double probe = total[AB].head; probe - probe != 0) {
      UNROLL for (int j = 0; j < TILE; ++j)
        has_nan |= is_missing(tile.value[j]) || is_missing(partner_of(tile, j));
    }
  }

  INLINE void merge(const ProvedComoments& other) {
    UNROLL for (int k = 0; k < Sums::COUNT; ++k) total[k].merge(other.total[k]);
    has_nan |= other.has_nan;
  }

  // As the exact operator does.
  INLINE void finish(Job& job) const {
    const double count = job.count, ddof = job.outputs.ddof;
    if (SQUARED == NEITHER && count <= ddof) return job.write_missing(NO_FREEDOM);
    if (has_nan || job.count <= (SQUARED != NEITHER)) return job.write_missing(0);
    const Enclosure &y = total[Y], &x = total[X], &xy = total[AB];

    if constexpr (SQUARED == NEITHER) {
      Enclosure freedom = Enclosure::of(count);
      freedom.add(-ddof);
      write_quotient(job, comoment(count, xy, y, x), product(freedom, count));
    } else {
      const Enclosure of_x = comoment(count, total[BB], x, x);
      if (of_x.interval().is_zero()) return job.write_missing(0);
      if constexpr (SQUARED == BOTH) {
        const Enclosure of_y = comoment(count, total[AA], y, y);
        if (of_y.interval().is_zero()) job.write_missing(0);
        else write_correlation(job, comoment(count, xy, y, x), of_y, of_x);
      } else if (job.output.stat == OWN) {
        write_quotient(job, comoment(count, xy, y, x), TICK == 1 ? of_x : product(of_x, TICK));
      } else {
        write_quotient(job, comoment(y, total[BB], x, xy), of_x);
      }
    }
  }

 private:
  INLINE void take(int k, const Enclosure& sum) {
    if constexpr (ALONE) total[k] = sum;
    else total[k].merge(sum);
  }

  template <class Add> INLINE void add_terms(int k, double bound, Add add) {
    Step sum(bound);
    UNROLL for (int j = 0; j < TILE; ++j) add(sum, j);
    take(k, sum.sum());
  }

  // A position is the tile's first plus a short distance, so Σx and Σx² need only those of ints.
  template <class T> INLINE void add_positions(const T& tile, double most_a) {
    const double first = tile.index(0), near = tile.distance(1),
                 far = tile.distance(T::PACK) - tile.distance(T::PACK - 1);
    double x = first;
    add_terms(AB, most_a * (first + tile.distance(TILE - 1)), [&](Step& sum, int j) {
      sum.add_product(as_double(tile.value[j]), x);
      x += (j + 1) % T::PACK ? near : far;
    });
    int distances = 0, squares = 0;
    tile.for_each_kept([&](int j) {
      distances += tile.distance(j), squares += tile.distance(j) * tile.distance(j);
    });
    const double sum = fma(double(__popc(tile.kept)), first, double(distances));
    Enclosure squared = Enclosure::of(double(squares));
    if constexpr (!ALONE) squared.add_product(first, sum + distances);  // or `first` is zero
    take(B, Enclosure::of(sum)), take(BB, squared);
  }

  // pq - rs
  template <class Factor>
  static INLINE Enclosure comoment(const Factor& p, const Enclosure& q, const Enclosure& r,
                                   const Enclosure& s) {
    Enclosure found = product(q, p);
    found.merge(-product(r, s));
    return found;
  }

  static INLINE void write_quotient(Job& job, const Enclosure& top, const Enclosure& bottom) {
    if constexpr (PAIRED) write_proved(job, quotient(top, bottom));
    else write_proved(job, quotient(top.interval(), bottom.interval()));
  }

  static INLINE void write_correlation(Job& job, const Enclosure& joint, const Enclosure& of_y,
                                       const Enclosure& of_x) {
    const Interval a = of_y.interval(), b = of_x.interval();
    if (!(a.low > 0 && b.low > 0)) return job.give_up();
    if constexpr (PAIRED)
      write_quotient(job, joint, root(product(of_y.normalized(), of_x.normalized())));
    else
      write_proved(job, over_root(joint.interval(),
                                  {__dmul_rd(a.low, b.low), __dmul_ru(a.high, b.high)}));
  }
};
