// What the kernels ask of an operator, and how several become one.
//
// An operator is its own state: plain data, a multiple of 8 bytes, all zero before the first
// element. Its declaration in reductions/ gives the same layout. It has:
//
//   SUMS                     how many full accumulators it fills in wide.cu
//   add<WIDE>(tile, limbs)   takes in a tile. If WIDE, a warp calls it together and `limbs` are
//                            that warp's accumulators.
//   merge(other)             associative and commutative
//   add_to(total, lock)      merge, into a total that other blocks share
//   finish(job)              writes job.output, if that statistic is its own
#pragma once
#include "exact/rounding.cuh"
#include "grid.cuh"
#include "tile.cuh"

// One statistic of one output, to be written.
struct Job {
  const Outputs& outputs;
  const Output& output;
  i64 index;
  u64 count;              // of the elements that were kept
  const LimbRange* sums;  // null unless the state came from wide.cu
  Arena arena;
  u32 status;

  INLINE Slot slot(int part = 0) const { return output.slot(index, part); }

  INLINE void write_missing(u32 reason) {
    for (int part = 0; part < output.parts; ++part) status |= slot(part).write_missing() | reason;
  }
};

template <class First, class Rest> struct Join {
  First first;
  Rest rest;

  static_assert(First::SUMS == 0, "the operator with accumulators comes last");
  static constexpr int SUMS = Rest::SUMS;

  template <bool WIDE, class T> INLINE void add(const T& tile, i64* limbs) {
    first.template add<WIDE>(tile, limbs), rest.template add<WIDE>(tile, limbs);
  }
  INLINE void merge(const Join& other) { first.merge(other.first), rest.merge(other.rest); }
  INLINE void add_to(Join& total, u32* lock) const { first.add_to(total.first, lock), rest.add_to(total.rest, lock); }
  INLINE void finish(Job& job) const { first.finish(job), rest.finish(job); }
};

// Writes every statistic of output `index`, and ORs what went wrong into `status`. Returns false,
// and leaves `status` alone, if a window was lost or the arena too small. A state starts with its
// count.
template <class State>
INLINE bool finish_output(const State& total, const LimbRange* sums, const Outputs& outputs, i64 index,
                          u32* space, int capacity, u32* status) {
  u32 flags = 0;
  ROLLED for (int k = 0; k < outputs.count; ++k) {
    State state = total;
    if (const void* initial = outputs.output[k].initial) state.merge(*static_cast<const State*>(initial));
    u64 count;
    memcpy(&count, &state, sizeof(count));
    Job job = {outputs, outputs.output[k], index, count, sums, {space, capacity}};
    if (job.output.parts == 2) job.slot(1).write_bits(0);
    if (job.output.stat != COUNT && i64(count) < outputs.min_count) job.write_missing(0);
    else state.finish(job);
    if (job.arena.exhausted) return false;
    flags |= job.status;
  }
  if (flags & ~*static_cast<volatile u32*>(status)) atomicOr(status, flags);
  return true;
}
