// Reductions with a full accumulator for each output: whole arrays, and the outputs of a partial
// that outgrew their window in narrow.cu. blockIdx.y is the output; blocks along x share its tiles.
// The result does not depend on the grid or on the order of blocks (a float product aside).
#include "total.cuh"

// A step is one tile for each thread. With `steps_each`, a block takes that many steps in a row;
// with 0, the grid strides over them. Blocks write their own partial or, if `atomic`, add to their
// output's, which starts as zeros. `chosen` lists the outputs; null means only the first.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_wide(const Input input, const __grid_constant__ Layout layout, const i64* chosen,
                i64 steps_each, i64 atomic, Partial* partials) {
  __shared__ BlockLimbs limbs;
  const Offsets origin = locate_output(layout, chosen ? chosen[blockIdx.y] : 0);
  const i64 first = (steps_each ? steps_each : 1) * BLOCK * blockIdx.x;
  const i64 end = steps_each ? smaller(first + steps_each * BLOCK, layout.tiles) : layout.tiles;
  const int stride = steps_each ? BLOCK : gridDim.x * BLOCK;
  Partial* const partial =
      partials->next(atomic ? blockIdx.y : i64(blockIdx.y) * gridDim.x + blockIdx.x);
  reduce_tiles(input, layout, origin, first, end, stride, limbs, atomic, partial);
}

// Merges each output's `count` partials into gridDim.x of them, which it overwrites or, if
// `onto`, adds to. Blocks with z = 0 merge states, and the others 32 limbs each.
extern "C" __global__ void __launch_bounds__(BLOCK)
    merge_wide(Partial* partials, i64 count, i64 onto, Partial* merged) {
  const i64 fan_in = (count + gridDim.x - 1) / gridDim.x, first = fan_in * blockIdx.x;
  const int mine = int(smaller(fan_in, count - first));
  Partial* const from = partials->next(count * blockIdx.y + first);
  Partial* const to = merged->next(i64(blockIdx.y) * gridDim.x + blockIdx.x);

  if (blockIdx.z == 0) {
    State state = {};
    if (onto && threadIdx.x == 0) state = to->state;
    for (int i = threadIdx.x; i < mine; i += BLOCK) state.merge(from->next(i)->state);
    block_reduce(state);
    if (threadIdx.x == 0) to->state = state;
    return;
  }

  __shared__ i64 of_warp[WARPS][WARP];
  const int k = (blockIdx.z - 1) * WARP + lane_id();
  i64 total = 0;
  if (k < SUM_LIMBS) {
#pragma unroll 16
    for (int i = warp_id(); i < mine; i += WARPS) total += from->next(i)->limbs()[k];
  }
  of_warp[warp_id()][lane_id()] = total;
  __syncthreads();
  if (warp_id() || k >= SUM_LIMBS) return;
  UNROLL for (int warp = 1; warp < WARPS; ++warp) total += of_warp[warp][lane_id()];
  to->limbs()[k] = total + (onto ? to->limbs()[k] : 0);
}

// For the only output, with a block for each statistic.
extern "C" __global__ void __launch_bounds__(WARP)
    finish_wide(Partial* total, const __grid_constant__ Outputs outputs, u32* status) {
  __shared__ ArenaSpace space;
  finish_total(total, outputs, blockIdx.x, blockIdx.x + 1, 0, space, status);
}
