// How states pass from lane to lane, and from block to block by decoupled look-back.
#pragma once
#include "warp.cuh"

#ifdef __CUDACC__
INLINE u64 load_relaxed(const u64* at) {
  u64 word;
  asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
  return word;
}

INLINE void store_relaxed(u64* at, u64 word) {
  asm volatile("st.relaxed.gpu.u64 [%0], %1;" : : "l"(at), "l"(word) : "memory");
}

INLINE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" : : "l"(at)); }
#endif

template <class State> struct Words {
  u32 word[sizeof(State) / 4];
};

// The lowest `step` lanes get their own.
template <class State> INLINE State shuffle_up(const State& state, int step) {
  auto words = bit_cast<Words<State>>(state);
  UNROLL for (u32& word : words.word) word = __shfl_up_sync(ALL_LANES, word, step);
  return bit_cast<State>(words);
}

// Each lane below `end` merges in the states of those before it, back to the nearest that is set in
// `starts`, which may be itself. All lanes call this together.
template <class State> INLINE void warp_scan(State& state, u32 starts, int end) {
  const int reach = __clz((starts | 1) << (WARP - 1 - lane_id()));
  ROLLED for (int step = 1; step < end; step *= 2) {
    const State earlier = shuffle_up(state, step);
    if (step <= reach) state.merge(earlier);
  }
}

enum Stage : u32 { NOTHING, AGGREGATE, PREFIX };

// What the tiles down one column have published: at first NOTHING, then the AGGREGATE of a tile's
// own elements, then the PREFIX up to its last. Each 32 bits of a state go with their stage in one
// atomic word. Words that agree on the stage are therefore of one state, in whatever order they
// were written and read, and no fence is needed.
template <class State> struct Chain {
  static constexpr int WORDS = sizeof(State) / 4;

  u64* first;  // word k of a tile is first[k * stride + tile], so that a warp's reads coalesce
  i64 stride;

  // One thread calls this for a tile, at most once for each stage.
  INLINE void publish(i64 tile, const State& state, Stage stage) const {
    const auto words = bit_cast<Words<State>>(state);
    UNROLL for (int k = 0; k < WORDS; ++k)
      store_relaxed(first + k * stride + tile, u64(stage) << 32 | words.word[k]);
  }

  // The state before this tile, in every lane of the warp that calls it. Lane k reads the tile that
  // is k + 1 back. Blocks must have taken all earlier tiles, and tile 0 must publish a PREFIX.
  INLINE State look_back(i64 tile) const {
    State sum = {};
    ROLLED while (true) {
      State seen;
      const u32 stage = read(larger(tile - 1 - lane_id(), 0ll), seen);
      const u32 prefixes = __ballot_sync(ALL_LANES, stage == PREFIX);
      const u32 needed = prefixes ^ (prefixes - 1);  // up to the nearest prefix; all, if none
      if (__ballot_sync(ALL_LANES, stage == NOTHING) & needed) {
        __nanosleep(64);
        continue;
      }
      if (needed >> lane_id() & 1) sum.merge(seen);
      if (prefixes) break;
      tile -= WARP;
    }
    warp_reduce(sum, 1, WARP);
    return sum;
  }

 private:
  INLINE u32 read(i64 tile, State& state) const {
    Words<State> words;
    u32 stage = AGGREGATE | PREFIX;
    UNROLL for (int k = 0; k < WORDS; ++k) {
      const u64 word = load_relaxed(first + k * stride + tile);
      words.word[k] = u32(word), stage &= word >> 32;
    }
    state = bit_cast<State>(words);
    return stage;
  }
};
