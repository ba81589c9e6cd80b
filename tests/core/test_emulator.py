"""The emulator notices what it is there to notice."""

import numpy as np
import pytest

from tests.emulator.build import kernel, scheduling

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
// Each block waits for the one before it. Meanwhile its number is in shared memory.
extern "C" __global__ void relay(long long* done, long long* tickets) {
  __shared__ long long number;
  if (threadIdx.x == 0) number = tickets ? atomicAdd(tickets, 1ll) : blockIdx.x;
  __syncthreads();
  while (number && !load_relaxed(done + number - 1)) __nanosleep(1);
  __syncthreads();
  if (threadIdx.x == 0) store_relaxed(done + number, number + 1);
}
"""


def test_blocks_run_in_shuffled_order():
    counter, taken = np.zeros(1, np.int64), np.zeros(50, np.int64)
    kernel(SOURCE, "tickets")((50,), (32,), (counter.ctypes.data, taken.ctypes.data))
    assert sorted(taken) == list(range(50)) != taken.tolist()


def test_blocks_start_in_reverse_on_request():
    counter, taken = np.zeros(1, np.int64), np.zeros(50, np.int64)
    with scheduling(reverse=True):
        kernel(SOURCE, "tickets")((50,), (32,), (counter.ctypes.data, taken.ctypes.data))
    assert taken.tolist() == list(range(50))[::-1]


def relay(resident, tickets):
    done, counter = np.zeros(12, np.int64), np.zeros(1, np.int64)
    with scheduling(resident=resident, reverse=True):
        kernel(SOURCE, "relay")((12,), (64,), (done.ctypes.data, counter.ctypes.data * tickets))
    return done.tolist()


@pytest.mark.parametrize("resident", [1, 11])
def test_waiting_for_a_block_that_cannot_start_fails(resident):
    with pytest.raises(RuntimeError, match="waits for one that is not running"):
        relay(resident, tickets=False)
    assert relay(resident, tickets=True) == list(range(1, 13))


def test_resident_blocks_take_turns_and_keep_their_shared_memory():
    assert relay(12, tickets=False) == list(range(1, 13))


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
