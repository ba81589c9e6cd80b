// Exact sums of two variables, their product and their squares: covariance, correlation, trend.
#pragma once
#include "exact/comoments.cuh"
#include "exact/products.cuh"
#include "exact/sweep.cuh"
#include "operator.cuh"
#include "partners.cuh"

// A window that stays in local memory. Five of them would crowd the tile out of the registers, and
// their additions, which are rare, would be most of the code.
template <int DIGITS> struct DistantWindow {
  Window<DIGITS>* window;

  static INLINE u32 agree_max(u32 x) { return x; }
  static INLINE u32 agree_min(u32 x) { return x; }
  INLINE void add(i64 amount, int exponent) { add_to(*window, amount, exponent); }
  INLINE void add_large(i64 amount, int exponent) { add(amount, exponent); }

 private:
  static OUTLINE void add_to(Window<DIGITS>& window, i64 amount, int exponent) {
    Window<DIGITS> sum = window;
    sum.add(amount, exponent), window = sum;
  }
};

// A slope is per 1 / TICK of x.
template <int SQUARED, i64 TICK> struct alignas(8) Comoments : ComomentSums<SQUARED> {
  using Sums = ComomentSums<SQUARED>;
  using Sums::A, Sums::AA, Sums::AB, Sums::B, Sums::BB, Sums::X, Sums::Y;
  static constexpr int SUMS = Sums::COUNT;

  u32 special;
  Window<SUM_DIGITS> sums[AB];
  Window<SQUARE_DIGITS> products[SUMS - AB];

  static constexpr bool FITS_A_DOUBLE =
      IS_FLOAT<Value> && IS_FLOAT<Partner> && sizeof(Value) == 4 && sizeof(Partner) == 4;

  template <bool WIDE> struct Pending {
    Sweeps<Value, bool(SQUARED & ELEMENTS), WIDE> a;
    Sweeps<Partner, bool(SQUARED & PARTNERS), WIDE> b;
    Sweeps<double, false, WIDE> rounded, errors;
  };

  template <class Scratch> static INLINE void prepare(Scratch&) {}

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch& scratch) {
    Value a[TILE];
    Partner b[TILE];
    UNROLL for (int j = 0; j < TILE; ++j) a[j] = tile.value[j], b[j] = partner_of(tile, j);
    // These leave zeros in place of what they flag.
    add_variable<A, AA>(a, scratch.pending.a, scratch);
    add_variable<B, BB>(b, scratch.pending.b, scratch);
    add_products(a, b, scratch);
  }

  template <class Scratch> INLINE void settle(Scratch& scratch) {
    flush<A, AA>(scratch.pending.a, scratch), flush<B, BB>(scratch.pending.b, scratch);
    flush<AB, AB>(scratch.pending.rounded, scratch), flush<AB, AB>(scratch.pending.errors, scratch);
    // A tile makes more additions than a plain sum's does, and more than a total allows for.
    if constexpr (Scratch::WIDE) carry_limbs(scratch.limbs, SUMS * LIMBS);
  }

  template <class Use> INLINE void for_each_window(Use use) {
    UNROLL for (int k = 0; k < AB; ++k) use(sums[k], k);
    UNROLL for (int k = AB; k < SUMS; ++k) use(products[k - AB], k);
  }

  // Out of line, like `finish`: their copies were half of the time that a kernel took to compile.
  OUTLINE void merge(const Comoments& other) {
    special |= other.special;
    ROLLED for (int k = 0; k < AB; ++k) sums[k].merge(other.sums[k]);
    ROLLED for (int k = 0; k < SUMS - AB; ++k) products[k].merge(other.products[k]);
  }

  // Only total.cuh calls this, so the windows are empty.
  INLINE void add_to(Comoments& total, u32*) const {
    if (special) atomicOr(&total.special, special);
  }

  // As operators/comoments.py does.
  OUTLINE void finish(Job& job) const {
    Arena& arena = job.arena;
    const Big count = arena.from(job.count, 0),
              freedom = arena.add(count, arena.from(-job.outputs.ddof));
    if (SQUARED == NEITHER && freedom.sign() <= 0) job.status |= NO_FREEDOM;
    if (special && !(special & HAS_NAN)) job.status |= INVALID;
    if (!job.count || freedom.sign() <= 0 || special) return job.write_missing(0);

    const Big y = job.total(sums[Y], Y), x = job.total(sums[X], X), xy = job.total(products[0], AB);
    const Slot slot = job.slot();
    if constexpr (SQUARED == NEITHER) {
      job.status |= round_covariance(slot, comoment(arena, count, xy, y, x), count, freedom, arena);
    } else {
      const Big xx = job.total(products[BB - AB], BB), of_x = comoment(arena, count, xx, x, x);
      if constexpr (SQUARED == BOTH) {
        const Big of_y = comoment(arena, count, job.total(products[AA - AB], AA), y, y);
        round_correlation(slot, comoment(arena, count, xy, y, x), of_y, of_x, arena);
      } else if (!of_x.size) {
        job.write_missing(0);
      } else {
        const bool slope = job.output.stat == OWN;
        const Big top = slope ? comoment(arena, count, xy, y, x) : comoment(arena, y, xx, x, xy);
        const Big bottom = slope ? arena.multiply(of_x, arena.from(TICK, 0)) : of_x;
        job.status |= round_ratio(slot, top, bottom, false, arena);
      }
    }
  }

 private:
  template <int NUMBER, class Scratch> INLINE auto pick(Scratch& scratch) {
    if constexpr (Scratch::WIDE) return WarpLimbs{scratch.limbs + NUMBER * LIMBS};
    else if constexpr (NUMBER < AB) return DistantWindow<SUM_DIGITS>{&sums[NUMBER]};
    else return DistantWindow<SQUARE_DIGITS>{&products[NUMBER - AB]};
  }

  template <int SUM, int SQUARES, class Waiting, class Scratch>
  INLINE void flush(Waiting& sweeps, Scratch& scratch) {
    auto sum = pick<SUM>(scratch);
    auto squares = pick<SQUARES>(scratch);
    sweeps.flush(sum, squares);
  }

  template <int SUM, int SQUARES, class T, class Waiting, class Scratch>
  INLINE void add_variable(T (&x)[TILE], Waiting& sweeps, Scratch& scratch) {
    auto sum = pick<SUM>(scratch);
    auto squares = pick<SQUARES>(scratch);
    if constexpr (IS_FLOAT<T>) special |= add_floats(x, sweeps, sum, squares);
    else special |= add_integers(x, sweeps, sum, squares);
  }

  // Of finite numbers.
  template <class Scratch>
  INLINE void add_products(Value (&a)[TILE], Partner (&b)[TILE], Scratch& scratch) {
    Range range;
    UNROLL for (int j = 0; j < TILE; ++j) range.take(a[j]), range.take(b[j]);
    if (Scratch::WIDE ? warp_max(!range.is_ordinary()) : !range.is_ordinary())
      remove_unusual(a, b, scratch);
    auto sum = pick<AB>(scratch);
    ROLLED for (int pair = 0; pair < PIECES<Value> * PIECES<Partner>; ++pair) {
      const auto add_terms = [&](auto& sweeps, bool are_errors) {
        double terms[TILE];
        UNROLL for (int j = 0; j < TILE; ++j) {
          const double x = piece_of(a[j], pair % PIECES<Value>),
                       y = piece_of(b[j], pair / PIECES<Value>);
          terms[j] = are_errors ? fma(x, y, -(x * y)) : x * y;
        }
        add_floats(terms, sweeps, sum, sum);
      };
      add_terms(scratch.pending.rounded, false);
      if constexpr (!FITS_A_DOUBLE) add_terms(scratch.pending.errors, true);
    }
  }

  // Takes out of the tile each product that is not ordinary. A window cannot take one.
  template <class Scratch>
  INLINE void remove_unusual(Value (&a)[TILE], Partner (&b)[TILE], Scratch& scratch) {
    if constexpr (Scratch::WIDE) {
      __syncwarp();
      UNROLL for (int j = 0; j < TILE; ++j) {
        Range range;
        range.take(a[j]), range.take(b[j]);
        if (!range.is_ordinary())
          add_unusual(a[j], b[j], scratch.limbs + AB * LIMBS), a[j] = Value(), b[j] = Partner();
      }
      carry_limbs(scratch.limbs, SUMS * LIMBS);
    } else {
      products[0].base = -1;
      UNROLL for (int j = 0; j < TILE; ++j) a[j] = Value(), b[j] = Partner();
    }
  }

  static OUTLINE void add_unusual(Value a, Partner b, i64* limbs) {
    ROLLED for (int pair = 0; pair < PIECES<Value> * PIECES<Partner>; ++pair)
      (terms_of(piece_of(a, pair % PIECES<Value>)) * piece_of(b, pair / PIECES<Value>))
          .add_to(limbs);
  }
};
