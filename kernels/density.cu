// Each count over its bin's width and its output's total, rounded once. A thread takes one count.
#include "exact/rounding.cuh"

// The edge is upper + lower. `rough` is 1 if the width from it to the next is positive and finite,
// and otherwise that width.
struct Edge {
  double upper, lower, rough;
};

// A width has under 70 digits, and so have the five other long numbers that a near tie takes.
constexpr int DIGITS = 512;

extern "C" __global__ void __launch_bounds__(BLOCK)
    divide_counts(const u64* counts, const u64* totals, const Edge* edges, double* densities,
                  i64 bins, i64 size) {
  const i64 at = i64(blockIdx.x) * BLOCK + threadIdx.x;
  if (at >= size) return;
  const i64 output = at / bins;
  const u64 count = counts[at], total = totals[output];
  const Edge* const edge = edges + (at - output * bins);
  const Slot slot = {reinterpret_cast<char*>(densities + at), 'f', 8};
  if (!count || edge->rough != 1) {
    const double rough = double(count) / edge->rough / double(total);
    if (rough == rough) densities[at] = rough;
    else slot.write_missing();
    return;
  }
  u32 space[DIGITS];
  Arena arena = {space, DIGITS};
  const auto exact = [&](const Edge& each) {
    const Big upper = arena.from(each.upper);
    return each.lower ? arena.add(upper, arena.from(each.lower)) : upper;
  };
  const Big width = arena.add(exact(edge[1]), -exact(edge[0]));
  round_ratio(slot, arena.from(count, 0), arena.multiply(width, arena.from(total, 0)), false, arena);
}
