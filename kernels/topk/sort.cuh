// A bitonic sort of the entries that a team holds in registers, TILE for each member.
#pragma once
#include "block.cuh"
#include "quantiles/keys.cuh"

// An element's key and its position along the axis. No two of an output's are equal.
struct Entry {
  Key key;
  u32 position;

  INLINE bool operator<(const Entry& other) const {
    if constexpr (sizeof(Key) == 4)
      return (u64(key) << 32 | position) < (u64(other.key) << 32 | other.position);
    else return (key < other.key) | ((key == other.key) & (position < other.position));
  }
};

// Half of each thread's entries. All of them would not fit a block's shared memory.
struct Exchange {
  Key keys[TILE / 2][BLOCK];
  u32 positions[TILE / 2][BLOCK];
};

// Orders each pair of a thread's entries whose indices differ by exactly the bits of FLIPPED.
template <int FLIPPED> INLINE void order_entries(Entry (&entry)[TILE]) {
  UNROLL for (int j = 0; j < TILE; ++j) {
    if (j > (j ^ FLIPPED)) continue;
    const Entry a = entry[j], b = entry[j ^ FLIPPED];
    if (b < a) entry[j] = b, entry[j ^ FLIPPED] = a;
  }
}

// Sorts each bitonic run of SIZE entries.
template <int SIZE> INLINE void merge_entries(Entry (&entry)[TILE]) {
  if constexpr (SIZE > 1) order_entries<SIZE / 2>(entry), merge_entries<SIZE / 2>(entry);
}

template <int SIZE> INLINE void sort_entries(Entry (&entry)[TILE]) {
  if constexpr (SIZE > 1)
    sort_entries<SIZE / 2>(entry), order_entries<SIZE - 1>(entry), merge_entries<SIZE / 2>(entry);
}

// Orders each entry against one of the thread whose index differs by `flipped`.
template <bool MIRRORED>
INLINE void order_members(Entry (&entry)[TILE], Exchange& shared, u32 flipped, bool busy) {
  constexpr int HALF = TILE / 2, QUARTER = TILE / 4;
  const u32 partner = threadIdx.x ^ flipped;
  UNROLL for (int part = 0; part < 2; ++part) {
    // The outer entries and then the inner ones, so that each part holds its own mirror image.
    const auto own = [&](int k) -> Entry& {
      return entry[part ? QUARTER + k : k < QUARTER ? k : HALF + k];
    };
    if (busy) {
      UNROLL for (int k = 0; k < HALF; ++k) {
        shared.keys[k][threadIdx.x] = own(k).key;
        shared.positions[k][threadIdx.x] = own(k).position;
      }
    }
    __syncthreads();
    if (busy) {
      UNROLL for (int k = 0; k < HALF; ++k) {
        const int from = MIRRORED ? HALF - 1 - k : k;
        const Entry other = {shared.keys[from][partner], shared.positions[from][partner]};
        if ((other < own(k)) == (threadIdx.x < partner)) own(k) = other;
      }
    }
    __syncthreads();
  }
}

// Sorts the entries of the first `members` of each team, a power of two: member m ends with those
// from rank m * TILE on. Every thread of the block must call this together, with the same number.
INLINE void sort_teams(Entry (&entry)[TILE], const Teams& teams, int members, Exchange& shared) {
  const bool busy = teams.member() < members;
  if (busy) sort_entries<TILE>(entry);
  ROLLED for (int size = 2; size <= members; size *= 2) {
    order_members<true>(entry, shared, (size - 1) << teams.across_bits, busy);
    ROLLED for (int step = size / 4; step; step /= 2)
      order_members<false>(entry, shared, step << teams.across_bits, busy);
    if (busy) merge_entries<TILE>(entry);
  }
}
