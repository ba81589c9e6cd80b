// A counting sort of positions by their labels. Each key's positions come in no fixed order.
#include "labels.cuh"
#include "slots.cuh"

// A block takes BLOCK * TILE labels, and moves their keys' cursors on by one for each. So cursors
// that start at zero count the keys. With `members`, it writes each position where its cursor was.
extern "C" __global__ void __launch_bounds__(BLOCK)
    list_members(const Keys keys, i64 length, u32* cursors, u32* members) {
  __shared__ u32 own[SLOTS], owner[SLOTS];
  for (int slot = threadIdx.x; slot < SLOTS; slot += BLOCK) own[slot] = owner[slot] = 0;
  const i64 first = i64(blockIdx.x) * BLOCK * TILE + threadIdx.x;
  u32 key[TILE], place[TILE] = {};
  UNROLL for (int j = 0; j < TILE; ++j) {
    const i64 at = first + j * BLOCK;
    const char* const label = keys.labels + smaller(at, length - 1) * keys.step;
    const u64 found = keys.of(*reinterpret_cast<const Stored*>(label));
    key[j] = at < length && found < keys.span ? found : NO_KEY;
  }
  __syncthreads();

  // Places are taken from the key's cursor or, if the block has a slot for it, from zero.
  UNROLL for (int j = 0; j < TILE; ++j) {
    if (key[j] == NO_KEY) continue;
    if (claims(owner + key[j] % SLOTS, key[j])) place[j] = atomicAdd(own + key[j] % SLOTS, 1u);
    else place[j] = atomicAdd(cursors + key[j], 1u);
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < SLOTS; slot += BLOCK)
    if (own[slot]) own[slot] = atomicAdd(cursors + key_of_slot(owner[slot]), own[slot]);
  __syncthreads();

  if (!members) return;
  UNROLL for (int j = 0; j < TILE; ++j) {
    if (key[j] == NO_KEY) continue;
    const u32 slot = key[j] % SLOTS, start = key_of_slot(owner[slot]) == key[j] ? own[slot] : 0;
    members[start + place[j]] = first + j * BLOCK;
  }
}
