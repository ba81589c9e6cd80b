// Slices as they lie in memory: in the order in which a warp gives them to its tensor cores.
//
// A value is a sum of digits from -128 to 127, of which the one at position p weighs 2^(8 p). A
// slice is four neighbouring positions of one variable.
#pragma once
#include "warp.cuh"

struct Slice {
  int variable, position;  // of its first digit
};

// Two digits of eight observations of one slice: x and z have the lower, and y and w the upper.
using Fragment = uint4;

// A step is STEP observations, which four threads share. A group is eight slices.
constexpr int SHARERS = 4, GROUP = WARP / SHARERS;

// Its fragment for the upper two digits is WARP further on.
INLINE i64 fragment_index(i64 step, i64 groups, int slice, int sharer) {
  return (step * groups + slice / GROUP) * 2 * WARP + slice % GROUP * SHARERS + sharer;
}
