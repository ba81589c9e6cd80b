// Operators that count elements.
#pragma once
#include "operator.cuh"

struct Tally : Operator {
  u64 count;

  INLINE void merge(const Tally& other) { count += other.count; }
  INLINE void add_to(Tally& total, u32*) const { atomicAdd(&total.count, count); }
};

struct Count : Tally {
  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    count += __popc(tile.kept);
  }

  INLINE void finish(Job& job) const {
    if (job.output.stat == COUNT) job.slot().write_bits(count);
  }
};

struct Nonzero : Tally {
  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    int found = 0;
    UNROLL for (int j = 0; j < TILE; ++j) found += is_nonzero(tile.value[j]);
    count += found;
  }

  INLINE void finish(Job& job) const {
    if (job.output.stat == COUNT_NONZERO) job.slot().write_bits(count);
    if (job.output.stat == ANY) job.slot().write_bits(count > 0);
    if (job.output.stat == ALL) job.slot().write_bits(count == job.count);
  }
};
