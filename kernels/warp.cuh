// Warp level. All 32 lanes must call each of these together.
#pragma once
#include "base.cuh"

constexpr u32 ALL_LANES = ~0u;

INLINE int lane_id() { return threadIdx.x % WARP; }
INLINE int warp_id() { return threadIdx.x / WARP; }

// Every lane gets the result of these three.
#if __CUDA_ARCH__ >= 800
INLINE u32 warp_sum(u32 x) { return __reduce_add_sync(ALL_LANES, x); }
INLINE u32 warp_max(u32 x) { return __reduce_max_sync(ALL_LANES, x); }
INLINE u32 warp_min(u32 x) { return __reduce_min_sync(ALL_LANES, x); }
#else
INLINE u32 warp_sum(u32 x) {
  UNROLL for (int step = 1; step < WARP; step *= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
  return x;
}
INLINE u32 warp_max(u32 x) {
  UNROLL for (int step = 1; step < WARP; step *= 2)
    x = larger(x, __shfl_xor_sync(ALL_LANES, x, step));
  return x;
}
INLINE u32 warp_min(u32 x) { return ~warp_max(~x); }
#endif

template <class State> INLINE State shuffle_xor(const State& state, int step) {
  struct Words {
    u32 word[sizeof(State) / 4];
  };
  Words words = bit_cast<Words>(state);
  UNROLL for (u32& word : words.word) word = __shfl_xor_sync(ALL_LANES, word, step);
  return bit_cast<State>(words);
}

// Merges the states of lanes that differ only in the index bits from `first` up to, but not
// including, `end` (both powers of two). Every lane of such a set holds its result.
template <class State> INLINE void warp_reduce(State& state, int first, int end) {
  ROLLED for (int step = first; step < end; step *= 2) state.merge(shuffle_xor(state, step));
}
