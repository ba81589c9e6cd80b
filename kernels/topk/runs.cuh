// What the kernels of topk leave: the best elements of each output, in order.
#pragma once
#include "quantiles/keys.cuh"

// As `Best` of backends/best.py. Each row is sorted by key, and then by index. A row that ran out
// of elements ends with the greatest key and an index of all ones.
struct Runs {
  Key* keys;     // (rows, width)
  u64* indices;  // likewise, or null if only the values are wanted
  i64 rows, width;
};
