// One pass of a weighted selection: as count.cu, but each bin is the exact sum of its weights, in
// limbs of 32 bits. blockIdx.x is the output, blocks along y share its tiles, and z is the window:
// as many of its bins as fit WINDOW words. Sums of integers do not depend on the order of atomics.
#include "block.cuh"
#include "quantiles/buckets.cuh"

// Weights too are read as integers. An element that is left out has no weight.
INLINE u64 weight_bits(const Tile<Stored>& tile, int j) {
  return u64(tile.weight[j]) & ~0ull >> (64 - 8 * sizeof(StoredWeight));
}

// As `Survey` of operators/weighted_quantiles.py, with `below` inverted so that all start at zero.
struct Survey {
  u64 present, counts, positive, not_below, greatest;

  INLINE void merge(const Survey& other) {
    present += other.present, counts += other.counts, positive += other.positive;
    not_below = larger(not_below, other.not_below), greatest = larger(greatest, other.greatest);
  }
};

// The bits of the weights that are below zero lie between the last two.
struct Signs {
  u64 minus_zero, first_negative, last_negative;
};

// The pass before the others. It has their grid, with one window, and adds to each output's survey.
extern "C" __global__ void __launch_bounds__(BLOCK, 2)
    survey_weights(const Input input, const __grid_constant__ Layout layout, const Keys keys,
                   const Signs signs, i64 skip_missing, Survey* surveys) {
  Survey own = {};
  const auto add = [&](const Tile<Stored>& tile) {
    u32 missing = 0, positive = 0;
    UNROLL for (int j = 0; j < TILE; ++j) {
      const u64 bits = weight_bits(tile, j);
      const bool is_missing = keys.is_missing(keys.of(tile.value[j]));  // A left-out one is not.
      const bool is_negative = signs.first_negative <= bits && bits <= signs.last_negative;
      missing += is_missing;
      const bool is_skipped = is_missing && skip_missing && !is_negative;
      if (!bits || bits == signs.minus_zero || is_skipped) continue;
      ++positive;
      own.not_below = larger(own.not_below, ~(bits - 1)), own.greatest = larger(own.greatest, bits);
    }
    own.present += __popc(tile.kept), own.counts += __popc(tile.kept) - missing;
    own.positive += positive;
  };
  for_each_tile<Stored>(input, layout, locate_output(layout, blockIdx.x), threadIdx.x,
                        i64(blockIdx.y) * BLOCK, layout.tiles, gridDim.y * BLOCK, add);
  block_reduce(own);
  if (threadIdx.x) return;
  Survey& total = surveys[blockIdx.x];
  atomicAdd(&total.present, own.present), atomicAdd(&total.counts, own.counts);
  atomicAdd(&total.positive, own.positive);
  atomicMax(&total.not_below, own.not_below), atomicMax(&total.greatest, own.greatest);
}

// As `Scale` of operators/weighted_quantiles.py.
struct Scale {
  u64 least, greatest;  // the bits of the positive weights lie between these
  int fraction_bits, lowest, limbs, unused;

  // Adds a weight to limbs in shared memory. Whoever wraps a limb round carries to the next.
  INLINE void add(u64 bits, u32* limb) const {
    const int exponent = larger(int(bits >> fraction_bits), 1) - 1, shift = exponent - lowest;
    const u64 size = bits - (u64(exponent) << fraction_bits);
    u64 low = size << shift % 32, high = size >> 32 >> (32 - shift % 32);
    ROLLED for (limb += shift / 32; low | high; ++limb) {
      const u32 part = u32(low);
      low = low >> 32 | high << 32, high = 0;
      if (part) low += u32(atomicAdd(limb, part) + part) < part;
    }
  }
};

// `bounds` and `starts` are those of operators/radix.py. `totals`, which is added to, has how many
// of each output's elements have weight, and then each bin. A block meets under 2^32 elements.
extern "C" __global__ void __launch_bounds__(BLOCK, 2)
    weigh_digits(const Input input, const __grid_constant__ Layout layout, const Keys keys,
                 const Scale scale, const u64* bounds, const Key* starts, i64 shift, i64 digit,
                 u64* totals) {
  __shared__ u32 words[WINDOW];
  const i64 outputs = gridDim.x, output = blockIdx.x, first = bounds[output];
  const Buckets buckets = {starts + first, int(bounds[output + 1] - first), int(shift), int(digit)};
  const int fitting = WINDOW / scale.limbs, skipped = fitting * blockIdx.z;
  const int bins = smaller((buckets.size << digit) - skipped, fitting);
  if (bins <= 0) return;
  for (int k = threadIdx.x; k < bins * scale.limbs; k += BLOCK) words[k] = 0;
  __syncthreads();

  const Key within = low_bits(buckets.shift + buckets.digit);
  u32 met = 0;
  const auto add = [&](const Tile<Stored>& tile) {
    Key key[TILE];
    int bucket[TILE];
    UNROLL for (int j = 0; j < TILE; ++j) key[j] = keys.of(tile.value[j]);
    buckets.find(key, bucket);
    UNROLL for (int j = 0; j < TILE; ++j) {
      const u64 bits = weight_bits(tile, j);
      if (bits < scale.least || bits > scale.greatest || keys.is_missing(key[j])) continue;
      ++met;
      const Key offset = key[j] - buckets.starts[bucket[j]];
      const u32 bin = (bucket[j] << buckets.digit) + u32(offset >> buckets.shift) - skipped;
      if (offset <= within && bin < u32(bins)) scale.add(bits, words + bin * scale.limbs);
    }
  };
  for_each_tile<Stored>(input, layout, locate_output(layout, output), threadIdx.x,
                        i64(blockIdx.y) * BLOCK, layout.tiles, gridDim.y * BLOCK, add);
  __syncthreads();

  met = warp_sum(met);
  if (blockIdx.z == 0 && lane_id() == 0) atomicAdd(totals + output, u64(met));
  u64* const sums = totals + outputs + ((first << digit) + skipped) * scale.limbs;
  for (int k = threadIdx.x; k < bins * scale.limbs; k += BLOCK)
    if (words[k]) atomicAdd(sums + k, u64(words[k]));
}
