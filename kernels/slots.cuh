// Atomics on one address queue, so a common group or bin would hold up the whole GPU. If a block
// has no room in shared memory for all of them, it keeps the first that it meets, which the common
// ones are likely to be, and adds those to global memory once.
#pragma once
#include "base.cuh"

// Whether the slot is, or has now become, this key's. Its `owner` starts as zero.
INLINE bool claims(u32* owner, u32 key) {
  const u32 before = atomicCAS(owner, 0u, key + 1);
  return !before || before == key + 1;
}

// For a slot that has been claimed.
INLINE u32 key_of_slot(u32 owner) { return owner - 1; }
