// Quantiles of outputs that each stay within one block, from the input to the rounded values, with
// no scratch memory outside the block. Outputs are numbered as they lie in memory.
#include "block.cuh"
#include "quantiles/buckets.cuh"
#include "quantiles/interpolate.cuh"
#include "quantiles/ranks.cuh"

// Built by backends/cuda/quantiles.py.
struct Wanted {
  const double* q;
  char* values;  // (size, outputs)
  u8* empty;     // null, or set for each output to whether it had no element to use
  u32* status;
  i64 size, outputs;
  Method method;
  Format source;
  int kind, bytes;  // of the values, as in Slot
  int same_format, skip_missing;

  // Quantile `which` of the output with this C-order index. It has `present` elements that are not
  // masked, and `count` of those are not missing.
  INLINE void write(i64 which, i64 index, u32 count, u32 present, u64 lower, u64 upper,
                    double weight) const {
    const Slot slot = {values + (which * outputs + index) * bytes, kind, bytes};
    const bool spoilt = count < present && !skip_missing, lacking = !count && !spoilt;
    if (empty && which == 0) empty[index] = lacking;
    u32 flags;
    if (spoilt || lacking) flags = slot.write_missing() | (lacking ? NO_EXTREME : 0u);
    else if (lower == upper && same_format) flags = slot.write_bits(lower);
    else flags = write_between(slot, source.read(lower), source.read(upper), weight);
    // A map may have millions of empty cells, which need not all queue for one word.
    if (flags && flags & ~*static_cast<volatile u32*>(status)) atomicOr(status, flags);
  }
};

// Orders each pair of a thread's keys whose indices differ by exactly the bits of FLIPPED.
template <int FLIPPED> INLINE void order_pairs(Key (&key)[TILE]) {
  UNROLL for (int j = 0; j < TILE; ++j) {
    if (j > (j ^ FLIPPED)) continue;
    const Key a = key[j], b = key[j ^ FLIPPED];
    key[j] = smaller(a, b), key[j ^ FLIPPED] = larger(a, b);
  }
}

// Sorts each bitonic run of SIZE keys.
template <int SIZE> INLINE void merge_runs(Key (&key)[TILE]) {
  if constexpr (SIZE > 1) order_pairs<SIZE / 2>(key), merge_runs<SIZE / 2>(key);
}

template <int SIZE> INLINE void sort_runs(Key (&key)[TILE]) {
  if constexpr (SIZE > 1)
    sort_runs<SIZE / 2>(key), order_pairs<SIZE - 1>(key), merge_runs<SIZE / 2>(key);
}

// Orders each key against one of the thread whose index differs by `flipped`. Every thread of the
// block must call this together.
template <bool MIRRORED>
INLINE void order_threads(Key (&key)[TILE], Key (&shared)[TILE][BLOCK], u32 flipped) {
  const u32 partner = threadIdx.x ^ flipped;
  UNROLL for (int j = 0; j < TILE; ++j) shared[j][threadIdx.x] = key[j];
  __syncthreads();
  UNROLL for (int j = 0; j < TILE; ++j) {
    const Key other = shared[MIRRORED ? TILE - 1 - j : j][partner];
    if ((other < key[j]) == (threadIdx.x < partner)) key[j] = other;
  }
  __syncthreads();
}

// For short outputs: a team has a thread for each tile, and sorts its keys by a bitonic network.
// A block's teams lie either all side by side or all one after another.
extern "C" __global__ void __launch_bounds__(BLOCK, 2)
    select_by_sorting(const Input input, const __grid_constant__ Layout layout, const Keys keys,
                      const Wanted wanted, const Teams teams) {
  __shared__ Key sorted[TILE][BLOCK];  // rank r is [r % TILE] of member r / TILE
  __shared__ u32 counts[BLOCK], presents[BLOCK];
  const int local_bits = __ffs(BLOCK) - 1 - teams.member_bits;
  const i64 first_output = i64(blockIdx.x) << local_bits;
  counts[threadIdx.x] = presents[threadIdx.x] = 0;
  __syncthreads();

  // Load. Elements that do not count get keys that sort last.
  const Offsets origin =
      locate_output(layout, smaller(teams.output(blockIdx.x), wanted.outputs - 1));
  const Cursor cursor(input, layout, origin, teams.member(), Tile<Stored>::PACK);
  const Tile<Stored> tile(input, layout, cursor);
  Key key[TILE];
  u32 count = 0;
  UNROLL for (int j = 0; j < TILE; ++j) {
    key[j] = keys.of(tile.value[j]);
    if (tile.keeps(j) && !keys.is_missing(key[j])) ++count;
    else key[j] = ~Key(0);
  }
  atomicAdd(counts + (teams.output(blockIdx.x) - first_output), count);
  atomicAdd(presents + (teams.output(blockIdx.x) - first_output), u32(__popc(tile.kept)));

  // Sort.
  sort_runs<TILE>(key);
  ROLLED for (int size = 2; size <= teams.size(); size *= 2) {
    order_threads<true>(key, sorted, (size - 1) << teams.across_bits);
    ROLLED for (int step = size / 4; step; step /= 2)
      order_threads<false>(key, sorted, step << teams.across_bits);
    merge_runs<TILE>(key);
  }
  UNROLL for (int j = 0; j < TILE; ++j) sorted[j][threadIdx.x] = key[j];
  __syncthreads();

  // Pick. Consecutive threads take consecutive outputs, so that few warps do the rounding.
  const int local = threadIdx.x & ((1 << local_bits) - 1);
  if (first_output + local >= wanted.outputs) return;
  const i64 index = locate_output(layout, first_output + local).index;
  const int leader = teams.across_bits ? local : local << teams.member_bits;
  const auto at_rank = [&](u32 rank) {
    return keys.bits_of(sorted[rank % TILE][leader + (rank / TILE << teams.across_bits)]);
  };
  ROLLED for (i64 which = threadIdx.x >> local_bits; which < wanted.size; which += teams.size()) {
    const Position at = wanted.method.locate(wanted.q[which], counts[local]);
    wanted.write(which, index, counts[local], presents[local], at_rank(at.lower),
                 at_rank(at.upper()), at.weight);
  }
}

constexpr int DIGIT_BITS = 8, DIGIT_BINS = 1 << DIGIT_BITS;

// What is known of a wanted key: its bucket, its rank within that, and the bucket's size.
struct Target {
  Key start;
  u32 rank, among;

  // Moves to the bin of its bucket that holds the rank. A whole warp must call this together.
  INLINE void narrow(const Buckets& buckets, const u32* bins) {
    constexpr int EACH = DIGIT_BINS / WARP;
    const Target known = *this;
    int home[1];
    buckets.find({known.start}, home);
    const u32* const mine = bins + home[0] * DIGIT_BINS + lane_id() * EACH;
    u32 size = 0;
    UNROLL for (int k = 0; k < EACH; ++k) size += mine[k];
    u32 end = size;
    UNROLL for (int step = 1; step < WARP; step *= 2) {
      const u32 below = __shfl_up_sync(ALL_LANES, end, step);
      if (lane_id() >= step) end += below;
    }
    __syncwarp();  // all lanes have read the target
    u32 left = known.rank - (end - size);
    if (left >= size) return;
    int bin = 0;
    ROLLED while (left >= mine[bin]) left -= mine[bin++];
    *this = {Key(known.start + (Key(lane_id() * EACH + bin) << buckets.shift)), left, mine[bin]};
  }
};

// Writes the targets' distinct starts in increasing order, and returns how many there are, and
// in `keys` how many keys those buckets hold. A whole warp must call this together.
INLINE int list_buckets(const Target* targets, int size, Key* starts, u32& keys) {
  const int lane = lane_id();
  const Key mine = targets[smaller(lane, size - 1)].start;
  bool first = lane < size;
  ROLLED for (int k = 0; k < size; ++k) first &= k >= lane || targets[k].start != mine;
  const u32 firsts = __ballot_sync(ALL_LANES, first);
  int place = 0;
  ROLLED for (int k = 0; k < size; ++k) place += firsts >> k & 1 && targets[k].start < mine;
  if (first) starts[place] = mine;
  keys = warp_sum(first ? targets[lane].among : 0u);
  return __popc(firsts);
}

// For longer outputs: a block takes one, of fewer than 2^32 elements, and makes a pass over it for
// each byte of the keys. Each round of passes finds both neighbours of up to 16 quantiles.
// Once the keys of their buckets fit in the bins that they leave free, the passes read only those.
extern "C" __global__ void __launch_bounds__(BLOCK, 3)
    select_by_counting(const Input input, const __grid_constant__ Layout layout, const Keys keys,
                       const Wanted wanted) {
  __shared__ u64 space[(WARP * DIGIT_BINS + WARP) / 2];
  u32* const bins = reinterpret_cast<u32*>(space);
  __shared__ Key starts[WARP];
  __shared__ Target targets[WARP];  // the lower and then the upper neighbour of each quantile
  __shared__ u32 count, present, distinct, candidates, held;
  const Offsets origin = locate_output(layout, blockIdx.x);
  const int thread = threadIdx.x;

  ROLLED for (i64 first = 0; first < wanted.size; first += WARP / 2) {
    const int size = 2 * int(smaller(wanted.size - first, i64(WARP / 2)));
    const auto position = [&](int k) { return wanted.method.locate(wanted.q[first + k], count); };
    if (thread == 0) starts[0] = 0, distinct = 1, count = present = held = 0, candidates = ~0u;
    Key* const kept = reinterpret_cast<Key*>(bins + size * DIGIT_BINS);
    const u32 room = (WARP - size) * DIGIT_BINS * sizeof(u32) / sizeof(Key);
    bool is_kept = false;
    __syncthreads();

    ROLLED for (int shift = KEY_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
      const Buckets buckets = {starts, int(distinct), shift, DIGIT_BITS};
      for (int k = thread; k < buckets.size * DIGIT_BINS; k += BLOCK) bins[k] = 0;
      if (!is_kept && shift && candidates < room)
        buckets.collect(input, layout, origin, keys, kept, room, &held), is_kept = true;
      __syncthreads();
      u32 met = 0;
      if (is_kept) buckets.count_kept(kept, smaller(held, room), bins);
      else met = buckets.count(input, layout, origin, keys, 0, 1, bins);
      __syncthreads();

      if (shift == KEY_BITS - DIGIT_BITS) {  // The first pass tells the ranks.
        static_assert(DIGIT_BINS == BLOCK, "each thread adds one bin");
        const u32 counted = warp_sum(bins[thread]), unmasked = warp_sum(met);
        if (lane_id() == 0) atomicAdd(&count, counted), atomicAdd(&present, unmasked);
        __syncthreads();
        if (thread < size) {
          const Position at = position(thread / 2);
          targets[thread] = {0, thread % 2 ? at.upper() : at.lower, count};
        }
        __syncthreads();
      }
      ROLLED for (int k = warp_id(); k < size; k += WARPS) targets[k].narrow(buckets, bins);
      __syncthreads();
      if (warp_id() == 0) {
        u32 within;
        const int listed = list_buckets(targets, size, starts, within);
        if (thread == 0) distinct = listed, candidates = within;
      }
      __syncthreads();
    }

    if (thread < size / 2)
      wanted.write(first + thread, origin.index, count, present,
                   keys.bits_of(targets[2 * thread].start),
                   keys.bits_of(targets[2 * thread + 1].start), position(thread).weight);
    __syncthreads();
  }
}
