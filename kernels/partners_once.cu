// With SHARED_PARTNERS, every output has the same partners, along one axis. One block adds up those
// and their squares, before proved.cu or short.cu, which then need only take away what they drop.
#include "proved/deliver.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK)
    sum_partners(const __grid_constant__ Plan plan, const __grid_constant__ Places places) {
  const Dimension& axis = plan.layout.axis;
  State state = {};
#pragma unroll 4
  for (i64 at = threadIdx.x; at < axis.size; at += BLOCK) {
    const Partner partner =
        promote(*reinterpret_cast<const StoredWeight*>(places.weights + at * axis.step.weight));
    state.rest.add_partner(plan.outputs.skip_missing && is_missing(partner) ? Partner() : partner);
  }
  block_reduce(state);
  if (!threadIdx.x) *places.of_partners(plan) = state;
}
