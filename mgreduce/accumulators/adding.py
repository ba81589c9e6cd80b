"""A batch into contents: in memory, or through a Dask graph that hands its states over."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.accumulators.batches import Batch
from mgreduce.accumulators.contents import Contents, copied, recoded
from mgreduce.accumulators.groups import NO_GROUPS, Groups
from mgreduce.accumulators.labels import storable
from mgreduce.aggregations.contract import State
from mgreduce.aggregations.groups import slots_for
from mgreduce.api.inputs import is_lazy, is_masked
from mgreduce.api.labels import coded, tally
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import members, runtime
from mgreduce.backends.cuda.running_table import RunningTable
from mgreduce.backends.labels import codes_of, distinct
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.request import Request

Repeat = Callable[[Contents, Any], Contents]  # `with_batch` for another array of the same form


def with_batch(contents: Contents, batch: Batch, settings: Settings) -> Contents:
    """For one in memory. It is added to a copy of the table on its own device."""
    form, groups, codes = batch.form, contents.groups, None
    if batch.labels is not None:
        groups, codes = _coded(groups or NO_GROUPS, batch)
    piece = Piece.of(batch.array, batch.axes, None, batch.weights, codes)
    device, total, tables = settings.device_for(piece.data), Contents(form, groups), []
    if device is None or not on_gpu(piece.data):
        settings = settings._replace(threads=core_count())
    with runtime.on_device(device):
        for at, request in enumerate(form.requests):
            parts = contents.tables[at] if contents.tables else {}
            aggregation = total.aggregation(
                request, settings, device is not None and not on_gpu(codes)
            )
            if device in parts:
                state = copied(parts[device])
            else:
                state = aggregation.start(form.begun.shape, None)
                if device is not None:
                    state.store = RunningTable(request, state.store.rows)
            aggregation.add(state, piece)
            tables.append(parts | {device: state})
    return Contents(form, groups, tuple(tables), contents.seen + piece.elements)


def repeat_for(contents: Contents, batch: Batch, settings: Settings) -> Repeat | None:
    """For contents that have just had this batch. Planning takes longer than a GPU's work."""
    array = batch.array
    if batch.weights is not None or batch.labels is not None or not on_gpu(array):
        return None
    if (device := settings.device_for(array)) is None:
        return None
    piece = Piece.of(array, batch.axes)
    with runtime.on_device(device):
        add = contents.tables[0][device].store.prepared(piece, settings.strategy)
    if add is None:
        return None
    elements, gpu = piece.elements, runtime.current()

    def repeat(contents: Contents, data: Any) -> Contents:
        (parts,) = contents.tables
        with gpu.on_device(device):
            state = copied(parts[device])
            add(state.store, data)
        return Contents(contents.form, None, (parts | {device: state},), contents.seen + elements)

    return repeat


def _coded(known: Groups, batch: Batch) -> tuple[Groups, Any]:
    """The groups with this batch's, and the code of each of its labels."""
    with runtime.device_of(batch.labels):
        labels = batch.labels.ravel()
        found = distinct(labels if batch.elements else labels[:0], core_count())
        places = codes_of(labels, found)
        if on_gpu(places) and len(found):
            sizes = members.sizes_of(places, range(len(found))).astype(np.int64)
        else:
            sizes = np.bincount(to_host(places), minlength=len(found))[: len(found)]
        repeats = int(batch.elements) // max(len(labels), 1)
        groups, codes = known.joined(Groups(storable(found), sizes * repeats))
        table = runtime.placed(np.append(codes, len(groups.labels)).astype(np.uint32), like=places)
        return groups, table[places].reshape(batch.labels.shape)


class Graph:
    """The lazy arrays for a Dask batch, and the contents that their values make."""

    def __init__(
        self, batch: Batch, fixed: Groups | None, settings: Settings, compute: Any
    ) -> None:
        from mgreduce.execute.plan import lazily

        self._batch, self._empty, self._fixed, codes = batch, Contents(batch.form), fixed, None
        if (labels := batch.labels) is not None:
            found, sizes = compute(tally(labels)) if is_lazy(labels) else tally(labels.ravel())
            own = Groups(storable(found), sizes)
            codes = np.arange(len(found))
            if fixed is not None:
                codes = np.flatnonzero(fixed.joined(own)[1] < len(fixed.labels))
            self._empty, codes = Contents(batch.form, own.taken(codes)), coded(labels, found[codes])
        operands = {"where": None, "weights": batch.weights, "by": codes}
        self.arrays = []
        for request in batch.form.requests:
            masked = replace(request, masked=is_masked(batch.array))
            aggregation = self._empty.aggregation(masked, settings)
            how = None, False, None
            self.arrays += lazily(aggregation, batch.array, batch.axes, operands, *how, True)

    def contents(self, computed: Sequence[np.ndarray]) -> Contents:
        by_block = [{k: v for region in each for k, v in region.items()} for each in computed]
        seen, groups = next(iter(by_block[0].values())).seen, self._empty.groups
        states = list(map(self._assembled, self._batch.form.requests, by_block))
        if groups is not None:
            groups = replace(groups, sizes=groups.sizes * self._repeats(seen))
            groups = groups if seen else NO_GROUPS
            if self._fixed is not None:
                groups, codes = self._fixed.joined(groups)
                states = [recoded(state, codes) for state in states]
        return Contents(self._batch.form, groups, tuple({None: state} for state in states), seen)

    def _repeats(self, seen: int) -> int:
        """How many positions each label stands for."""
        array, axes, _, labels, _ = self._batch
        if not math.isnan(labels.size):
            return int(seen // max(labels.size, 1))
        repeats = math.prod(array.shape[axis] for axis in axes if labels.shape[axis] == 1)
        if math.isnan(repeats):
            raise ValueError("the batch has too many unknown sizes; call compute_chunk_sizes()")
        return int(repeats)

    def _assembled(self, request: Request, blocks: dict[Any, State]) -> State:
        """One state on the host, from those of the blocks of outputs."""
        if len(blocks) == 1:
            return self._empty.on_host(request, blocks.values())
        array, axes, shape = self._batch.array, self._batch.axes, self._batch.form.begun.shape
        total, rows = self._empty.on_host(request, []), np.arange(math.prod(shape)).reshape(shape)
        edges = [[0, *itertools.accumulate(sizes)] for sizes in array.chunks]
        for block, state in blocks.items():
            box = [slice(*edges[a][at : at + 2]) for a, at in enumerate(block) if a not in axes]
            firsts = 0 if self._empty.groups is None else slots_for(total, state.notes)
            own = np.add.outer(firsts, rows[tuple(box)]).ravel()
            total.store.add_partial(own, state.store.on(None).partial())
        return total
