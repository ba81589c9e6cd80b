// What the scheduler offers to emulated kernels.
#pragma once

struct Dim3 {
  unsigned x, y, z;
};

#pragma GCC visibility push(default)
extern "C" {
extern Dim3 threadIdx, blockIdx, gridDim;

// Waits for the other 31 lanes to get to the same line, and returns what each of them gave.
const unsigned* meet_warp(unsigned value, int line);
void meet_block(int line);

// The sum ('+'), greatest ('>') or least ('<') of 32 values.
unsigned fold_lanes(const unsigned* lanes, char how);

// Runs `body` on every thread. Returns null, or what went wrong.
const char* run_grid(Dim3 grid, unsigned threads, unsigned seed, void (*body)(void*),
                     void* context);
}
#pragma GCC visibility pop
