"""All that an accumulator knows of its data. It is never changed, so a failure leaves it whole."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.accumulators.columns import COUNTS, Columns, columns_of, partial_of
from mgreduce.accumulators.form import Form
from mgreduce.accumulators.groups import Groups
from mgreduce.accumulators.labels import encoded, simplest
from mgreduce.aggregations.contract import Aggregation, State
from mgreduce.aggregations.groups import ByGroups, Fill
from mgreduce.aggregations.reduction import Reduce
from mgreduce.aggregations.unsorted_groups import UnsortedGroups
from mgreduce.api.groups import fill_for
from mgreduce.backends.cpu.table import HostTable
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import runtime
from mgreduce.backends.settings import Device, Settings
from mgreduce.operators.dtypes import can_be_missing
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import Kind

Parts = dict[Device, State]  # of one request: a state for each device that has had a batch


@dataclass(frozen=True, eq=False)
class Contents:
    form: Form
    groups: Groups | None = None
    tables: tuple[Parts, ...] = ()  # one for each of the form's requests, from the first batch on
    seen: int = 0  # elements looked at for each output, the left-out ones included

    @classmethod
    def of_columns(
        cls, form: Form, groups: Groups | None, columns: Columns, seen: int
    ) -> "Contents":
        """With a row for each output of each of these groups."""
        shape, tables = form.begun.shape, []
        met = np.arange(1) if groups is None else np.flatnonzero(groups.sizes)
        for request in form.requests:
            part, rows = partial_of(columns, request), rows_of(met, math.prod(shape))
            table = HostTable(request, len(rows))
            table.add_partial(np.arange(len(rows)), part.take(rows, rows.shape))
            tables.append({None: State(shape, table, {} if groups is None else met)})
        return cls(form, groups, tuple(tables), seen)  # type: ignore[arg-type]

    def aggregation(self, request: Request, settings: Settings, sorts: bool = False) -> Aggregation:
        """Its labels are codes. One that `sorts` them on the host does not wait for a GPU."""
        if self.groups is None:
            return Reduce(request, settings)
        fills = tuple(_fill(output, request.masked) for output in request.outputs)
        axis, count = min(self.form.begun.axes or (0,)), len(self.groups.labels)
        return (ByGroups if sorts else UnsortedGroups)(request, settings, axis, count, None, fills)

    def settled(self) -> "Contents":
        """The same, with nothing left for a GPU to do. Only then may its tables be read."""
        tables = tuple(
            {device: _settled(state, device) for device, state in parts.items()}
            for parts in self.tables
        )
        return replace(self, tables=tables)

    def merged(self, other: "Contents") -> "Contents":
        """The other is settled. Its tables join ours on the host."""
        form = self.form.joined(other.form)
        groups, codes = _joined_groups(self.groups, other.groups)
        if (seen := self.seen + other.seen) >= 2**63:
            raise OverflowError("an accumulator counts fewer than 2**63 elements for each output")
        total, tables = Contents(form, groups, self.tables, seen), []
        for at, parts in enumerate(other.tables):
            ours = self.tables[at] if self.tables else {}
            theirs = [each if codes is None else recoded(each, codes) for each in parts.values()]
            host = total.on_host(form.requests[at], theirs, ours.get(None))
            tables.append(ours | {None: host})
        return replace(total, tables=tuple(tables) or self.tables)

    def on_host(
        self, request: Request, states: Iterable[State], onto: State | None = None
    ) -> State:
        aggregation = self.aggregation(request, Settings("cpu", threads=core_count()))
        total = aggregation.start(self.form.begun.shape, None) if onto is None else copied(onto)
        for state in states:
            aggregation.merge(total, state)
        return total

    def columns(self) -> Columns:
        """Of one that is settled, with the groups in the order of results."""
        found: Columns = {}
        outputs, groups = math.prod(self.form.begun.shape), self.groups
        rows = outputs * (1 if groups is None else len(groups.labels))
        for request, parts in zip(self.form.requests, self.tables, strict=True):
            total = Partial.empty(request.operators, (rows,), ())
            for state in parts.values():
                places = np.arange(1) if groups is None else np.argsort(groups.order)[state.notes]
                total = total.merged_at(rows_of(places, outputs), state.store.on(None).partial())
            found |= columns_of(total, request)
        return found

    def results(self, stats: Sequence[str], dtype: DTypeLike | None) -> dict[str, Any]:
        """Of one that is settled."""
        form, found = self.form, dict[str, Any]()
        for request, parts in zip(form.requests, self.tables, strict=True):
            state, *others = parts.values()
            state = self.on_host(request, parts.values()) if others else state
            if self.groups is not None:
                state = recoded(state, np.argsort(self.groups.order))
            together = defaultdict[tuple[bool, bool], dict[str, Output]](dict)
            for stat in stats:
                if form.is_weighted(stat) == (request.weight is not None):
                    statistic, kind = (output := form.output(stat, dtype)).statistic, output.dtype
                    # An integer has no NaN to stand for the extreme of no elements.
                    gaps = statistic.refuses_empty and not can_be_missing(kind)
                    together[gaps or form.meanings.is_masked, statistic.is_product][stat] = output
            for (masked, is_product), outputs in together.items():
                asked = replace(request, outputs=tuple(outputs.values()), masked=masked)
                found |= zip(outputs, self._finished(state, asked, is_product), strict=True)
        return {stat: _delivered(found[stat], form.meanings.is_masked) for stat in stats}

    def _finished(self, state: State, request: Request, is_product: bool) -> Any:
        aggregation = self.aggregation(request, Settings(threads=core_count()))
        try:
            return aggregation.finished(replace(state, seen=self.seen), False)
        except OverflowError:
            if not is_product:
                raise
        raise OverflowError("the prod does not fit 64 bits; ask result for the other statistics")


def fits_its_positions(columns: Columns, form: Form, groups: Groups | None, seen: int) -> bool:
    """Whether no output has kept more elements than its group has had."""
    sizes = np.array([seen]) if groups is None else groups.sizes
    shape = len(sizes), math.prod(form.begun.shape)
    counts = (columns[name].view(np.int64).reshape(shape) for name in COUNTS if name in columns)
    return all((each <= sizes[:, None]).all() for each in counts)


def rows_of(codes: np.ndarray, outputs: int) -> np.ndarray:
    """The rows of these groups in a table that has all groups."""
    return np.add.outer(codes * outputs, np.arange(outputs * bool(len(codes)))).ravel()


def copied(state: State) -> State:
    """To be added to. Its GPU, if it has one, is current."""
    return State(state.shape, state.store.copied(), state.notes.copy())


def recoded(state: State, codes: np.ndarray) -> State:
    """With these new codes for its groups."""
    return State(state.shape, state.store, codes[state.notes])


def _fill(output: Output, masked: bool) -> Fill:
    is_truth = output.statistic.kind is Kind.TRUTH and not masked
    return fill_for(output.statistic.of_every if is_truth else None, output, masked)


def _settled(state: State, device: Device) -> State:
    if device is None:
        return state
    with runtime.on_device(device):
        twin = copied(state)
        twin.store.settle()
    return twin


def _joined_groups(ours: Groups | None, theirs: Groups | None) -> tuple[Groups | None, Any]:
    fixed = [encoded(simplest(a.labels)) if a and a.are_fixed else None for a in (ours, theirs)]
    if fixed[0] != fixed[1]:
        raise ValueError("the groups differ: the accumulators were not given the same groups=")
    if theirs is None:
        return ours, None
    return (theirs, None) if ours is None else ours.joined(theirs)


def _delivered(values: np.ndarray, is_masked: bool) -> Any:
    if not is_masked and not np.ma.is_masked(values):
        values = np.ma.getdata(values)
    return values if values.ndim else values[()]
