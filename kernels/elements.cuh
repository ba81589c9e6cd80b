// How elements are stored, and the few types that operators see in their place.
#pragma once
#include "base.cuh"

struct Bool {
  u8 byte;
};
struct Half {
  u16 bits;
};
struct BFloat {
  u16 bits;
};
struct Time {
  i64 ticks;
};  // datetime64 and timedelta64
template <class Real> struct Complex {
  Real part[2];
};
template <class T> struct Misaligned {
  u8 byte[sizeof(T)];
};  // read a byte at a time

constexpr u64 SIGN = 1ull << 63, NOT_A_TIME = SIGN;

// Values that a sum flags rather than adds, as in operators/moments.py.
enum Special : u32 { HAS_NAN = 1, HAS_PLUS_INFINITY = 2, HAS_MINUS_INFINITY = 4 };

// For an x that is not finite.
INLINE u32 special_of(double x) {
  return x > 0 ? HAS_PLUS_INFINITY : x < 0 ? HAS_MINUS_INFINITY : HAS_NAN;
}

// If it is finite, a double is size * 2^exponent, but for its sign.
struct Unpacked {
  bool finite, negative;
  int exponent;
  u64 size;

  INLINE explicit Unpacked(double x) {
    const u64 bits = bit_cast<u64>(x);
    const int field = bits >> 52 & 2047;
    finite = field != 2047, negative = bits & SIGN, exponent = larger(field, 1) - 1075;
    size = (bits & ((1ull << 52) - 1)) | u64(field != 0) << 52;
  }

  INLINE i64 amount() const { return negative ? -i64(size) : i64(size); }
};

template <class T> INLINE T promote(T x) { return x; }
INLINE int promote(Bool x) { return x.byte != 0; }
INLINE int promote(signed char x) { return x; }
INLINE int promote(u8 x) { return x; }
INLINE int promote(short x) { return x; }
INLINE int promote(u16 x) { return x; }
INLINE float promote(Half x) { return half_to_float(x.bits); }
INLINE float promote(BFloat x) { return bit_cast<float>(u32(x.bits) << 16); }
template <class T> INLINE auto promote(Misaligned<T> x) { return promote(bit_cast<T>(x)); }

template <class T> constexpr int PARTS = 1;
template <class Real> constexpr int PARTS<Complex<Real>> = 2;

template <class T> constexpr bool IS_FLOAT = false;
template <> constexpr bool IS_FLOAT<float> = true;
template <> constexpr bool IS_FLOAT<double> = true;
template <class Real> constexpr bool IS_FLOAT<Complex<Real>> = true;

template <class T> constexpr bool CAN_BE_MISSING = IS_FLOAT<T>;
template <> constexpr bool CAN_BE_MISSING<Time> = true;

// A complex number's real or imaginary part; anything else is its own only part.
template <class T> INLINE T part_of(T x, int) { return x; }
template <class Real> INLINE Real part_of(Complex<Real> x, int part) { return x.part[part]; }

// The 64-bit type that holds the value exactly. States keep values so, whatever the input's dtype.
INLINE double widen(float x) { return float_to_double(x); }
INLINE double widen(double x) { return x; }
INLINE i64 widen(int x) { return x; }
INLINE i64 widen(u32 x) { return x; }
INLINE i64 widen(i64 x) { return x; }
INLINE i64 widen(Time x) { return x.ticks; }
INLINE u64 widen(u64 x) { return x; }

// Integers that are ordered as the values are. With TIE_ZEROS, -0.0 equals +0.0; else it is less.
template <bool TIE_ZEROS, class T> INLINE auto order_of(T x) {
  if constexpr (!IS_FLOAT<T> && sizeof(T) == 4) {
    return x;
  } else if constexpr (!IS_FLOAT<T>) {
    return widen(x);
  } else if constexpr (sizeof(T) == 4) {
    const int bits = bit_cast<int>(x), sign = bits >> 31;
    return (bits ^ (sign & 0x7fffffff)) - (TIE_ZEROS ? sign : 0);
  } else {
    const i64 bits = bit_cast<i64>(x), sign = bits >> 63;
    return (bits ^ (sign & i64(~SIGN))) - (TIE_ZEROS ? sign : 0);
  }
}

// The inverse of order_of, which gives +0.0 for tied zeros.
template <bool TIE_ZEROS, class T, class Order> INLINE T from_order(Order order) {
  if constexpr (IS_FLOAT<T>) return bit_cast<T>(order_of<TIE_ZEROS>(bit_cast<T>(order)));
  else return bit_cast<T>(order);
}

INLINE u32 leading_bits(float x) { return bit_cast<u32>(x); }
INLINE u32 leading_bits(double x) { return bit_cast<u64>(x) >> 32; }

// 32 bits that grow with |x| and are zero only for zero, with the exponent field on top. A
// double's low word adds one, by a carry, unless it is zero.
INLINE u32 magnitude(float x) { return leading_bits(x) * 2; }
INLINE u32 magnitude(double x) { return leading_bits(x) + u32((bit_cast<u64>(x) + ~0u) >> 32); }

template <class T> INLINE bool is_missing(T) { return false; }
INLINE bool is_missing(float x) { return x != x; }
INLINE bool is_missing(double x) { return x != x; }
INLINE bool is_missing(Time x) { return u64(x.ticks) == NOT_A_TIME; }
template <class Real> INLINE bool is_missing(Complex<Real> x) {
  return is_missing(x.part[0]) || is_missing(x.part[1]);
}

// NaN for every missing value and for few others, so that a few instructions test a tile.
template <class T> INLINE float nan_if_missing(T x) {
  if constexpr (PARTS<T> == 2) return nan_if_missing(x.part[0]) + nan_if_missing(x.part[1]);
  else if constexpr (IS_FLOAT<T>) return bit_cast<float>(leading_bits(x));
  else return bit_cast<float>(is_missing(x) ? ~0u : 0u);
}

template <class T> INLINE bool is_nonzero(T x) { return widen(x) != 0; }
INLINE bool is_nonzero(float x) { return magnitude(x) != 0; }
template <class Real> INLINE bool is_nonzero(Complex<Real> x) {
  return is_nonzero(x.part[0]) || is_nonzero(x.part[1]);
}
