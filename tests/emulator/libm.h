// CUDA's math functions for doubles, as the host's library has them.
#pragma once

#define fabs __builtin_fabs
#define fma __builtin_fma
#define frexp __builtin_frexp
#define ldexp __builtin_ldexp
#define sqrt __builtin_sqrt
inline double floor(double x) { return __builtin_floor(x); }

// Functions, since a macro would also rename a kernel's variables.
#define UNARY(name) \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(cbrt)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma)
BINARY(copysign) BINARY(hypot) BINARY(fmod) BINARY(pow) BINARY(atan2)
// clang-format on
#undef UNARY
#undef BINARY
