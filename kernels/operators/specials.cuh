// How many NaN and infinities each sum has met, as in operators/specials.py.
#pragma once
#include "exact/products.cuh"
#include "operator.cuh"

struct Specials : Operator {
  static constexpr int SOURCES = PARTS<Value> + WEIGHTED, KINDS = 3;
  u64 counts[SOURCES][KINDS];

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    if (!has_special(tile.value) && !(WEIGHTED && has_special(tile.weight))) return;
    u32 found[SOURCES] = {};
    UNROLL for (int j = 0; j < TILE; ++j) {
      UNROLL for (int p = 0; p < PARTS<Value>; ++p) {
        const auto x = part_of(tile.value[j], p);
        if constexpr (WEIGHTED) found[p] += one_of(special_product(real(x), real(tile.weight[j])));
        else found[p] += one_of(flag_of(x));
      }
      if constexpr (WEIGHTED) found[SOURCES - 1] += one_of(flag_of(tile.weight[j]));
    }
    UNROLL for (int s = 0; s < SOURCES; ++s)
      UNROLL for (int k = 0; k < KINDS; ++k) counts[s][k] += found[s] >> 8 * k & 255;
  }

  INLINE void merge(const Specials& other) {
    UNROLL for (int s = 0; s < SOURCES; ++s)
      UNROLL for (int k = 0; k < KINDS; ++k) counts[s][k] += other.counts[s][k];
  }

  INLINE void add_to(Specials& total, u32*) const {
    UNROLL for (int s = 0; s < SOURCES; ++s)
      UNROLL for (int k = 0; k < KINDS; ++k)
        if (counts[s][k]) atomicAdd(&total.counts[s][k], counts[s][k]);
  }

  INLINE void finish(Job&) const {}

 private:
  // A byte for each kind, which a tile cannot fill.
  static INLINE u32 one_of(u32 flag) { return (flag & 1) | (flag & 2) << 7 | (flag & 4) << 14; }

  template <class Real> static INLINE double real(Real x) { return double(widen(x)); }

  template <class Real> static INLINE u32 flag_of(Real x) {
    if constexpr (IS_FLOAT<Real>) return special_product(real(x), 1.0);
    else return is_missing(x) ? HAS_NAN : 0;
  }

  // The sums look for the greatest magnitude too, and the compiler does that once.
  template <class X, int SIZE> static INLINE bool has_special(const X (&values)[SIZE]) {
    u32 most = 0;
    UNROLL for (int j = 0; j < SIZE; ++j) {
      UNROLL for (int p = 0; p < PARTS<X>; ++p) {
        if constexpr (IS_FLOAT<X>) most = larger(most, magnitude(part_of(values[j], p)));
        else most |= is_missing(values[j]) ? ~0u : 0;
      }
    }
    return most >= (sizeof(X) == 4 * PARTS<X> ? 0xffu << 24 : 0x7ffu << 21);
  }
};
