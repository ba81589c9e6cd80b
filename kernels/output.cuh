// What a finishing thread is asked for, and how it writes values of a dtype chosen at run time.
#pragma once
#include "elements.cuh"

// In the order of options.STATS. Any other statistic is OWN to the operator that a request names.
enum Stat { COUNT, SUM, MEAN, VAR, STD, MIN, MAX, ARGMIN, ARGMAX, PROD, ANY, ALL, COUNT_NONZERO };
enum { OWN = -1, SECOND_OWN = -2 };

// As in arithmetic/status.py, which says what each means.
enum Status : u32 {
  EMPTY_MEAN = 1,
  NO_FREEDOM = 2,
  NO_EXTREME = 4,
  NO_INDEX = 8,
  UNFIT = 16,
  NO_VALUE = 32,
  OVERFLOWED = 64,
  INVALID = 128,
  WRAPPED = 256,
  NO_WEIGHT = 512,
};

// One real result in memory. `kind` is NumPy's: 'f', 'i', 'u', 'b', or 'm' for both kinds of time.
// The writers return Status flags.
struct Slot {
  char* at;
  int kind, bytes;

  INLINE bool is_float() const { return kind == 'f'; }
  INLINE int precision() const { return bytes == 8 ? 53 : bytes == 4 ? 24 : 11; }
  INLINE int finest() const { return bytes == 8 ? -1074 : bytes == 4 ? -149 : -24; }
  INLINE u64 sign_bit() const { return 1ull << (8 * bytes - 1); }
  INLINE u64 infinity() const { return sign_bit() - (1ull << (precision() - 1)); }

  // The exponent of the last place, for a value from 2^top up to 2^(top + 1).
  INLINE int quantum(int top) const {
    return is_float() ? larger(top + 1 - precision(), finest()) : 0;
  }

  INLINE u32 write_bits(u64 bits) const {
    if (bytes == 8) *reinterpret_cast<u64*>(at) = bits;
    else if (bytes == 4) *reinterpret_cast<u32*>(at) = u32(bits);
    else if (bytes == 2) *reinterpret_cast<u16*>(at) = u16(bits);
    else *at = char(bits);
    return 0;
  }

  INLINE u32 write_missing() const {
    if (is_float()) return write_bits(infinity() | 1ull << (precision() - 2));
    return kind == 'm' ? write_bits(NOT_A_TIME) : write_bits(0) | NO_VALUE;
  }

  INLINE u32 write_infinite(bool negative) const {
    return is_float() ? write_bits(infinity() | (negative ? sign_bit() : 0))
                      : write_bits(0) | UNFIT;
  }

  INLINE u32 write_overflow(bool negative) const { return write_infinite(negative) | OVERFLOWED; }

  // For a sum that met these Special values.
  INLINE u32 write_special(u32 special, bool negated = false) const {
    if (special != HAS_PLUS_INFINITY && special != HAS_MINUS_INFINITY)
      return write_missing() | (special & HAS_NAN ? 0 : INVALID);
    return write_infinite((special == HAS_MINUS_INFINITY) != negated);
  }

  // Writes units * 2^place, where `place` came from quantum().
  INLINE u32 write_units(bool negative, u64 units, int place) const {
    if (is_float()) {
      const u64 bits = (u64(smaller(place - finest(), 2047)) << (precision() - 1)) + units;
      if (bits >= infinity()) return write_overflow(negative);
      return write_bits(bits | (negative ? sign_bit() : 0));
    }
    const u64 half = sign_bit() - 1;
    const u64 limit =
        kind == 'u' ? (negative ? 0 : 2 * half + 1) : half + (negative && kind == 'i');
    return units > limit ? write_overflow(negative) : write_bits(negative ? 0 - units : units);
  }
};

struct Output {
  char* data;
  const void* initial;           // null, or a state that joins every output's
  int stat, kind, bytes, parts;  // a complex output has two parts of kind 'f'

  INLINE Slot slot(i64 index, int part) const {
    return {data + (index * parts + part) * bytes, kind, bytes};
  }
};

// Built by backends/cuda/outputs.py.
struct Outputs {
  double ddof;
  i64 min_count;
  int skip_missing, count;
  Output output[MAX_OUTPUTS];
};
