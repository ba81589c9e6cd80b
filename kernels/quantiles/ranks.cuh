// Where NumPy's methods put a quantile among sorted elements, as operators/ranks.py does.
#pragma once
#include "base.cuh"

enum Rule { LINEAR, MIDPOINT, AVERAGED, LOWER, HIGHER, NEAREST, CLOSEST };

struct Position {
  u32 lower;
  double weight;  // of the next rank: from 0 to below 1

  INLINE u32 upper() const { return lower + (weight > 0); }
};

struct Method {
  double alpha, slope;
  int rule;
  int fraction_bits;  // of q's dtype

  INLINE Position locate(double q, u32 count) const {
    const double index = index_of(q, count);
    if (index < 0 || count == 0) return {0, 0};
    if (index >= count - 1) return {count - 1, 0};
    const u32 lower = u32(index);
    const double weight = weight_of(index - lower, lower & 1);
    return weight == 1 ? Position{lower + 1, 0} : Position{lower, weight};
  }

 private:
  INLINE double index_of(double q, double n) const {
    // Rounds each step as arithmetic in q's dtype would, while that can count the elements.
    const int spare = n <= power_of_two(fraction_bits) ? 52 - fraction_bits : 0;
    const auto step = [spare](double x) {
      if (!spare) return x;
      const u64 bits = bit_cast<u64>(x), under_half = (1ull << (spare - 1)) - 1;
      return bit_cast<double>((bits + under_half + (bits >> spare & 1)) >> spare << spare);
    };
    if (alpha == 1) return step((n - 1) * q);
    const double index = step(step(step(n * q) + step(step(alpha) + step(q * step(slope)))) - 1);
    return rule == CLOSEST ? step(index - 0.5) : index;
  }

  INLINE double weight_of(double fraction, bool odd) const {
    switch (rule) {
      case LINEAR: return fraction;
      case MIDPOINT: return fraction > 0 ? 0.5 : 0;
      case AVERAGED: return fraction > 0 ? 1 : 0.5;
      case LOWER: return 0;
      case HIGHER: return fraction > 0;
      case NEAREST: return fraction > 0.5 || (fraction == 0.5 && odd);
      default: return fraction > 0 || !odd;
    }
  }
};
