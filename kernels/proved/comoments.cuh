// Enclosures of the sums that covariance, correlation and trend need. docs/exactness.md derives
// the steps.
#pragma once
#include "partners.cuh"
#include "proved/sums.cuh"

// The values of SHARED_PARTNERS: see partners_once.cu. Without `skipna`, none is ever dropped.
enum Sharing { NOT_SHARED, NONE_DROPPED, SOME_DROPPED };

// The sum of a tile's terms, in half the steps that an Enclosure takes. The level starts at an
// anchor which they move by about a quarter at most, so the difference of two levels is exact.
// With COARSE, no term has bits below 2^-1000, so the rests show if the level took everything.
template <bool COARSE> struct Anchored {
  double anchor, level, tail = 0;
  u32 rests = 0;

  // No term is greater in magnitude than `bound`, which is zero or at least 2^-800.
  INLINE explicit Anchored(double bound) : anchor(4 * TILE * bound), level(anchor) {}

  INLINE void add(double x) {
    const double before = level;
    level += x, keep(x + (before - level));
  }

  INLINE void add_product(double a, double b) {
    const double before = level;
    level = fma(a, b, before), keep(fma(a, b, before - level));
  }

  INLINE Enclosure sum() const {
    const double radius = COARSE && !(rests << 1) ? 0 : TILE * TILE * 0x1p-106;
    return {level - anchor, {__fma_rd(-radius, anchor, tail), __fma_ru(radius, anchor, tail)}};
  }

 private:
  INLINE void keep(double rest) { tail += rest, rests |= leading_bits(rest); }
};

// As Anchored, for an Interval or an Enclosure.
template <class Sum> struct Unanchored : Sum {
  INLINE explicit Unanchored(double) : Sum{} {}
  INLINE Enclosure sum() const {
    if constexpr (sizeof(Sum) == sizeof(Enclosure)) return *this;
    else return Enclosure::of(*this);
  }
};

template <class T> constexpr bool IS_DOUBLE = IS_FLOAT<T> && sizeof(T) == 8;

// A tile of one variable, as doubles.
struct Variable {
  double value[TILE];
  double bound;     // on their magnitudes: zero or at least 2^-400
  bool is_special;  // whether an element is NaN or infinite

  Variable() = default;

  template <class T> INLINE explicit Variable(const T (&x)[TILE]) {
    constexpr bool SINGLE = IS_FLOAT<T> && !IS_DOUBLE<T>;
    // The greatest positive and negative ones. That takes fewer steps than removing each sign.
    int positive = 0;
    u32 negative = 0;
    UNROLL for (int j = 0; j < TILE; ++j) {
      value[j] = as_double(x[j]);
      u32 bits = leading_bits(value[j]);
      if constexpr (SINGLE) bits = leading_bits(x[j]);
      positive = larger(positive, int(bits)), negative = larger(negative, bits);
    }
    const u32 most = larger(u32(positive), negative & ~0u >> 1);
    is_special = IS_FLOAT<T> && most >= (SINGLE ? 0xffu << 23 : 0x7ffu << 20);
    bound = SINGLE ? widen(bit_cast<float>(most))
                   : bit_cast<double>(u64(larger(most + 1, (1023u - 400) << 20)) << 32);
    if (!SINGLE && !most) {
      u32 any = 0;
      UNROLL for (const double each : value) any |= u32(bit_cast<u64>(each));
      if (!any) bound = 0;
    }
  }
};

// Unless PAIRED, a tile is added in plain doubles, and the results are narrower floats. With ALONE,
// an output has just one tile. The others are as for the exact operator.
template <int SQUARED, i64 TICK, bool PAIRED, bool ALONE>
struct alignas(8) ProvedComoments : Operator, ComomentSums<SQUARED> {
  using Sums = ComomentSums<SQUARED>;
  using Sums::A, Sums::AA, Sums::AB, Sums::B, Sums::BB, Sums::X, Sums::Y;
  // The shortest outputs often lie on ties, which a radius would leave in doubt. So do the lines
  // through doubles at 0, 1, 2...
  using Fine = typename Choice<(TILE < 8 || (IS_DOUBLE<Value> && !WEIGHTED)), Unanchored<Enclosure>,
                               Anchored<!IS_DOUBLE<Value> && !IS_DOUBLE<Partner>>>::Type;
  using Step = typename Choice<PAIRED, Fine, Unanchored<Interval>>::Type;
  // Whether the sums of all the partners are known, so that only the dropped ones are added up.
  static constexpr bool COMPLETES = SHARED_PARTNERS || !WEIGHTED;

  Enclosure total[Sums::COUNT];
  u32 special;  // if PAIRED, whether it met NaN or an infinity. Narrow sums show that themselves.

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    if ((SHARED_PARTNERS == SOME_DROPPED || !WEIGHTED) && tile.dropped) add_dropped(tile);
    const Variable a(tile.value), b = partners(tile);
    if constexpr (PAIRED) special |= a.is_special || b.is_special;
    add_products(AB, a, b);
    if constexpr (!COMPLETES) add_partners(b);
    add_values(A, a);
    if constexpr (SQUARED & ELEMENTS) add_products(AA, a, a);
  }

  // For partners_once.cu.
  INLINE void add_partner(Partner partner) {
    const double b = as_double(partner);
    total[B].add(b);
    if constexpr (SQUARED & PARTNERS) total[BB].add_product(b, b);
  }

  // Once all tiles are in. `of_all` is from partners_once.cu, and positions go from 0 up to
  // `length`.
  template <class State> INLINE void complete(const State* of_all, i64 length) {
    if constexpr (SHARED_PARTNERS > 0) {
      take_from(of_all->rest.total[B], of_all->rest.total[BB]);
    } else if constexpr (!WEIGHTED) {
      // Σx² = n (n - 1) (2n - 1) / 6, and one of those factors is a multiple of 3.
      const u64 n = ALONE ? TILE : larger(length, 1ll), third = n / 3, rest = n % 3;
      const Enclosure pairs = product(Enclosure::of(rest == 0 ? third : n),
                                      double(rest == 1 ? third : n - 1) / 2);
      take_from(product(Enclosure::of(n), double(n - 1) / 2),
                product(pairs, rest == 2 ? 2 * third + 1 : 2 * n - 1));
    }
  }

  INLINE void merge(const ProvedComoments& other) {
    UNROLL for (int k = 0; k < Sums::COUNT; ++k) total[k].merge(other.total[k]);
    special |= other.special;
  }

  // As the exact operator does, but for INVALID: an array on a GPU has no floating-point warnings.
  INLINE void finish(Job& job) const {
    const double count = job.count, ddof = job.outputs.ddof;
    if (SQUARED == NEITHER && count <= ddof) return job.write_missing(NO_FREEDOM);
    // An infinite partner that was dropped has still spoilt the sums.
    if (SHARED_PARTNERS == SOME_DROPPED && !is_finite(total[B])) return job.give_up();
    if ((PAIRED ? special : !is_finite(total[AB])) || job.count <= (SQUARED != NEITHER))
      return job.write_missing(0);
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

  INLINE void add_values(int k, const Variable& x) {
    Step sum(x.bound);
    UNROLL for (const double each : x.value) sum.add(each);
    take(k, sum.sum());
  }

  INLINE void add_products(int k, const Variable& x, const Variable& y) {
    Step sum(x.bound * y.bound);
    UNROLL for (int j = 0; j < TILE; ++j) sum.add_product(x.value[j], y.value[j]);
    take(k, sum.sum());
  }

  INLINE void add_partners(const Variable& b) {
    add_values(B, b);
    if constexpr (SQUARED & PARTNERS) add_products(BB, b, b);
  }

  // Those of elements that are left out need not be zero, since the elements are.
  template <class T> static INLINE Variable partners(const T& tile) {
    if constexpr (WEIGHTED) {
      return Variable(tile.weight);
    } else {
      const double near = tile.distance(1),
                   far = tile.distance(T::PACK) - tile.distance(T::PACK - 1);
      Variable x;
      x.value[0] = tile.index(0);
      UNROLL for (int j = 1; j < TILE; ++j)
        x.value[j] = x.value[j - 1] + (j % T::PACK ? near : far);
      x.bound = x.value[TILE - 1], x.is_special = false;
      return x;
    }
  }

  template <class T> INLINE void add_dropped(const T& tile) {
    if constexpr (WEIGHTED) {
      Partner dropped[TILE];
      UNROLL for (int j = 0; j < TILE; ++j) dropped[j] = tile.keeps(j) ? 0 : tile.weight[j];
      add_partners(Variable(dropped));
    } else {  // A position is the tile's first plus a short distance.
      int distances = 0, squares = 0;
      UNROLL for (int j = 0; j < TILE; ++j) {
        const int distance = tile.dropped >> j & 1 ? tile.distance(j) : 0;
        distances += distance, squares += distance * distance;
      }
      const double first = tile.index(0);
      const double sum = fma(double(__popc(tile.dropped)), first, double(distances));
      total[B].add(sum), total[BB].add(squares), total[BB].add_product(first, sum + distances);
    }
  }

  // Turns the sums of the dropped partners into those of the others.
  INLINE void take_from(const Enclosure& sum, const Enclosure& squares) {
    const auto rest = [](Enclosure all, const Enclosure& dropped) {
      if constexpr (SHARED_PARTNERS != NONE_DROPPED) all.merge(-dropped);
      return all;
    };
    total[B] = rest(sum, total[B]);
    if constexpr (SQUARED & PARTNERS) total[BB] = rest(squares, total[BB]);
  }

  static INLINE bool is_finite(const Enclosure& x) { return x.head - x.head == 0; }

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

template <class First, int SQUARED, i64 TICK, bool PAIRED, bool ALONE>
INLINE void complete(Join<First, ProvedComoments<SQUARED, TICK, PAIRED, ALONE>>& state,
                     const Join<First, ProvedComoments<SQUARED, TICK, PAIRED, ALONE>>* of_all,
                     i64 length) {
  state.rest.complete(of_all, length);
}
