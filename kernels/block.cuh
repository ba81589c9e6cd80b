// Block level. Every thread of the block must call these together, with a barrier between calls.
#pragma once
#include "grid.cuh"
#include "warp.cuh"

// Thread 0 holds the result.
template <class State> INLINE void block_reduce(State& state) {
  __shared__ State of_warp[WARPS];
  warp_reduce(state, 1, WARP);
  if (lane_id() == 0) of_warp[warp_id()] = state;
  __syncthreads();
  if (warp_id() == 0) {
    state = of_warp[lane_id() % WARPS];
    warp_reduce(state, 1, WARPS);
  }
}

// How a block shares several outputs among its threads. From the lowest bit up, a thread's index
// is: `across_bits` that pick one of adjacent outputs, `member_bits` that pick a member of that
// output's team, and the rest, which pick among further outputs.
struct Teams {
  int across_bits, member_bits;

  INLINE int size() const { return 1 << member_bits; }
  INLINE int member() const { return (threadIdx.x >> across_bits) & (size() - 1); }

  // A batch is the outputs that a block takes at once.
  INLINE i64 first(i64 batch) const { return batch * (BLOCK >> member_bits); }

  INLINE i64 output(i64 batch) const {
    const int adjacent = threadIdx.x & ((1 << across_bits) - 1);
    const int further = threadIdx.x >> (across_bits + member_bits);
    return first(batch) + (further << across_bits) + adjacent;
  }

  // Member 0 of each team holds its result.
  template <class State> INLINE void reduce(State& state) const {
    __shared__ State handed[BLOCK / 2];
    const int first = 1 << across_bits, end = first << member_bits;
    warp_reduce(state, first, smaller(end, WARP));
    ROLLED for (int step = larger(first, WARP); step < end; step *= 2) {
      const int low = threadIdx.x & (step - 1), pair = (threadIdx.x & -2 * step) / 2 + low;
      if (threadIdx.x & step) handed[pair] = state;
      __syncthreads();
      if (!(threadIdx.x & step)) state.merge(handed[pair]);
      __syncthreads();
    }
  }

  // Member 0 gets the merge of its team's `count` states.
  template <class State> INLINE State gather(const State* states, i64 count) const {
    State state = {};
    for (i64 i = member(); i < count; i += size()) state.merge(read_fresh(states[i]));
    reduce(state);
    return state;
  }
};
