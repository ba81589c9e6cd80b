// Reductions to many outputs. A team of threads takes each output, with its sums in windows.
// The result does not depend on the teams or the grid (a float product aside).
#include "block.cuh"
#include "operator.cuh"

// Where finished states go: merged into `states`, which is in C order; or, if that is null, rounded
// into the outputs at once, so that no state is ever written.
struct Delivery {
  State* states;
  u32* status;
  u64* lost_count;  // of outputs that need wide.cu
  i64* lost;        // the first `lost_capacity` of them
  i64 lost_capacity;
};

// Out of line, to keep its registers and its stack away from the loop over tiles.
OUTLINE void deliver(State state, i64 index, const Delivery& delivery, const Outputs& outputs) {
  if (delivery.states) {
    state.merge(delivery.states[index]);
    delivery.states[index] = state;
    return;
  }
  // Small, since the driver sets aside memory for every thread's stack once that passes 1 KiB.
  constexpr int CAPACITY = State::SUMS ? 16 + 40 * State::SUMS : 1;
  u32 space[CAPACITY];
  int done = 0;
  ROLLED while (done < outputs.count && finish_statistic(state, nullptr, outputs, done, index,
                                                         {space, CAPACITY}, delivery.status))
    ++done;
  if (done == outputs.count) return;
  const i64 place = atomicAdd(delivery.lost_count, 1ull);
  if (place < delivery.lost_capacity) delivery.lost[place] = index;
}

// Takes `count` outputs from `first`, in the layout's order. If gridDim.y > 1, those blocks share
// each output's tiles and leave their states in `shares` for merge_narrow.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_narrow(const Input input, const __grid_constant__ Layout layout, const Teams teams,
                  i64 first, i64 count, State* shares, const __grid_constant__ Delivery delivery,
                  const __grid_constant__ Outputs outputs) {
  const i64 output = teams.output();
  const Offsets origin = locate_output(layout, first + output);
  const i64 end = output < count ? layout.tiles : 0;
  const int stride = gridDim.y * teams.size();
  State state = {};
  Scratch<State, false> scratch = {};
  for_each_tile<Stored>(input, layout, origin, 0, blockIdx.y * teams.size() + teams.member(), end,
                        stride, [&](const auto& tile) { state.add(tile, scratch); });
  state.settle(scratch);

  teams.reduce(state);
  if (teams.member() || output >= count) return;
  if (gridDim.y > 1) shares[output * gridDim.y + blockIdx.y] = state;
  else deliver(state, origin.index, delivery, outputs);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    merge_narrow(const State* shares, i64 shares_each, const __grid_constant__ Layout layout,
                 const Teams teams, i64 first, i64 count, const __grid_constant__ Delivery delivery,
                 const __grid_constant__ Outputs outputs) {
  const i64 output = teams.output();
  State state = {};
  if (output < count)
    for (i64 i = teams.member(); i < shares_each; i += teams.size())
      state.merge(shares[output * shares_each + i]);

  teams.reduce(state);
  if (!teams.member() && output < count)
    deliver(state, locate_output(layout, first + output).index, delivery, outputs);
}
