// Exact products of two or three numbers.
//
// A product of ordinary doubles is its rounded value plus an error, and both are added as any
// floats are. Other factors could overflow or underflow, so they are taken apart one at a time.
#pragma once
#include "exact/accumulators.cuh"
#include "exact/peel.cuh"

// Doubles that add up to a number: two for a 64-bit integer, and otherwise one.
template <class T> constexpr int PIECES = !IS_FLOAT<T> && sizeof(T) == 8 ? 2 : 1;

template <class T> INLINE double piece_of(T x, int piece) {
  if constexpr (IS_FLOAT<T>) return widen(x);
  else if constexpr (PIECES<T> == 1) return double(x);
  else return piece ? double(x >> 32) * power_of_two(32) : double(u32(x));
}

INLINE double piece_of(Time x, int piece) { return piece_of(x.ticks, piece); }

// Whether numbers are finite, and either zero or within 2^ORDINARY of one.
struct Range {
  u32 most = 0, least = ~0u;
  u32 most_single = 0;

  INLINE void take(double x) {
    most = larger(most, magnitude(x)), least = smaller(least, magnitude(x) - 1);
  }
  INLINE void take(float x) { most_single = larger(most_single, magnitude(x)); }
  template <class Real> INLINE void take(Complex<Real> x) { take(x.part[0]), take(x.part[1]); }
  template <class Integer> INLINE void take(Integer) {}

  INLINE bool is_ordinary() const {
    return most < u32(1023 + ORDINARY) << 21 && least >= u32(1023 - ORDINARY) << 21 &&
           most_single < 0xffu << 24;
  }
};

// The flag of a product that has a factor which is not finite, and otherwise 0.
INLINE u32 special_product(double a, double b) {
  if (a - a == 0 && b - b == 0) return 0;
  const double product = a * b;
  return special_of(product);
}

// A finite number or a product of them: the sum of its terms, times 2^scale.
template <int COUNT> struct Terms {
  double term[COUNT];
  int scale;

  INLINE Terms<2 * COUNT> operator*(double factor) const {
    Terms<2 * COUNT> product;
    factor = frexp(factor, &product.scale), product.scale += scale;
    UNROLL for (int k = 0; k < COUNT; ++k) {
      product.term[2 * k] = term[k] * factor;
      product.term[2 * k + 1] = fma(term[k], factor, -product.term[2 * k]);
    }
    return product;
  }

  // Lanes may call this on their own, between two warp barriers.
  INLINE void add_to(i64* limb, int shift = 0) const {
    ROLLED for (int k = 0; k < COUNT; ++k) {
      if (term[k] == 0) continue;
      int exponent;
      const i64 amount = i64(frexp(term[k], &exponent) * power_of_two(53));
      exponent += scale + shift - 53;
      const int zeros = larger(-32 * ORIGIN - exponent, 0);  // the bits below the grid
      const Placed placed(amount >> zeros, exponent + zeros);
      u64* const first = reinterpret_cast<u64*>(limb + placed.first);
      atomicAdd(first, u64(placed.low)), atomicAdd(first + 1, u64(placed.middle));
      atomicAdd(first + 2, u64(i64(placed.high)));
    }
  }
};

INLINE Terms<1> terms_of(double x) {
  Terms<1> terms;
  terms.term[0] = frexp(x, &terms.scale);
  return terms;
}

// Carries a warp's limbs by one place, which leaves each below 2^32 in size. All lanes call it.
OUTLINE void carry_limbs(i64* limb, int count) {
  __syncwarp();
  ROLLED for (int first = (count - 1) / WARP * WARP; first >= 0; first -= WARP) {
    const int k = first + lane_id();
    const i64 own = k < count ? limb[k] : 0, below = k && k < count ? limb[k - 1] : 0;
    __syncwarp();
    if (k < count) limb[k] = int(own) + ((below - int(below)) >> 32);
  }
  __syncwarp();
}
