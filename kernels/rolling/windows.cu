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

// Elements that are not present are zero.
template <int SIZE> struct Tile {
  Value x[SIZE];
  u32 present;  // a bit for each. Before `load`, it says which exist.

  template <class Locate> INLINE void load(Locate locate) {
    UNROLL for (int j = 0; j < SIZE; ++j) {
      const auto* const at = locate(j);
      x[j] = Value();
      if (present & 1 << j) x[j] = promote(*at);
    }
  }

  INLINE void load(const Stored* first, i64 step) {
    load([&](int) { return advance(first, step); });
  }

  // Leaves out NaN, and puts one in place of a term that could overflow. Most tiles need neither.
  INLINE void clean() {
    if (!is_suspect()) return;
    UNROLL for (int j = 0; j < SIZE; ++j)
      if (is_missing(x[j])) x[j] = Value(), present &= ~(1 << j);
    if (!is_suspect()) return;
    UNROLL for (Value& each : x)
      if (could_overflow(each)) each = from_low_bits<Value>(~0ull);
  }

  // True if it has NaN or a large value, at one instruction for an element.
  INLINE bool is_suspect() const {
    float probe = 0;
    if constexpr (IS_FLOAT<Value>)
      UNROLL for (const Value each : x)
        probe = fmaf(nan_if_missing(each), nan_if_missing(each), probe);
    return magnitude(probe) >= 0xffu << 24;
  }

  INLINE void add_to(State& state, int j) const { state.add(x[j], present & 1 << j); }
};

// Where a thread works. `teams` is how many a line has in this kernel.
struct Place {
  Number line, team;  // the team's number is within that line
  i64 origin;         // the line's first element
  Count row;          // at which the team's part starts
  int room, member;   // `room` is the rows of that part

  INLINE Place(const Plan& plan, Number teams) {
    const Number thread = Number(blockIdx.x) * BLOCK + threadIdx.x, parts = PARTED ? plan.parts : 1;
    const Number slot = thread >> plan.column_bits, column = thread - (slot << plan.column_bits);
    const Number every = slot >> plan.member_bits, columns = STAGED ? 1 : plan.columns;
    line = (every / teams << plan.column_bits) + column, team = every % teams;
    origin = line + i64(line - line % columns) * Count(plan.length - 1);
    const int span = int(plan.window) * SEGMENTS, start = team % parts * plan.height;
    row = team / parts * span + start;
    room = line < Number(plan.lines) ? smaller(span - start, plan.height) : 0;
    member = slot - (every << plan.member_bits);
  }

  // This line's, for a part.
  INLINE State& among(void* states, const Plan& plan, i64 part) const {
    return static_cast<State*>(states)[part * plan.lines + line];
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

INLINE State shuffle(const State& state, int lane) {
  auto words = bit_cast<Words<State>>(state);
  UNROLL for (u32& word : words.word) word = __shfl_sync(ALL_LANES, word, lane);
  return bit_cast<State>(words);
}

// The merged `entering` of a team's earlier members and `leaving` of its later ones. All threads
// of a block call this together.
INLINE State of_others(const State& entering, const State& leaving, const Plan& plan) {
  const int across = 1 << plan.column_bits, end = across << plan.member_bits, lane = lane_id();
  constexpr int SHARING = STAGED ? WARP : 1;  // threads that publish one pair of states
  __shared__ State published[2][BLOCK / SHARING];
  State found = {};
  if (end == across) return found;

  // Within a warp, in ever larger groups. Odd members keep their group's entering, and even ones
  // its leaving.
  const u32 shared = across < WARP ? across : 0;
  if (shared) {
    const bool odd = lane & across;
    State kept = either(odd, entering, leaving);
    found = shuffle_xor(either(odd, leaving, entering), across), kept.merge(found);
    for (int step = 2 * across; step < smaller(end, WARP); step *= 2) {
      found.merge(shuffle(kept, (lane ^ step) & ~across | (lane & step ? across : 0)));
      kept.merge(shuffle_xor(kept, step));
    }
    if (end <= WARP) return found;
    if (!STAGED || lane < 2) published[!odd][(threadIdx.x & ~shared) / SHARING] = kept;
  } else {
    published[0][threadIdx.x / SHARING] = entering, published[1][threadIdx.x / SHARING] = leaving;
  }
  __syncthreads();
  for (int step = larger(across, WARP); step < end; step += larger(across, WARP)) {
    const u32 other = threadIdx.x ^ step;
    found.merge(published[other > threadIdx.x][(other & ~shared) / SHARING]);
  }
  return found;
}

// For segments of several parts, first: the state of the elements that leave in each part.
extern "C" __global__ void __launch_bounds__(BLOCK) rolling_totals(const Plan plan) {
  if constexpr (PARTED) {
    const Place place(plan, plan.teams + plan.parts - 1);
    const Count first = place.row + Count(plan.after - plan.window);
    const int end = clamped(Count(plan.length) - first, place.room);
    const int members = 1 << plan.member_bits;
    State state = {};
    ROLLED for (int row = clamped(-first, end) + place.member; row < end; row += members * ITEMS) {
      Tile<ITEMS> tile;
      tile.present = bits_between(0, smaller((end - row + members - 1) >> plan.member_bits, ITEMS));
      tile.load(plan.data + place.origin + (first + row) * plan.columns, members * plan.columns);
      tile.clean();
      const u32 count = state.count + __popc(tile.present);
      UNROLL for (int j = 0; j < ITEMS; ++j) tile.add_to(state, j);
      state.count = count;
    }
    state.merge(of_others(state, state, plan));
    if (place.member == 0 && place.room) place.among(plan.totals, plan, place.team) = state;
  }
}

// Then, for each part, the state of all the parts in between its leaving and entering elements. A
// team takes a segment, as below, with totals for elements.
extern "C" __global__ void __launch_bounds__(BLOCK) rolling_between(const Plan plan) {
  if constexpr (PARTED) {
    const Place place(plan, (plan.teams + plan.parts - 1) / plan.parts);
    const i64 each = ((plan.parts - 1) >> plan.member_bits) + 1, start = place.team * plan.parts;
    const i64 first = start + place.member * each;
    const i64 end = place.line < plan.lines ? smaller(first + each, start + plan.parts) : 0;
    State left = {}, entered = {};
    for (i64 part = end - 1; part >= first; --part) {
      if (part < plan.teams) place.among(plan.between, plan, part) = left;
      if (part + 1 < plan.teams) entered.merge(place.among(plan.totals, plan, part + plan.parts));
      left.merge(place.among(plan.totals, plan, part));
    }
    entered = of_others(entered, left, plan);
    for (i64 part = first; part < smaller(end, plan.teams); ++part) {
      place.among(plan.between, plan, part).merge(entered);
      if (part + 1 < plan.teams) entered.merge(place.among(plan.totals, plan, part + plan.parts));
    }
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
  static constexpr bool APART = LEAD == ITEMS, ONE_TEAM = FITTED && (1 << MEMBER_BITS) >= WARP;

  Cell* cells;
  i64 first;   // the index of the warp's first result
  u32 offset;  // of this thread's, from that

  // With PADDED, a spare cell after each row of banks spreads the threads' tiles over them.
  static constexpr int padded(u32 cell) { return cell + (PADDED ? cell / BANKS : 0); }

  // Of a tile that starts at `start`. One team's tiles may each lie within a row of banks.
  static INLINE int padded(u32 start, int j) {
    return ONE_TEAM && BANKS % ITEMS == 0 ? padded(start) + j : padded(start + j);
  }

  INLINE explicit Staging(i64 index) {
    if constexpr (STAGED) {
      __shared__ Cell all[WARPS][padded(CELLS)];
      offset = ONE_TEAM ? lane_id() * ITEMS : u32(index) - __shfl_sync(ALL_LANES, u32(index), 0);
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
    __syncwarp();
    const u32 lead = offset + (APART ? 0 : WARP - plan.window);
    leaving.load([&](int j) { return &cells[padded(lead, j)].value; });
    entering.load([&](int j) { return &(cells + padded(OWN))[padded(offset, j)].value; });
    __syncwarp();
  }

  INLINE Result* place(int j) const { return &cells[padded(offset, j)].result; }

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

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS) rolling_windows(Plan plan) {
  if (FITTED) plan.member_bits = MEMBER_BITS, plan.column_bits = COLUMN_BITS;
  const Place place(plan, plan.teams);
  const Count row = place.row + place.member * ITEMS;
  const i64 step = STAGED ? 1 : plan.columns, index = place.origin + row * step;
  const int room = clamped(place.room - place.member * ITEMS, ITEMS);
  const u32 wanted = existing(plan, row, room);

  Tile<TILE_ROWS> leaving;
  Tile<ITEMS> entering;
  const Count ahead = row + Count(plan.after);
  leaving.present = existing(plan, ahead - Count(plan.window), smaller(room, TILE_ROWS));
  entering.present = existing(plan, ahead, room);
  const Staging staging(index);
  if constexpr (STAGED) {
    staging.load(plan, leaving, entering);
  } else {
    leaving.load(plan.data + index + (plan.after - plan.window) * step, step);
    entering.load(plan.data + index + plan.after * step, step);
  }
  Result* next = plan.results + index;

  State between = {};
  if (PARTED && plan.parts > 1 && place.room) between = place.among(plan.between, plan, place.team);
  leaving.clean(), entering.clean();

  // Counting bits spares each state its own additions, and its register.
  const u32 present = leaving.present | entering.present << TILE_ROWS;
  const auto count_from = [&](int j) { return __popc(present & bits_between(0, TILE_ROWS) << j); };

  UNROLL for (int start = 0; start < ITEMS; start += TILE_ROWS) {
    // What each window has of this thread's elements, and then of the others'.
    State windows[TILE_ROWS], left = {}, entered = {};
    UNROLL for (int j = TILE_ROWS - 1; j >= 0; --j) {
      windows[j] = left;
      if (start) entering.add_to(left, start - TILE_ROWS + j);
      else leaving.add_to(left, j);
    }
    UNROLL for (int j = 0; j < TILE_ROWS; ++j)
      entering.add_to(entered, start + j), windows[j].merge(entered);
    left.count = count_from(start), entered.count = count_from(start + TILE_ROWS);
    State others = {};
    if (plan.member_bits) {
      others = of_others(entered, left, plan);
      if (PARTED) others.merge(between);
      UNROLL for (State& window : windows) window.merge(others);
    }

    // Where a warp's windows are all full, they share one reciprocal.
    u32 unsure = 0;
    const auto finish = [&](bool are_full) {
      UNROLL for (int j = 0; j < TILE_ROWS; ++j) {
        State window = windows[j];
        window.count = are_full ? u32(plan.window) : others.count + count_from(start + j + 1);
        bool sure = true;
        const Result result = window.quick(plan.ddof, sure);
        const bool enough = are_full || window.count >= plan.min_count;
        const auto bits = opaque(enough ? bits_of(result) : bits_of(missing_value<Result>()));
        Result* const at = STAGED ? staging.place(start + j) : advance(next, step);
        const bool is_own = STAGED && Staging::ONE_TEAM;  // even if it is not wanted
        if (is_own || wanted & 1 << (start + j)) *at = from_low_bits<Result>(bits);
        if (enough && !sure) unsure |= 1 << j;
      }
    };
    const u32 count = left.count + entered.count + others.count - smaller(room, TILE_ROWS);
    const bool is_full = !(wanted >> start) || (count == plan.window && count >= plan.min_count);
    if (FITTED && STAT == MEAN && __all_sync(ALL_LANES, is_full)) finish(true);
    else finish(false);
    if (!(unsure &= wanted >> start)) continue;

    State listed[TILE_ROWS];  // A copy, so that the others stay in registers.
    UNROLL for (int j = 0; j < TILE_ROWS; ++j)
      listed[j] = windows[j], listed[j].count = others.count + count_from(start + j + 1);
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
