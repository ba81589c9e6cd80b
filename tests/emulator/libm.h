// CUDA's math functions for doubles, as the host's library has them.
#pragma once

#define fabs __builtin_fabs
#define fma __builtin_fma
#define frexp __builtin_frexp
#define ldexp __builtin_ldexp
#define sqrt __builtin_sqrt
inline double floor(double x) { return __builtin_floor(x); }
