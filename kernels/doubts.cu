// If proved.cu left many outputs in doubt, reduces those with windows, a team for each. That is far
// cheaper than redo.cu, to which it leaves the rest.
#include "block.cuh"
#include "report.cuh"

// A block takes `words_each` of the report's words at a time, and lists their outputs so that no
// thread idles.
extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS)
    reduce_doubts(const Input input, const __grid_constant__ Layout layout, const Teams teams,
                  i64 first, i64 count, i64 words_each, Report* report,
                  const __grid_constant__ Outputs outputs) {
  __shared__ u16 listed[32 * BLOCK];
  __shared__ u32 length;
  if (report->lists_all()) return;
  ROLLED for (i64 start = 32 * words_each * blockIdx.x; start < count;
              start += 32 * words_each * gridDim.x) {
    if (!threadIdx.x) length = 0;
    __syncthreads();
    if (const i64 own = start + 32 * threadIdx.x; threadIdx.x < words_each && own < count) {
      u32 lost = report->word_of(own), at = atomicAdd(&length, u32(__popc(lost)));
      ROLLED for (; lost; lost &= lost - 1) listed[at++] = 32 * threadIdx.x + __ffs(lost) - 1;
    }
    __syncthreads();
    ROLLED for (int batch = 0; teams.first(batch) < length; ++batch) {
      const bool exists = teams.output(batch) < length;
      const i64 output = start + (exists ? listed[teams.output(batch)] : 0);
      const Offsets origin = locate_output(layout, first + output);
      State state = {};
      Scratch<State, false> scratch = {};
      for_each_tile<Stored>(input, layout, origin, 0, teams.member(), exists ? layout.tiles : 0,
                            teams.size(), [&](const auto& tile) { state.add(tile, scratch); });
      state.settle(scratch);
      teams.reduce(state);
      if (exists && !teams.member() && finish_state(state, outputs, origin.index, &report->status))
        report->regain(output);
    }
    __syncthreads();
  }
}
