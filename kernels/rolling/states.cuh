// The state of a stretch of elements. Each is plain data, all zero for no elements, and has:
//
//   count              of its elements
//   add(x, present)    takes in an element if it is present; if not, x is zero
//   merge(other)       takes in the elements of another state, in any order
//   quick(ddof, sure)  the Result, but it clears `sure` if that may be wrong
//   careful(ddof)      the Result, or IN_DOUBT
//
// The last two need a count of at least one. docs/rolling.md derives the quick division.
#pragma once
#include "proved/enclosure.cuh"
#include "rolling/plan.cuh"

constexpr double GREATEST = 0x1.fffffffffffffp1023;

// Without these values, a sum is infinite only if the true one is. NaN in their place leaves it in
// doubt.
template <class T> INLINE bool could_overflow(T x) {
  if constexpr (!IS_FLOAT<T> || sizeof(T) < 8 || (STAT != SUM && STAT != MEAN)) return false;
  else return fabs(x) >= power_of_two(ESTIMATE_TOP) && fabs(x) <= GREATEST;
}

// NaN for an integer that no double holds.
template <class T> INLINE double term_of(T x) {
  if constexpr (IS_FLOAT<T>) return widen(x);
  else if constexpr (sizeof(T) == 4) return double(x);
  else return fabs(double(x)) < 0x1p53 ? double(x) : bit_cast<double>(~0ull);
}

// Within 2^-52 of 1 / n. A true division would branch.
INLINE double inverse_of(double n) {
#ifdef __CUDACC__
  double rough;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(n));
#else
  const double rough = bit_cast<double>(bit_cast<u64>(1 / n) >> 32 << 32);
#endif
  const double error = fma(-n, rough, 1.0);
  return fma(rough, fma(error, error, error), rough);
}

// On the same side as x / n of every number of up to 25 bits, and equal to one only if that is.
INLINE double divided(double x, double n, double inverse) {
  const double first = x * inverse;
  return fma(fma(-first, n, x), inverse, first);
}

// The Result to which all of an enclosure rounds, or IN_DOUBT. As in proved/rounding.cuh.
INLINE Result decided(const Interval& x) {
  const Interval ends = x.inward();
  const u64 bits = nearest_bits<Result>(ends.low + 0.0);
  const bool alike = ends.low <= ends.high && bits == nearest_bits<Result>(ends.high + 0.0);
  return from_low_bits<Result>(alike ? bits : IN_DOUBT);
}

INLINE Result decided(const Enclosure& x) {
  if constexpr (sizeof(Result) < 8) return decided(x.interval());
  const bool slight = fabs(x.head) > larger(16 * x.tail.size(), 0x1p-900);
  const Interval tail = slight ? x.tail.inward() : x.tail;
  const u64 low = bit_cast<u64>(x.head + tail.low + 0.0);
  const double high = x.head + tail.high + 0.0;
  return from_low_bits<Result>(high - high == 0 && low == bit_cast<u64>(high) ? low : IN_DOUBT);
}

struct Counted {
  u32 count;

  INLINE void add(Value, bool present) { count += present; }
  INLINE void merge(const Counted& other) { count += other.count; }
  INLINE Result quick(double, bool&) const { return careful(0); }
  INLINE Result careful(double) const { return nearest<Result>(count); }
};

// For MIN and MAX.
struct Extreme {
  using Key = BitsOf<Value>;
  static constexpr bool UNSIGNED = Value(-1) > Value(0);
  // From the order of the values to unsigned keys, of which the greatest wins.
  static constexpr Key FLIP = Key(!UNSIGNED) << (8 * sizeof(Key) - 1) ^ (STAT == MIN ? ~Key() : 0);

  Key best;
  u32 count;

  INLINE void add(Value x, bool present) {
    merge({present ? Key(order_of<false>(x)) ^ FLIP : 0, present});
  }
  INLINE void merge(const Extreme& other) { best = larger(best, other.best), count += other.count; }
  INLINE Result quick(double, bool&) const { return careful(0); }

  INLINE Result careful(double) const {
    const Value x = from_order<false, Value>(best ^ FLIP);
    constexpr bool SAME = IS_FLOAT<Value> && sizeof(Result) == sizeof(Value);
    return SAME ? from_low_bits<Result>(bits_of(x)) : nearest<Result>(double(widen(x)));
  }
};

// For SUM and MEAN. `Sum` is an Interval only if the Result is narrower than a double.
template <class Sum> struct Summed {
  Sum sum;
  u32 count;

  INLINE void add(Value x, bool present) { sum.add(term_of(x)), count += present; }
  INLINE void merge(const Summed& other) { sum.merge(other.sum), count += other.count; }

  INLINE Result quick(double, bool& sure) const {
    const double n = count, inverse = inverse_of(n);
    const auto share = [&](double x) { return STAT == MEAN ? divided(x, n, inverse) : x + 0.0; };
    double low, high;
    if constexpr (sizeof(Result) < 8) {
      low = share(sum.interval().low), high = share(sum.interval().high);
    } else if constexpr (STAT == SUM) {
      low = sum.head + share(sum.tail.low), high = sum.head + share(sum.tail.high);
    } else {
      const double near = sum.head * inverse, rest = fma(-near, n, sum.head), size = fabs(sum.head);
      low = near + share(__dadd_rd(rest, sum.tail.low));
      high = near + share(__dadd_ru(rest, sum.tail.high));
      sure &= (fabs(sum.tail.low) + fabs(sum.tail.high)) * 0x1p32 <= size;
      sure &= (size > 0x1p-900) | (size == 0);
    }
    if constexpr (sizeof(Result) == 8) sure &= low == high;
    else sure &= (low <= high) & (nearest_bits<Result>(low) == nearest_bits<Result>(high));
    return nearest<Result>(high);
  }

  INLINE Result careful(double) const {
    const double estimate = sum.estimate(), n = STAT == MEAN ? count : 1;
    const Interval ends = sum.interval();
    if (is_missing(estimate) && sizeof(Value) == 4) return missing_value<Result>();
    if (estimate - estimate != 0 && !is_missing(estimate)) return nearest<Result>(estimate);
    if (ends.low == ends.high) return nearest<Result>(ends.high / n);
    if constexpr (STAT == SUM) return decided(sum);
    else return decided(quotient(sum, Sum::of(n)));
  }
};

// a - b, and sum += a * b.
INLINE void set_difference(Interval& x, double a, double b) {
  x = {__dadd_rd(a, -b), __dadd_ru(a, -b)};
}
INLINE void set_difference(Enclosure& x, double a, double b) {
  const Pair difference = Pair::sum(a, -b);
  x = {difference.high, Interval::of(difference.low)};
}
INLINE void add_product(Interval& sum, const Interval& a, const Interval& b) {
  const double beyond = __dmul_ru(a.size(), __dadd_ru(b.high, -b.low));
  sum.add_product(a, b.low), sum.merge({-beyond, beyond});
}
INLINE void add_product(Enclosure& sum, const Enclosure& a, const Enclosure& b) {
  sum.add_product(a, b);
}

// For VAR and STD: sums of the differences from a pivot, which is one of the elements. So an offset
// does not cancel, and equal elements give exactly zero.
template <class Sum> struct Spread {
  double pivot;
  Sum sum, squares;
  u32 count, infinite;

  INLINE void add(Value x, bool present) {
    const double term = term_of(x);
    if (!count) pivot = term;
    Sum difference;
    set_difference(difference, present ? term : pivot, pivot);
    sum.merge(difference), add_product(squares, difference, difference);
    count += present, infinite |= fabs(term) > GREATEST;
  }

  // Moving a pivot by δ turns the sum S into S + n δ, and adds δ times both to the squares.
  INLINE void merge(const Spread& other) {
    if (!count) pivot = other.pivot;
    Sum shift, moved = other.sum;
    set_difference(shift, other.count ? other.pivot : pivot, pivot);
    moved.add_product(shift, double(other.count));
    sum.merge(moved), moved.merge(other.sum);
    squares.merge(other.squares), add_product(squares, moved, shift);
    count += other.count, infinite |= other.infinite;
  }

  INLINE Result quick(double ddof, bool& sure) const {
    if constexpr (sizeof(Result) == 8) {
      const Result result = careful(ddof);
      return sure = bits_of(result) != IN_DOUBT, result;
    }
    // With ends within 2^-40 of each other, the steps from one err by far less than 2^-39.
    const double n = count, bottom = n * (n - ddof);
    const Interval ends = scatter().interval();
    const double variance = ends.high * inverse_of(bottom);
    const double near = STAT == STD ? sqrt(variance) : variance;
    sure &= (ends.low >= ends.high * (1 - 0x1p-40)) & (bottom > 0x1p-100) & (bottom < 0x1p100);
    const double less = near * (1 - 0x1p-39), more = near * (1 + 0x1p-39);
    sure &= nearest_bits<Result>(less) == nearest_bits<Result>(more);
    return sure &= !infinite, nearest<Result>(near + 0.0);
  }

  INLINE Result careful(double ddof) const {
    const double n = count;
    if (infinite || n <= ddof) return missing_value<Result>();
    if (squares.interval().is_zero()) return Result();
    // The std of two elements is often a tie, which only their difference decides.
    if (STAT == STD && count == 2 && ddof == 0)
      return decided(quotient(sum.estimate() < 0 ? -sum : sum, Sum::of(2)));
    Sum freedom = Sum::of(n), bottom = {};
    freedom.add(-ddof), bottom.add_product(freedom, n);
    const Sum variance = quotient(scatter(), bottom);
    return decided(STAT == STD ? root(variance) : variance);
  }

  INLINE Sum scatter() const {
    Sum found = {};
    found.add_product(squares, double(count)), add_product(found, -sum, sum);
    return found;
  }
};
