// As count.cu, where each element's label says which of its output's groups it counts for, so
// nothing is sorted. blockIdx.x is the output, and blocks along y share its one reduced axis.
// Counts are integers, so the result does not depend on the grid or on the order of blocks.
#include "quantiles/keys.cuh"
#include "slots.cuh"

namespace labelled {
#include "labels.cuh"
}

// A row is one group of one output. `table` is Buckets.bounds and then Buckets.starts of
// operators/radix.py. `totals`, which is added to, has for each row its missing elements, then for
// each its masked ones, and then the bins. A block must meet under 2^32 elements.
extern "C" __global__ void __launch_bounds__(BLOCK, 4)
    count_group_digits(const Input input, const __grid_constant__ Layout layout, const Keys keys,
                       const labelled::Keys labels, const u64* __restrict__ table, i64 shift,
                       i64 digit, u64* totals) {
  constexpr int SLOT_BITS = 12, SLOTS = 1 << SLOT_BITS;
  __shared__ u32 own[SLOTS], owner[SLOTS];
  for (int slot = threadIdx.x; slot < SLOTS; slot += BLOCK) own[slot] = owner[slot] = 0;
  __syncthreads();

  // Each block has a hash of its own, so that no two common bins meet in the slots of all.
  const u32 hash = 0x9E3779B1u * (2 * blockIdx.y + 1);
  const auto add = [&](u64 bin) {
    const u32 slot = u32(bin) * hash >> (32 - SLOT_BITS);
    const u32 known = *static_cast<volatile u32*>(owner + slot);
    const bool fits = bin < labelled::NO_KEY;
    if (fits && (known ? key_of_slot(known) == bin : claims(owner + slot, bin)))
      atomicAdd(own + slot, 1u);
    else atomicAdd(totals + bin, u64(1));
  };

  const Offsets origin = locate_output(layout, blockIdx.x), &step = layout.axis.step;
  const u64 rows = gridDim.x * labels.span, *const starts = table + rows + 1;
  const i64 length = layout.axis.size, stride = i64(gridDim.y) * BLOCK * TILE;
  const Key within = low_bits(shift + digit);
  ROLLED for (i64 first = i64(blockIdx.y) * BLOCK * TILE + threadIdx.x; first < length;
              first += stride) {
    // Load. Past the end it reads the last element again, so that no load waits for a test.
    u64 group[TILE];
    Key key[TILE];
    UNROLL for (int j = 0; j < TILE; ++j) {
      const i64 at = smaller(first + j * BLOCK, length - 1);
      const char* const element = input.data + origin.data + at * step.data;
      group[j] = labels.of(*reinterpret_cast<const Label*>(labels.labels + at * labels.step));
      key[j] = keys.of(promote(*reinterpret_cast<const Stored*>(element)));
    }

    // Count.
    UNROLL for (int j = 0; j < TILE; ++j) {
      const i64 at = first + j * BLOCK;
      if (at >= length || group[j] >= labels.span) continue;
      const u64 row = blockIdx.x * labels.span + group[j];
      u64 bin = row;
      if (GENERAL && !input.mask[origin.mask + at * step.mask]) {
        bin += rows;
      } else if (!keys.is_missing(key[j])) {
        u64 bucket = row;
        if (shift + digit < KEY_BITS) {
          bucket = table[row];
          ROLLED for (u32 left = table[row + 1] - bucket; left > 1; left -= left / 2)
            if (Key(starts[bucket + left / 2]) <= key[j]) bucket += left / 2;
          if ((key[j] & ~within) != Key(starts[bucket])) continue;
        }
        bin = 2 * rows + (bucket << digit) + ((key[j] & within) >> shift);
      }
      add(bin);
    }
  }
  __syncthreads();

  for (int slot = threadIdx.x; slot < SLOTS; slot += BLOCK)
    if (own[slot]) atomicAdd(totals + key_of_slot(owner[slot]), u64(own[slot]));
}
