// What the kernels ask of an operator, and how several become one.
//
// An operator is its own state: plain data, a multiple of 8 bytes, all zero before the first
// element. Its declaration in operators/ gives the same layout. It has:
//
//   add(tile, scratch)    takes in a tile; in total.cuh, a warp calls it together
//   merge(other)          associative and commutative
//   add_to(total, lock)   merge, into a total that other blocks share
//   finish(job)           writes job.output, if that statistic is its own
//
// The one operator with exact sums replaces what `Operator` gives the others.
#pragma once
#include "exact/rounding.cuh"
#include "grid.cuh"
#include "tile.cuh"

struct Operator {
  static constexpr int SUMS = 0;           // full accumulators that it fills in total.cuh
  template <bool WIDE> struct Pending {};  // what a thread holds back from its state between tiles

  // In total.cuh alone, the whole block calls this before its first tiles.
  template <class Scratch> static INLINE void prepare(Scratch&) {}
  // Called after a thread's last tile; in total.cuh, by the whole block.
  template <class Scratch> INLINE void settle(Scratch&) {}
  // Calls use(window, number of its accumulator) for each sum.
  template <class Use> INLINE void for_each_window(Use) {}
};

template <class State, bool IS_WIDE> struct Scratch {
  static constexpr bool WIDE = IS_WIDE;
  i64* limbs;  // if WIDE, the warp's accumulators
  typename State::template Pending<IS_WIDE> pending;
};

// One statistic of one output, to be written.
struct Job {
  const Outputs& outputs;
  const Output& output;
  i64 index;
  u64 count;              // of the elements that were kept
  const LimbRange* sums;  // null unless the state came from total.cuh
  Arena& arena;
  u32 status;

  INLINE Slot slot(int part = 0) const { return output.slot(index, part); }

  // A sum, from its window and from the full accumulator of that number.
  template <int DIGITS> INLINE Big total(const Window<DIGITS>& window, int accumulator) {
    const Big near = arena.from(window);
    return sums ? arena.add(near, arena.from(sums[accumulator])) : near;
  }

  INLINE void give_up() { arena.exhausted = true; }

  INLINE void write_missing(u32 reason) {
    for (int part = 0; part < output.parts; ++part) status |= slot(part).write_missing() | reason;
  }
};

template <class First, class Rest> struct Join {
  First first;
  Rest rest;

  static_assert(First::SUMS == 0, "the operator with accumulators comes last");
  static constexpr int SUMS = Rest::SUMS;
  template <bool WIDE> using Pending = typename Rest::template Pending<WIDE>;

  template <class Scratch> static INLINE void prepare(Scratch& scratch) { Rest::prepare(scratch); }
  template <class T, class Scratch> INLINE void add(const T& tile, Scratch& scratch) {
    first.add(tile, scratch), rest.add(tile, scratch);
  }
  template <class Scratch> INLINE void settle(Scratch& scratch) { rest.settle(scratch); }
  template <class Use> INLINE void for_each_window(Use use) { rest.for_each_window(use); }
  INLINE void merge(const Join& other) { first.merge(other.first), rest.merge(other.rest); }
  INLINE void add_to(Join& total, u32* lock) const {
    first.add_to(total.first, lock), rest.add_to(total.rest, lock);
  }
  INLINE void finish(Job& job) const { first.finish(job), rest.finish(job); }
};

// How many elements a state has kept. Every state starts with that.
template <class State> INLINE u64 count_of(const State& state) {
  u64 count;
  memcpy(&count, &state, sizeof(count));
  return count;
}

// Returns whether any of the flags seemed new.
INLINE bool raise(u32* status, u32 flags) {
  const bool any_new = flags & ~*static_cast<volatile u32*>(status);
  if (any_new) atomicOr(status, flags);
  return any_new;
}

// Writes one statistic of output `index`, and raises what went wrong in `status`. Returns false,
// with nothing raised, if a window was lost, the arena was too small, or the job was given up.
template <class State, class Flags>
INLINE bool finish_statistic(State state, const LimbRange* sums, const Outputs& outputs, int which,
                             i64 index, Arena arena, const Flags& status) {
  const Output& output = outputs.output[which];
  if (output.initial) state.merge(*static_cast<const State*>(output.initial));
  Job job = {outputs, output, index, count_of(state), sums, arena};
  if (output.parts == 2) job.slot(1).write_bits(0);
  if (i64(job.count) < outputs.min_count) job.write_missing(0);
  else state.finish(job);
  if (arena.exhausted) return false;
  if (job.status) raise(status, job.status);
  return true;
}

// Writes all statistics of one output from a state alone. Returns false if it cannot.
template <class State, class Flags>
INLINE bool finish_state(const State& state, const Outputs& outputs, i64 index,
                         const Flags& status) {
  // Small, since the driver sets aside memory for every thread's stack once that passes 1 KiB.
  constexpr int CAPACITY = State::SUMS ? 16 + 40 * State::SUMS : 1;
  u32 space[CAPACITY];
  int done = 0;
  ROLLED while (done < outputs.count &&
                finish_statistic(state, nullptr, outputs, done, index, {space, CAPACITY}, status))
    ++done;
  return done == outputs.count;
}
