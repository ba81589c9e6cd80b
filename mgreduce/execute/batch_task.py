"""The task that takes a batch: on one thread, on a GPU worker's cores, or through a GPU."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mgreduce.aggregations.contract import Aggregation, State, Values
from mgreduce.backends.ahead import ahead
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.probe import is_gpu_worker
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.execute.coalesce import coalesced
from mgreduce.execute.orders import Batch, Block, Call, Member
from mgreduce.execute.pieces import Pieces, Supply
from mgreduce.execute.task_context import current_worker, while_wanted

Found = dict[Block, State | Values]


def run_batch(call: Call, batch: Batch, *arguments: Any) -> Found:
    """The arguments are the batch's inputs, and then what earlier tasks have found out."""
    call.check_version()
    inputs, known = dict(zip(batch.inputs, arguments, strict=False)), arguments[len(batch.inputs) :]
    worker, aggregation, blocks = current_worker(), call.aggregation, list(batch.blocks)
    has_gpu, count = not call.resident and is_gpu_worker(worker), len(_members(batch, blocks))
    cores, settings = call.cores if has_gpu else 1, aggregation.settings
    device = "cuda" if has_gpu and call.prefers_gpu else settings.device
    # Threads make a chunk each, and the back end has those that are left over.
    settings = settings._replace(device=device, threads=max(cores // count, 1))
    supply = Supply(call, batch.steps, inputs)
    work = _Work(call, batch, known, settings, supply)

    needs_no_state = batch.complete and (aggregation.scans or aggregation.prefers_whole)
    with while_wanted(worker):
        if device == "cuda" and count > 1 and not call.resident and not needs_no_state:
            return work.from_one_stream(blocks, lambda some: supply.on_gpu(some, cores), sent=True)
        if min(cores, count) == 1:
            return work.from_one_stream(blocks, supply.in_turn)
        if len(blocks) < min(cores, count):
            return {block: work.shared_out(block, cores) for block in blocks}
        each = ahead(lambda block: work.from_one_stream([block], supply.in_turn), blocks, cores)
        return {block: value for found in each for block, value in found.items()}


@dataclass(frozen=True)
class _Work:
    call: Call
    batch: Batch
    known: Sequence[Mapping[Any, Any]]
    settings: Settings
    supply: Supply

    def from_one_stream(
        self, blocks: Sequence[Block], stream: Callable[[list[Member]], Pieces], sent: bool = False
    ) -> Found:
        """It runs on from block to block. With `sent`, it brings host chunks to a GPU."""
        found: Found = {}
        with contextlib.ExitStack() as stack:
            first = stack.enter_context(contextlib.closing(stream(_members(self.batch, blocks))))

            def passes(members: list[Member]) -> Iterator[Iterable[Piece]]:
                yield itertools.islice(first, len(members))
                while True:
                    yield stack.enter_context(contextlib.closing(stream(members)))

            for block in blocks:
                members = self.batch.blocks[block]
                if block in self.batch.complete and len(members) == 1 and not sent:
                    found[block] = self._whole(block, next(first))
                else:
                    found[block] = self._in_passes(block, passes(members), self._state_of)
        return found

    def shared_out(self, block: Block, threads: int) -> State | Values:
        """Each thread adds a stretch of the block's chunks to a state of its own."""
        members = self.batch.blocks[block]
        step = -(-len(members) // threads)
        shares = [members[start : start + step] for start in range(0, len(members), step)]

        def state_of(aggregation: Aggregation, shares: list[list[Member]]) -> State:
            def of_share(share: list[Member]) -> State:
                return self._state_of(aggregation, self.supply.in_turn(share))

            return aggregation.merged(list(ahead(of_share, shares, threads)))

        return self._in_passes(block, itertools.repeat(shares), state_of)

    def _in_passes(
        self, block: Block, passes: Iterator[Any], state_of: Callable[[Aggregation, Any], State]
    ) -> State | Values:
        found: Any = self._aggregation(block)
        if block not in self.batch.complete:
            return state_of(found, next(passes))
        while isinstance(found, Aggregation):
            found = self.call.finished(found, state_of(found, next(passes)))
        return found

    def _state_of(self, aggregation: Aggregation, pieces: Iterable[Piece]) -> State:
        if self.call.axes:
            is_on_cpu = not self.call.resident and self.settings.device != "cuda"
            joins = not (is_on_cpu and aggregation.takes_thin)
            pieces = coalesced(pieces, self.call.thick_bytes * joins, aggregation.indexed)
        return aggregation.state_of(pieces)

    def _whole(self, block: Block, piece: Piece) -> Values:
        aggregation = self._aggregation(block)
        if piece.hidden is not None:
            aggregation = aggregation.for_masks()
        with runtime.device_of(piece.data):
            values = aggregation.whole(piece)
        return values if self.call.resident else list(map(to_host, values))

    def _aggregation(self, block: Block) -> Aggregation:
        found = self.call.aggregation_for(block, self.known)
        return found if found.settings == self.settings else replace(found, settings=self.settings)


def _members(batch: Batch, blocks: Sequence[Block]) -> list[Member]:
    return [member for block in blocks for member in batch.blocks[block]]
