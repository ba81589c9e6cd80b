// Counts each output's elements in their cells or, with CODE_BYTES, writes each one's cell, by which
// scatter.cu then adds its weight. A team takes each output, and gridDim.y blocks share its tiles.
// A cell is a bin or, if WEIGHTED, a pair of bins: the "weights" are then the second coordinate.
//
// A block keeps its own counts (SHARED_WORDS) in shared memory, and the bins' ends (SHARED_ENDS) if
// they fit. The counts of the outputs that a warp takes `together` are interleaved word by word, as
// are their `copies`, which lanes take in turn. With 32 in all, each lane has a bank to itself, so
// no distribution is slower. With CLAIMS, not even one output's counts fit. Then the block takes one
// output, and has slots, whose owners come first.
#include "bins.cuh"
#include "block.cuh"
#include "slots.cuh"

// This and Work are built by backends/cuda/histogram.py.
struct Cells {
  Bins<Value> rows;
  Bins<Tile<Stored>::Weight> columns;

  INLINE int count() const { return WEIGHTED ? rows.total * columns.total : rows.total; }
};

struct Work {
  Teams teams;
  i64 outputs;
  int together, copies;  // powers of two; with CLAIMS, `copies` is the slots
  u32 run, histograms;   // for codes: so many elements at a time belong to each of these in turn
  int stores;            // whether the counts are new, and no other block has their outputs
};

// Calls use(tile, cells) for this thread's tiles, between barriers. An element outside the bins has
// the cell `cells.count()`.
template <class Use>
INLINE void for_each_located(const Input& input, const Layout& layout, const Cells& cells,
                             const Work& work, u32* words, int used, Use use) {
  __shared__ Bins<Value>::Key ends[SHARED_ENDS ? SHARED_ENDS : 1];
  if constexpr (SHARED_ENDS > 0)
    for (int k = threadIdx.x; k < cells.rows.count; k += BLOCK) ends[k] = cells.rows.ends[k];
  for (int k = threadIdx.x; k < used; k += BLOCK) words[k] = 0;
  __syncthreads();
  const Teams& teams = work.teams;
  const i64 output = teams.output(blockIdx.x);
  for_each_tile<Stored>(
      input, layout, locate_output(layout, output), 0, blockIdx.y * teams.size() + teams.member(),
      output < work.outputs ? layout.tiles : 0, gridDim.y * teams.size(), [&](const auto& tile) {
        int cell[TILE];
        cells.rows.locate(tile.value, SHARED_ENDS ? ends : cells.rows.ends, cells.rows.total, cell);
        if constexpr (WEIGHTED) {
          int column[TILE];
          cells.columns.locate(tile.weight, cells.columns.ends, cells.count(), column);
          UNROLL for (int j = 0; j < TILE; ++j)
            cell[j] = smaller(cell[j] * cells.columns.total + column[j], cells.count());
        }
        use(tile, cell);
      });
  __syncthreads();
}

// A block may take at most 2^32 - 1 elements of an output.
INLINE void count_tiles(const Input& input, const Layout& layout, const Cells& cells,
                        const Work& work, u32* words, u64* counts) {
  const int count = cells.count(), copies = work.copies, pitch = work.together * copies;
  const int outputs = BLOCK >> work.teams.member_bits;
  const auto counters_of = [&](int output) {
    const int place = output & (work.together - 1);
    return words + ((output - place) * (count + 1) + place) * copies;
  };
  // In bytes, a counter's address takes one instruction.
  char* const mine = reinterpret_cast<char*>(counters_of(work.teams.output(0)) +
                                             (work.teams.member() & (copies - 1)));
  const int stride = pitch * sizeof(u32);
  for_each_located(input, layout, cells, work, words, outputs * (count + 1) * copies,
                   [&](const auto& tile, const int (&cell)[TILE]) {
                     tile.for_each_kept([&](int j) {
                       atomicAdd(reinterpret_cast<u32*>(mine + cell[j] * stride), 1u);
                     });
                   });

  // Four counts fill a sector of memory. More lanes to an output would meet in one bank.
  const int lane_bits = larger(work.teams.member_bits, 2), lanes = 1 << lane_bits;
  const i64 first = work.teams.first(blockIdx.x);
  const int end = smaller(i64(outputs), work.outputs - first);
  ROLLED for (int output = threadIdx.x >> lane_bits; output < end; output += BLOCK >> lane_bits) {
    u64* const own = counts + locate_output(layout, first + output).index * count;
    const u32* const counters = counters_of(output);
    ROLLED for (int cell = threadIdx.x & (lanes - 1); cell < count; cell += lanes) {
      u32 total = 0;  // Each lane starts at another copy, and so at another bank.
      ROLLED for (int k = 0; k < copies; ++k)
        total += counters[cell * pitch + ((cell + k) & (copies - 1))];
      if (work.stores) own[cell] = total;
      else if (total) atomicAdd(own + cell, u64(total));
    }
  }
}

// Likewise with CLAIMS. A thread first joins its neighbours that have one cell.
INLINE void count_in_slots(const Input& input, const Layout& layout, const Cells& cells,
                           const Work& work, u32* words, u64* counts) {
  const int slots = work.copies, none = cells.count();
  counts += locate_output(layout, blockIdx.x).index * none;
  int run_cell = none;
  u32 run = 0;
  const auto end_run = [&] {
    if (run_cell == none) return;
    const int slot = run_cell & (slots - 1);
    if (claims(words + slot, run_cell)) atomicAdd(words + slots + slot, run);
    else atomicAdd(counts + run_cell, u64(run));
  };
  for_each_located(input, layout, cells, work, words, 2 * slots,
                   [&](const auto& tile, const int (&cell)[TILE]) {
                     tile.for_each_kept([&](int j) {
                       if (cell[j] == run_cell) ++run;
                       else end_run(), run_cell = cell[j], run = 1;
                     });
                   });
  end_run();
  __syncthreads();
  for (int slot = threadIdx.x; slot < slots; slot += BLOCK)
    if (words[slot]) atomicAdd(counts + key_of_slot(words[slot]), u64(words[slots + slot]));
}

// For one axis, of fewer than 2^32 elements. The cells of all the histograms are numbered in turn,
// and an element outside the bins gets the number after the last.
template <class Code>
INLINE void write_codes(const Input& input, const Layout& layout, const Cells& cells,
                        const Work& work, Code* codes) {
  const u32 count = cells.count(), none = work.histograms * count;
  for_each_located(
      input, layout, cells, work, nullptr, 0, [&](const auto& tile, const int (&cell)[TILE]) {
        if (work.histograms == 1)
          return tile.for_each_kept([&](int j) { codes[tile.index(j)] = cell[j]; });
        tile.for_each_kept([&](int j) {
          const u32 at = tile.index(j), first = at / work.run % work.histograms * count;
          codes[at] = cell[j] == count ? none : first + cell[j];
        });
      });
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    histogram(const Input input, const __grid_constant__ Layout layout, const Cells cells,
              const Work work, void* results) {
  __shared__ u32 words[CODE_BYTES ? 1 : SHARED_WORDS];
  u64* const counts = static_cast<u64*>(results);
  if constexpr (CODE_BYTES == 2) write_codes(input, layout, cells, work, static_cast<u16*>(results));
  else if constexpr (CODE_BYTES == 4)
    write_codes(input, layout, cells, work, static_cast<u32*>(results));
  else if constexpr (CLAIMS) count_in_slots(input, layout, cells, work, words, counts);
  else count_tiles(input, layout, cells, work, words, counts);
}
