// The part of CUDA C++ that the kernels use, for g++. It includes no library, to compile quickly.
#pragma once
#include "emulator.h"
#include "libm.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__ inline  // so that it is built only if it is used
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // a block finds an earlier one's leftovers

#define memcpy __builtin_memcpy
#define fmaf __builtin_fmaf
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __clzll __builtin_clzll
#define __clz(x) ((x) ? __builtin_clz(x) : 32)
#define __popcll __builtin_popcountll

#define __syncthreads() meet_block(__LINE__)
#define __syncwarp() meet_warp(0, __LINE__)
#define __threadfence()
#define __nanosleep(time) give_way()
#define __shfl_xor_sync(lanes, value, step) meet_warp(value, __LINE__)[threadIdx.x % 32 ^ (step)]
#define __shfl_sync(lanes, value, lane) meet_warp(value, __LINE__)[(lane) % 32]
#define __shfl_up_sync(lanes, value, step) \
  meet_warp(value, __LINE__)[threadIdx.x % 32 - (threadIdx.x % 32 < (step) ? 0 : (step))]
#define __ballot_sync(lanes, vote) \
  fold_lanes(meet_warp(unsigned(bool(vote)) << threadIdx.x % 32, __LINE__), '+')
#define __any_sync(lanes, vote) (__ballot_sync(lanes, vote) != 0)
#define __all_sync(lanes, vote) (__ballot_sync(lanes, vote) == ~0u)
#define __reduce_add_sync(lanes, x) fold_lanes(meet_warp(x, __LINE__), '+')
#define __reduce_max_sync(lanes, x) fold_lanes(meet_warp(x, __LINE__), '>')
#define __reduce_min_sync(lanes, x) fold_lanes(meet_warp(x, __LINE__), '<')

struct uint4 {
  unsigned x, y, z, w;
};

template <class T> T __ldg(const T* at) {
  if (reinterpret_cast<unsigned long>(at) % sizeof(T)) fault = "misaligned load";
  T value;
  memcpy(&value, at, sizeof(value));
  return value;
}
#define __ldcs __ldg
#define load_early __ldg

template <class T> T atomicExch(T* at, T x) {
  const T old = *at;
  *at = x;
  return old;
}
template <class T> T atomicAdd(T* at, T x) { return atomicExch(at, *at + x); }
inline unsigned atomicInc(unsigned* at, unsigned last) {
  return atomicExch(at, *at >= last ? 0 : *at + 1);
}
template <class T> T atomicOr(T* at, T x) { return atomicExch(at, *at | x); }
template <class T> T atomicAnd(T* at, T x) { return atomicExch(at, *at & x); }
template <class T> T atomicMax(T* at, T x) { return atomicExch(at, *at > x ? *at : x); }
template <class T> T atomicMin(T* at, T x) { return atomicExch(at, *at < x ? *at : x); }
template <class T> T atomicCAS(T* at, T expected, T x) {
  return atomicExch(at, *at == expected ? x : *at);
}

// Other blocks may run between any two of these.
template <class T> T load_relaxed(const T* at) { return give_way(), *at; }
template <class T> void store_relaxed(T* at, T x) { give_way(), *at = x, note_progress(); }

inline void prefetch(const void*) {}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned choices) {
  const unsigned long long bytes = static_cast<unsigned long long>(y) << 32 | x;
  unsigned found = 0;
  for (int k = 0; k < 4; ++k) found |= (bytes >> 8 * (choices >> 4 * k & 7) & 255) << 8 * k;
  return found;
}

// PTX's mma.m16n8k32 of signed bytes. Lane 4 g + t has rows g and g + 8 of A, column g of B, and
// columns 2 t and 2 t + 1 of the sums.
inline void multiply_digits(int (&sum)[4], const uint4& a, unsigned b0, unsigned b1) {
  const unsigned given[] = {a.x, a.y, a.z, a.w, b0, b1};
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  signed char bytes[6][8][16];
  for (int k = 0; k < 6; ++k) memcpy(bytes[k], meet_warp(given[k], __LINE__), sizeof(bytes[k]));
  for (int k = 0; k < 8; ++k) {
    const int half = k / 4, lower = k / 2 % 2, side = k % 2;
    const signed char *row = bytes[2 * half + lower][g], *column = bytes[4 + half][2 * t + side];
    for (int at = 0; at < 16; ++at) sum[2 * lower + side] += row[at] * column[at];
  }
}

// From <fenv.h>.
extern "C" __attribute__((visibility("default"))) int fesetround(int mode);
#ifdef __aarch64__
constexpr int ROUND_UP = 0x400000;
#else
constexpr int ROUND_UP = 0x800;
#endif

inline double __fma_ru(double a, double b, double c) {
  fesetround(ROUND_UP);
  volatile double result = fma(a, b, c);
  fesetround(0);
  return result;
}
inline double __fma_rd(double a, double b, double c) { return -__fma_ru(-a, b, -c); }
inline double __dadd_ru(double a, double b) { return __fma_ru(a, 1, b); }
inline double __dadd_rd(double a, double b) { return __fma_rd(a, 1, b); }
inline double __dmul_ru(double a, double b) { return __fma_ru(a, b, -0.0); }
inline double __dmul_rd(double a, double b) { return __fma_rd(a, b, 0.0); }
inline double rsqrt(double x) { return 1 / __builtin_sqrtl(x); }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

inline double float_to_double(float x) { return x; }

inline float half_to_float(unsigned short bits) {
  const int field = bits >> 10 & 31, fraction = bits & 1023;
  const float special = fraction ? __builtin_nanf("") : __builtin_inff();
  const float size = field == 31 ? special
                     : field     ? ldexp(1024 + fraction, field - 25)
                                 : ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

inline unsigned double_to_float_bits(double x) { return __builtin_bit_cast(unsigned, float(x)); }

inline unsigned short double_to_half_bits(double x) {
  const double size = fabs(x);
  const int sign = __builtin_signbit(x) ? 0x8000 : 0;
  if (!(size < 65536)) return x != x ? 0x7fff : sign | 0x7c00;
  const int top = size < ldexp(1, -14) ? -14 : __builtin_ilogb(size);
  return sign | (top + 14 << 10) + int(__builtin_rint(ldexp(size, 10 - top)));
}

// The linker's bounds of this module's variables, which are its shared memory.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

template <int... I> struct Indices {};

// Calls a kernel with arguments given as bytes, as the driver does. g++ takes as long over each
// small function as over a few dozen lines, so this makes only one.
template <auto kernel> struct Exported;
template <class... A, void (*kernel)(A...)> struct Exported<kernel> {
  template <class> struct With;
  template <int... I> struct With<Indices<I...>> {
    static void enter(const char* const* bytes) { kernel(*(A*)bytes[I]...); }
  };
  static constexpr Kernel described = {
      With<Indices<__integer_pack(int(sizeof...(A)))...>>::enter,
      __bss_start, _end, {sizeof(A)...}};
};

#define EXPORT(kernel)                                                               \
  extern "C" __attribute__((visibility("default"))) const Kernel exported_##kernel = \
      Exported<kernel>::described;
