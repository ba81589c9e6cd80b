// Reductions with a full accumulator for each output: whole arrays, and the outputs that outgrew
// their window in narrow.cu. blockIdx.y is the output; blocks along x share its tiles.
// The result does not depend on the grid or on the order of blocks (a float product aside).
#include "block.cuh"
#include "operator.cuh"

constexpr int SUM_LIMBS = State::SUMS * LIMBS;

struct Partial {
  State state;
  u32 lock, unused;
  // SUM_LIMBS of i64 follow.

  INLINE i64* limbs() { return reinterpret_cast<i64*>(this + 1); }
  INLINE Partial* next(i64 count) {
    return reinterpret_cast<Partial*>(limbs() + SUM_LIMBS * count) + count - 1;
  }
};

// A step is one tile for each thread. With `steps_each`, a block takes that many steps in a row;
// with 0, the grid strides over them. Blocks write their own partial or, if `atomic`, add to their
// output's, which starts as zeros. `chosen` lists the outputs; null means only the first.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_wide(const Input input, const __grid_constant__ Layout layout, const i64* chosen,
                i64 steps_each, i64 atomic, Partial* partials) {
  __shared__ i64 limbs[WARPS][SUM_LIMBS + 1];
  for (int k = lane_id(); k < SUM_LIMBS; k += WARP) limbs[warp_id()][k] = 0;
  __syncwarp();

  // Thread and warp.
  const Offsets origin = locate_output(layout, chosen ? chosen[blockIdx.y] : 0);
  const i64 first = (steps_each ? steps_each : 1) * BLOCK * blockIdx.x;
  const i64 end = steps_each ? smaller(first + steps_each * BLOCK, layout.tiles) : layout.tiles;
  const int stride = steps_each ? BLOCK : gridDim.x * BLOCK;
  State state = {};
  Scratch<State, true> scratch = {limbs[warp_id()]};
  for_each_tile<Stored>(input, layout, origin, threadIdx.x, first, end, stride,
                        [&](const auto& tile) { state.add(tile, scratch); });
  state.settle(scratch);

  // Block. The barrier inside also makes every warp's limbs visible.
  block_reduce(state);

  // Grid.
  Partial* const partial =
      partials->next(atomic ? blockIdx.y : i64(blockIdx.y) * gridDim.x + blockIdx.x);
  for (int k = threadIdx.x; k < SUM_LIMBS; k += BLOCK) {
    i64 total = 0;
    UNROLL for (int warp = 0; warp < WARPS; ++warp) total += limbs[warp][k];
    if (!atomic) partial->limbs()[k] = total;
    else if (total) atomicAdd(reinterpret_cast<u64*>(partial->limbs() + k), u64(total));
  }
  if (threadIdx.x == 0) {
    if (atomic) state.add_to(partial->state, &partial->lock);
    else partial->state = state;
  }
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

// One warp for each output (x) and statistic (y): it finds the limbs in use, and its first lane
// rounds.
extern "C" __global__ void __launch_bounds__(WARP)
    finish_wide(Partial* totals, const i64* chosen, const __grid_constant__ Outputs outputs,
                u32* status) {
  // Enough for the variance of complex numbers that span the whole grid.
  constexpr int CAPACITY = State::SUMS ? 20 * LIMBS : 1;
  __shared__ u32 space[CAPACITY];
  Partial* const total = totals->next(blockIdx.x);
  LimbRange sums[State::SUMS + 1];
  UNROLL for (int s = 0; s < State::SUMS; ++s) {
    const i64* const limb = total->limbs() + s * LIMBS;
    u32 first = LIMBS, end = 0;
    UNROLL for (u32 k = lane_id(); k < LIMBS; k += WARP)
      if (limb[k]) first = smaller(first, k), end = k + 1;
    sums[s] = {limb, int(warp_min(first)), int(warp_max(end))};
  }
  const i64 index = chosen ? chosen[blockIdx.x] : 0;
  if (lane_id() == 0)
    finish_statistic(total->state, sums, outputs, blockIdx.y, index, {space, CAPACITY}, status);
}
