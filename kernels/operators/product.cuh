// The product, as about 106 bits and an exponent of its own, so that nothing overflows on the way.
// Each step is off by about 2^-104 at most, and a product of integers that fits 64 bits is exact.
#pragma once
#include "operator.cuh"

template <class Value> struct Product : Operator {
  // Zeros and infinities set a flag, and give only their sign to the fraction.
  enum Flag : u64 { STARTED = 1, ZERO = 2, INFINITE = 4, UNDEFINED = 8 };

  u64 flags;
  i64 exponent;
  Pair fraction[PARTS<Value>];

  template <class T, class Scratch> INLINE void add(const T& tile, Scratch&) {
    if (!tile.kept) return;
    if (!flags) flags = STARTED, fraction[0].high = 1;
    // With ones for what is left out. Both ways read this copy, so that the tile frees its
    // registers.
    T filled = tile;
    if constexpr (IS_FLOAT<Value> && PARTS<Value> == 1)
      UNROLL for (int j = 0; j < TILE; ++j) filled.value[j] = tile.keeps(j) ? tile.value[j] : 1;
    if (!multiply_moderate(filled)) {
      // These lie between 2^-52 and 8, so 16 of them stay within the range of a double.
      UNROLL for (int j = 0; j < TILE; ++j) {
        if (j == 16) normalize();
        if (tile.keeps(j)) multiply(factor(filled.value[j]));
      }
    }
    normalize();
  }

  INLINE void merge(const Product& other) {
    if (!flags) *this = other;
    else if (other.flags) multiply(other), normalize();
  }

  INLINE void add_to(Product& total, u32* lock) const {
    merge_locked(total, *this, lock, flags != 0);
  }

  INLINE void finish(Job& job) const {
    if (job.output.stat != PROD) return;
    if (flags & UNDEFINED || (flags & INFINITE && (flags & ZERO || PARTS<Value> == 2)))
      return job.write_missing(flags & UNDEFINED ? 0 : INVALID);
    UNROLL for (int p = 0; p < PARTS<Value>; ++p)
      job.status |= write_part(job.slot(p), flags ? fraction[p] : Pair{p ? 0.0 : 1.0, 0});
  }

 private:
  // Real floats whose exponents lie within MODERATE of zero need no flags, and no scaling until
  // the end of the tile. Returns false, with nothing done, for any other tile.
  template <class T> INLINE bool multiply_moderate(const T& tile) {
    if constexpr (IS_FLOAT<Value> && PARTS<Value> == 1) {
      constexpr bool SINGLE = sizeof(Value) == 4;
      constexpr u32 MODERATE = TILE > 16 ? 24 : 48;
      constexpr u32 FIELD = SINGLE ? 24 : 21, BIAS = SINGLE ? 127 : 1023;
      Value x[(TILE + 3) / 4 * 4];
      u32 most = 0;
      UNROLL for (int j = 0; j < (TILE + 3) / 4 * 4; ++j) {
        x[j] = j < TILE ? tile.value[j % TILE] : Value(1);
        most = larger(most, 2 * opaque(leading_bits(x[j])) - ((BIAS - MODERATE) << FIELD));
      }
      if (most >= 2 * MODERATE << FIELD) return false;
      // The product of two floats fits a double, and that of two doubles a Pair.
      const auto term = [&](int j) { return SINGLE ? widen(x[j]) * widen(x[j + 1]) : widen(x[j]); };
      UNROLL for (int j = 0; j < TILE; j += 2 << SINGLE)
        fraction[0] = fraction[0] * Pair::product(term(j), term(j + 1 + SINGLE));
      return true;
    } else {
      return false;
    }
  }

  static INLINE Product factor(Value x) {
    Product one = {};
    if constexpr (!IS_FLOAT<Value>) {
      const auto whole = widen(x);
      one.fraction[0] = Pair::sum(double(whole >> 32) * power_of_two(32), double(u32(whole)));
    } else {
      UNROLL for (int p = 0; p < PARTS<Value>; ++p) one.fraction[p].high = widen(part_of(x, p));
    }
    const double size = one.size();
    one.flags = is_missing(x) ? UNDEFINED : size == 0 ? ZERO : size - size != 0 ? INFINITE : 0;
    if (!one.flags) {
      one.normalize();
      return one;
    }
    const bool negative =
        IS_FLOAT<Value> && PARTS<Value> == 1 && bit_cast<i64>(one.fraction[0].high) < 0;
    return {{}, one.flags, 0, {{negative ? -1.0 : 1.0, 0}}};
  }

  INLINE double size() const {
    return larger(fabs(fraction[0].high), fabs(fraction[PARTS<Value> - 1].high));
  }

  INLINE void normalize() {
    // The limits keep 2^-shift a normal double.
    const int shift = smaller(larger(int(bit_cast<u64>(size()) >> 52), 1) - 1023, 1022);
    exponent += shift;
    UNROLL for (Pair& part : fraction) part = part.scaled(power_of_two(-shift));
  }

  INLINE void multiply(const Product& other) {
    flags |= other.flags, exponent += other.exponent;
    if constexpr (PARTS<Value> == 1) {
      fraction[0] = fraction[0] * other.fraction[0];
    } else {
      const Pair real = fraction[0], imaginary = fraction[1];
      fraction[0] = real * other.fraction[0] + -(imaginary * other.fraction[1]);
      fraction[1] = real * other.fraction[1] + imaginary * other.fraction[0];
    }
  }

  INLINE u32 write_part(const Slot& slot, Pair part) const {
    const bool negative = part.high < 0 && (IS_FLOAT<Value> || !(flags & ZERO));
    if (flags & INFINITE) return slot.write_infinite(negative);
    if (flags & ZERO || part.high == 0)
      return slot.write_units(negative && PARTS<Value> == 1, 0, slot.finest());
    int shift;
    const double high = frexp(fabs(part.high), &shift),
                 low = ldexp(negative ? -part.low : part.low, -shift);
    const int scale = int(smaller(larger(exponent + shift, -2000ll), 2000ll));
    return round_estimate(slot, negative, {high, low}, scale, [&](u64 units, int place) {
      const Pair middle = Pair::sum(double(units), 0.5).scaled(power_of_two(place - scale));
      const double excess = (Pair{high, low} + -middle).high;
      return (excess > 0) - (excess < 0);
    });
  }
};
