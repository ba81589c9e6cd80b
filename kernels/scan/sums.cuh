// Running sums, to the contract in scan.cu. A scan to floats tries Estimate, then ever wider Fixed.
#pragma once
#include "exact/peel.cuh"
#include "exact/rounding.cuh"
#include "scan/results.cuh"

// Calls `use` with doubles whose exact sum is x.
template <class T, class Use> INLINE void for_each_term(T x, Use use) {
  if constexpr (IS_FLOAT<T>) use(widen(x));
  else if constexpr (sizeof(T) == 4) use(double(x));
  else use(double(x >> 32) * power_of_two(32)), use(double(u32(x)));
}

// The sum lies from high + least to high + most. Additions to `high` lose nothing, as their errors
// go to the other two, which are rounded outwards. So they are equal while about 106 bits hold the
// sum, and ties are decided too. It fails where the two ends round differently.
template <class Result> struct Estimate {
  using Seed = Estimate;

  double high, least, most;

  static INLINE Estimate from(const Seed& seed) { return seed; }

  template <class T> INLINE void add(T x) {
    for_each_term(x, [&](double term) {
      const Pair sum = Pair::sum(high, term);
      high = sum.high, least = __dadd_rd(least, sum.low), most = __dadd_ru(most, sum.low);
    });
  }

  INLINE void merge(const Estimate& other) {
    add(other.high);
    least = __dadd_rd(least, other.least), most = __dadd_ru(most, other.most);
  }

  // Keeps the errors from piling up along a chain, at the cost of their last bits.
  INLINE void settle() {
    if (is_missing(least)) return;
    const Pair sum = Pair::sum(high, least);
    most = __dadd_ru(sum.low, __dadd_ru(most, -least)), high = sum.high, least = sum.low;
  }

  template <class T> INLINE Result next(T x, bool& failed, bool hasty = false) {
    if constexpr (IS_FLOAT<T> && sizeof(T) == 8) failed |= could_overflow(x);
    add(x);
    constexpr bool WIDE = sizeof(Result) == 8;  // if not, the ends are rounded twice, so outwards
    const double lower = WIDE ? high + least : __dadd_rd(high, least),
                 upper = WIDE ? high + most : __dadd_ru(high, most);
    const u64 bits = nearest_bits<Result>(lower);
    const bool decided =
        WIDE ? lower == upper : (bits == nearest_bits<Result>(upper)) & !is_missing(lower);
    if (hasty) failed |= !decided;
    return hasty || decided ? from_low_bits<Result>(bits) : with_care(failed);
  }

 private:
  // Without such values, `high` is NaN or infinite only if the true sum is.
  static INLINE bool could_overflow(double x) {
    return (leading_bits(x) & 0x7ff00000) - ((1023 + ESTIMATE_TOP) << 20) <
           (1024 - ESTIMATE_TOP) << 20;
  }

  // Of the two doubles around an inexact a + b, the odd one. A shorter float rounds it as a + b.
  static INLINE double sum_to_odd(double a, double b) {
    const double below = __dadd_rd(a, b);
    return bit_cast<u64>(below) & 1 ? below : __dadd_ru(a, b);
  }

  INLINE Result with_care(bool& failed) const {
    if (is_missing(high)) return missing_value<Result>();
    if (is_missing(least)) return nearest<Result>(high);  // an infinity
    const u64 bits = nearest_bits<Result>(sum_to_odd(high, least));
    failed |= sizeof(Result) == 8 || bits != nearest_bits<Result>(sum_to_odd(high, most));
    return from_low_bits<Result>(bits);
  }
};

// The exact sum, as DIGITS limbs in two's complement of which the first weighs 2^(32 FIRST). It
// fails for an element that lies below them, or within 64 bits of their top.
template <class Result, int FIRST, int DIGITS> struct Fixed {
  using Seed = Fixed;

  u32 special, digit[DIGITS];

  static INLINE Fixed from(const Seed& seed) { return seed; }

  template <class T> INLINE bool add(T x) {
    bool fits = true;
    for_each_term(x, [&](double term) { fits &= add_term(term); });
    return fits;
  }

  INLINE void merge(const Fixed& other) {
    special |= other.special;
    add_digits([&](int k) { return other.digit[k]; });
  }

  INLINE void settle() {}

  template <class T> INLINE Result next(T x, bool& failed, bool = false) {
    failed |= !add(x);
    alignas(8) char bytes[sizeof(Result)];
    const Slot slot = {bytes, 'f', sizeof(Result)};
    if (special) {
      slot.write_special(special);
    } else {
      Window<DIGITS> window = {ORIGIN + FIRST};
      UNROLL for (int k = 0; k < DIGITS; ++k) window.digit[k] = digit[k];
      round_window(slot, window);
    }
    return bit_cast<Result>(bytes);
  }

 private:
  template <class Digit> INLINE void add_digits(Digit other) {
    u64 carry = 0;
    UNROLL for (int k = 0; k < DIGITS; ++k) {
      carry += u64(digit[k]) + other(k);
      digit[k] = u32(carry), carry >>= 32;
    }
  }

  INLINE bool add_term(double x) {
    const Unpacked term(x);
    if (!term.finite) special |= special_of(x);
    if (!term.finite || !term.size) return true;
    const Placed placed(term.amount(), term.exponent);
    const int first = placed.first - ORIGIN - FIRST;
    add_digits([&](int k) {
      const u32 upper = k == first + 2 ? placed.high : placed.high >> 31;
      return k < first ? 0 : k == first ? placed.low : k == first + 1 ? placed.middle : upper;
    });
    return first >= 0 && term.exponent + 53 + 64 <= 32 * (FIRST + DIGITS);
  }
};

// Integers and timedeltas, modulo 2^64. That is the true sum up to the first one that does not fit
// the result, which is therefore seen not to. It fails there.
template <class Result> struct Whole {
  using Seed = Result;
  static constexpr bool TIMES = CAN_BE_MISSING<Result>;

  u64 word[1 + TIMES];  // the sum, and how many NaT it has met

  static INLINE Whole from(Seed seed) {
    Whole state = {};
    state.add(promote(seed));
    return state;
  }

  template <class T> INLINE void add(T x) {
    word[0] += widen(x);
    if constexpr (TIMES) word[1] += is_missing(x);
  }

  INLINE void merge(const Whole& other) {
    UNROLL for (int k = 0; k < 1 + TIMES; ++k) word[k] += other.word[k];
  }

  INLINE void settle() {}

  template <class T> INLINE Result next(T x, bool& failed, bool = false) {
    using Wide = decltype(widen(promote(Result())));
    const Wide before = word[0];
    add(x);
    if constexpr (TIMES)
      if (word[1]) return missing_value<Result>();
    const Wide after = word[0];
    const Result result = from_low_bits<Result>(word[0]);
    const bool wrapped = widen(x) > 0 ? after < before : after > before;
    failed |= wrapped || widen(promote(result)) != after || is_missing(promote(result));
    return result;
  }
};

// What NumPy makes of a sum to bool.
template <class Result> struct Any {
  using Seed = Result;

  u32 found;

  static INLINE Any from(Seed seed) { return {seed.byte}; }
  template <class T> INLINE void add(T x) { found |= is_nonzero(x); }
  INLINE void merge(const Any& other) { found |= other.found; }
  INLINE void settle() {}

  template <class T> INLINE Result next(T x, bool&, bool = false) {
    add(x);
    return {u8(found)};
  }
};
