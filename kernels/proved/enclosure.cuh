// Bounds on a true value, from directed rounding. docs/exactness.md derives them.
//
// Either the ends are equal, and are the true value, or it lies strictly between them. An end that
// is NaN says nothing.
#pragma once
#include "exact/pair.cuh"

struct Interval {
  double low, high;

  static INLINE Interval of(double x) { return {x, x}; }
  INLINE Interval interval() const { return *this; }
  INLINE double estimate() const { return low; }
  INLINE bool is_zero() const { return low == 0 && high == 0; }
  INLINE double size() const { return larger(fabs(low), fabs(high)); }
  INLINE Interval operator-() const { return {-high, -low}; }

  INLINE void add(double x) { merge(of(x)); }
  INLINE void merge(const Interval& x) {
    low = __dadd_rd(low, x.low), high = __dadd_ru(high, x.high);
  }
  INLINE void add_product(double a, double b) {
    low = __fma_rd(a, b, low), high = __fma_ru(a, b, high);
  }
  INLINE void add_product(const Interval& a, double b) {
    low = __fma_rd(b < 0 ? a.high : a.low, b, low),
    high = __fma_ru(b < 0 ? a.low : a.high, b, high);
  }

  // Ends that round as the values just inside them do, wherever the ties are doubles with an even
  // last bit.
  INLINE Interval inward() const {
    const double least = low == high ? 0.0 : 0x1p-1074;
    return {bit_cast<u64>(low) & 1 ? low : __dadd_ru(low, least),
            bit_cast<u64>(high) & 1 ? high : __dadd_rd(high, -least)};
  }
};

// head + tail, for about 106 bits.
struct Enclosure {
  double head;
  Interval tail;

  static INLINE Enclosure of(double x) { return {x, {}}; }
  static INLINE Enclosure of(const Interval& x) { return {x.low, {0, __dadd_ru(x.high, -x.low)}}; }
  INLINE Interval interval() const {
    return {__dadd_rd(head, tail.low), __dadd_ru(head, tail.high)};
  }
  INLINE double estimate() const { return head; }
  INLINE Enclosure operator-() const { return {-head, -tail}; }

  INLINE void add(double x) {
    const Pair sum = Pair::sum(head, x);
    head = sum.high, tail.add(sum.low);
  }
  INLINE void merge(const Enclosure& x) { add(x.head), tail.merge(x.tail); }

  // Pair::sum of the rounded product, with its last step taken from the exact one.
  INLINE void add_product(double a, double b) {
    const double sum = head + a * b, taken = sum - head;
    tail.add(head - (sum - taken));
    tail.merge({__fma_rd(a, b, -taken), __fma_ru(a, b, -taken)});
    head = sum;
  }
  INLINE void add_product(const Enclosure& a, double b) {
    add_product(a.head, b), tail.add_product(a.tail, b);
  }
  INLINE void add_product(const Enclosure& a, const Enclosure& b) {
    add_product(a, b.head), add_tail_product(a, b.tail);
  }
  INLINE void add_tail_product(const Enclosure& a, const Interval& b) {
    tail.add_product(b, a.head);
    const double beyond = __dmul_ru(2 * a.tail.size(), b.size());
    tail.merge({-beyond, beyond});
  }

  // After terms have cancelled, the tail may hold most of the value.
  INLINE Enclosure normalized() const {
    Enclosure x = of(tail);
    x.add(head);
    return x;
  }
};

// As `add_product` to zero, in fewer steps.
INLINE Enclosure product(const Enclosure& a, double b) {
  const double head = a.head * b;
  Interval tail = {__fma_rd(a.head, b, -head), __fma_ru(a.head, b, -head)};
  tail.add_product(a.tail, b);
  return {head, tail};
}

INLINE Enclosure product(const Enclosure& a, const Enclosure& b) {
  Enclosure found = product(a, b.head);
  found.add_tail_product(a, b.tail);
  return found;
}

// For a positive divisor that is known within a half. A quotient that is a double is found exactly.
INLINE Interval quotient(const Interval& top, const Interval& bottom) {
  const bool narrow = bottom.low > 0 && bottom.high - bottom.low <= bottom.low / 2;
  const double inverse = narrow ? 1 / bottom.low : bit_cast<double>(~0ull);
  const auto below = [&](double a) {
    const double b = a < 0 ? bottom.low : bottom.high, first = a * inverse;
    const double near = fma(fma(-first, b, a), inverse, first), rest = __fma_rd(-near, b, a);
    return __fma_rd(rest, inverse * (rest < 0 ? 2 : 0.5), near);
  };
  return {below(top.low), -below(-top.high)};
}

INLINE Enclosure quotient(const Enclosure& top, const Enclosure& bottom) {
  const Interval divisor = bottom.interval();
  const double near = (top.head + top.tail.low) * (1 / divisor.low);
  Interval rest = Interval::of(top.head);
  rest.add_product(-near, bottom.head), rest.merge(top.tail), rest.add_product(bottom.tail, -near);
  return {near, quotient(rest, divisor)};
}

// `half` below is within 2^-50.4 of 1 / (2 near), since CUDA's rsqrt errs by at most an ulp.
constexpr double ROOT_SLACK = 0x1p-49;

// Of a value that is not negative. A root that is a double is found exactly.
INLINE Enclosure root(const Enclosure& x) {
  const double square = x.head + x.tail.high, inverse = rsqrt(square), half = inverse / 2;
  const double first = square * inverse, near = fma(fma(-first, first, square), half, first);
  Interval rest = Interval::of(x.head);
  rest.add_product(-near, near), rest.merge(x.tail);
  const double less = half * (1 - ROOT_SLACK), more = half * (1 + ROOT_SLACK);
  const double low = __dmul_rd(rest.low, rest.low < 0 ? more : less);
  return {near,
          {__fma_rd(__dmul_ru(low, low), -8 * half, low),
           __dmul_ru(rest.high, rest.high < 0 ? less : more)}};
}

INLINE Interval root(const Interval& x) { return root(Enclosure::of(x)).interval(); }

// top / √square, for a positive square. Only a zero is found exactly.
INLINE Interval over_root(const Interval& top, const Interval& square) {
  const double less = rsqrt(square.high) * (1 - ROOT_SLACK);
  const double more = rsqrt(square.low) * (1 + ROOT_SLACK);
  return {__dmul_rd(top.low, top.low < 0 ? more : less),
          __dmul_ru(top.high, top.high < 0 ? less : more)};
}
