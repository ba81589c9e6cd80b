// A group's state as words that many threads add to at once, in any order.
//
// A term goes to a head. The atomic returns what the head was, which gives the addition's error
// exactly, and that goes to a tail in the same way. Of what the tail cannot take, only the greatest
// on each side is kept.
//
// Long terms would nearly always need both atomics. If HALVED, their lower bits go to a second
// head, so that neither often rounds.
#pragma once
#include "operators/tally.cuh"
#include "proved/extreme.cuh"
#include "proved/sums.cuh"
#include "warp.cuh"

// The words of a row: COUNTED (0 or 1) counts and KEYS extremes; then the heads, tails and losses
// of TOTALS sums.
constexpr int HEADS = 1 + HALVED, FIRST_KEY = COUNTED, FIRST_HEAD = FIRST_KEY + KEYS,
              FIRST_TAIL = FIRST_HEAD + HEADS * TOTALS, FIRST_LOST = FIRST_TAIL + TOTALS,
              FLAGS = FIRST_LOST + TOTALS, WORDS = FLAGS + 1;
constexpr int BUSY = FIRST_TAIL;

// Beside the Special flags: the group has a member, though all its words may be zero.
constexpr u32 MET = 8;

// In global memory. The BUSY words, which most elements change, lie apart so that a cache holds
// more.
struct Rows {
  u64 *busy, *rest;

  INLINE u64* word(i64 row, int k) const {
    return k < BUSY ? busy + row * BUSY + k : rest + row * (WORDS - BUSY) + (k - BUSY);
  }
};

// Where a state is added: `near(k)` is the row's word or a block's own, for those before
// FIRST_LOST.
template <class Near> struct Adder {
  Near near;
  Rows rows;
  i64 row;

  // Returns whether it left a word that is not zero.
  template <class First, class Rest> INLINE bool add(const Join<First, Rest>& state) const {
    return add(state.first) | add(state.rest);
  }

  INLINE bool add(const Count& state) const {
    if (!COUNTED || !state.count) return false;
    if constexpr (Near::IS_SHARED) atomicAdd(reinterpret_cast<u32*>(near(0)), u32(state.count));
    else atomicAdd(near(0), state.count);
    return true;
  }

  template <bool LEAST> INLINE bool add(const Extreme<LEAST, false>& state) const {
    atomicMax(near(FIRST_KEY + (LEAST ? 0 : KEYS - 1)), u64(state.key));
    return state.key;
  }

  template <int TERMS> INLINE bool add(const ProvedSums<TERMS, true>& state) const {
    bool nonzero = false;
    UNROLL for (int k = 0; k < TOTALS; ++k) {
      Interval tail = state.total[k].tail;
      if (state.total[k].head != 0) {
        const Pair head = exchange(FIRST_HEAD + HEADS * k, state.total[k].head);
        tail.add(head.low), nonzero |= head.high != 0;
      }
      if (tail.is_zero()) continue;
      const double lost = exchange(FIRST_TAIL + k, tail.low).low;
      const double above = __dadd_ru(lost, __dadd_ru(tail.high, -tail.low));
      if (above > 0) raise(k, 0, above);
      if (lost < 0) raise(k, 1, -lost);
    }
    if (state.special) flag(state.special);
    return nonzero;
  }

  // Unlike `raise` of a status, it reads through the cache, since every element may come here.
  INLINE void flag(u32 flags) const {
    u32* const word = reinterpret_cast<u32*>(rows.word(row, FLAGS));
    if (flags & ~*word) atomicOr(word, flags);
  }

 private:
  INLINE Pair exchange(int k, double x) const {
    return Pair::sum(atomicAdd(reinterpret_cast<double*>(near(k)), x), x);
  }

  // To the leading bits of a greater double. These only grow, so a stale read does no harm.
  INLINE void raise(int k, int side, double lost) const {
    u32* const word = reinterpret_cast<u32*>(rows.word(row, FIRST_LOST + k)) + side;
    if (leading_bits(lost) >= *word) atomicMax(word, leading_bits(lost) + 1);
  }
};

// With `met`, the row is known not to be all zeros.
template <class Near, class State>
INLINE void add_to_row(const State& state, Near near, const Rows& rows, i64 row, bool met = false) {
  const Adder<Near> adder = {near, rows, row};
  if (!adder.add(state) && !met) adder.flag(MET);
}

// Moves a state's heads to a row's two, unless `row` is negative, and leaves their errors in its
// tails. Returns whether it left one that is not zero.
//
// Whole warps call it. A lane's neighbour adds the lower half in the same instruction, since the
// two atomics then travel as one.
template <int TERMS>
INLINE bool add_halves(ProvedSums<TERMS, true>& state, const Rows& rows, i64 row) {
  bool nonzero = false;
  UNROLL for (int k = 0; k < TOTALS; ++k) {
    Enclosure& total = state.total[k];
    const double upper = bit_cast<double>(bit_cast<u64>(total.head) >> 27 << 27);
    const double lower = total.head - upper, theirs = shuffle_xor(lower, 1);
    const i64 their_row = shuffle_xor(row, 1);
    double before[2] = {};
    UNROLL for (int turn = 0; turn < 2; ++turn) {
      const bool own = lane_id() % 2 == turn;
      const i64 to = own ? row : their_row;
      if (to < 0) continue;
      double* const heads = reinterpret_cast<double*>(rows.word(to, FIRST_HEAD + HEADS * k));
      before[turn] = atomicAdd(heads + !own, own ? upper : theirs);
    }
    const Pair first = Pair::sum(lane_id() % 2 ? before[1] : before[0], upper);
    const Pair second = Pair::sum(shuffle_xor(lane_id() % 2 ? before[0] : before[1], 1), lower);
    if (row < 0) continue;
    total.head = 0, total.tail.add(first.low), total.tail.add(second.low);
    nonzero |= first.high != 0;
  }
  return nonzero;
}

INLINE bool add_halves(Count&, const Rows&, i64) { return false; }

template <class First, class Rest>
INLINE bool add_halves(Join<First, Rest>& state, const Rows& rows, i64 row) {
  return add_halves(state.rest, rows, row);  // The sums come last.
}

// Makes a state from a row's words, after at most so many `additions`.
struct Reader {
  u64 word[WORDS];
  double additions;

  INLINE bool is_met() const {
    u64 any = 0;
    UNROLL for (const u64 each : word) any |= each;
    return any;
  }

  template <class First, class Rest> INLINE void read(Join<First, Rest>& state) const {
    read(state.first), read(state.rest);
  }

  INLINE void read(Count& state) const { state.count = COUNTED ? word[0] : 0; }

  template <bool LEAST> INLINE void read(Extreme<LEAST, false>& state) const {
    state.key = word[FIRST_KEY + (LEAST ? 0 : KEYS - 1)];
  }

  template <int TERMS> INLINE void read(ProvedSums<TERMS, true>& state) const {
    UNROLL for (int k = 0; k < TOTALS; ++k) {
      const u64 lost = word[FIRST_LOST + k];
      const double tail = bit_cast<double>(word[FIRST_TAIL + k]);
      state.total[k] = {bit_cast<double>(word[FIRST_HEAD + HEADS * k]),
                        {__fma_rd(-additions, bit_cast<double>(lost >> 32 << 32), tail),
                         __fma_ru(additions, bit_cast<double>(lost << 32), tail)}};
      if constexpr (HALVED) state.total[k].add(bit_cast<double>(word[FIRST_HEAD + HEADS * k + 1]));
    }
    state.special = word[FLAGS] & ~MET;
  }
};
