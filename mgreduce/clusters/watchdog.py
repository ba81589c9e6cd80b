"""Cancel submitted work where Dask would wait for ever, or for many minutes.

Dask recovers from a lost worker, and notices a lost scheduler. It does not give up when every
worker has gone, or when two workers both reach the scheduler but not each other, and it gives a
frozen worker five to ten minutes.
"""

import asyncio
import contextlib
import weakref
from collections import deque
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future
from distributed.comm.addressing import get_address_host_port

from mgreduce.clusters.workers import frozen_message, silent_workers

REASON = "cluster-unusable"
DESERTED = "every worker has left the cluster; start workers and run again"

# A host that is cut off is silent too. Within this many, Dask drops it and makes its chunks again.
TCP_TIMEOUTS = 2

# One watcher for each client with work in hand. Touched only on that client's event loop.
_watched: dict[Client, weakref.WeakSet[Future]] = {}


def watch(future: Future) -> None:
    """Watch over the cluster until this future is done or dropped."""
    future.client.loop.add_callback(_watch, future.client, weakref.WeakSet([future]))


async def _watch(client: Client, futures: weakref.WeakSet[Future]) -> None:
    if client in _watched:
        _watched[client] |= futures
        return
    if client.status != "running":
        return
    _watched[client] = futures
    try:
        with contextlib.suppress(OSError):  # Dask itself cancels the work of a lost scheduler.
            await _patrol(client, futures)
    finally:
        del _watched[client]


async def _patrol(client: Client, futures: weakref.WeakSet[Future]) -> None:
    """A problem counts once it has outlasted Dask's own timeout for a connection."""
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")) / 2
    # A cluster that has no workers yet, or has a manager, may be waiting for a batch queue.
    needs_workers = client.cluster is None and bool(await client.nthreads())
    checks: deque[set[str]] = deque([set()], maxlen=3)
    while not (lasting := set.intersection(*checks)):
        await asyncio.sleep(seconds)
        if client.status != "running" or not _pending(futures):
            return
        deserted = needs_workers and not await client.nthreads()
        checks.append({DESERTED} if deserted else await _stalls(client, seconds))
    await client.cancel(_pending(futures), reason=REASON, msg=min(lasting))


def _pending(futures: weakref.WeakSet[Future]) -> list[Future]:
    return [future for future in futures if not future.done()]


async def _stalls(client: Client, seconds: float) -> set[str]:
    tcp_seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
    allowed = max(seconds, TCP_TIMEOUTS * tcp_seconds - 2 * seconds)  # Two more checks follow.
    silent = await client.run_on_scheduler(silent_workers, allowed)
    if awaited := [worker for worker, is_awaited in silent.items() if is_awaited]:
        return set(map(frozen_message, awaited))
    others = [worker for worker in await client.nthreads() if worker not in silent]
    try:
        return await asyncio.wait_for(_cut_links(client, others, seconds / 3), seconds)
    except TimeoutError:  # A worker has only just frozen; the next check finds it.
        return set()


async def _cut_links(client: Client, workers: list[str], seconds: float) -> set[str]:
    answers = await client.run(_unreachable_peers, seconds, workers=workers, on_error="ignore")
    return {
        f"worker {worker} cannot reach worker {peer}; open the network between them, or stop one"
        for worker, peers in answers.items()
        for peer in peers
        if peer in answers  # A peer that the scheduler cannot reach either will be dropped.
    }


async def _unreachable_peers(seconds: float, dask_worker: Any) -> list[str]:
    """Of the peers that this worker is fetching from, those that take no connection."""
    peers = [p for p in dask_worker.state.in_flight_workers if p.startswith(("tcp:", "tls:"))]
    reached = await asyncio.gather(*(_accepts(peer, seconds) for peer in peers))
    return [peer for peer, accepted in zip(peers, reached, strict=True) if not accepted]


async def _accepts(address: str, seconds: float) -> bool:
    # A bare connection: the kernel accepts it however busy the peer is.
    try:
        connecting = asyncio.open_connection(*get_address_host_port(address))
        _, writer = await asyncio.wait_for(connecting, seconds)
    except OSError:
        return False
    writer.close()
    return True
