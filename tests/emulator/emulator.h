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

// Runs `body` on every thread. Returns null, or what went wrong.
const char* run_grid(const Schedule& schedule, char* shared, char* shared_end, void (*body)(void*),
                     void* context);
}
#pragma GCC visibility pop
