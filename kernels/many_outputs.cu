// Reductions to many outputs. A team of threads takes each output, with its sums in windows.
// The result does not depend on the teams or the grid (a float product aside).
#include "table.cuh"

// Where finished states go: into the table or, if it has no states, rounded into the outputs at
// once, so that no state is ever written. Those that cannot are reported as lost, for redo.cu.
struct Delivery {
  Table table;
  Report* report;
};

// Inline, since a call would pass the state through local memory.
INLINE void deliver(State state, i64 output, const Offsets& origin, const Delivery& delivery,
                    const Outputs& outputs) {
  const Table& table = delivery.table;
  if (table.states) {
    const i64 row = table.row_of(origin);
    state.merge(table.states[row]);
    if (is_lost(state)) table.claim(row), delivery.report->lose(output);
    else table.states[row] = state;
  } else if (!finish_state(state, outputs, origin.index, &delivery.report->status)) {
    delivery.report->lose(output);
  }
}

// Takes `count` outputs from `first`, in the layout's order. If gridDim.y > 1, those blocks share
// each output's tiles and leave their states in `shares` for merge_many.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_many(const Input input, const __grid_constant__ Layout layout, const Teams teams,
                i64 first, i64 count, State* shares, const __grid_constant__ Delivery delivery,
                const __grid_constant__ Outputs outputs) {
  const i64 output = teams.output(blockIdx.x);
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
  else deliver(state, output, origin, delivery, outputs);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    merge_many(const State* shares, i64 shares_each, const __grid_constant__ Layout layout,
               const Teams teams, i64 first, i64 count, const __grid_constant__ Delivery delivery,
               const __grid_constant__ Outputs outputs) {
  const i64 output = teams.output(blockIdx.x);
  const State state = teams.gather(shares + output * shares_each, output < count ? shares_each : 0);
  if (!teams.member() && output < count)
    deliver(state, output, locate_output(layout, first + output), delivery, outputs);
}
