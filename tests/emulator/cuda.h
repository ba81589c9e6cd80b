// The part of CUDA C++ that the kernels use, for g++. It includes no library, to compile quickly.
#pragma once
#include "emulator.h"
#include "libm.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time, and finds the last one's leftovers

#define memcpy __builtin_memcpy
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __clzll __builtin_clzll
#define __clz(x) ((x) ? __builtin_clz(x) : 32)
#define __popcll __builtin_popcountll

#define __syncthreads() meet_block(__LINE__)
#define __syncwarp() meet_warp(0, __LINE__)
#define __threadfence()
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

// What a GPU would fault on. The launch reports it.
static const char* fault;

struct uint4 {
  unsigned x, y, z, w;
};

inline uint4 __ldg(const uint4* at) {
  if (reinterpret_cast<unsigned long>(at) % 16) fault = "misaligned 16-byte load";
  uint4 value;
  memcpy(&value, at, sizeof(value));
  return value;
}

template <class T> T atomicExch(T* at, T x) {
  const T old = *at;
  *at = x;
  return old;
}
template <class T> T atomicAdd(T* at, T x) { return atomicExch(at, *at + x); }
template <class T> T atomicOr(T* at, T x) { return atomicExch(at, *at | x); }
template <class T> T atomicMax(T* at, T x) { return atomicExch(at, *at > x ? *at : x); }
template <class T> T atomicMin(T* at, T x) { return atomicExch(at, *at < x ? *at : x); }
template <class T> T atomicCAS(T* at, T expected, T x) {
  return atomicExch(at, *at == expected ? x : *at);
}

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

// Calls a kernel with arguments given as bytes, as the driver does, after checking their sizes.
struct Launch {
  Dim3 grid;
  unsigned threads, seed, count;
  const char* const* arguments;
  const unsigned* sizes;
};

template <class T> T argument(const char* bytes) {
  T value;
  memcpy(&value, bytes, sizeof(T));
  return value;
}

template <int... I> struct Indices {};

template <class... A, int... I>
const char* launch(void (*kernel)(A...), const Launch& call, Indices<I...>) {
  if (call.count != sizeof...(A) || (... || (call.sizes[I] != sizeof(A))))
    return "arguments do not match";
  auto body = [&] { kernel(argument<A>(call.arguments[I])...); };
  const auto enter = [](void* context) { (*static_cast<decltype(body)*>(context))(); };
  fault = nullptr;
  const char* const problem = run_grid(call.grid, call.threads, call.seed, enter, &body);
  return problem ? problem : fault;
}

template <class... A> const char* launch(void (*kernel)(A...), const Launch& call) {
  return launch(kernel, call, Indices<__integer_pack(int(sizeof...(A)))...>());
}

#define EXPORT(kernel)                                                           \
  extern "C" __attribute__((visibility("default"))) const char* launch_##kernel( \
      const Launch* call) {                                                      \
    return launch(kernel, *call);                                                \
  }
