// Adds an array's elements, or their weights, to the totals of their bins. The grid strides over
// the tiles, and every addition is of integers, so the result does not depend on the grid.
//
// Where they fit, a block keeps the bins' ends (SHARED_ENDS) and its own totals (SHARED_WORDS) in
// shared memory. It has a power of two of `copies` of the totals, interleaved word by word, and
// lanes take them in turn. With 32, each lane has a bank to itself, so no distribution of the data
// is slower.
#include "bins.cuh"

template <class Use> INLINE void for_each_located(const Input& input, const Layout& layout,
                                                  const Bins& bins, u32* words, int used, Use use) {
  __shared__ Key ends[SHARED_ENDS ? SHARED_ENDS : 1];
  if constexpr (SHARED_ENDS > 0)
    for (int k = threadIdx.x; k < bins.count; k += BLOCK) ends[k] = bins.ends[k];
  if constexpr (SHARED_WORDS > 0)
    for (int k = threadIdx.x; k < used; k += BLOCK) words[k] = 0;
  __syncthreads();
  for_each_tile<Stored>(input, layout, {}, threadIdx.x, i64(blockIdx.x) * BLOCK, layout.tiles,
                        gridDim.x * BLOCK, [&](const auto& tile) {
                          int slot[TILE];
                          bins.locate(tile, SHARED_ENDS ? ends : bins.ends, slot);
                          use(tile, slot);
                        });
  __syncthreads();
}

// A block may take at most 2^32 - 1 elements.
INLINE void count_tiles(const Input& input, const Layout& layout, const Bins& bins, int copies,
                        u32* words, u64* counts) {
  // In bytes, a counter's address takes one instruction.
  char* const mine = reinterpret_cast<char*>(words + (threadIdx.x & (copies - 1)));
  const int stride = copies * sizeof(u32);
  int run_slot = bins.count;  // Global atomics on one address are slow, so runs are added at once.
  u32 run = 0;
  const auto end_run = [&] {
    if (run_slot != bins.count) atomicAdd(counts + run_slot, u64(run));
  };
  for_each_located(input, layout, bins, words, (bins.count + 1) * copies,
                   [&](const auto& tile, const int (&slot)[TILE]) {
                     tile.for_each_kept([&](int j) {
                       if constexpr (SHARED_WORDS > 0)
                         atomicAdd(reinterpret_cast<u32*>(mine + slot[j] * stride), 1u);
                       else if (slot[j] == run_slot) ++run;
                       else end_run(), run_slot = slot[j], run = 1;
                     });
                   });
  end_run();
  if constexpr (SHARED_WORDS > 0)
    for (int bin = threadIdx.x; bin < bins.count; bin += BLOCK) {
      u32 total = 0;  // Each lane starts at another copy, and so at another bank.
      for (int k = 0; k < copies; ++k) total += words[bin * copies + ((bin + k) & (copies - 1))];
      if (total) atomicAdd(counts + bin, u64(total));
    }
}

// A sum that many threads add to: a word of flags, then digits in two's complement from
// 2^(32 low) up. Each thread carries what its own additions overflow, so 32-bit atomics suffice.
struct Row {
  u32* word;
  int stride, low, digits;

  INLINE u32& digit(int k) const { return word[(k + 1) * stride]; }

  // Returns the carry into digit k + 1.
  INLINE i64 add_at(int k, i64 amount) const {
    const u32 part = u32(amount);
    return (amount >> 32) + (part && atomicAdd(&digit(k), part) > ~part);
  }

  // Adds lower + upper * 2^32 at digit k.
  INLINE void add_from(int k, u32 lower, i64 upper) const {
    i64 rest = upper + add_at(k, lower);
    ROLLED while (rest && ++k < digits) rest = add_at(k, rest);
  }

  INLINE void add(i64 x) const { add_from(0, u32(x), x >> 32); }
  INLINE void add(u64 x) const { add_from(0, u32(x), x >> 32); }

  INLINE void add(double x) const {
    const Unpacked term(x);
    if (!term.finite) {
      atomicOr(word, special_of(x));
      return;
    }
    const i64 amount = term.amount();
    const int first = (term.exponent >> 5) - low, shift = term.exponent & 31;
    if (u32(first) < u32(digits)) add_from(first, u32(amount) << shift, amount >> (32 - shift));
  }

  template <class Weight> INLINE void add_weight(Weight x) const {
    if (!IS_FLOAT<Weight> && is_missing(x)) atomicOr(word, u32(HAS_NAN));
    else add(widen(x));
  }
};

// `rows` has a Row for each part of each bin.
INLINE void weigh_tiles(const Input& input, const Layout& layout, const Bins& bins, int copies,
                        u32* words, u32* rows, int low, int digits) {
  constexpr int SIDES = PARTS<Tile<Stored>::Weight>;
  const int count = bins.count * SIDES;
  const auto of_grid = [&](int row) { return Row{rows + i64(row) * (digits + 1), 1, low, digits}; };
  const auto of_block = [&](int row, int copy) {
    return Row{words + row * (digits + 1) * copies + (copy & (copies - 1)), copies, low, digits};
  };
  for_each_located(input, layout, bins, words, count * (digits + 1) * copies,
                   [&](const auto& tile, const int (&slot)[TILE]) {
                     UNROLL for (int j = 0; j < TILE; ++j) {
                       if (!tile.keeps(j) || slot[j] == bins.count) continue;
                       UNROLL for (int part = 0; part < SIDES; ++part) {
                         const int row = slot[j] * SIDES + part;
                         (SHARED_WORDS ? of_block(row, threadIdx.x) : of_grid(row))
                             .add_weight(part_of(tile.weight[WEIGHTED * j], part));
                       }
                     }
                   });
  if constexpr (SHARED_WORDS > 0)
    for (int row = threadIdx.x; row < count; row += BLOCK) {
      const Row total = of_grid(row);
      u32 flags = 0;
      for (int copy = 0; copy < copies; ++copy) flags |= *of_block(row, row + copy).word;
      if (flags) atomicOr(total.word, flags);
      i64 carry = 0;
      for (int k = 0; k < digits; ++k) {
        for (int copy = 0; copy < copies; ++copy) carry += of_block(row, row + copy).digit(k);
        carry = total.add_at(k, carry);
      }
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    histogram(const Input input, const __grid_constant__ Layout layout, const Bins bins, i64 copies,
              i64 low, i64 digits, void* totals) {
  __shared__ u32 words[SHARED_WORDS ? SHARED_WORDS : 1];
  if constexpr (WEIGHTED)
    weigh_tiles(input, layout, bins, copies, words, static_cast<u32*>(totals), low, digits);
  else count_tiles(input, layout, bins, copies, words, static_cast<u64*>(totals));
}
