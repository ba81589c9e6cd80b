// The arguments of proved.cu and short.cu, and the way from a finished state to the results.
#pragma once
#include "block.cuh"
#include "operator.cuh"
#include "report.cuh"

// What is the same for every call on arrays of one form. Built by backends/cuda/proved.py.
struct Plan {
  Teams teams;
  i64 first, count;  // the outputs, in the layout's order
  i64 shares, meet;  // blocks that share an output, and whether the last of them merges
  Outputs outputs;   // without their addresses
  Layout layout;
};

// What is not. Built by backends/cuda/whole.py.
struct Places {
  const char* data;
  const u8* mask;
  const char* weights;
  const Group* groups;
  const u32* members;
  i64 first_index;
  u64 initial;  // with INITIAL, the bits of one more element
  Report* report;
  u8* alarm;  // null unless the host waits. It is set if the report is written to.
  State* shares;
  char* results[MAX_OUTPUTS];

  INLINE Input input(const Plan& plan) const {
    return {data, mask, weights, groups, members, first_index, plan.outputs.skip_missing};
  }
  // For partners_once.cu. It follows any shares.
  INLINE State* of_partners(const Plan& plan) const {
    return shares + (plan.shares > 1 ? plan.count * plan.shares : 0);
  }
  INLINE void sound() const { *static_cast<volatile u8*>(alarm) = 1; }
};

// Only the first of many threads writes across the bus.
INLINE void raise(const Places& places, u32 flags) {
  if (places.alarm && raise(&places.report->status, flags)) places.sound();
}

// proved/comoments.cuh has the one operator that needs this step.
template <class Any> INLINE void complete(Any&, const Any*, i64) {}

INLINE void deliver(State state, i64 output, i64 index, const Plan& plan, const Places& places) {
  complete(state, places.of_partners(plan), plan.layout.axis.size);
  if constexpr (INITIAL) state.add(Single<Stored>{{from_low_bits<Value>(places.initial)}}, state);
  Outputs one;
  one.ddof = plan.outputs.ddof, one.min_count = plan.outputs.min_count;
  one.skip_missing = plan.outputs.skip_missing;
  bool done = true;
  ROLLED for (int k = 0; done && k < (MAX_OUTPUTS == 1 ? 1 : plan.outputs.count); ++k) {
    const Output& asked = plan.outputs.output[k];
    // With short outputs, choosing the statistic and its format would be most of the work.
    if constexpr (ONLY_BYTES > 0)
      one.output[0] = {places.results[k], nullptr, ONLY_STAT, ONLY_KIND, ONLY_BYTES, 1};
    else one.output[0] = {places.results[k], nullptr, asked.stat, asked.kind, asked.bytes, 1};
    done = finish_statistic(state, nullptr, one, 0, index, {}, places);
  }
  if (!done && places.report->lose(output) && places.alarm) places.sound();
}
