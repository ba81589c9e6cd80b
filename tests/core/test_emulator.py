"""The emulator notices what it is there to notice."""

import numpy as np
import pytest

from tests.emulator.build import kernel

SOURCE = """
extern "C" __global__ void tickets(long long* next, long long* taken) {
  if (threadIdx.x == 0) taken[blockIdx.x] = atomicAdd(next, 1ll);
}
extern "C" __global__ void barrier(long long below) {
  if (threadIdx.x < below) __syncthreads();
}
extern "C" __global__ void shuffle(long long below) {
  if (threadIdx.x < below) __shfl_xor_sync(~0u, 1u, 1);
}
extern "C" __global__ void mirror(long long* out) {
  __shared__ long long shared[64];
  shared[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 1);
  __syncthreads();
  out[threadIdx.x] = shared[63 - threadIdx.x];
}
"""


def test_blocks_run_in_shuffled_order():
    counter, taken = np.zeros(1, np.int64), np.zeros(50, np.int64)
    kernel(SOURCE, "tickets")((50,), (32,), (counter.ctypes.data, taken.ctypes.data))
    assert sorted(taken) == list(range(50)) != taken.tolist()


@pytest.mark.parametrize(("name", "below"), [("barrier", 32), ("barrier", 40), ("shuffle", 5)])
def test_a_missed_barrier_fails_and_leaves_it_working(name, below):
    with pytest.raises(RuntimeError, match="missed a barrier"):
        kernel(SOURCE, name)((2,), (64,), (below,))
    out = np.zeros(64, np.int64)
    kernel(SOURCE, "mirror")((1,), (64,), (out.ctypes.data,))
    assert out.tolist() == [(63 - thread) ^ 1 for thread in range(64)]


def test_arguments_are_checked():
    with pytest.raises(RuntimeError, match="arguments do not match"):
        kernel(SOURCE, "barrier")((1,), (32,), (np.int32(32),))
