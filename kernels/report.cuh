// What a kernel leaves beside its results, for the host and for the next. It starts as zeros.
#pragma once
#include "warp.cuh"

// An output is lost if the kernel could not finish it: it outgrew a window, or stayed in doubt.
struct Report {
  u32 status, lost;
  u32 listed[MOST_LISTED];     // the first that were lost, so that a few are found without a search
  u32 arrived[MOST_MEETINGS];  // for proved.cu, which leaves them zero
  // A bit for each output of the launch follows.

  INLINE bool lists_all() const { return lost <= MOST_LISTED; }
  INLINE u32& word_of(i64 output) { return reinterpret_cast<u32*>(this + 1)[output / 32]; }

  // Returns whether it is the first.
  INLINE bool lose(i64 output) {
    atomicOr(&word_of(output), 1u << output % 32);
    const u32 at = atomicAdd(&lost, 1u);
    if (at < MOST_LISTED) listed[at] = output;
    return !at;
  }
  INLINE void regain(i64 output) { atomicAnd(&word_of(output), ~(1u << output % 32)); }

  // Calls use(output) for this one of `shares` of the lost among `count`. Whole warps call it. If
  // there are as many shares as outputs, none has two.
  template <class Use> INLINE void for_each_lost(i64 share, i64 count, i64 shares, Use use) {
    // A lane looks at a whole word only if that leaves work for every share.
    const bool few = lists_all();
    const int width = !few && count >= 8 * WARP * shares ? 32 : 1;
    const i64 end = few ? lost : (count + width - 1) / width;
    ROLLED for (i64 first = share; first < end; first += WARP * shares) {
      const i64 mine = first + lane_id() * shares;
      const i64 start = mine >= end ? 0 : few ? listed[mine] : mine * width;
      const u32 own = mine >= end ? 0 : word_of(start) >> start % 32 & ~0u >> (32 - width);
      ROLLED for (u32 lanes = __ballot_sync(ALL_LANES, own); lanes; lanes &= lanes - 1) {
        const int lane = __ffs(lanes) - 1;
        const i64 from = __shfl_sync(ALL_LANES, u32(start), lane);
        ROLLED for (u32 bits = __shfl_sync(ALL_LANES, own, lane); bits; bits &= bits - 1)
          use(from + __ffs(bits) - 1);
      }
    }
  }
};
