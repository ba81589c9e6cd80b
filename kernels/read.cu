// The least that a reduction can do: read each byte once. The benchmark takes its speed as the
// memory's. It adds 32-bit words, with wrapping, so that no load can be left out.
//
// `packs` is aligned to 16 bytes. Any grid will do.
#include "warp.cuh"

constexpr int IN_FLIGHT = 4;  // loads that a thread starts before it waits for one

extern "C" __global__ void __launch_bounds__(BLOCK)
    read_all(const uint4* packs, i64 count, u32* checksum) {
  constexpr int STRETCH = BLOCK * IN_FLIGHT;
  u32 sum = 0;
  for (i64 first = i64(blockIdx.x) * STRETCH + threadIdx.x; first < count;
       first += i64(gridDim.x) * STRETCH) {
    uint4 held[IN_FLIGHT] = {};
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k)
      if (first + k * BLOCK < count) held[k] = __ldg(packs + first + k * BLOCK);
    UNROLL for (const uint4& pack : held) sum += pack.x + pack.y + pack.z + pack.w;
  }
  sum = warp_sum(sum);
  if (lane_id() == 0) atomicAdd(checksum, sum);
}
