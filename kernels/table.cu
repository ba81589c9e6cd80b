// Merges and rounds tables. many_outputs.cu and one_output.cu add chunks to them.
#include "exact/products.cuh"
#include "table.cuh"

// Adds `count` of their rows to ours, a thread for each. With `ours.slots`, each run of `rows_each`
// goes to its own slot. Their totals must have been carried.
extern "C" __global__ void __launch_bounds__(BLOCK)
    merge_rows(const Table ours, const Table theirs, i64 count, i64 rows_each, i64 claiming) {
  const i64 from = thread_number();
  if (from >= count) return;
  const i64 row = ours.slots ? ours.slots[from / rows_each] + from % rows_each : from;
  State state = theirs.states[from];
  Total* const other = theirs.total_of(from);
  add_to_row(ours, row, state, !other, claiming, [&](Total* total) {
    state.for_each_window([&](auto& window, int accumulator) {
      window.pour_into(total->limbs() + accumulator * LIMBS);
    });
    if (other) {
      state.merge(other->state);
      ROLLED for (int k = 0; k < SUM_LIMBS; ++k) total->limbs()[k] += other->limbs()[k];
    }
    total->state.merge(state);
  });
}

// A block for each total.
extern "C" __global__ void __launch_bounds__(WARP) carry_totals(Total* totals) {
  carry_limbs(totals->next(blockIdx.x)->limbs(), SUM_LIMBS);
}

// Rounds the rows, a thread for each, and reports those that it leaves to finish_lost_rows. Unless
// `counts` is null, it gets how many elements each row kept.
extern "C" __global__ void __launch_bounds__(BLOCK)
    finish_rows(const Table table, i64 count, Report* report, u64* counts,
                const __grid_constant__ Outputs outputs) {
  const i64 row = thread_number();
  if (row >= count) return;
  const State state = table.states[row];
  const Total* const total = table.total_of(row);
  if (counts) counts[row] = count_of(state) + (total ? count_of(total->state) : 0);
  if (total || !finish_state(state, outputs, row, &report->status)) report->lose(row);
}

extern "C" __global__ void __launch_bounds__(WARP)
    finish_lost_rows(const Table table, i64 count, Report* report,
                     const __grid_constant__ Outputs outputs) {
  __shared__ ArenaSpace space;
  __shared__ i64 limbs[SUM_LIMBS + 1];
  report->for_each_lost(blockIdx.x, count, gridDim.x, [&](i64 row) {
    State state = table.states[row];
    Total* const total = table.total_of(row);
    if (total) state.merge(total->state);
    // With the windows emptied, `initial` is sure to fit them.
    for (int k = lane_id(); k < SUM_LIMBS; k += WARP) limbs[k] = total ? total->limbs()[k] : 0;
    __syncwarp();
    if (!lane_id())
      state.for_each_window([&](auto& window, int sum) { window.pour_into(limbs + sum * LIMBS); });
    __syncwarp();
    finish_total(state, limbs, outputs, 0, outputs.count, row, space, &report->status);
    __syncwarp();
  });
}
