// The norms of order 1, 2 and infinity.
#pragma once
#include "operators/moments.cuh"

// |x|, in a type that holds it.
INLINE float absolute(float x) { return bit_cast<float>(bit_cast<u32>(x) & ~0u >> 1); }
INLINE double absolute(double x) { return bit_cast<double>(bit_cast<u64>(x) & ~SIGN); }
INLINE u32 absolute(int x) { return x < 0 ? 0u - u32(x) : u32(x); }
INLINE u64 absolute(i64 x) { return x < 0 ? 0ull - u64(x) : u64(x); }
INLINE u32 absolute(u32 x) { return x; }
INLINE u64 absolute(u64 x) { return x; }

template <class Value> struct AbsoluteSums : Moments<decltype(absolute(Value())), false> {
  using Size = decltype(absolute(Value()));

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch& scratch) {
    struct {
      Size value[TILE];
    } sizes;
    UNROLL for (int j = 0; j < TILE; ++j) sizes.value[j] = absolute(tile.value[j]);
    Moments<Size, false>::add(sizes, scratch);
  }
};

template <class Value> struct Length : Moments<Value, true> {
  INLINE void finish(Job& job) const {
    u32 special = 0;
    Big squares = {};
    UNROLL for (int p = 0; p < PARTS<Value>; ++p) {
      special |= this->parts[p].special;
      squares = job.arena.add(squares, job.total(this->parts[p].squares, 2 * p + 1));
    }
    if (special & HAS_NAN) job.slot().write_missing();
    else if (special) job.slot().write_infinite(false);
    else job.status |= round_ratio(job.slot(), squares, job.arena.from(1, 0), true, job.arena);
  }
};

template <class Value> struct Largest : Operator {
  u64 bits;  // of the greatest |x|, as a double or a u64. They are ordered as those are, NaN last.

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    using Size = decltype(absolute(Value()));
    if constexpr (sizeof(Size) == 4) {
      u32 most = 0;
      UNROLL for (int j = 0; j < TILE; ++j)
        most = larger(most, bit_cast<u32>(absolute(tile.value[j])));
      bits = larger(bits, bit_cast<u64>(widen(bit_cast<Size>(most))) & ~SIGN);
    } else {
      UNROLL for (int j = 0; j < TILE; ++j)
        bits = larger(bits, bit_cast<u64>(absolute(tile.value[j])));
    }
  }

  INLINE void merge(const Largest& other) { bits = larger(bits, other.bits); }
  INLINE void add_to(Largest& total, u32*) const { atomicMax(&total.bits, bits); }

  INLINE void finish(Job& job) const {
    const double size = IS_FLOAT<Value> ? bit_cast<double>(bits) : double(bits);
    if (size != size) job.slot().write_missing();
    else round_double(job.slot(), size);
  }
};
