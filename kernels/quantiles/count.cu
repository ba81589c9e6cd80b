// One pass of a selection that the host steers. blockIdx.x is the output, blocks along y share its
// tiles, and z is the window: as many of its buckets as have WINDOW bins between them.
// Counts are integers, so the result does not depend on the grid or on the order of blocks.
#include "quantiles/buckets.cuh"

// `table` is Buckets.bounds and then Buckets.starts of operators/radix.py. `totals`, which is
// added to, is Histogram.present and then Histogram.bins. A block must meet under 2^32 elements.
extern "C" __global__ void __launch_bounds__(BLOCK, 3)
    count_digits(const Input input, const __grid_constant__ Layout layout, const Keys keys,
                 const u64* table, i64 shift, i64 digit, u64* totals) {
  constexpr int MOST_BUCKETS = WINDOW >> LEAST_DIGIT;
  __shared__ u32 bins[WINDOW + WARP];
  __shared__ Key starts[MOST_BUCKETS];
  const i64 outputs = gridDim.x, output = blockIdx.x;
  const i64 fitting = smaller(WINDOW >> digit, MOST_BUCKETS);
  const i64 first = table[output] + fitting * blockIdx.z;
  const int size = int(smaller(i64(table[output + 1]) - first, fitting));
  if (size <= 0) return;

  for (int k = threadIdx.x; k < size; k += BLOCK) starts[k] = Key(table[outputs + 1 + first + k]);
  for (int k = threadIdx.x; k < size << digit; k += BLOCK) bins[k] = 0;
  __syncthreads();

  const Buckets buckets = {starts, size, int(shift), int(digit)};
  const Offsets origin = locate_output(layout, output);
  const u32 mine = buckets.count(input, layout, origin, keys, blockIdx.y, gridDim.y, bins);
  __syncthreads();

  const u32 present = warp_sum(mine);
  if (blockIdx.z == 0 && lane_id() == 0) atomicAdd(totals + output, u64(present));
  for (int k = threadIdx.x; k < size << digit; k += BLOCK)
    if (bins[k]) atomicAdd(totals + outputs + (first << digit) + k, u64(bins[k]));
}
