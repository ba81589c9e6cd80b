// Scans. The results are a dense matrix. Down each column, a new line starts every `length` rows,
// and each line is scanned by itself. So the rows of an array, long or short, are lines of a matrix
// with one column. A result that is not reported as failed does not depend on the kernel or grid.
//
// `State` is plain data, a multiple of 4 bytes, all zero before the first element. It has:
//
//   from(seed)       the state at the start of a line, from a State::Seed
//   add(x)           takes in an element
//   merge(other)     takes in the elements of another state, in any order
//   settle()         tidies a state that many others will build on
//   next(x, failed)  takes in an element and gives the Result, or sets `failed`; with a third
//                    argument of true, it may also fail to spare a branch
#include "scan/chain.cuh"
#include "scan/results.cuh"
#include "tile.cuh"

// Built by backends/cuda/scan.py.
struct Scan {
  const char* data;
  Result* results;
  const State::Seed* seeds;  // null, or one for each line
  u32* failed;
  i64 rows, columns, length;

  // Elements are numbered as the results are. Unless GENERAL is set, they lie so too.
  INLINE Value stored(const Layout& layout, i64 index) const {
    const i64 offset = GENERAL ? locate_output(layout, index).data : index * i64(sizeof(Stored));
    return promote(*reinterpret_cast<const Stored*>(data + offset));
  }

  // With PAIRED, elements are the parts of complex numbers, which are missing together.
  INLINE Value read(const Layout& layout, i64 index) const {
    const Value x = stored(layout, index);
    if (!MISSING_AS_ZERO) return x;
    return is_missing(x) | (PAIRED && is_missing(stored(layout, index ^ 1))) ? Value() : x;
  }

  // With PADDED, each result is the real part of a complex number.
  INLINE void write(i64 index, Result result) const {
    results[index << PADDED] = result;
    if (PADDED) results[2 * index + 1] = Result();
  }

  INLINE State start(i64 line, i64 column) const {
    return seeds ? State::from(seeds[line * columns + column]) : State{};
  }
};

// For many columns: a thread takes a whole line, and its neighbours the lines beside it.
extern "C" __global__ void __launch_bounds__(BLOCK)
    scan_lines(const Scan scan, const __grid_constant__ Layout layout, i64 lines) {
  constexpr int BATCH = sizeof(State) <= SMALL_STATE ? ITEMS / 2 : 2;  // loads in flight
  const i64 number = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (number >= lines) return;
  const i64 line = number / scan.columns, column = number - line * scan.columns;
  i64 index = line * scan.length * scan.columns + column;
  State state = scan.start(line, column);
  bool failed = false;
  ROLLED for (i64 rest = scan.length; rest > 0; rest -= BATCH) {
    const int count = smaller(rest, i64(BATCH));
    Value x[BATCH];
    UNROLL for (int j = 0; j < BATCH; ++j)
      x[j] = scan.read(layout, index + smaller(j, count - 1) * scan.columns);
    UNROLL for (int j = 0; j < BATCH; ++j) {
      if (j >= count) break;
      scan.write(index, state.next(x[j], failed));
      index += scan.columns;
    }
    state.settle();
  }
  if (failed) *scan.failed = 1;
}

union Cell {
  Value value;
  Result result;
};

// A block's part of the matrix: 2^bits columns, with whole warps for each, and ITEMS consecutive
// rows for each thread. It passes through shared memory, so that loads and stores coalesce.
struct Patch {
  // Padding after each thread's cells, and after each column's, spreads a warp over the banks.
  static constexpr int SPREAD = 128 / sizeof(Cell), CELLS = BLOCK * (ITEMS + 1) + SPREAD;
  static_assert(WARP % ITEMS == 0, "a step of `members` rows passes whole threads");

  i64 top, left, columns;
  int bits, height, width;  // the last two are less at the edges

  INLINE int members() const { return BLOCK >> bits; }
  INLINE int cell(int row, int column) const {
    return column * (members() * (ITEMS + 1) + (SPREAD >> bits)) + row + row / ITEMS;
  }

  // The usual patch of one column has constant offsets, and all of its loads in flight at once.
  INLINE void load(const Scan& scan, const Layout& layout, Cell* cells) const {
    if (!GENERAL && is_usual()) usual().load<true, ITEMS>(scan, layout, cells);
    else load<false, ITEMS / 2>(scan, layout, cells);
  }

  // A patch that is slow to load holds up all the later ones, so it is best found in the L2 cache.
  INLINE void prefetch_later(const Scan& scan) const {
    constexpr int AHEAD = 64, ROWS = BLOCK * ITEMS, FETCHED = 64;  // patches; bytes at a time
    if (GENERAL || !is_usual() || top + (AHEAD + 1) * ROWS > scan.rows) return;
    const char* const later = scan.data + (top + AHEAD * ROWS) * sizeof(Stored);
    for (u32 k = threadIdx.x * FETCHED; k < ROWS * sizeof(Stored); k += BLOCK * FETCHED)
      prefetch(later + k);
  }

  INLINE void store(const Scan& scan, const Cell* cells) const {
    if (is_usual()) usual().store<true>(scan, cells);
    else store<false>(scan, cells);
  }

 private:
  INLINE bool is_usual() const { return !bits && height == BLOCK * ITEMS; }
  INLINE Patch usual() const { return {top, 0, 1, 0, BLOCK * ITEMS, 1}; }

  // This thread loads and stores `count` elements of one column, `members` rows apart.
  struct Share {
    i64 index, step;
    int cell, cell_step, count;
  };

  INLINE Share share() const {
    const int row = threadIdx.x >> bits, column = threadIdx.x & ((1 << bits) - 1);
    const int count = column < width ? ((height - row + members() - 1) << bits) / BLOCK : 0;
    return {(top + row) * columns + left + column, members() * columns, cell(row, column),
            cell(members(), 0), count};
  }

  // Past its last element it reads that again, so that no load waits for a test.
  template <bool WHOLE, int BATCH>
  INLINE void load(const Scan& scan, const Layout& layout, Cell* cells) const {
    Share at = share();
    ROLLED for (int rest = WHOLE ? ITEMS : at.count; rest > 0; rest -= BATCH) {
      Value x[BATCH];
      UNROLL for (int k = 0; k < BATCH; ++k) {
        x[k] = scan.read(layout, at.index);
        if (WHOLE || k + 1 < rest) at.index += at.step;
      }
      UNROLL for (int k = 0; k < BATCH; ++k) cells[at.cell].value = x[k], at.cell += at.cell_step;
    }
  }

  template <bool WHOLE> INLINE void store(const Scan& scan, const Cell* cells) const {
    Share at = share();
    for (int k = 0; k < (WHOLE ? ITEMS : at.count); ++k) {
      scan.write(at.index, cells[at.cell].result);
      at.index += at.step, at.cell += at.cell_step;
    }
  }
};

// Where lines start among a thread's `count` rows: at `first`, and then every `period`.
struct Starts {
  i64 line;  // the number of the first that starts there, or later
  int first, period;

  INLINE Starts(i64 row, u64 length) : period(smaller(length, u64(ITEMS))) {
    const u64 last = row + length - 1;
    line = (last | length) >> 32 ? last / length : u32(last) / u32(length);
    first = smaller(line * length - row, u64(ITEMS));
  }
};

// From the total of each warp of a column to the state before it, in place. The column's first warp
// calls this. A total is `closed` if a line starts within it, and then it is of that line alone.
INLINE void link_warps(State* totals, const bool* closed, int warps, const Chain<State>& chain,
                       i64 tile, bool continues) {
  const int lane = lane_id();
  State state = totals[lane & (warps - 1)];
  const u32 starts = __ballot_sync(ALL_LANES, lane < warps && closed[lane]);
  warp_scan(state, starts, warps);
  if (lane == warps - 1) chain.publish(tile, state, starts ? PREFIX : AGGREGATE);

  State earlier = {};
  if (continues) earlier = chain.look_back(tile);
  if (!(starts << (WARP - 1 - lane))) state.merge(earlier);
  state.settle();
  if (lane == warps - 1 && !starts) chain.publish(tile, state, PREFIX);
  __syncwarp();
  if (lane == 0) totals[0] = earlier;
  if (lane < warps - 1) totals[lane + 1] = state;
}

// Scans cells of one line in place. Groups of four overlap their latencies, until one fails.
INLINE void scan_cells(State& state, Cell* cell, int count, bool& failed) {
  constexpr int GROUP = 4;
  ROLLED for (; sizeof(State) <= SMALL_STATE && count >= GROUP; count -= GROUP, cell += GROUP) {
    State ahead = state;
    Result results[GROUP];
    bool unsure = false;
    UNROLL for (int k = 0; k < GROUP; ++k) results[k] = ahead.next(cell[k].value, unsure, true);
    if (unsure) break;
    UNROLL for (int k = 0; k < GROUP; ++k) cell[k].result = results[k];
    state = ahead;
  }
  ROLLED for (; count > 0; --count, ++cell) cell->result = state.next(cell->value, failed);
}

// For few columns, in one pass. Patches lie `across` by `down`. `ticket` and `published` are zero.
// Older GPUs have shared memory for only one block.
extern "C" __global__ void __launch_bounds__(BLOCK, __CUDA_ARCH__ >= 800 ? RESIDENT_BLOCKS : 1)
    scan_patches(const Scan scan, const __grid_constant__ Layout layout, i64 bits, i64 across,
                 i64 down, u32* ticket, u64* published) {
  __shared__ Cell cells[Patch::CELLS];
  __shared__ State of_warp[WARPS];
  __shared__ bool closed[WARPS];
  __shared__ u32 number;

  // Blocks may start in any order. With tickets, one waits only for blocks that have started.
  if (threadIdx.x == 0) number = atomicAdd(ticket, 1u);
  __syncthreads();
  const u32 tile = number / u32(across);
  const int members = BLOCK >> bits;
  const i64 top = i64(tile) * (members * ITEMS), left = i64(number % u32(across)) << bits;
  const int height = smaller(scan.rows - top, i64(members * ITEMS)),
            width = smaller(scan.columns - left, 1ll << bits);
  const Patch patch = {top, left, scan.columns, int(bits), height, width};
  patch.prefetch_later(scan);
  patch.load(scan, layout, cells);
  __syncthreads();

  // Reduce this thread's rows, from the last start of a line among them.
  const int member = threadIdx.x & (members - 1), column = (threadIdx.x << bits) / BLOCK;
  const int count = column < width ? smaller(larger(height - member * ITEMS, 0), ITEMS) : 0;
  Cell* const mine = cells + patch.cell(member * ITEMS, column);
  const Starts starts(top + member * ITEMS, scan.length);
  State state = {};
  int row = 0;
  if (starts.first < count) {
    const int later = (count - 1 - starts.first) / starts.period;
    state = scan.start(starts.line + later, left + column);
    row = starts.first + later * starts.period;
  }
  for (; row < count; ++row) state.add(mine[row].value);

  // Find the state before them: within the warp, then the column, then the earlier blocks.
  const u32 closing = __ballot_sync(ALL_LANES, starts.first < count);
  const bool continues = __ballot_sync(ALL_LANES, count && starts.first) & 1;
  warp_scan(state, closing, WARP);
  if (lane_id() == WARP - 1) of_warp[warp_id()] = state, closed[warp_id()] = closing != 0;
  state = shuffle_up(state, 1);
  if (lane_id() == 0) state = {};
  __syncthreads();
  if (member < WARP) {
    const Chain<State> chain = {published + (left + column) * down, (across << bits) * down};
    link_warps(of_warp + warp_id(), closed + warp_id(), members / WARP, chain, tile, continues);
  }
  __syncthreads();
  if (!(closing & ((1u << lane_id()) - 1))) state.merge(of_warp[warp_id()]);

  // Scan them in place, a line at a time, and store.
  bool failed = false;
  i64 line = starts.line;
  row = 0;
  ROLLED for (int end = starts.first;; row = end, end += starts.period) {
    scan_cells(state, mine + row, smaller(end, count) - row, failed);
    if (end >= count) break;
    state = scan.start(line++, left + column);
  }
  if (failed) *scan.failed = 1;
  __syncthreads();
  patch.store(scan, cells);
}
