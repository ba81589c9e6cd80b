// Reduces again, with full accumulators, the outputs that narrow.cu reported as lost, and rounds
// them. The host need not know which those are, so it can launch this without waiting.
#include "report.cuh"
#include "total.cuh"

// Of `count` outputs from `first`, a row of blocks takes every gridDim.y-th, in its own total. If a
// row has several blocks, it must have only one output, and its total must start as zeros.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_redo(const Input input, const __grid_constant__ Layout layout, i64 first, i64 count,
                Report* report, Partial* totals, const __grid_constant__ Outputs outputs) {
  __shared__ union {
    BlockLimbs limbs;
    ArenaSpace space;
  } shared;
  if (!report->any_lost) return;
  Partial* const total = totals->next(blockIdx.y);
  const bool together = gridDim.x > 1;

  // Every warp looks at the same 32 outputs at a time.
  ROLLED for (i64 start = blockIdx.y; start < count; start += WARP * gridDim.y) {
    const i64 mine = start + lane_id() * gridDim.y;
    u32 lost = __ballot_sync(ALL_LANES, mine < count && report->is_lost(mine));
    ROLLED for (; lost; lost &= lost - 1) {
      const Offsets origin = locate_output(layout, first + start + (__ffs(lost) - 1) * gridDim.y);
      reduce_tiles(input, layout, origin, i64(blockIdx.x) * BLOCK, layout.tiles, gridDim.x * BLOCK,
                   shared.limbs, together, total);
      __threadfence();
      __syncthreads();
      if (warp_id() == 0) {  // The last block to arrive rounds.
        const bool last =
            !lane_id() && (!together || atomicAdd(&total->arrived, 1u) == gridDim.x - 1);
        if (__any_sync(ALL_LANES, last)) {
          __threadfence();
          __syncwarp();
          finish_total(total, outputs, 0, outputs.count, origin.index, shared.space,
                       &report->status);
        }
      }
      __syncthreads();
    }
  }
}
