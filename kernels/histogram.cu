// Counts an array's elements in their bins or, with CODE_BYTES, writes each one's bin, by which
// scatter.cu then adds its weight. The grid strides over the tiles.
//
// A block keeps its own counts (SHARED_WORDS) in shared memory, and the bins' ends (SHARED_ENDS) if
// they fit. It has a power of two of `copies` of the counts, interleaved word by word, and lanes
// take them in turn. With 32, each lane has a bank to itself, so no distribution is slower.
// With CLAIMS, not even one copy fits. Then it has slots, whose owners come first.
#include "bins.cuh"
#include "slots.cuh"

template <class Use> INLINE void for_each_located(const Input& input, const Layout& layout,
                                                  const Bins& bins, u32* words, int used, Use use) {
  __shared__ Key ends[SHARED_ENDS ? SHARED_ENDS : 1];
  if constexpr (SHARED_ENDS > 0)
    for (int k = threadIdx.x; k < bins.count; k += BLOCK) ends[k] = bins.ends[k];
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
  for_each_located(input, layout, bins, words, (bins.count + 1) * copies,
                   [&](const auto& tile, const int (&slot)[TILE]) {
                     tile.for_each_kept([&](int j) {
                       atomicAdd(reinterpret_cast<u32*>(mine + slot[j] * stride), 1u);
                     });
                   });
  for (int bin = threadIdx.x; bin < bins.count; bin += BLOCK) {
    u32 total = 0;  // Each lane starts at another copy, and so at another bank.
    for (int k = 0; k < copies; ++k) total += words[bin * copies + ((bin + k) & (copies - 1))];
    if (total) atomicAdd(counts + bin, u64(total));
  }
}

// Likewise with CLAIMS. A thread first joins its neighbours that have one bin.
INLINE void count_in_slots(const Input& input, const Layout& layout, const Bins& bins, int slots,
                           u32* words, u64* counts) {
  int run_bin = bins.count;
  u32 run = 0;
  const auto end_run = [&] {
    if (run_bin == bins.count) return;
    const int slot = run_bin & (slots - 1);
    if (claims(words + slot, run_bin)) atomicAdd(words + slots + slot, run);
    else atomicAdd(counts + run_bin, u64(run));
  };
  for_each_located(input, layout, bins, words, 2 * slots,
                   [&](const auto& tile, const int (&bin)[TILE]) {
                     tile.for_each_kept([&](int j) {
                       if (bin[j] == run_bin) ++run;
                       else end_run(), run_bin = bin[j], run = 1;
                     });
                   });
  end_run();
  __syncthreads();
  for (int slot = threadIdx.x; slot < slots; slot += BLOCK)
    if (words[slot]) atomicAdd(counts + key_of_slot(words[slot]), u64(words[slots + slot]));
}

// For one axis. An element outside the bins gets the code `none`.
template <class Code>
INLINE void write_codes(const Input& input, const Layout& layout, const Bins& bins, Code none,
                        Code* codes) {
  for_each_located(input, layout, bins, nullptr, 0, [&](const auto& tile, const int (&bin)[TILE]) {
    tile.for_each_kept(
        [&](int j) { codes[tile.index(j)] = bin[j] == bins.count ? none : bins.first + bin[j]; });
  });
}

// `number` is the copies, the slots, or the code for no bin.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    histogram(const Input input, const __grid_constant__ Layout layout, const Bins bins, i64 number,
              void* results) {
  __shared__ u32 words[CODE_BYTES ? 1 : SHARED_WORDS];
  u64* const counts = static_cast<u64*>(results);
  if constexpr (CODE_BYTES == 2)
    write_codes<u16>(input, layout, bins, number, static_cast<u16*>(results));
  else if constexpr (CODE_BYTES == 4)
    write_codes<u32>(input, layout, bins, number, static_cast<u32*>(results));
  else if constexpr (CLAIMS) count_in_slots(input, layout, bins, number, words, counts);
  else count_tiles(input, layout, bins, number, words, counts);
}
