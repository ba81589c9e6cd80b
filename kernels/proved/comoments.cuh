// Enclosures of the sums that covariance, correlation and trend need. docs/exactness.md derives
// the steps.
#pragma once
#include "partners.cuh"
#include "proved/sums.cuh"

// The values of SHARED_PARTNERS: see partners_once.cu. Without `skipna`, none is ever dropped.
enum Sharing { NOT_SHARED, NONE_DROPPED, SOME_DROPPED };

// The sum of a tile's terms, in under half the steps that an Enclosure takes. The level starts at an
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
template <class T, bool BY_BITS> struct Variable {
  double value[TILE];
  double bound;  // on their magnitudes: zero or at least 2^-400
  bool has_nan;

  // If one is not finite, so is its double, or else all are NaN.
  INLINE explicit Variable(const T (&x)[TILE]) {
    u32 most = 0;
    if constexpr (IS_FLOAT<T> && !IS_DOUBLE<T>) {
      UNROLL for (const T each : x) most = larger(most, magnitude(each));
      const double scale = most < 0xffu << 24 ? 0x1p896 : bit_cast<double>(~0ull);
      UNROLL for (int j = 0; j < TILE; ++j) value[j] = BY_BITS ? shifted(bit_cast<int>(x[j])) * scale : widen(x[j]);
      bound = shifted(most / 2) * scale, has_nan = most > 0xffu << 24;
    } else {
      UNROLL for (int j = 0; j < TILE; ++j) most = larger(most, magnitude(value[j] = as_double(x[j])));
      bound = bit_cast<double>(u64(most ? larger(most / 2 + 1, 623u << 20) : 0) << 32);
      has_nan = IS_FLOAT<T> && most > 0x7ffu << 21;
    }
  }

 private:
  // 2^-896 times the finite float with these bits. A conversion takes as long as four additions.
  static INLINE double shifted(int bits) {
    return bit_cast<double>(u64(i64(bits) * (1 << 29)) & ~(7ull << 60));
  }
};

// Unless PAIRED, a tile is added in plain doubles, and the results are narrower floats. With ALONE,
// an output has just one tile. The others are as for the exact operator.
template <int SQUARED, i64 TICK, bool PAIRED, bool ALONE>
struct alignas(8) ProvedComoments : Operator, ComomentSums<SQUARED> {
  using Sums = ComomentSums<SQUARED>;
  using Sums::A, Sums::AA, Sums::AB, Sums::B, Sums::BB, Sums::X, Sums::Y;
  // The shortest outputs often lie on ties, which a radius would leave in doubt.
  using Fine = typename Choice<(TILE < 8), Unanchored<Enclosure>,
                               Anchored<!IS_DOUBLE<Value> && !IS_DOUBLE<Partner>>>::Type;
  using Step = typename Choice<PAIRED, Fine, Unanchored<Interval>>::Type;

  Enclosure total[Sums::COUNT];
  u32 has_nan;  // An infinity leaves the output in doubt.

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    if (SHARED_PARTNERS == SOME_DROPPED && tile.dropped) {
      Partner dropped[TILE];
      UNROLL for (int j = 0; j < TILE; ++j) dropped[j] = tile.keeps(j) ? 0 : partner_of(tile, j);
      add_partners(Variable<Partner, /*B*/true>(dropped));
    }
    const Variable<Value, /*A*/true> a(tile.value);
    has_nan |= a.has_nan;
    if constexpr (WEIGHTED) {
      const Variable<Partner, /*B*/true> b(tile.weight);
      has_nan |= b.has_nan, add_products(AB, a, b);
      if constexpr (!SHARED_PARTNERS) add_partners(b);
    } else {
      add_positions(tile, a);
    }
    add_values(A, a);
    if constexpr (SQUARED & ELEMENTS) add_products(AA, a, a);
  }

  INLINE void add_partner(Partner partner) {
    const double b = as_double(partner);
    total[B].add(b);
    if constexpr (SQUARED & PARTNERS) total[BB].add_product(b, b);
  }

  // With SHARED_PARTNERS, their sums so far are of those that were dropped.
  template <class State> INLINE void complete(const State& of_all) {
    total[B] = -total[B], total[B].merge(of_all.rest.total[B]);
    if constexpr (SQUARED & PARTNERS)
      total[BB] = -total[BB], total[BB].merge(of_all.rest.total[BB]);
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

  template <class First> INLINE void add_values(int k, const First& x) {
    Step sum(x.bound);
    UNROLL for (const double each : x.value) sum.add(each);
    take(k, sum.sum());
  }

  template <class First, class Second> INLINE void add_products(int k, const First& x, const Second& y) {
    Step sum(x.bound * y.bound);
    UNROLL for (int j = 0; j < TILE; ++j) sum.add_product(x.value[j], y.value[j]);
    take(k, sum.sum());
  }

  template <class Partners> INLINE void add_partners(const Partners& b) {
    add_values(B, b);
    if constexpr (SQUARED & PARTNERS) add_products(BB, b, b);
  }

  // A position is the tile's first plus a short distance, so Σx and Σx² need only those of ints.
  template <class T, class Second> INLINE void add_positions(const T& tile, const Second& y) {
    const double first = tile.index(0), near = tile.distance(1),
                 far = tile.distance(T::PACK) - tile.distance(T::PACK - 1);
    struct {
      double value[TILE], bound;
    } x = {{first}, first + tile.distance(TILE - 1)};
    UNROLL for (int j = 1; j < TILE; ++j) x.value[j] = x.value[j - 1] + (j % T::PACK ? near : far);
    add_products(AB, x, y);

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
