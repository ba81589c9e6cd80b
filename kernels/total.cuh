// An output's full accumulators: how a block fills them, and how they are rounded.
#pragma once
#include "block.cuh"
#include "operator.cuh"

constexpr int SUM_LIMBS = State::SUMS * LIMBS;
using BlockLimbs = i64[WARPS][SUM_LIMBS + 1];

// Enough for the correlation or any variance of numbers that span the whole grid.
constexpr int ARENA_DIGITS = State::SUMS ? 24 * LIMBS : 1;
using ArenaSpace = u32[ARENA_DIGITS];

struct Total {
  State state;
  u32 lock, arrived;  // the second counts blocks, in redo.cu
  // SUM_LIMBS of i64 follow.

  INLINE i64* limbs() { return reinterpret_cast<i64*>(this + 1); }
  INLINE Total* next(i64 count) {
    return reinterpret_cast<Total*>(limbs() + SUM_LIMBS * count) + count - 1;
  }
};

// The block takes a tile for each thread from `first`, by `stride`, to below `end`. It overwrites
// the total or, if `atomic`, adds to it. `limbs` is shared memory.
INLINE void reduce_tiles(const Input& input, const Layout& layout, const Offsets& origin, i64 first,
                         i64 end, int stride, BlockLimbs& limbs, bool atomic, Total* total) {
  for (int k = lane_id(); k < SUM_LIMBS; k += WARP) limbs[warp_id()][k] = 0;
  __syncwarp();

  // Thread and warp.
  State state = {};
  Scratch<State, true> scratch = {limbs[warp_id()]};
  State::prepare(scratch);
  for_each_tile<Stored>(input, layout, origin, threadIdx.x, first, end, stride,
                        [&](const auto& tile) { state.add(tile, scratch); });
  state.settle(scratch);

  // Block. The barrier inside also makes every warp's limbs visible.
  block_reduce(state);

  // Grid.
  for (int k = threadIdx.x; k < SUM_LIMBS; k += BLOCK) {
    i64 sum = 0;
    UNROLL for (int warp = 0; warp < WARPS; ++warp) sum += limbs[warp][k];
    if (!atomic) total->limbs()[k] = sum;
    else if (sum) atomicAdd(reinterpret_cast<u64*>(total->limbs() + k), u64(sum));
  }
  if (threadIdx.x == 0) {
    if (atomic) state.add_to(total->state, &total->lock);
    else total->state = state;
  }
}

// Writes the statistics from `first` to below `end`. One warp calls this: it finds the limbs in
// use, if there are any, and its first lane rounds.
INLINE void finish_total(const State& state, const i64* limbs, const Outputs& outputs, int first,
                         int end, i64 index, ArenaSpace& space, u32* status) {
  LimbRange sums[State::SUMS + 1];
  UNROLL for (int s = 0; s < State::SUMS; ++s) {
    const i64* const limb = limbs + s * LIMBS;
    u32 low = LIMBS, high = 0;
    UNROLL for (u32 k = lane_id(); k < LIMBS; k += WARP)
      if (limbs && limb[k]) low = smaller(low, k), high = k + 1;
    sums[s] = {limb, int(warp_min(low)), int(warp_max(high))};
  }
  if (lane_id()) return;
  ROLLED for (int which = first; which < end; ++which)
    finish_statistic(state, sums, outputs, which, index, {space, ARENA_DIGITS}, status);
}
