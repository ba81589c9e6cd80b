// Covariances and correlations from exact sums, as in arithmetic/comoments.py. The functions
// that round return Status flags.
#pragma once
#include "exact/rounding.cuh"

// n Σab - Σa Σb. That of a variable with itself is its scatter.
INLINE Big comoment(Arena& arena, const Big& count, const Big& products, const Big& first,
                    const Big& second) {
  return arena.add(arena.multiply(count, products), -arena.multiply(first, second));
}

// `joint` is the comoment. n and `freedom`, which is n - ddof, are positive.
INLINE u32 round_covariance(const Slot& slot, const Big& joint, const Big& count,
                            const Big& freedom, Arena& arena) {
  return round_ratio(slot, joint, arena.multiply(count, freedom), false, arena);
}

// NaN if a variable is constant.
INLINE u32 round_correlation(const Slot& slot, const Big& joint, const Big& scatter_a,
                             const Big& scatter_b, Arena& arena) {
  if (!scatter_a.size || !scatter_b.size) return slot.write_missing() | INVALID;
  const Big signed_square = arena.multiply(joint, joint.negative ? -joint : joint);
  return round_ratio(slot, signed_square, arena.multiply(scatter_a, scatter_b), true, arena);
}
