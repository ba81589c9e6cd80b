// The least or greatest element so far, to the contract in scan.cu. It never fails.
#pragma once
#include "operators/extremes.cuh"
#include "scan/results.cuh"

// Ranks are as in operators/extremes.cuh. A missing value beats all others or, with SKIP, none.
template <class Result, bool GREATEST, bool SKIP> struct Extreme {
  using Seed = Result;
  using Element = decltype(promote(Result()));
  static constexpr bool COMPLEX = PARTS<Element> == 2;
  static constexpr int WORDS = PARTS<Element> + COMPLEX;
  static constexpr u64 INVERT = GREATEST ? 0 : ~0ull, MISSING = SKIP ? 0 : ~0ull;

  // Times use every key, so they all move round until that of NaT is MISSING.
  static constexpr u64 TURN = CAN_BE_MISSING<Element> && !IS_FLOAT<Element> ? MISSING - INVERT : 0;

  Rank<WORDS> best;

  static INLINE Extreme from(Seed seed) {
    Extreme state = {};
    state.add(promote(seed));
    return state;
  }

  INLINE void add(Element x) {
    Rank<WORDS> rank;
    u64 positive = 0;
    UNROLL for (int p = 0; p < PARTS<Element>; ++p) {
      rank.word[p] = is_missing(x) ? MISSING : (key_of<COMPLEX>(part_of(x, p)) ^ INVERT) + TURN;
      positive |= key_of<false>(part_of(x, p)) >> 63 << (1 - p);
    }
    if constexpr (COMPLEX) rank.word[2] = positive ^ INVERT;
    best.merge(rank);
  }

  INLINE void merge(const Extreme& other) { best.merge(other.best); }
  INLINE void settle() {}

  INLINE Result next(Element x, bool&, bool = false) {
    add(x);
    if constexpr (CAN_BE_MISSING<Element>)
      if (best.word[0] == MISSING) return missing_value<Result>();
    if constexpr (COMPLEX) {
      using Real = decltype(part_of(x, 0));
      return {{nearest<Real>(float_part(0)), nearest<Real>(float_part(1))}};
    } else if constexpr (IS_FLOAT<Element>) {
      return nearest<Result>(float_part(0));
    } else {
      return from_low_bits<Result>(key(0) ^ key_of<false>(Element()));
    }
  }

 private:
  INLINE u64 key(int word) const { return (best.word[word] - TURN) ^ INVERT; }

  INLINE double float_part(int p) const {
    const double x = from_order<COMPLEX, double>(i64(key(p) ^ SIGN));
    return COMPLEX && x == 0 && !(key(WORDS - 1) >> (1 - p) & 1) ? -0.0 : x;
  }
};
