// One extreme of real numbers, or its first index, in the elements' own width.
#pragma once
#include "proved/rounding.cuh"

template <bool INDEXED> struct Place {};
template <> struct Place<true> {
  u64 place;  // the index, inverted so that the greater wins; 0 before the first element
};

template <bool LEAST, bool INDEXED> struct alignas(8) Extreme : Operator, Place<INDEXED> {
  // Greater for a better element, and greatest for NaN. Zero is the worst that there can be.
  using Key = BitsOf<Value>;
  Key key;

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    if constexpr (IS_FLOAT<Value> && sizeof(Value) == 8 && sizeof(tile.value) > 8) compare(tile);
    else rank(tile);
  }

  INLINE void merge(const Extreme& other) {
    if constexpr (INDEXED)
      if (other.key > key || (other.key == key && other.place > this->place))
        this->place = other.place;
    key = larger(key, other.key);
  }

  INLINE void finish(Job& job) const {
    if (job.output.stat != (INDEXED ? LEAST ? ARGMIN : ARGMAX : LEAST ? MIN : MAX)) return;
    const Slot slot = job.slot();
    if constexpr (INDEXED) {
      job.status |= job.count ? slot.write_bits(~this->place) : slot.write_bits(0) | NO_INDEX;
    } else if (!job.count || (IS_FLOAT<Value> && key >= NOT_A_NUMBER)) {
      job.write_missing(job.count ? 0 : NO_EXTREME);
    } else if constexpr (IS_FLOAT<Value>) {
      const Key bits = bit_cast<Key>(from_order<false, Value>(key + FLOOR)) ^ (LEAST ? TOP : 0);
      slot.write_bits(slot.bytes == 2 ? double_to_half_bits(widen(bit_cast<Value>(bits))) : bits);
    } else {
      slot.write_bits(key ^ key_of(Value()));
    }
  }

 private:
  static constexpr Key TOP = ~(~Key(0) >> 1);
  static constexpr Key INFINITE = Key(sizeof(Key) == 4 ? 0xffull << 23 : 0x7ffull << 52);
  // What minus infinity would have. Less than that wraps around, so NaN of either sign is on top.
  static constexpr Key FLOOR = ~INFINITE + INDEXED, NOT_A_NUMBER = INFINITE - FLOOR + 1;

  template <class T> INLINE void rank(const T& tile) {
    constexpr int SIZE = sizeof(tile.value) / sizeof(Value);
    Key keys[SIZE], best = 0;
    UNROLL for (int j = 0; j < SIZE; ++j) keys[j] = key_of(tile.value[j]);
    if (tile.kept != ~0u >> (32 - SIZE))  // opaque, or each choice becomes three instructions
      UNROLL for (int j = 0; j < SIZE; ++j)
        keys[j] = tile.kept & 1u << j ? keys[j] : opaque(Key(0));
    UNROLL for (const Key each : keys) best = larger(best, each);
    if constexpr (INDEXED) {
      // All NaN are alike.
      if (IS_FLOAT<Value>) best = smaller(best, NOT_A_NUMBER);
      if (!tile.kept || best < key) return;
      u32 found = 0;
      UNROLL for (int j = 0; j < TILE; ++j) found |= u32(keys[j] >= best) << j;
      offer(best, tile.index(__ffs(found & tile.kept) - 1));
    } else {
      key = larger(key, best);
    }
  }

  // Doubles are compared as they are, since a key of 64 bits takes several instructions.
  template <class T> INLINE void compare(const T& tile) {
    double best = bit_cast<double>(u64(LEAST ? INFINITE : INFINITE | TOP));
    int at = __ffs(tile.kept) - 1;
    // To tell the zeros apart: the least is negative if any is, and the greatest if all are.
    u32 signs = leading_bits(best);
    tile.for_each_kept([&](int j) {
      const double x = tile.value[j];
      if (LEAST ? x < best : x > best) best = x, at = j;
      signs = LEAST ? signs | leading_bits(x) : signs & leading_bits(x);
    });
    bool any_missing = false;
    UNROLL for (const double x : tile.value) any_missing |= is_missing(x);
    if constexpr (INDEXED) {
      if (any_missing)
        UNROLL for (int j = TILE - 1; j >= 0; --j) at = is_missing(tile.value[j]) ? j : at;
      const Key found = any_missing ? NOT_A_NUMBER : key_of(bit_cast<Value>(best));
      if (tile.kept && found >= key) offer(found, tile.index(at));
    } else {
      const Key bits = (bit_cast<Key>(best) & ~TOP) | (signs >> 31 ? TOP : 0);
      key = larger(key, any_missing ? NOT_A_NUMBER : key_of(bit_cast<Value>(bits)));
    }
  }

  INLINE void offer(Key found, i64 index) {
    Extreme other = {};
    other.key = found;
    if constexpr (INDEXED) other.place = ~u64(index);
    merge(other);
  }

  // For an index, the two zeros are equal.
  static INLINE Key key_of(Value x) {
    const Key bits = bit_cast<Key>(x);
    if constexpr (!IS_FLOAT<Value>) {
      return bits ^ (Value(-1) < Value(1) ? TOP : 0) ^ (LEAST ? ~Key(0) : 0);
    } else {
      const Key order = order_of<INDEXED>(x);
      return (LEAST ? ~order + INDEXED : order) - FLOOR;
    }
  }
};
