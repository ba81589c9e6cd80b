// A scan's results, whose type is known when it is compiled.
#pragma once
#include "output.cuh"

// The bits of the nearest float of type T, with ties to even.
template <class T> INLINE u64 nearest_bits(double x) {
  if constexpr (sizeof(T) == 8) return bit_cast<u64>(x);
  else if constexpr (sizeof(T) == 4) return double_to_float_bits(x);
  else return double_to_half_bits(x);
}

template <class T> INLINE T nearest(double x) { return from_low_bits<T>(nearest_bits<T>(x)); }

// The one NaN or NaT that results hold.
template <class T> INLINE T missing_value() {
  if constexpr (PARTS<T> == 2) {
    using Real = decltype(part_of(T(), 0));
    return {{missing_value<Real>(), missing_value<Real>()}};
  } else if constexpr (IS_FLOAT<decltype(promote(T()))>) {
    if constexpr (sizeof(T) == 8) return from_low_bits<T>(0x7ff8ull << 48);
    else return from_low_bits<T>(sizeof(T) == 4 ? 0x7fc00000 : 0x7e00);
  } else {
    return from_low_bits<T>(NOT_A_TIME);
  }
}
