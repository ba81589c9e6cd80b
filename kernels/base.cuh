// Types, sizes and single instructions that every kernel uses.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__
#define OUTLINE __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// backends/cuda/source.py defines BLOCK (threads in a block) and TILE (elements that a thread
// holds at a time).
constexpr int WARP = 32, WARPS = BLOCK / WARP;
static_assert(WARPS && (BLOCK & (BLOCK - 1)) == 0, "blocks halve down to one warp");

template <bool CONDITION, class Yes, class No> struct Choice {
  using Type = Yes;
};
template <class Yes, class No> struct Choice<false, Yes, No> {
  using Type = No;
};

// The unsigned integer in which a thread holds the bits of a T.
template <class T> using BitsOf = typename Choice<sizeof(T) == 8, u64, u32>::Type;

template <class To, class From> INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T> INLINE T from_low_bits(u64 bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T> INLINE T larger(T a, T b) { return a < b ? b : a; }
template <class T> INLINE T smaller(T a, T b) { return b < a ? b : a; }

// 2^exponent, for an exponent from -1022 to 1023.
INLINE double power_of_two(int exponent) { return bit_cast<double>(u64(exponent + 1023) << 52); }

// Hides where a value came from. Otherwise the compiler may add up an address's terms again for
// each load, or multiply by a step in 64 bits.
template <class T> INLINE T opaque(T x) {
#ifdef __CUDACC__
  if constexpr (sizeof(T) == 8) asm("" : "+l"(x));
  else asm("" : "+r"(x));
#endif
  return x;
}

// CuPy compiles with -ftz=true, under which float instructions read subnormals as zero. So a float
// is only ever converted here, tested for NaN, or inspected as an integer. The emulator brings its
// own conversions.
#ifdef __CUDACC__
INLINE double float_to_double(float x) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));
  return wide;
}

INLINE float half_to_float(u16 bits) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
  return wide;
}

INLINE u32 double_to_float_bits(double x) {
  float narrow;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(x));
  return bit_cast<u32>(narrow);
}

INLINE u16 double_to_half_bits(double x) {
  u16 narrow;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow) : "d"(x));
  return narrow;
}
#endif
