// The states of many outputs, which stay on the GPU while chunks are added to them.
//
// A row keeps its sums in windows. What would outgrow one goes to a total that the row claims, and
// the row's true state is then the two together. Between a claim and its use, the host reads
// `claimed` and makes room.
#pragma once
#include "report.cuh"
#include "total.cuh"

struct Claims {
  u32 claimed, any_lost;
};

// Built by backends/cuda/table.py.
struct Table {
  State* states;
  u32* tickets;  // for each row: 0, or one more than the number of its total
  Total* totals;
  Claims* claims;
  const i64* slots;  // null, or the first row of each group

  INLINE i64 row_of(const Offsets& output) const {
    return output.index + (slots ? slots[output.position] : 0);
  }

  INLINE Total* total_of(i64 row) const {
    return tickets[row] ? totals->next(tickets[row] - 1) : nullptr;
  }

  // No other thread may work on the row.
  INLINE void claim(i64 row) const {
    if (!tickets[row]) tickets[row] = atomicAdd(&claims->claimed, 1u) + 1;
    claims->any_lost = 1;
  }
};

INLINE i64 thread_number() { return i64(blockIdx.x) * BLOCK + threadIdx.x; }

INLINE bool is_lost(State& state) {
  bool lost = false;
  state.for_each_window([&](auto& window, int) { lost |= window.lost(); });
  return lost;
}

// Adds to a row, in two launches. The first is `claiming`, and only claims a total if the row cannot
// take the state, or the state is not `complete`. Then `add_to_total` is used in its place.
template <class AddToTotal>
INLINE void add_to_row(const Table& table, i64 row, State state, bool complete, bool claiming,
                       AddToTotal add_to_total) {
  state.merge(table.states[row]);
  if (claiming) {
    if (!complete || is_lost(state)) table.claim(row);
  } else if (Total* const total = table.total_of(row)) {
    add_to_total(total);
  } else {
    table.states[row] = state;
  }
}
