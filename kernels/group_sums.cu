// Adds the exact sums that scatter.cu leaves to a table, with a thread for each of their rows.
#include "table.cuh"

// A row of `terms` is a count, then `each` doubles for each of its `sums`. Of the `span` keys,
// those that are `chosen` go to the table's slots in turn. See add_to_row for `claiming`.
extern "C" __global__ void __launch_bounds__(BLOCK)
    add_group_sums(const Table table, const double* terms, i64 sums, i64 each, const i64* chosen,
                   i64 span, i64 outputs, i64 count, i64 claiming) {
  if (thread_number() >= count) return;
  const i64 group = thread_number() / outputs, output = thread_number() % outputs;
  const double* const own = terms + (output * span + chosen[group]) * (1 + each * sums);

  State counted = {};
  memcpy(&counted, own, sizeof(u64));
  State state = counted;
  state.for_each_window([&](auto& window, int sum) {
    ROLLED for (int k = 1; k <= each; ++k) {
      const Unpacked term(own[each * sum + k]);
      window.add(term.amount(), term.exponent);
    }
  });
  add_to_row(table, table.slots[group] + output, state, true, claiming, [&](Total* total) {
    total->state.merge(counted);
    ROLLED for (int k = 0; k < each * sums; ++k) {
      const Unpacked term(own[1 + k]);
      const Placed placed(term.amount(), term.exponent);
      i64* const limb = total->limbs() + k / each * LIMBS + placed.first;
      limb[0] += placed.low, limb[1] += placed.middle, limb[2] += placed.high;
    }
  });
}
