// Runs a grid on one CPU thread. Blocks start in shuffled or reversed order, and those under way
// take turns where one gives way. A block's threads are fibers, also shuffled, that run until they
// meet a barrier or a warp operation.
#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "emulator.h"

Dim3 threadIdx, blockIdx, gridDim;
const char* fault;

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 256 << 10;

// In times that a block gives way.
constexpr unsigned LONGEST_TURN = 1 << 10, PATIENCE = 1 << 21;

enum Waiting { READY, FOR_WARP, FOR_BLOCK, DONE };

struct Coroutine {
  void* resume[5];
  bool started;
  char* stack;
};

struct Fiber : Coroutine {
  Waiting waiting;
  int line;
  unsigned given;
};

// A place for one block at a time.
struct Place {
  Coroutine leader;  // runs the fibers in turn
  Coroutine turn;    // where the block, in any of those, last gave way
  Fiber fibers[MOST_THREADS];
  unsigned received[MOST_THREADS];
  unsigned lane, shuffle;    // of the warp that is running
  std::vector<char> shared;  // while other blocks run
};

std::deque<Place> places;
Place* here;
Coroutine launcher;
Schedule schedule;
std::mt19937 dice;
std::vector<unsigned> unstarted;
unsigned turn_left, idle;
const char* problem;
void (*enter)(const char* const*);
const char* const* arguments;

[[gnu::noinline, noreturn]] void begin(Coroutine& coroutine, void (*start)()) {
  if (!coroutine.stack) coroutine.stack = new char[STACK_BYTES];
  ucontext_t context;
  getcontext(&context);
  // Stacks that began alike within their pages would evict each other from the processor's cache.
  context.uc_stack = {coroutine.stack, 0, STACK_BYTES - threadIdx.x % WARP * 128};
  makecontext(&context, start, 0);
  setcontext(&context);
  __builtin_trap();
}

// GCC forbids this jump in the function that it returns to.
[[gnu::noipa, noreturn]] void resume(Coroutine& to) { __builtin_longjmp(to.resume, 1); }

// swapcontext makes a system call at every switch, so a context only starts a coroutine.
// It returns what `meet_warp` does: each return after a switch is mispredicted, so one is enough.
const unsigned* pass(Coroutine& from, Coroutine& to, void (*start)() = nullptr) {
  from.started = true;
  if (__builtin_setjmp(from.resume)) return here->received + threadIdx.x / WARP * WARP;
  to.started ? resume(to) : begin(to, start);
}

void fiber_main();

// Each lane passes straight to the next, and the last to the leader.
const unsigned* pause(Waiting reason, int line) {
  Fiber& self = here->fibers[threadIdx.x];
  self.waiting = reason, self.line = line;
  if (++here->lane == WARP) return pass(self, here->leader);
  threadIdx.x = threadIdx.x / WARP * WARP + (here->lane ^ here->shuffle);
  return pass(self, here->fibers[threadIdx.x], fiber_main);
}

void fiber_main() {
  while (true) enter(arguments), pause(DONE, 0);
}

void fail(const char* why) {
  problem = why;
  pass(here->turn, launcher);
}

bool together(unsigned first, unsigned count) {
  const Fiber* const fibers = here->fibers + first;
  return std::all_of(fibers, fibers + count, [&](const Fiber& fiber) {
    return fiber.waiting == fibers->waiting && fiber.line == fibers->line;
  });
}

// Runs a warp as far as it can go alone, which is what shows up a missing barrier.
void run_warp(unsigned first) {
  while (true) {
    here->lane = 0, here->shuffle = dice() % WARP;
    threadIdx = {first + here->shuffle, 0, 0};
    pass(here->leader, here->fibers[threadIdx.x], fiber_main);
    if (!together(first, WARP)) fail("some lanes missed a barrier or a warp operation");
    if (here->fibers[first].waiting != FOR_WARP) return;
    for (unsigned thread = first; thread < first + WARP; ++thread)
      here->received[thread] = here->fibers[thread].given;
  }
}

void run_block() {
  unsigned warps[MOST_THREADS / WARP], *const end = warps + schedule.threads / WARP;
  std::iota(warps, end, 0);
  do {
    std::shuffle(warps, end, dice);
    std::for_each(warps, end, [](unsigned warp) { run_warp(warp * WARP); });
    if (!together(0, schedule.threads)) fail("some warps missed a barrier");
  } while (here->fibers[0].waiting != DONE);
}

void leader_main() {
  while (!unstarted.empty()) {
    const unsigned block = unstarted.back();
    unstarted.pop_back();
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    run_block();
    note_progress();
  }
  Coroutine finished;
  here->turn.started = false;
  pass(finished, launcher);
}

void take_turns(char* shared, char* shared_end) {
  std::vector<Place*> busy;
  for (unsigned at = 0; at < schedule.resident; ++at) {
    if (at == places.size()) places.emplace_back();
    busy.push_back(&places[at]);
    places[at].leader.started = places[at].turn.started = false;
  }
  const bool alone = schedule.resident == 1;
  while (!busy.empty() && !problem) {
    const auto chosen = busy.begin() + dice() % busy.size();
    here = *chosen, turn_left = alone ? ~0u : dice() % (LONGEST_TURN >> dice() % 10);
    if (here->turn.started) std::copy(here->shared.begin(), here->shared.end(), shared);
    pass(launcher, here->turn.started ? here->turn : here->leader, leader_main);
    if (!here->turn.started) busy.erase(chosen);
    else if (!alone) here->shared.assign(shared, shared_end);
  }
}

}  // namespace

const unsigned* meet_warp(unsigned value, int line) {
  here->fibers[threadIdx.x].given = value;
  return pause(FOR_WARP, line);
}

void meet_block(int line) { pause(FOR_BLOCK, line); }

void give_way() {
  if (++idle > PATIENCE) fail("a block waits for one that is not running");
  if (turn_left--) return;
  const Dim3 thread = threadIdx, block = blockIdx;
  pass(here->turn, launcher);
  threadIdx = thread, blockIdx = block;
}

void note_progress() { idle = 0; }

unsigned fold_lanes(const unsigned* lanes, char how) {
  if (how == '+') return std::accumulate(lanes, lanes + WARP, 0u);
  return how == '>' ? *std::max_element(lanes, lanes + WARP)
                    : *std::min_element(lanes, lanes + WARP);
}

const char* run_grid(const Kernel& kernel, const Launch& call) {
  if (!std::equal(call.sizes, call.sizes + call.count, kernel.sizes) || kernel.sizes[call.count])
    return "arguments do not match";
  const Schedule& wanted = call.schedule;
  const Dim3 grid = wanted.grid;
  if (!grid.x || !grid.y || !grid.z || grid.y > 65535 || grid.z > 65535) return "invalid grid";
  if (!wanted.threads || wanted.threads % WARP || wanted.threads > MOST_THREADS)
    return "invalid block";
  schedule = wanted, gridDim = grid, enter = kernel.enter, arguments = call.arguments;
  problem = fault = nullptr, idle = 0;
  dice.seed(schedule.seed);
  unstarted.resize(grid.x * grid.y * grid.z);
  std::iota(unstarted.begin(), unstarted.end(), 0);
  if (!schedule.reversed) std::shuffle(unstarted.begin(), unstarted.end(), dice);
  take_turns(kernel.shared, kernel.shared_end);
  if (!problem) return fault;
  for (Place& place : places)  // their fibers are stuck inside the kernel
    for (Fiber& fiber : place.fibers) fiber.started = false;
  return problem;
}
