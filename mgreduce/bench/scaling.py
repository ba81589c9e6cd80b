"""The sum of a persisted array as the workers, the chunks and the data grow, beside dask.array."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dask.utils import key_split
from distributed import get_task_stream

import mgreduce as mg
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import probe
from mgreduce.bench.options import GIB, MIB, BenchOptions, in_bytes
from mgreduce.bench.readings import Readings
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import Row, comparison
from mgreduce.bench.timing import Timing
from mgreduce.bench.workers import WorkerPool, client_notes, seconds_of, worker_pool
from mgreduce.execute.placement import BATCH

BYTES_EACH = {"cuda": 16 * GIB, "cpu": 512 * MIB}  # for each device
CHUNKS_EACH = 8  # for each worker, unless it is the chunks that vary
REPEATS = 7
MOST_CPU_WORKERS = 8
SHARING_WORKERS = 4  # On a lone GPU. They show what a worker costs the scheduler, and no more.

LOCAL = "The client, the scheduler and the workers ran on one host, and competed for its cores."


class Point(NamedTuple):
    workers: int
    chunks: int
    bytes: int


def run(options: BenchOptions) -> Suite:
    suite = Suite(notes=client_notes(options) if options.client else [LOCAL])
    with worker_pool(options, options.workers or _local_workers(options)) as everyone:
        room, devices = everyone.room(), len(set(everyone.devices))
        size = options.size or _default_bytes(options, devices, room)
        measure = functools.cache(functools.partial(_measure, everyone, options))
        for series, point in _series(len(everyone.workers), size, room, options.quick):
            what = f"{point.workers} workers, {in_bytes(point.bytes)} in {point.chunks} chunks"
            with suite.attempt(f"{series}, {what}"):
                suite.rows.append(measure(point) | {"case": series})
    return suite


def _default_bytes(options: BenchOptions, devices: int, room: int) -> int:
    """It grows with the devices, so that each has work. Half of them can still hold it all."""
    usual = BYTES_EACH[options.device] // (16 if options.quick else 1)
    return min(usual * devices, room * max(devices // 2, 1))


def _local_workers(options: BenchOptions) -> int:
    if not options.on_gpu:
        return min(core_count(), 2 if options.quick else MOST_CPU_WORKERS)
    return probe.device_count() if probe.device_count() > 1 else SHARING_WORKERS


def _series(most: int, size: int, room: int, quick: bool) -> Iterator[tuple[str, Point]]:
    """Strong scaling starts from the fewest workers that have `room` for the data."""
    counts = [*(2**power for power in range(most.bit_length()) if 2**power < most), most]
    chunks, steps = CHUNKS_EACH * most, range(3 if quick else 4)
    for count in counts:
        if count == most or size <= count * room:
            yield "strong", Point(count, chunks, size)
    for count in counts:
        yield "weak", Point(count, CHUNKS_EACH * count, size // most * count)
    for step in steps:
        yield "chunks", Point(most, chunks // 2 * 4**step, size)
    for step in reversed(steps):
        yield "size", Point(most, chunks, size // 4**step)


def _measure(everyone: WorkerPool, options: BenchOptions, point: Point) -> Row:
    some, client = everyone.first(point.workers), everyone.client
    data = Readings(point.bytes, options.on_gpu)
    x = data.dealt(point.chunks, client, list(some.workers))
    # Or the others would take on some of the work.
    where = {"workers": list(some.workers)} if point.workers < len(everyone.workers) else {}

    def ours() -> tuple[float, list[dict[str, Any]]]:
        with get_task_stream(client) as stream:
            seconds = seconds_of(lambda: mg.sum(x).compute(**where))
        return seconds, stream.data

    def theirs() -> float:
        return seconds_of(lambda: data.receivable(x.sum()).compute(**where))

    try:
        data.check({"sum": mg.sum(x).compute(**where)})
        theirs()
        calls: list[Any] = [ours, theirs]
        runs, peer_runs = some.take_turns(calls, 3 if options.quick else REPEATS)
    finally:
        client.cancel(x)  # Free it now, for the next point.
    # Of one run, so that its parts add up to it.
    seconds, tasks = sorted(runs, key=lambda run: run[0])[len(runs) // 2]
    peer = Timing.of(peer_runs).seconds
    row = comparison("", "ms", 1e3 * seconds, 1e3 * peer, "dask.array", peer / seconds)
    place = {"cluster": some.label, **point._asdict(), "devices": len(set(some.devices))}
    parts = {name: 1e3 * part for name, part in split(seconds, tasks).items()}
    return row | Timing.of([run[0] for run in runs]).fields | place | parts


def split(seconds: float, tasks: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The busiest worker's time on chunks, the busiest's on partials, and the rest.

    A lone batch also finishes the result, so it leaves nothing to merge.
    `tasks` is from Dask's task stream. Times on different workers are never compared, since their
    clocks may differ.
    """
    spans: dict[str, dict[str, list[Any]]] = {
        "kernel": defaultdict(list),
        "merge": defaultdict(list),
    }
    for task in tasks:
        name = key_split(task["key"])
        if "mgreduce" in name:  # A running cluster may have other clients.
            kind = "kernel" if name.startswith((BATCH, "mgreduce-partial")) else "merge"
            for each in task["startstops"]:
                spans[kind][task["worker"]].append((each["start"], each["stop"]))
    busy = {kind: max(map(_covered, spans[kind].values()), default=0) for kind in spans}
    return {"scheduling": max(seconds - sum(busy.values()), 0), **busy}


def _covered(spans: list[tuple[float, float]]) -> float:
    """Spans on a worker's threads overlap."""
    total, reached = 0.0, 0.0
    for start, stop in sorted(spans):
        total += max(stop - max(start, reached), 0)
        reached = max(reached, stop)
    return total
