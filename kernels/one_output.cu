// Reductions to one output, which has full accumulators. The blocks share its tiles. The result does
// not depend on the grid or on the order of blocks (a float product aside).
#include "total.cuh"

// A step is one tile for each thread. With `steps_each`, a block takes that many steps in a row;
// with 0, the grid strides over them. Blocks write their own total or, if `atomic`, add to the first.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_one(const Input input, const __grid_constant__ Layout layout, i64 steps_each, i64 atomic,
               Total* totals) {
  __shared__ BlockLimbs limbs;
  const i64 first = (steps_each ? steps_each : 1) * BLOCK * blockIdx.x;
  const i64 end = steps_each ? smaller(first + steps_each * BLOCK, layout.tiles) : layout.tiles;
  const int stride = steps_each ? BLOCK : gridDim.x * BLOCK;
  reduce_tiles(input, layout, {}, first, end, stride, limbs, atomic,
               totals->next(atomic ? 0 : blockIdx.x));
}

// Merges `count` totals into gridDim.x of them, which it overwrites or, if `onto`, adds to. Blocks
// with y = 0 merge states, and the others 32 limbs each.
extern "C" __global__ void __launch_bounds__(BLOCK)
    merge_one(Total* totals, i64 count, i64 onto, Total* merged) {
  const i64 fan_in = (count + gridDim.x - 1) / gridDim.x, first = fan_in * blockIdx.x;
  const int mine = int(smaller(fan_in, count - first));
  Total* const from = totals->next(first);
  Total* const to = merged->next(blockIdx.x);

  if (blockIdx.y == 0) {
    State state = {};
    if (onto && threadIdx.x == 0) state = to->state;
    for (int i = threadIdx.x; i < mine; i += BLOCK) state.merge(from->next(i)->state);
    block_reduce(state);
    if (threadIdx.x == 0) to->state = state;
    return;
  }

  __shared__ i64 of_warp[WARPS][WARP];
  const int k = (blockIdx.y - 1) * WARP + lane_id();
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

// A block for each statistic.
extern "C" __global__ void __launch_bounds__(WARP)
    finish_one(Total* total, const __grid_constant__ Outputs outputs, u32* status) {
  __shared__ ArenaSpace space;
  finish_total(total->state, total->limbs(), outputs, blockIdx.x, blockIdx.x + 1, 0, space, status);
}
