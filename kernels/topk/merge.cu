// Merges each row of `left` with that of `right`, as far as `merged` is wide. `right` may have
// fewer rows. A thread takes one entry, whose place is its own plus the number that beat it on the
// other side. No two entries get one place, since the left one of two equal entries comes first.
#pragma nv_diag_suppress 177  // of the tiles' unused constants
#include "topk/runs.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK)
    merge_runs(const Runs left, const Runs right, const Runs merged) {
  const i64 both = left.width + right.width, number = i64(blockIdx.x) * BLOCK + threadIdx.x;
  const i64 row = number / both, column = number - row * both;
  if (row >= left.rows) return;
  const bool is_left = column < left.width;
  const Runs own = is_left ? left : right, other = is_left ? right : left;
  const i64 place = is_left ? column : column - left.width, at = row * own.width + place;
  const Key key = row < own.rows ? own.keys[at] : Key(low_bits(KEY_BITS));
  const u64 index = row < own.rows && own.indices ? own.indices[at] : ~0ull;

  // An entry that this many beat falls off the end, so the search need go no further.
  i64 low = 0, high = row < other.rows ? smaller(other.width, merged.width - place) : 0;
  while (low < high) {
    const i64 middle = (low + high) / 2, there = row * other.width + middle;
    const Key rival = other.keys[there];
    bool beats = rival < key;
    if (rival == key) {
      const u64 its_index = other.indices ? other.indices[there] : ~0ull;
      beats = is_left ? its_index < index : its_index <= index;
    }
    if (beats) low = middle + 1;
    else high = middle;
  }
  if (place + low >= merged.width) return;
  merged.keys[row * merged.width + place + low] = key;
  if (merged.indices) merged.indices[row * merged.width + place + low] = index;
}

// As `values_of` of operators/keys.py. `plain` is for the elements' own order, and `top_bits` are
// those of the element that has the key `order.top`. bfloat16 is `widened` to float32.
extern "C" __global__ void __launch_bounds__(BLOCK)
    write_values(const Runs runs, const Order order, const Keys plain, i64 top_bits, i64 widened,
                 void* values) {
  const i64 at = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (at >= runs.rows * runs.width) return;
  const Key key = runs.keys[at] ^ order.flip;
  const Key turned = order.keys.flip_positive ^ plain.flip_positive;
  const u64 bits = key == order.top ? top_bits : plain.bits_of((key + order.keys.least) ^ turned);
  if (widened) static_cast<u32*>(values)[at] = bits << 16;
  else static_cast<Stored*>(values)[at] = from_low_bits<Stored>(bits);
}
