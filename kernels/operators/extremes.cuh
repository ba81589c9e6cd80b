// The least and greatest element, or their first indices: min, max, argmin and argmax.
#pragma once
#include "operator.cuh"

// The order of the widened value, unsigned, so that zero is the least.
template <bool TIE_ZEROS, class T> INLINE u64 key_of(T x) {
  const auto order = order_of<TIE_ZEROS>(widen(x));
  return decltype(order)(-1) < 0 ? u64(order) ^ SIGN : u64(order);
}

// Words compared one after another. Merging keeps the greater.
template <int WORDS> struct Rank {
  u64 word[WORDS];

  INLINE void merge(const Rank& other) {
    bool beaten = false;
    UNROLL for (int k = WORDS - 1; k >= 0; --k)
      beaten = other.word[k] == word[k] ? beaten : other.word[k] > word[k];
    if (beaten) *this = other;
  }

  INLINE void add_to(Rank& total, u32* lock) const {
    if constexpr (WORDS == 1) atomicMax(total.word, word[0]);
    else take_turn(lock, [&] { return beats(total); }, [&] { replace(total); });
  }

 private:
  // Blocks that are beaten leave the queue, so they read the total while it changes. It is written
  // from the last word and read from the first: what they see is then never above its final value.
  INLINE bool beats(const Rank& total) const {
    UNROLL for (int k = 0; k < WORDS; ++k) {
      if (k) __threadfence();
      const u64 other = read_fresh(total.word[k]);
      if (other != word[k]) return other < word[k];
    }
    return false;
  }

  INLINE void replace(Rank& total) const {
    if (!beats(total)) return;
    UNROLL for (int k = WORDS - 1; k >= 0; --k) {
      *static_cast<volatile u64*>(total.word + k) = word[k];
      if (k) __threadfence();
    }
  }
};

// A rank is a key for each part, inverted for the least element so that the greater rank always
// wins; a missing value has keys of all ones. A last word breaks ties: the inverted index, or else
// the signs of a complex number, whose parts are compared with zeros tied.
template <class Value, bool INDEXED> struct Extremes : Operator {
  static constexpr bool COMPLEX = PARTS<Value> == 2, TIE_ZEROS = INDEXED || COMPLEX;
  static constexpr int WORDS = PARTS<Value> + TIE_ZEROS;

  // The latest time would have a missing value's key, so the greatest time's keys are one less.
  static constexpr u64 GREATEST_LESS = CAN_BE_MISSING<Value> && !IS_FLOAT<Value>;

  Rank<WORDS> least, greatest;

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    if constexpr (COMPLEX) {
      UNROLL for (int j = 0; j < TILE; ++j) {
        if (!tile.keeps(j)) continue;
        least.merge(rank<true>(tile.value[j], tile.index(j)));
        greatest.merge(rank<false>(tile.value[j], tile.index(j)));
      }
    } else if constexpr (Scratch::WIDE && IS_FLOAT<Value>) {
      // Once a warp's lanes share their extremes, few of its later tiles need a closer look.
      if (!__any_sync(ALL_LANES, may_improve(tile))) return;
      add_real(tile);
      warp_reduce(*this, 1, WARP);
    } else {
      add_real(tile);
    }
  }

  INLINE void merge(const Extremes& other) {
    least.merge(other.least), greatest.merge(other.greatest);
  }

  INLINE void add_to(Extremes& total, u32* lock) const {
    least.add_to(total.least, lock), greatest.add_to(total.greatest, lock);
  }

  INLINE void finish(Job& job) const {
    const bool is_least = job.output.stat == (INDEXED ? ARGMIN : MIN);
    if (!is_least && job.output.stat != (INDEXED ? ARGMAX : MAX)) return;
    const Rank<WORDS> best = is_least ? least : greatest;
    if constexpr (INDEXED) {
      job.status |= job.count ? job.slot().write_bits(~best.word[WORDS - 1])
                              : job.slot().write_bits(0) | NO_INDEX;
    } else if (!job.count || (CAN_BE_MISSING<Value> && least.word[0] == ~0ull)) {
      job.write_missing(job.count ? 0 : NO_EXTREME);
    } else {
      const u64 signs = is_least ? ~best.word[WORDS - 1] : best.word[WORDS - 1];
      UNROLL for (int p = 0; p < PARTS<Value>; ++p) {
        const u64 key = is_least ? ~best.word[p] : best.word[p] + GREATEST_LESS;
        job.status |= write_value(job.slot(p), key, signs >> (1 - p) & 1);
      }
    }
  }

 private:
  template <bool LEAST> static INLINE Rank<WORDS> rank(Value x, i64 index) {
    Rank<WORDS> ranked;
    u64 positive = 0;
    UNROLL for (int p = 0; p < PARTS<Value>; ++p) {
      const u64 key = key_of<TIE_ZEROS>(part_of(x, p));
      ranked.word[p] = is_missing(x) ? ~0ull : LEAST ? ~key : key - GREATEST_LESS;
      positive = positive << 1 | key_of<false>(part_of(x, p)) >> 63;
    }
    if constexpr (INDEXED) ranked.word[WORDS - 1] = ~u64(index);
    else if constexpr (COMPLEX)
      ranked.word[WORDS - 1] = is_missing(x) ? ~0ull : LEAST ? ~positive : positive;
    return ranked;
  }

  static INLINE u32 write_value(const Slot& slot, u64 key, bool positive) {
    if constexpr (IS_FLOAT<Value>) {
      const double x = from_order<TIE_ZEROS, double>(i64(key ^ SIGN));
      return round_double(slot, COMPLEX && x == 0 && !positive ? -0.0 : x);
    } else {
      return slot.write_bits(key ^ key_of<false>(Value()));
    }
  }

  // Judges by each float's first 32 bits as they are, which spares converting them to an order.
  template <class T> INLINE bool may_improve(const T& tile) const {
    u32 most = 0, fewest = ~0u;
    int most_positive = -1;
    tile.for_each_kept([&](int j) {
      const u32 bits = leading_bits(tile.value[j]);
      most = larger(most, bits), fewest = smaller(fewest, bits),
      most_positive = larger(most_positive, int(bits));
    });
    const Value floor = int(most) < 0 ? with_leading(most, ~0u) : with_leading(fewest, 0);
    const Value ceiling =
        most_positive >= 0 ? with_leading(most_positive, ~0u) : with_leading(fewest, 0);
    const u64 low = ~key_of<TIE_ZEROS>(floor), high = key_of<TIE_ZEROS>(ceiling);
    const bool beyond = low + INDEXED > least.word[0] || high + INDEXED > greatest.word[0];
    return tile.kept && (beyond || is_missing(floor) || is_missing(ceiling));
  }

  static INLINE Value with_leading(u32 leading, u32 rest) {
    if constexpr (sizeof(Value) == 4) return bit_cast<Value>(leading);
    else return bit_cast<Value>(u64(leading) << 32 | rest);
  }

  // Finds the tile's extremes in the input's own width, and ranks only those two.
  template <class T> INLINE void add_real(const T& tile) {
    if (!tile.kept) return;
    using Order = decltype(order_of<TIE_ZEROS>(Value()));
    constexpr Order HIGHEST = Order(-1) < 0 ? Order(~0ull >> (65 - 8 * sizeof(Order))) : Order(-1);
    Order order[TILE], low = HIGHEST, high = ~HIGHEST;
    UNROLL for (int j = 0; j < TILE; ++j) order[j] = order_of<TIE_ZEROS>(tile.value[j]);
    tile.for_each_kept([&](int j) { low = smaller(low, order[j]), high = larger(high, order[j]); });

    // A missing value's order lies beyond all others, so it is one of the two.
    const Value lowest = from_order<TIE_ZEROS, Value>(low),
                highest = from_order<TIE_ZEROS, Value>(high);
    if (is_missing(lowest) || is_missing(highest)) {
      const Rank<WORDS> missing =
          rank<true>(is_missing(lowest) ? lowest : highest,
                     first(tile, [&](int j) { return is_missing(tile.value[j]); }));
      least.merge(missing), greatest.merge(missing);
      return;
    }
    if (!INDEXED || rank<true>(lowest, 0).word[0] >= least.word[0])
      least.merge(rank<true>(lowest, first(tile, [&](int j) { return order[j] == low; })));
    if (!INDEXED || rank<false>(highest, 0).word[0] >= greatest.word[0])
      greatest.merge(rank<false>(highest, first(tile, [&](int j) { return order[j] == high; })));
  }

  template <class T, class Matches> static INLINE i64 first(const T& tile, Matches matches) {
    u32 found = 0;
    UNROLL for (int j = 0; j < TILE; ++j)
      if (matches(j)) found |= 1u << j;
    return tile.index(__ffs(found & tile.kept) - 1);
  }
};
