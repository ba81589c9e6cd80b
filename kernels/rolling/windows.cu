// Rolling statistics. Each line is cut into segments of the window's length. A window is then an
// end of one segment, whose elements are `leaving`, and a start of the next, whose are `entering`.
// Nothing is subtracted, so no element leaves a trace. A result does not depend on the launch,
// unless it is IN_DOUBT, and then its run is marked for redo.cu.
//
// A team of 2^member_bits threads takes a segment, or one part of a long one, with TILE_ROWS
// results for each member. A team of one may take several SEGMENTS, if TILE_ROWS is the window's
// length. Neighbouring threads take 2^column_bits neighbouring lines. With STAGED there is one
// column, and a warp's elements and results pass through shared memory, so that they coalesce.
#include "scan/chain.cuh"

constexpr int ITEMS = TILE_ROWS * SEGMENTS;

// A FITTED kernel is compiled for its teams, and for under 2^30 rows and threads.
using Count = Choice<FITTED, int, i64>::Type;
using Number = Choice<FITTED, u32, u64>::Type;

INLINE Plan fitted(Plan plan) {
  if (FITTED) plan.member_bits = MEMBER_BITS, plan.column_bits = COLUMN_BITS;
  if (FITTED && !PARTED) plan.parts = 1;
  if (STAGED) plan.columns = 1;
  return plan;
}

INLINE int clamped(Count x, int most) { return larger(smaller(x, Count(most)), Count(0)); }
INLINE u32 bits_between(int first, int end) { return ~(~0u << end) & ~0u << first; }

// A bit for each j below `most` for which first + j is a row.
INLINE u32 existing(const Plan& plan, Count first, int most) {
  return bits_between(clamped(-first, most), clamped(Count(plan.length) - first, most));
}

// Moves a pointer on, in two instructions, and returns what it was.
template <class T> INLINE T* advance(T*& at, i64 step) {
  T* const before = at;
  at = reinterpret_cast<T*>(opaque(reinterpret_cast<u64>(at + step)));
  return before;
}

template <int SIZE> struct Tile {
  Value x[SIZE];
  u32 exists;  // a bit for each

  // A float that does not exist becomes NaN, so that one test serves.
  template <class Locate> INLINE void load(Locate locate) {
    UNROLL for (int j = 0; j < SIZE; ++j) {
      const auto* const at = locate(j);
      x[j] = from_low_bits<Value>(~0ull);
      if (exists & 1 << j) x[j] = promote(*at);
    }
  }

  INLINE void load(const Stored* first, i64 step) {
    load([&](int) { return advance(first, step); });
  }

  INLINE void add_to(State& state, int j) const {
    state.add(x[j], IS_FLOAT<Value> ? !is_missing(x[j]) : exists >> j & 1);
  }
};

// Where a thread works. `teams` is how many a line has in this kernel.
struct Place {
  i64 origin;  // of its line
  Count row;   // at which its team's part starts
  int room;    // the rows of that part
  int member;
  const State* totals;  // the part's own, and then the later ones of its line

  INLINE Place(const Plan& plan, Number teams) {
    const Number thread = Number(blockIdx.x) * BLOCK + threadIdx.x, parts = plan.parts;
    const Number slot = thread >> plan.column_bits, column = thread - (slot << plan.column_bits);
    const Number team = slot >> plan.member_bits, bundle = team / teams, at = team % teams;
    const Number line = (bundle << plan.column_bits) + column, columns = plan.columns;
    const int height = ITEMS << plan.member_bits, span = int(plan.window) * SEGMENTS;
    const int start = at % parts * height;
    origin = line + i64(line - line % columns) * Count(plan.length - 1);
    row = at / parts * span + start;
    room = line < Number(plan.lines) ? smaller(span - start, height) : 0;
    member = slot - (team << plan.member_bits);
    totals = static_cast<const State*>(plan.totals) + column +
             ((bundle * Number(plan.teams + parts - 1) + at) << plan.column_bits);
  }
};

// A conditional on whole states would choose between their addresses, in local memory.
INLINE State either(bool first, const State& a, const State& b) {
  auto words = bit_cast<Words<State>>(a);
  const auto others = bit_cast<Words<State>>(b);
  UNROLL for (int k = 0; k < int(sizeof(State) / 4); ++k)
    if (!first) words.word[k] = others.word[k];
  return bit_cast<State>(words);
}

// The merged `entering` of a team's earlier members and `leaving` of its later ones. All threads
// of a block call this together.
INLINE State of_others(State entering, State leaving, const Plan& plan) {
  const int across = 1 << plan.column_bits, end = across << plan.member_bits;
  State found = {};
  for (int step = across; step < smaller(end, WARP); step *= 2) {
    const bool later = threadIdx.x & step;
    const State before = shuffle_xor(entering, step), after = shuffle_xor(leaving, step);
    found.merge(either(later, before, after)), entering.merge(before), leaving.merge(after);
  }
  const int apart = larger(across, WARP);
  if (end <= apart) return found;

  constexpr int SHARING = STAGED ? WARP : 1;  // threads that have the same two states by now
  __shared__ State published[2][BLOCK / SHARING];
  if (threadIdx.x % SHARING == 0)
    published[0][threadIdx.x / SHARING] = entering, published[1][threadIdx.x / SHARING] = leaving;
  __syncthreads();
  for (int step = apart; step < end; step += apart) {
    const u32 other = threadIdx.x ^ step;
    found.merge(published[other > threadIdx.x][other / SHARING]);
  }
  return found;
}

// For windows of several parts: the state of the elements that leave in each.
extern "C" __global__ void __launch_bounds__(BLOCK) rolling_totals(const Plan given) {
  if constexpr (PARTED) {
    const Plan plan = fitted(given);
    const Place place(plan, plan.teams + plan.parts - 1);
    const Count first = place.row + Count(plan.after - plan.window);
    const int members = 1 << plan.member_bits;
    const auto steps = [&](Count rows) {
      return (clamped(rows, place.room) - place.member + members - 1) >> plan.member_bits;
    };
    Tile<ITEMS> tile;
    tile.exists = bits_between(steps(-first), steps(Count(plan.length) - first));
    tile.load(plan.data + place.origin + (first + place.member) * plan.columns,
              members * plan.columns);
    State state = {};
    UNROLL for (int j = 0; j < ITEMS; ++j) tile.add_to(state, j);
    state.merge(of_others(state, state, plan));
    if (place.member == 0 && place.room) *const_cast<State*>(place.totals) = state;
  }
}

// A warp's shared memory: LEAD rows of leaving elements, and then the entering ones. With one row,
// for a window no longer than that, these are one stretch of the array. Results replace the first.
struct Staging {
  union Cell {
    Value value;
    Result result;
  };
  static constexpr int BANKS = 128 / sizeof(Cell), OWN = LEAD * WARP, CELLS = OWN + ITEMS * WARP;
  static constexpr bool APART = LEAD == ITEMS;

  Cell* cells;
  i64 first;   // the index of the warp's first result
  u32 offset;  // of this thread's, from that

  // With PADDED, a spare cell after each row of banks spreads the threads' tiles over them.
  static constexpr int padded(u32 cell) { return cell + (PADDED ? cell / BANKS : 0); }

  INLINE Staging(const Plan& plan, i64 index) {
    if constexpr (STAGED) {
      __shared__ Cell all[WARPS][padded(CELLS)];
      const bool one_team = FITTED && (1 << MEMBER_BITS) >= WARP;
      offset = one_team ? lane_id() * ITEMS : u32(index) - __shfl_sync(ALL_LANES, u32(index), 0);
      cells = all[warp_id()], first = index - offset;
    }
  }

  INLINE void load(const Plan& plan, Tile<TILE_ROWS>& leaving, Tile<ITEMS>& entering) const {
    const i64 size = plan.lines * plan.length, own = first + plan.after,
              earlier = own - (APART ? plan.window : WARP);
    const auto source = [&](int j) {
      return lane_id() + (j < LEAD ? earlier + j * WARP : own + (j - LEAD) * WARP);
    };
    Cell* const mine = cells + padded(lane_id());
    if (earlier >= 0 && own + ITEMS * WARP <= size) {
      Value x[LEAD + ITEMS];
      UNROLL for (int j = 0; j < LEAD + ITEMS; ++j) x[j] = promote(plan.data[source(j)]);
      UNROLL for (int j = 0; j < LEAD + ITEMS; ++j) mine[padded(j * WARP)].value = x[j];
    } else {
      ROLLED for (int j = 0; j < LEAD + ITEMS; ++j)
        if (u64(source(j)) < u64(size))
          mine[padded(j * WARP)].value = promote(plan.data[source(j)]);
    }
    // Few warps fit a multiprocessor, so a later one had best find its elements in the L2 cache.
    constexpr int FETCHED = 64 / sizeof(Stored);
    const i64 later = own + AHEAD / sizeof(Stored) + lane_id() * FETCHED;
    UNROLL for (int k = 0; AHEAD && k < ITEMS * WARP; k += WARP * FETCHED)
      if (later + k < size) prefetch(plan.data + later + k);
    __syncwarp();
    const u32 lead = offset + (APART ? 0 : WARP - plan.window);
    leaving.load([&](int j) { return &cells[padded(lead + j)].value; });
    entering.load([&](int j) { return &(cells + padded(OWN))[padded(offset + j)].value; });
    __syncwarp();
  }

  INLINE Result* place(int j) const { return &cells[padded(offset + j)].result; }

  // This thread has placed `count` results.
  INLINE void store(const Plan& plan, int count) const {
    __syncwarp();
    const int end = warp_max(count ? offset + count : 0) - lane_id();
    Result* const results = plan.results + first + lane_id();
    const Cell* const mine = cells + padded(lane_id());
    UNROLL for (int j = 0; j < ITEMS; ++j)
      if (j * WARP < end) results[j * WARP] = mine[padded(j * WARP)].result;
  }
};

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    rolling_windows(const Plan given) {
  const Plan plan = fitted(given);
  const Place place(plan, plan.teams);
  const Count row = place.row + place.member * ITEMS;
  const i64 step = plan.columns, index = place.origin + row * step;
  const int room = clamped(place.room - place.member * ITEMS, ITEMS);
  const u32 wanted = existing(plan, row, room);

  Tile<TILE_ROWS> leaving;
  Tile<ITEMS> entering;
  leaving.exists = existing(plan, row + Count(plan.after - plan.window), room);
  entering.exists = existing(plan, row + Count(plan.after), room);
  const Staging staging(plan, index);
  if constexpr (STAGED) {
    staging.load(plan, leaving, entering);
  } else {
    leaving.load(plan.data + index + (plan.after - plan.window) * step, step);
    entering.load(plan.data + index + plan.after * step, step);
  }
  Result* next = plan.results + index;

  // The members share out the totals of the parts in between.
  State common = {};
  ROLLED for (int k = 1 + place.member; PARTED && k < plan.parts && place.room;
              k += 1 << plan.member_bits)
    common.merge(place.totals[k << plan.column_bits]);

  UNROLL for (int start = 0; start < ITEMS; start += TILE_ROWS) {
    // What each window has of this thread's elements.
    State windows[TILE_ROWS], left = common, entered = {};
    UNROLL for (int j = TILE_ROWS - 1; j >= 0; --j) {
      windows[j] = left;
      if (start) entering.add_to(left, start - TILE_ROWS + j);
      else leaving.add_to(left, j);
    }
    UNROLL for (int j = 0; j < TILE_ROWS; ++j)
      entering.add_to(entered, start + j), windows[j].merge(entered);

    // And of the other members'.
    if (plan.member_bits) {
      if (PARTED) entered.merge(common);
      const State others = of_others(entered, left, plan);
      UNROLL for (State& window : windows) window.merge(others);
    }

    u32 unsure = 0;
    UNROLL for (int j = 0; j < TILE_ROWS; ++j) {
      bool sure = true;
      const Result result = windows[j].quick(sure);
      const bool enough = windows[j].count >= plan.min_count;
      const Result found = from_low_bits<Result>(
          opaque(enough ? bits_of(result) : bits_of(missing_value<Result>())));
      Result* const at = STAGED ? staging.place(start + j) : advance(next, step);
      if (wanted & 1 << (start + j)) *at = found;
      if (enough && !sure) unsure |= 1 << j;
    }
    if (!(unsure &= wanted >> start)) continue;

    State listed[TILE_ROWS];  // A copy, so that the others stay in registers.
    UNROLL for (int j = 0; j < TILE_ROWS; ++j) listed[j] = windows[j];
    ROLLED for (; unsure; unsure &= unsure - 1) {
      const int j = __ffs(unsure) - 1;
      const Result result = listed[j].careful(plan.ddof);
      const i64 own = index + (start + j) * step;
      *(STAGED ? staging.place(start + j) : plan.results + own) = result;
      if (bits_of(result) == IN_DOUBT) plan.mark(own);
    }
  }
  if constexpr (STAGED) staging.store(plan, __popc(wanted));
}
