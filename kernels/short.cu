// As proved.cu, for outputs of exactly TILE elements. A thread loads TOGETHER outputs before it
// works on any, so that enough bytes are on their way.
//
// The layout's KEPT dimensions are followed by one for each element, whose step is its offset.
// Elements are loaded IN_A_LOAD at a time. If GROUPED, TILE is the size of the largest group, and
// the one further dimension is the axis from which members are picked.
#include "proved/deliver.cuh"

template <class T, int COUNT> struct alignas(alignof(T) * COUNT) Several {
  T element[COUNT];
};

INLINE Fetched<Stored> fetch(const Input& input, const Dimension* elements, const Offsets& origin) {
  Fetched<Stored> found;
  const Group group = GROUPED ? input.groups[origin.position] : Group{0, TILE};
  UNROLL for (int j = 0; j < TILE; ++j) {
    Offsets offset = {};
    // Past the end of a group it reads the last member again, so that no load waits for a test.
    if constexpr (GROUPED)
      advance(offset, elements->step, input.members[group.first + smaller(u32(j), group.size - 1)]);
    else offset = elements[j].step;
    if (j % IN_A_LOAD == 0) {
      const auto some = *reinterpret_cast<const Several<Stored, IN_A_LOAD>*>(
          input.data + origin.data + offset.data);
      UNROLL for (int k = 0; k < IN_A_LOAD; ++k) found.value[j + k] = some.element[k];
    }
    if constexpr (WEIGHTED)
      found.weight[j] =
          *reinterpret_cast<const StoredWeight*>(input.weights + origin.weight + offset.weight);
    if constexpr (GENERAL) found.wanted[j] = input.mask[origin.mask + offset.mask];
  }
  found.size = group.size;
  return found;
}

// Outputs are numbered below 2^32.
INLINE Offsets locate_short(const Dimension* kept, u32 output) {
  Offsets at = {};
  UNROLL for (int d = 0; d < KEPT; ++d) {
    const u32 rest = d < KEPT - 1 ? output / u32(kept[d].size) : 0;
    advance(at, kept[d].step, output - rest * u32(kept[d].size));
    output = rest;
  }
  return at;
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_short(const __grid_constant__ Plan plan, const __grid_constant__ Places places) {
  const u32 start = blockIdx.x * BLOCK * TOGETHER + threadIdx.x, count = plan.count;
  const Dimension* const dimensions = plan.layout.dimensions;
  Fetched<Stored> fetched[TOGETHER];
  i64 index[TOGETHER];
  UNROLL for (int k = 0; k < TOGETHER; ++k) {
    const u32 output = u32(plan.first) + smaller(start + k * BLOCK, count - 1);
    const Offsets origin = locate_short(dimensions, output);
    fetched[k] = fetch(places.input(plan), dimensions + KEPT, origin), index[k] = origin.index;
  }
  UNROLL for (int k = 0; k < TOGETHER; ++k) {
    if (start + k * BLOCK >= count) return;
    State state = {};
    state.add(Tile<Stored>(fetched[k], SKIPS), state);
    deliver(state, start + k * BLOCK, index[k], plan, places);
  }
}
