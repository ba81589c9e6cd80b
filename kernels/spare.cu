// Keeps a copy of a caller's array for redo.cu, but only if an output needs it.
#include "report.cuh"

template <class Word> INLINE void copy_words(const void* from, void* to, i64 bytes) {
  const i64 count = bytes / sizeof(Word), stride = i64(gridDim.x) * BLOCK;
  for (i64 at = i64(blockIdx.x) * BLOCK + threadIdx.x; at < count; at += stride)
    static_cast<Word*>(to)[at] = static_cast<const Word*>(from)[at];
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    copy_if_lost(const Report* report, const void* from, void* to, i64 bytes) {
  if (!report->lost) return;
  if ((reinterpret_cast<u64>(from) | bytes) % sizeof(u64)) copy_words<u8>(from, to, bytes);
  else copy_words<u64>(from, to, bytes);
}
