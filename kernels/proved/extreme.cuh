// One extreme of real numbers, or its first index, in the elements' own width.
#pragma once
#include "proved/rounding.cuh"

template <class T> struct KeyOf {
  using Type = u32;
};
template <> struct KeyOf<double> {
  using Type = u64;
};
template <> struct KeyOf<i64> : KeyOf<double> {};
template <> struct KeyOf<u64> : KeyOf<double> {};

template <bool INDEXED> struct Place {};
template <> struct Place<true> {
  u64 place;  // the index, inverted so that the greater wins; 0 before the first element
};

template <bool LEAST, bool INDEXED> struct alignas(8) Extreme : Operator, Place<INDEXED> {
  // Greater for a better element, and greatest for NaN. Zero is the worst that there can be.
  using Key = typename KeyOf<Value>::Type;
  Key key;

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    Key keys[sizeof(tile.value) / sizeof(Value)] = {}, best = 0;
    tile.for_each_kept(
        [&](int j) { keys[j] = key_of(tile.value[j]), best = larger(best, keys[j]); });
    if constexpr (INDEXED) {
      // All NaN are alike.
      if (IS_FLOAT<Value>) best = smaller(best, NOT_A_NUMBER);
      if (!tile.kept || best < key) return;
      u32 found = 0;
      UNROLL for (int j = 0; j < TILE; ++j) found |= u32(keys[j] >= best) << j;
      Extreme other = {};
      other.key = best, other.place = ~u64(tile.index(__ffs(found & tile.kept) - 1));
      merge(other);
    } else {
      key = larger(key, best);
    }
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
      const Key bits = ordered(key + FLOOR) ^ (LEAST ? TOP : 0);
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

  // From a float's bits to a two's complement in the same order, or back.
  static INLINE Key ordered(Key bits) { return bits & TOP ? bits ^ ~TOP : bits; }

  // For an index, the two zeros are equal.
  static INLINE Key key_of(Value x) {
    const Key bits = bit_cast<Key>(x);
    if constexpr (!IS_FLOAT<Value>) {
      return bits ^ (Value(-1) < Value(1) ? TOP : 0) ^ (LEAST ? ~Key(0) : 0);
    } else {
      const Key facing = LEAST ? bits ^ TOP : bits;
      return ordered(facing) + (INDEXED && facing & TOP) - FLOOR;
    }
  }
};
