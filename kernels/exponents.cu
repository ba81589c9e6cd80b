// The least and greatest exponent field, as doubles, among the parts of an array of floats that are
// finite and not zero. `found` starts as zeros, and gets 2047 less the least, then the greatest.
#include "tile.cuh"
#include "warp.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK)
    exponents(const Input input, const __grid_constant__ Layout layout, u32* found) {
  u32 least = 2047, greatest = 0;
  for_each_tile<Stored>(input, layout, {}, threadIdx.x, i64(blockIdx.x) * BLOCK, layout.tiles,
                        gridDim.x * BLOCK, [&](const auto& tile) {
                          UNROLL for (int j = 0; j < TILE * PARTS<Value>; ++j) {
                            const u32 size =
                                magnitude(widen(part_of(tile.value[j % TILE], j / TILE)));
                            const u32 field = size >> 21;
                            if (size) least = smaller(least, field);
                            if (field != 2047) greatest = larger(greatest, field);
                          }
                        });
  least = warp_min(least), greatest = warp_max(greatest);
  if (lane_id() == 0) atomicMax(found, 2047 - least), atomicMax(found + 1, greatest);
}
