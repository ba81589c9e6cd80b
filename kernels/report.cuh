// What a kernel leaves beside its results, for the host and for the next. It starts as zeros.
#pragma once
#include "warp.cuh"

struct Report {
  u32 status, any_lost;
  // A bit for each output of the launch follows. It is set if the output outgrew a window.

  INLINE u32& word_of(i64 output) { return reinterpret_cast<u32*>(this + 1)[output / 32]; }
  INLINE bool is_lost(i64 output) { return word_of(output) >> output % 32 & 1; }
  INLINE void lose(i64 output) {
    atomicOr(&word_of(output), 1u << output % 32), atomicOr(&any_lost, 1u);
  }

  // Calls use(output) for the lost ones from `first`, by `stride`, to below `end`. Whole warps call
  // it, and look at 32 outputs at a time.
  template <class Use> INLINE void for_each_lost(i64 first, i64 end, i64 stride, Use use) {
    if (!any_lost) return;
    ROLLED for (; first < end; first += WARP * stride) {
      const i64 mine = first + lane_id() * stride;
      u32 lost = __ballot_sync(ALL_LANES, mine < end && is_lost(mine));
      ROLLED for (; lost; lost &= lost - 1) use(first + (__ffs(lost) - 1) * stride);
    }
  }
};
