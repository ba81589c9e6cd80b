// What the scheduler offers to emulated kernels.
#pragma once

struct Dim3 {
  unsigned x, y, z;
};

struct Schedule {
  Dim3 grid;
  unsigned threads, seed;
  unsigned resident;  // blocks under way at a time
  unsigned reversed;  // whether they start last first, and not shuffled
};

struct Kernel {
  void (*enter)(const char* const* arguments);
  char *shared, *shared_end;
  unsigned sizes[32];  // of its arguments, and then zeros
};

struct Launch {
  Schedule schedule;
  unsigned count;
  const char* const* arguments;
  const unsigned* sizes;
};

#pragma GCC visibility push(default)
extern "C" {
extern Dim3 threadIdx, blockIdx, gridDim;

// What a GPU would fault on. The launch reports it.
extern const char* fault;

// Waits for the other 31 lanes to get to the same line, and returns what each of them gave.
const unsigned* meet_warp(unsigned value, int line);
void meet_block(int line);

// Lets other blocks run. The launch fails if this goes on for long without progress.
void give_way();
void note_progress();

// The sum ('+'), greatest ('>') or least ('<') of 32 values.
unsigned fold_lanes(const unsigned* lanes, char how);

// Runs the kernel on every thread. Returns null, or what went wrong.
const char* run_grid(const Kernel& kernel, const Launch& call);
}
#pragma GCC visibility pop
