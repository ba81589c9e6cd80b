// Unsigned integers that are ordered as the elements are. Whatever their dtype, elements are read
// as integers of the same width, so there is no float arithmetic on them.
#pragma once
#include "tile.cuh"

using Key = BitsOf<Stored>;
constexpr int KEY_BITS = 8 * sizeof(Stored);

// The lowest `bits` bits, of which there is at least one.
INLINE Key low_bits(int bits) { return ~Key(0) >> (8 * sizeof(Key) - bits); }

// Built by operators/keys.py.
struct Keys {
  u64 flip_positive, flip_negative;
  u64 least, greatest;  // NaN and NaT lie outside these

  INLINE Key of(Value x) const { return Key(x) ^ Key(x < 0 ? flip_negative : flip_positive); }
  INLINE bool is_missing(Key key) const { return Key(key - least) > Key(greatest - least); }

  INLINE u64 bits_of(Key key) const {
    return (key ^ (key >> (KEY_BITS - 1) ? flip_positive : flip_negative)) & low_bits(KEY_BITS);
  }
};
