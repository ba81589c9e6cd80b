// Numbers of about 106 bits, as the unrounded sum of two doubles.
#pragma once
#include "base.cuh"

struct Pair {
  double high, low;

  static INLINE Pair sum(double a, double b) {
    const double high = a + b, from_b = high - a;
    return {high, (a - (high - from_b)) + (b - from_b)};
  }

  static INLINE Pair product(double a, double b) { return {a * b, fma(a, b, -(a * b))}; }

  INLINE Pair operator-() const { return {-high, -low}; }
  INLINE Pair scaled(double factor) const { return {high * factor, low * factor}; }

  INLINE Pair operator+(const Pair& other) const {
    const Pair upper = sum(high, other.high);
    return sum(upper.high, upper.low + (low + other.low));
  }

  INLINE Pair operator*(const Pair& other) const {
    const double upper = high * other.high;
    const double rest = fma(high, other.high, -upper) + fma(high, other.low, low * other.high);
    const double total = upper + rest;
    return {total, rest - (total - upper)};
  }

  INLINE Pair operator/(const Pair& other) const {
    const double first = high / other.high;
    return sum(first, (*this + -(other * Pair{first, 0})).high / other.high);
  }

  INLINE Pair root() const {
    const Pair first = {sqrt(high), 0};
    return sum(first.high, (*this + -(first * first)).high / (2 * first.high));
  }
};
