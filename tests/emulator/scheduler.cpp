// Runs a grid on one CPU thread: blocks one at a time in shuffled order, and each block's threads
// as fibers, also shuffled, that run until they meet a barrier or a warp operation.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "emulator.h"

Dim3 threadIdx, blockIdx, gridDim;

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 256 << 10;
enum Waiting { READY, FOR_WARP, FOR_BLOCK, DONE };

struct Fiber {
  jmp_buf resume;
  bool started;
  Waiting waiting;
  int line;
  unsigned given;
};

Fiber fibers[MOST_THREADS];
unsigned received[MOST_THREADS];
jmp_buf scheduler;
void (*current_body)(void*);
void* current_context;

// swapcontext makes a system call at every switch, so it only starts a fiber.
void pause(Waiting reason, int line) {
  Fiber& self = fibers[threadIdx.x];
  self.waiting = reason, self.line = line;
  if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  while (true) current_body(current_context), pause(DONE, 0);
}

void resume(unsigned thread) {
  threadIdx = {thread, 0, 0};
  if (_setjmp(scheduler)) return;
  if (fibers[thread].started) _longjmp(fibers[thread].resume, 1);
  fibers[thread].started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {new char[STACK_BYTES], 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

bool together(unsigned first, unsigned count) {
  return std::all_of(fibers + first, fibers + first + count, [&](const Fiber& fiber) {
    return fiber.waiting == fibers[first].waiting && fiber.line == fibers[first].line;
  });
}

// Runs a warp as far as it can go alone, which is what shows up a missing barrier.
bool run_warp(unsigned first, std::mt19937& random) {
  while (true) {
    const unsigned shuffle = random() % WARP;
    for (unsigned lane = 0; lane < WARP; ++lane) resume(first + (lane ^ shuffle));
    if (!together(first, WARP)) return false;
    if (fibers[first].waiting != FOR_WARP) return true;
    for (unsigned thread = first; thread < first + WARP; ++thread)
      received[thread] = fibers[thread].given;
  }
}

const char* run_block(unsigned threads, std::mt19937& random) {
  std::vector<unsigned> warps(threads / WARP);
  std::iota(warps.begin(), warps.end(), 0);
  do {
    std::shuffle(warps.begin(), warps.end(), random);
    for (unsigned warp : warps)
      if (!run_warp(warp * WARP, random)) return "some lanes missed a barrier or a warp operation";
    if (!together(0, threads)) return "some warps missed a barrier";
  } while (fibers[0].waiting != DONE);
  return nullptr;
}

}  // namespace

const unsigned* meet_warp(unsigned value, int line) {
  fibers[threadIdx.x].given = value;
  pause(FOR_WARP, line);
  return received + threadIdx.x / WARP * WARP;
}

void meet_block(int line) { pause(FOR_BLOCK, line); }

unsigned fold_lanes(const unsigned* lanes, char how) {
  if (how == '+') return std::accumulate(lanes, lanes + WARP, 0u);
  return how == '>' ? *std::max_element(lanes, lanes + WARP)
                    : *std::min_element(lanes, lanes + WARP);
}

const char* run_grid(Dim3 grid, unsigned threads, unsigned seed, void (*body)(void*),
                     void* context) {
  if (!grid.x || !grid.y || !grid.z || grid.y > 65535 || grid.z > 65535) return "invalid grid";
  if (!threads || threads % WARP || threads > MOST_THREADS) return "invalid block";
  gridDim = grid, current_body = body, current_context = context;
  std::mt19937 random(seed);
  std::vector<unsigned> blocks(grid.x * grid.y * grid.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), random);
  for (unsigned block : blocks) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    if (const char* problem = run_block(threads, random)) {
      for (Fiber& fiber : fibers) fiber.started = false;  // they are stuck inside the kernel
      return problem;
    }
  }
  return nullptr;
}
