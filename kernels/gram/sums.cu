// Merges and rounds Gram matrices, with a thread for each pair of variables.
#include "exact/comoments.cuh"
#include "gram/sums.cuh"

// Adds `other` to `gram`, whose limbs must cover its own, and carries.
extern "C" __global__ void __launch_bounds__(BLOCK)
    gram_merge(const Gram gram, const Gram other, i64 pairs) {
  const i64 number = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (number >= pairs) return;
  const auto [v, w] = Entry(number);
  const Stretch ours = gram.stretch(v, w), theirs = other.stretch(v, w);
  i64 carry = 0;
  for (int k = 0; k < ours.size; ++k) {
    const u32 at = k + ours.low - theirs.low;
    carry += gram.limbs[ours.start + k];
    if (at < u32(theirs.size)) carry += other.limbs[theirs.start + at];
    gram.limbs[ours.start + k] = k + 1 < ours.size ? u32(carry) : carry;
    carry >>= 32;
  }
}

INLINE u32 round_entry(const Slot& slot, const Gram& gram, int v, int w, int constant, double ddof,
                       bool correlates, Arena& arena) {
  const Big count = gram.sum(constant, constant, arena);
  const u32 special = gram.variables[v].special | gram.variables[w].special;
  if (special) return slot.write_missing() | (special & HAS_NAN ? 0 : INVALID);
  if (!count.size) return slot.write_missing();
  const Big first = gram.sum(constant, v, arena), second = gram.sum(constant, w, arena);
  const Big joint = comoment(arena, count, gram.sum(v, w, arena), first, second);
  if (correlates) {
    const Big scatter = comoment(arena, count, gram.sum(v, v, arena), first, first);
    const Big other = comoment(arena, count, gram.sum(w, w, arena), second, second);
    return round_correlation(slot, joint, scatter, other, arena);
  }
  const Big freedom = arena.add(count, arena.from(-ddof));
  if (freedom.sign() > 0) return round_covariance(slot, joint, count, freedom, arena);
  return joint.size ? slot.write_infinite(joint.negative) : slot.write_missing();
}

// Writes the square matrix of all variables but the last, which is the constant 1. Each of the
// first `threads` has `room` digits of `space`. report[0] gets Status flags, and report[1] is set
// if the room was too little.
extern "C" __global__ void __launch_bounds__(BLOCK)
    gram_round(const Gram gram, i64 variables, double ddof, i64 correlates, u64* results,
               u32* space, i64 room, i64 threads, u64* report) {
  const i64 thread = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (thread >= threads) return;
  u64 status = 0;
  for (i64 number = thread; number < Entry::before(variables); number += threads) {
    const auto [v, w] = Entry(number);
    Arena arena = {space + thread * room, int(room)};
    const Slot slot = {reinterpret_cast<char*>(results + v * variables + w), 'f', 8};
    status |= round_entry(slot, gram, v, w, variables, ddof, correlates, arena);
    results[w * variables + v] = results[v * variables + w];
    if (arena.exhausted) report[1] = 1;
  }
  if (status) atomicOr(report, status);
}
