// Sums of doubles whose exponents lie too far apart to peel quickly. Each value is taken apart as
// an integer and added to a table that its block shares, at a cost that no spread changes.
#pragma once
#include "elements.cuh"
#include "exact/accumulators.cuh"

// For the accumulators that have no table.
struct NoScatter {
  static constexpr bool EXISTS = false;
};

// Of one part of the values. The table holds unsigned 32-bit digits, since shared memory has no
// fast atomics for 64 bits.
template <int PART_COUNT, bool SQUARES> struct Scatter {
  static constexpr bool EXISTS = true;

  int part;

  // The block calls these two together: the first before any add(), and the second after all.
  static INLINE void clear() {
    u32* const digits = table(0)[0];
    for (int k = threadIdx.x; k < PART_COUNT * ROWS * COLUMNS; k += BLOCK) digits[k] = 0;
    __syncthreads();
  }

  INLINE void flush(WarpLimbs sum, WarpLimbs squares) const {
    __syncthreads();
    const Row* const rows = table(part);
    for (int k = threadIdx.x; k < LIMBS; k += BLOCK) {
      if (k >= REACH && k < LIMBS - REACH)
        sum.limb[k] += total(rows[k - REACH]) - total(rows[k + REACH]);
      if constexpr (SQUARES) squares.limb[k] += total(rows[LIMBS + k]);
    }
  }

  // For finite values.
  static OUTLINE void add(const double (&x)[TILE], int part) {
    u32* const column = table(part)[0] + lane_id() % COLUMNS;
    ROLLED for (int j = 0; j < TILE; ++j) {
      const auto [finite, negative, exponent, size] = Unpacked(x[j]);
      if (!size) continue;
      add_digits<2>(column, negative ? REACH : -REACH, size, 0, exponent);
      if constexpr (SQUARES)
        add_digits<4>(column, LIMBS, size * size, __umul64hi(size, size), 2 * exponent);
    }
  }

 private:
  // Σx uses only the middle half of the grid. So its positive terms move REACH rows down, and its
  // negative ones as many up. The rows of Σx² follow.
  static constexpr int REACH = LIMBS / 4, ROWS = (1 + SQUARES) * LIMBS;
  static_assert(32 * (ORIGIN - REACH) >= 1074 && 32 * (LIMBS - REACH - ORIGIN) >= 1024 + 64);

  // Copies of each digit, so that few lanes add to the same one at once.
  static constexpr int COLUMNS = 8 / PART_COUNT;
  using Row = u32[COLUMNS];

  static INLINE Row* table(int part) {
    __shared__ Row rows[PART_COUNT * ROWS];
    return rows + part * ROWS;
  }

  static INLINE i64 total(const Row& row) {
    i64 sum = 0;
    UNROLL for (int c = 0; c < COLUMNS; ++c) sum += row[c];
    return sum;
  }

  // Adds (high * 2^64 + low) * 2^exponent, `moved` rows up. Whichever addition wraps a digit
  // carries for it.
  template <int WORDS>
  static INLINE void add_digits(u32* column, int moved, u64 low, u64 high, int exponent) {
    const u32 word[] = {u32(low), u32(low >> 32), u32(high), u32(high >> 32), 0};
    u32* digit = column + (moved + ORIGIN + (exponent >> 5)) * COLUMNS;
    u64 carry = 0;
    const auto add_one = [&] {
      carry = (carry + atomicAdd(digit, u32(carry))) >> 32, digit += COLUMNS;
    };
    UNROLL for (int k = 0; k <= WORDS; ++k) carry += u64(word[k]) << (exponent & 31), add_one();
    ROLLED while (carry) add_one();
  }
};
