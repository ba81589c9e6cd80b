// What the kernels of topk leave: the best elements of each output, in order.
#pragma once
#include "quantiles/keys.cuh"

// As `Order` of operators/keys.py.
struct Order {
  Keys keys;
  u64 zero, zero_as, top, flip;

  INLINE Key of(Value x) const {
    const Key key = keys.of(x), tied = key == Key(zero) ? Key(zero_as) : key;
    return smaller(Key(tied - Key(keys.least)), Key(top)) ^ Key(flip);
  }
};

// As `Best` of backends/best.py. Each row is sorted by key, and then by index. A row that ran out
// of elements ends with the greatest key and an index of all ones.
struct Runs {
  Key* keys;     // (rows, width)
  u64* indices;  // likewise, or null if only the values are wanted
  i64 rows, width;
};
