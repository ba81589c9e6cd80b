// A block's count of one digit of the keys. See reductions/radix.py.
#pragma once
#include "quantiles/keys.cuh"

// Bucket b holds the 2^(shift + digit) keys from starts[b] on. The starts increase.
struct Buckets {
  const Key* starts;
  int size, shift, digit;

  // The last that starts at or below the key.
  INLINE int find(Key key) const {
    int bucket = 0;
    ROLLED for (int left = size; left > 1; left -= left / 2)
      if (starts[bucket + left / 2] <= key) bucket += left / 2;
    return bucket;
  }

  // Adds to `bins`, in shared memory, for share `share` of `shares` of an output's tiles. Returns
  // how many elements this thread met that were not masked.
  //
  // Each atomic adds the constant 1 and its result is unused. From sm_80 on, that is one
  // instruction (ATOMS.POPC.INC) which counts the lanes that name an address, so equal keys do not
  // take turns.
  INLINE u32 count(const Input& input, const Layout& layout, const Offsets& origin,
                   const Keys& keys, int share, int shares, u32* bins) const {
    const Key start = starts[0], within = low_bits(shift + digit);
    const Key least = larger(start, Key(keys.least));
    const Key greatest = smaller(Key(starts[size - 1] + within), Key(keys.greatest));
    const Key span = greatest - least;
    u32 present = 0;
    const auto add = [&](const Tile<Stored>& tile) {
      present += __popc(tile.kept);
      if (greatest < least) return;  // these buckets hold only NaN
      if (size == 1) {
        tile.for_each_kept([&](int j) {
          const Key key = keys.of(tile.value[j]);
          if (Key(key - least) <= span) atomicAdd(bins + u32((key - start) >> shift), 1u);
        });
        return;
      }
      UNROLL for (int j = 0; j < TILE; ++j) {
        const Key key = keys.of(tile.value[j]);
        if (!tile.keeps(j) || Key(key - least) > span) continue;
        const int bucket = find(key);
        const Key offset = key - starts[bucket];
        if (offset <= within) atomicAdd(bins + (bucket << digit) + u32(offset >> shift), 1u);
      }
    };
    for_each_tile<Stored>(input, layout, origin, threadIdx.x, i64(share) * BLOCK, layout.tiles,
                          shares * BLOCK, add);
    return present;
  }
};
