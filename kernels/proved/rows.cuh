// A group's state as words that many threads add to at once, in any order.
//
// A term goes to a head. The atomic returns what the head was, which gives the addition's error
// exactly, and that goes to a tail in the same way. Of what the tail cannot take, only the greatest
// on each side is kept.
#pragma once
#include "operators/tally.cuh"
#include "proved/extreme.cuh"
#include "proved/sums.cuh"

// The words of a row: COUNTED (0 or 1) counts, KEYS extremes, and three words for each of TOTALS.
constexpr int FIRST_KEY = COUNTED, FIRST_HEAD = FIRST_KEY + KEYS, FIRST_TAIL = FIRST_HEAD + TOTALS,
              FIRST_LOST = FIRST_TAIL + TOTALS, FLAGS = FIRST_LOST + TOTALS, WORDS = FLAGS + 1;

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
      const Pair head = exchange(FIRST_HEAD + k, state.total[k].head);
      Interval tail = state.total[k].tail;
      tail.add(head.low), nonzero |= head.high != 0;
      if (tail.is_zero()) continue;
      const double lost = exchange(FIRST_TAIL + k, tail.low).low;
      const double above = __dadd_ru(lost, __dadd_ru(tail.high, -tail.low));
      if (above > 0) raise(k, 0, above);
      if (lost < 0) raise(k, 1, -lost);
    }
    if (state.special) flag(state.special);
    return nonzero;
  }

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

template <class Near, class State>
INLINE void add_to_row(const State& state, Near near, const Rows& rows, i64 row) {
  const Adder<Near> adder = {near, rows, row};
  if (!adder.add(state)) adder.flag(MET);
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
      state.total[k] = {bit_cast<double>(word[FIRST_HEAD + k]),
                        {__fma_rd(-additions, bit_cast<double>(lost >> 32 << 32), tail),
                         __fma_ru(additions, bit_cast<double>(lost << 32), tail)}};
    }
    state.special = word[FLAGS] & ~MET;
  }
};
