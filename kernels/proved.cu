// Reductions of whole outputs to their results. A team of threads takes each output, and keeps only
// enclosures of its sums. Outputs whose rounding those do not prove are reported as lost.
#include "proved/deliver.cuh"

// Whether the block is the last of those that share its outputs. The count goes back to zero.
INLINE bool arrives_last(u32* arrived) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (!threadIdx.x) last = atomicInc(arrived, gridDim.y - 1) == gridDim.y - 1;
  __syncthreads();
  __threadfence();
  return last;
}

// Blocks that differ in y share each output's tiles, and leave their states for the last of them or
// for merge_proved.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_proved(const __grid_constant__ Plan plan, const __grid_constant__ Places places) {
  const Teams teams = plan.teams;
  const i64 output = teams.output(blockIdx.x);
  const Offsets origin = locate_output(plan.layout, plan.first + output);
  const bool exists = output < plan.count, leads = exists && !teams.member();
  State state = {};
  for_each_tile<Stored>(places.input(plan), plan.layout, origin, 0,
                        blockIdx.y * teams.size() + teams.member(), exists ? plan.layout.tiles : 0,
                        gridDim.y * teams.size(),
                        [&](const auto& tile) { state.add(tile, state); });
  if (teams.member_bits) teams.reduce(state);
  if (gridDim.y > 1) {
    State* const shares = places.shares + output * gridDim.y;
    if (leads) shares[blockIdx.y] = state;
    if (!plan.meet || !arrives_last(places.report->arrived + blockIdx.x)) return;
    state = teams.gather(shares, exists ? gridDim.y : 0);
  }
  if (leads) deliver(state, output, origin.index, plan, places);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    merge_proved(const __grid_constant__ Plan plan, const __grid_constant__ Places places) {
  const Teams teams = plan.teams;
  const i64 output = teams.output(blockIdx.x);
  const bool exists = output < plan.count;
  const State state = teams.gather(places.shares + output * plan.shares, exists ? plan.shares : 0);
  if (exists && !teams.member())
    deliver(state, output, locate_output(plan.layout, plan.first + output).index, plan, places);
}
