// The argument of the rolling kernels. Data and results are dense, of shape (outer, length,
// columns). A line runs along the middle axis, and its result i is of the `window` elements up to
// i + after, of those that exist.
#pragma once
#include "scan/results.cuh"

// Built by backends/cuda/rolling.py. docs/rolling.md says what segments, parts and runs are.
struct Plan {
  const Stored* data;
  Result* results;
  u8* doubts;  // a word that is set if any result is in doubt, then a byte for each run
  void *totals, *between;  // with several parts to a segment, two states for each
  i64 lines, length, columns, window, after;
  i64 teams, parts;  // for each line, and for each segment
  double ddof;
  u32 min_count;
  int height, run_bits;  // of a part, and of a run
  int column_bits, member_bits;

  INLINE u8& doubt_of(i64 run) const { return doubts[8 + run]; }

  // Runs are 2^run_bits rows of one column, counted over all the lines down it.
  INLINE void mark(i64 index) const {
    const i64 row = index / columns;
    doubts[0] = doubt_of((row >> run_bits) * columns + index - row * columns) = 1;
  }
};

// A NaN that is no result. It stands for one in doubt, until redo.cu has found that.
constexpr u64 IN_DOUBT = ~0ull >> (64 - 8 * sizeof(Result));

template <class T> INLINE BitsOf<T> bits_of(T x) {
  BitsOf<T> bits = 0;
  memcpy(&bits, &x, sizeof(T));
  return bits;
}
