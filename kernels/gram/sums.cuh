// Where the sums of a Gram matrix lie, as in operators/gram.py.
#pragma once
#include "exact/big.cuh"

struct Variable {
  i64 low, length;    // the limbs in which its values have bits
  i64 before, start;  // the lengths of the variables before it; where its row of sums starts
  i64 special;
};

// The sum of limbs[start + k] * 2^(32 (low + k)), for k below `size`.
struct Stretch {
  i64 start;
  int low, size;
};

struct Gram {
  i64* limbs;
  const Variable* variables;

  // For v >= w.
  INLINE Stretch stretch(int v, int w) const {
    const Variable &a = variables[v], &b = variables[w];
    return {a.start + w * (a.length + SPARE_LIMBS) + b.before, int(a.low + b.low),
            int(a.length + b.length + SPARE_LIMBS)};
  }

  INLINE Big sum(int v, int w, Arena& arena) const {
    const Stretch own = stretch(v, w);
    const int first = own.low + ORIGIN;
    return arena.from(LimbRange{limbs + own.start - first, first, first + own.size});
  }
};

// The place of an entry of a lower triangle, counted along its rows.
struct Entry {
  int row, column;

  static INLINE i64 before(i64 row) { return row * (row + 1) / 2; }

  INLINE explicit Entry(i64 number) : row(int((sqrt(8.0 * number + 1) - 1) / 2)) {
    column = int(number - before(row));
  }
};
