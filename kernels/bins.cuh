// From a tile's elements to their bins. backends/bins.py has turned the edges into keys, so all
// comparisons are of integers, and float32 subnormals are as exact as the rest.
#pragma once
#include "tile.cuh"

// Integers in the values' order, modulo their range. NaN lies beyond the infinities.
INLINE u32 key_of(float x) { return bit_cast<u32>(x) ^ (bit_cast<int>(x) >> 31 & ~0u >> 1); }
INLINE u64 key_of(double x) { return bit_cast<u64>(x) ^ (bit_cast<i64>(x) >> 63 & ~SIGN); }
INLINE u32 key_of(int x) { return x; }
template <class Whole> INLINE u64 key_of(Whole x) { return widen(x); }

template <class Value> struct Bins {
  using Key = decltype(key_of(Value()));

  const Key* ends;  // the greatest key up to the end of each bin, less `base`
  u64 base, span;   // the least key of the first bin, and the last of `ends`
  // Unless `scale` is 0, (x - origin) * scale - first rounds to x's bin or to the one before.
  double origin, scale;
  int first, count;  // of those that `ends` has; a count of 0 makes each key a bin by itself
  int total, unused;

  // Values outside the bins get `none`. `table` is `ends`, or a copy of it.
  INLINE void locate(const Value (&value)[TILE], const Key* table, int none,
                     int (&slot)[TILE]) const {
    Key offset[TILE];
    UNROLL for (int j = 0; j < TILE; ++j) offset[j] = key_of(value[j]) - Key(base);
    if (!IS_FLOAT<Value> && !count) {
      UNROLL for (int j = 0; j < TILE; ++j) slot[j] = offset[j] > Key(span) ? none : int(offset[j]);
      return;
    }
    if (scale != 0) guess(value, slot);
    else search(offset, table, slot);
    UNROLL for (int j = 0; j < TILE; ++j) {
      slot[j] += first + (offset[j] > table[slot[j]]);
      if (offset[j] > Key(span)) slot[j] = none;
    }
  }

 private:
  // Adding 1.5 * 2^52 leaves the nearest integer in the low bits, faster than a conversion would.
  INLINE void guess(const Value (&value)[TILE], int (&slot)[TILE]) const {
    const double rounder = 0x1.8p52 - first;
    UNROLL for (int j = 0; j < TILE; ++j) {
      const double place = fma(double(widen(value[j])) - origin, scale, rounder);
      slot[j] = larger(smaller(int(bit_cast<u64>(place)), count - 1), 0);
    }
  }

  // One halving at a time for the whole tile, so that no load waits for another.
  INLINE void search(const Key (&offset)[TILE], const Key* table, int (&slot)[TILE]) const {
    UNROLL for (int j = 0; j < TILE; ++j) slot[j] = 0;
    ROLLED for (int size = count; size > 1; size -= size / 2) {
      const int half = size / 2;
      UNROLL for (int j = 0; j < TILE; ++j) if (offset[j] > table[slot[j] + half - 1]) slot[j] +=
          half;
    }
  }
};
