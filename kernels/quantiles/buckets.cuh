// A block's count of one digit of the keys. See operators/radix.py.
#pragma once
#include "quantiles/keys.cuh"
#include "warp.cuh"

// Bucket b holds the 2^(shift + digit) keys from starts[b] on. The starts increase.
struct Buckets {
  const Key* starts;
  int size, shift, digit;

  // For each key, the last bucket that starts at or below it. The searches' loads overlap.
  template <int N> INLINE void find(const Key (&key)[N], int (&bucket)[N]) const {
    UNROLL for (int j = 0; j < N; ++j) bucket[j] = 0;
    ROLLED for (int left = size; left > 1; left -= left / 2) {
      UNROLL for (int j = 0; j < N; ++j)
        if (starts[bucket[j] + left / 2] <= key[j]) bucket[j] += left / 2;
    }
  }

  // Adds to `bins` for share `share` of `shares` of an output's tiles. Returns how many elements
  // this thread met that were not masked. `bins` is in shared memory, and has WARP spare words
  // after the buckets' own: counting the other keys there costs less than a branch for each key.
  //
  // Each atomic adds the constant 1 and its result is unused. From sm_80 on, that is one
  // instruction (ATOMS.POPC.INC) which counts the lanes that name an address, so equal keys do not
  // take turns.
  INLINE u32 count(const Input& input, const Layout& layout, const Offsets& origin,
                   const Keys& keys, int share, int shares, u32* bins) const {
    const Key start = starts[0], within = low_bits(shift + digit);
    const Key least = larger(start, Key(keys.least));
    const Key greatest = smaller(Key(starts[size - 1] + within), Key(keys.greatest));
    const u32 spare = (size << digit) + lane_id();
    u32 present = 0;
    const auto add = [&](const Tile<Stored>& tile) {
      Key key[TILE];
      u32 near = 0;
      UNROLL for (int j = 0; j < TILE; ++j) {
        key[j] = keys.of(tile.value[j]);
        if (least <= key[j] && key[j] <= greatest) near |= 1u << j;
      }
      present += __popc(tile.kept), near &= tile.kept;
      if (!near) return;

      if (size == 1) {
        UNROLL for (int j = 0; j < TILE; ++j)
          atomicAdd(bins + (near >> j & 1 ? u32((key[j] - start) >> shift) : spare), 1u);
        return;
      }
      int bucket[TILE];
      find(key, bucket);
      UNROLL for (int j = 0; j < TILE; ++j) {
        const Key offset = key[j] - starts[bucket[j]];
        const u32 bin = (bucket[j] << digit) + u32(offset >> shift);
        atomicAdd(bins + ((near >> j & 1) & (offset <= within) ? bin : spare), 1u);
      }
    };
    for_each_tile<Stored>(input, layout, origin, threadIdx.x, i64(share) * BLOCK, layout.tiles,
                          shares * BLOCK, add);
    return present;
  }

  // Copies an output's keys that are in the buckets to `kept`, in no order, and counts them in
  // `held`. Both are in shared memory, and the block must know that there is `room`.
  INLINE void collect(const Input& input, const Layout& layout, const Offsets& origin,
                      const Keys& keys, Key* kept, u32 room, u32* held) const {
    const Key within = low_bits(shift + digit);
    const auto add = [&](const Tile<Stored>& tile) {
      Key key[TILE];
      int bucket[TILE];
      UNROLL for (int j = 0; j < TILE; ++j) key[j] = keys.of(tile.value[j]);
      find(key, bucket);
      UNROLL for (int j = 0; j < TILE; ++j)
        if (Key(key[j] - starts[bucket[j]]) <= within && tile.keeps(j) && !keys.is_missing(key[j]))
          kept[smaller(atomicAdd(held, 1u), room - 1)] = key[j];
    };
    for_each_tile<Stored>(input, layout, origin, threadIdx.x, 0, layout.tiles, BLOCK, add);
  }

  // As `count`, for keys that were collected.
  INLINE void count_kept(const Key* kept, u32 held, u32* bins) const {
    ROLLED for (u32 k = threadIdx.x; k < held; k += BLOCK) {
      int bucket[1];
      find({kept[k]}, bucket);
      const Key offset = kept[k] - starts[bucket[0]];
      if (offset <= low_bits(shift + digit))
        atomicAdd(bins + (bucket[0] << digit) + u32(offset >> shift), 1u);
    }
  }
};
