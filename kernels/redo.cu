// Reduces again, with full accumulators, the outputs that many_outputs.cu reported as lost. The host
// need not know which those are, so it can launch this without waiting.
#include "table.cuh"

// Of `count` outputs from `first`, a row of blocks takes every gridDim.y-th. If there is a table, it
// adds each to the total that its row has claimed.
//
// Otherwise it rounds each, in its own one of `totals`. If a row of blocks has several, it must then
// have only one output, and its total must start as zeros.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_redo(const Input input, const __grid_constant__ Layout layout, i64 first, i64 count,
                const Table table, Report* report, Total* totals,
                const __grid_constant__ Outputs outputs) {
  __shared__ union {
    BlockLimbs limbs;
    ArenaSpace space;
  } shared;
  const bool together = gridDim.x > 1;
  report->for_each_lost(blockIdx.y, count, gridDim.y, [&](i64 output) {
    const Offsets origin = locate_output(layout, first + output);
    Total* const total =
        table.states ? table.total_of(table.row_of(origin)) : totals->next(blockIdx.y);
    reduce_tiles(input, layout, origin, i64(blockIdx.x) * BLOCK, layout.tiles, gridDim.x * BLOCK,
                 shared.limbs, together || table.states, total);
    __threadfence();
    __syncthreads();
    if (warp_id() == 0 && !table.states) {  // The last block to arrive rounds.
      const bool last = !lane_id() && (!together || atomicAdd(&total->arrived, 1u) == gridDim.x - 1);
      if (__any_sync(ALL_LANES, last)) {
        __threadfence();
        __syncwarp();
        finish_total(total->state, total->limbs(), outputs, 0, outputs.count, origin.index,
                     shared.space, &report->status);
      }
    }
    __syncthreads();
  });
}
