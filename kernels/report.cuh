// What narrow.cu leaves beside its results, for the host and for redo.cu. It starts as zeros.
#pragma once
#include "base.cuh"

struct Report {
  u32 status, any_lost;
  // A bit for each output of the launch follows. It is set if the output outgrew a window.

  INLINE u32& word_of(i64 output) { return reinterpret_cast<u32*>(this + 1)[output / 32]; }
  INLINE bool is_lost(i64 output) { return word_of(output) >> output % 32 & 1; }
  INLINE void lose(i64 output) {
    atomicOr(&word_of(output), 1u << output % 32), atomicOr(&any_lost, 1u);
  }
};
