"""The workers that a cluster suite runs on."""

import contextlib
import itertools
import socket
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import dask.array as da
from distributed import Client

from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import probe
from mgreduce.backends.cuda.tuning import power_below
from mgreduce.bench import machine
from mgreduce.bench.options import BenchOptions
from mgreduce.clusters.local import cluster
from mgreduce.clusters.workers import Worker, summarize, survey

T = TypeVar("T")

# A call is not repeated once its runs have taken this long. Times on a GPU vary far less.
ENOUGH_SECONDS = {"cuda": 1, "cpu": 5}

NO_GPU_HERE = "The client had no GPU, so every result was copied to its worker's host memory."


class WorkerPool(NamedTuple):
    client: Client
    on_gpu: bool
    workers: dict[str, Worker]  # by address; those with a device to themselves come first
    devices: list[Hashable]  # each one's GPU, or its share of a host's cores

    def first(self, count: int) -> "WorkerPool":
        workers = dict(list(self.workers.items())[:count])
        return self._replace(workers=workers, devices=self.devices[:count])

    @property
    def label(self) -> str:
        crowded = not self.on_gpu and len(set(self.devices)) < len(self.workers)
        device = "cuda" if self.on_gpu else "cpu"
        return summarize(self.workers, device) + " sharing cores" * crowded

    def room(self) -> int:
        """Bytes that any one worker can hold without spilling."""
        if self.on_gpu:
            total = min(total for _, total in self.client.run(machine.memory, "cuda").values())
            return power_below(total // 2 // max(Counter(self.devices).values()))
        limits = [each.memory_limit for each in self.workers.values() if each.memory_limit]
        return power_below(min(limits, default=machine.memory("cpu")[1]) // 2)

    def take_turns(self, calls: Sequence[Callable[[], T]], repeats: int) -> list[list[T]]:
        """Each call's results. They take turns, so that load falls on all of them alike."""
        results: list[list[T]] = [[] for _ in calls]
        spent = [0.0] * len(calls)  # by each, so that a slow peer leaves the other its runs
        enough = ENOUGH_SECONDS["cuda" if self.on_gpu else "cpu"]
        for _, (number, call) in itertools.product(range(repeats), enumerate(calls)):
            if not results[number] or spent[number] < enough:
                self.settle()
                start = time.monotonic()
                results[number].append(call())
                spent[number] += time.monotonic() - start
        return results

    def settle(self) -> None:
        """Let the last call's result be released, or the next would find it still in memory."""
        time.sleep(0.05)
        self.client.nthreads()


@contextlib.contextmanager
def worker_pool(options: BenchOptions, workers: int) -> Iterator[WorkerPool]:
    """All of the running cluster, or else a new local one with this many workers."""
    require_peer()
    with contextlib.ExitStack() as stack:
        client = options.client or stack.enter_context(
            cluster(workers, device=options.device, security=options.security)
        )
        found = survey(client)
        devices: Mapping[str, Hashable] = (
            {address: worker.gpu_id for address, worker in found.items()}
            if options.on_gpu
            else _core_shares(client, found)
        )
        order = _in_turns(devices)
        workers_in_order = {address: found[address] for address in order}
        yield WorkerPool(
            client, options.on_gpu, workers_in_order, [devices[each] for each in order]
        )


def client_notes(options: BenchOptions) -> list[str]:
    return [NO_GPU_HERE] if options.on_gpu and not probe.gpu_available() else []


def require_peer() -> None:
    if da.array_expr_enabled():
        raise RuntimeError(
            "dask.array's own std does not work with array.query-planning; "
            "set DASK_ARRAY__QUERY_PLANNING=False for this comparison"
        )


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _core_shares(client: Client, workers: dict[str, Worker]) -> dict[str, Hashable]:
    hosts, seen = client.run(_host), Counter[str]()
    shares: dict[str, Hashable] = {}
    for address, worker in workers.items():
        host, cores = hosts[address]
        shares[address] = host, seen[host] % max(cores // worker.threads, 1)
        seen[host] += 1
    return shares


def _host() -> tuple[str, int]:
    return socket.gethostname(), core_count()


def _in_turns(devices: Mapping[str, Hashable]) -> list[str]:
    seen, turns = Counter[Hashable](), {}
    for address, device in devices.items():
        turns[address] = seen[device]
        seen[device] += 1
    return sorted(turns, key=turns.__getitem__)
