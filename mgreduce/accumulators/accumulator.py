"""Exact statistics that can be streamed, saved, merged and taken back."""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.accumulators import adding, container, removing, stored
from mgreduce.accumulators.batches import Batch, batch_of
from mgreduce.accumulators.contents import Contents
from mgreduce.accumulators.form import Form
from mgreduce.accumulators.groups import Groups
from mgreduce.accumulators.stored import Key
from mgreduce.accumulators.widening import widened
from mgreduce.api import arguments
from mgreduce.api.inputs import is_lazy
from mgreduce.api.inputs.loans import on_our_stream, reading_loans
from mgreduce.api.inputs.stored import is_stored
from mgreduce.api.summary import statistic_names
from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda.whole import signature
from mgreduce.backends.settings import Settings
from mgreduce.options import DEFAULT_STATS

MOST_REPEATS = 256  # forms of batch whose launches an accumulator remembers

Compute = Callable[[list[Any]], Sequence[Any]]  # from Dask arrays to their values


class Accumulator:
    """Statistics of all the batches so far, with the bits of one pass over them.

    Batches may differ in length on `axis`, which may name a DataArray's dimensions. `groups` are
    the labels to keep, in order; by default, those that occur. Threads may share one.
    """

    __module__ = "mgreduce"  # so that its pickles outlast any change to the package's layout

    def __init__(
        self,
        stats: Iterable[str] = DEFAULT_STATS,
        *,
        axis: int | str | Sequence[int | str] | None = None,
        groups: Any = None,
        skipna: bool = True,
        ddof: float = 0,
        device: str | None = None,
    ) -> None:
        arguments.settings(device)
        fixed = None if groups is None else Groups.fixed(groups)
        self._contents = Contents(Form.asked(stats, axis, skipna, ddof), fixed)
        self._keys: set[Key] = set()
        self._repeats: dict[Any, adding.Repeat | None] = {}
        self._device, self._lock = device, threading.RLock()

    def update(
        self,
        batch: Any,
        *,
        weights: Any = None,
        by: Any = None,
        key: Any = None,
        device: str | None = None,
    ) -> Self:
        """Add a batch, or leave all as it was. A Dask array is computed now.

        `by` has a label for each position on the reduced axes, or one for them all. No two batches
        may have one `key`.
        """
        keys, settings = _keys_of(key), arguments.settings(device or self._device)
        return self._change(keys, self._updated, batch, weights, by, keys, settings)

    def remove(
        self,
        batch: Any,
        *,
        weights: Any = None,
        by: Any = None,
        key: Any = None,
        device: str | None = None,
    ) -> Self:
        """Take back elements that were added, in any batches. The `key` may then be used again."""
        keys, settings = _keys_of(key), arguments.settings(device or self._device)

        @reading_loans()
        def without() -> Contents:
            removing.check_removable(self._contents.form)
            if not keys <= self._keys:
                raise ValueError(f"no batch has the key {key!r}")
            alone = self._alone(self._batch(batch, weights, by), batch, settings)
            self._repeats.clear()  # The state leaves its GPUs.
            return removing.without(self._settled(), alone)

        return self._change(keys, without)

    def merge(self, other: "Accumulator") -> Self:
        """Add all that the other has, which stays as it is."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"merge takes an Accumulator, not a {type(other).__name__}")
        contents, keys = other._snapshot()

        def merged() -> Contents:
            total = self._contents.merged(contents)
            self._check_new(keys)
            return total

        return self._change(keys, merged)

    def result(
        self, stats: Iterable[str] | None = None, *, dtype: DTypeLike | None = None
    ) -> dict[str, Any]:
        """A dict of NumPy values, as from `describe`: of all its statistics, or of these.

        The groups stand in place of the first reduced axis.
        """
        names = self.stats if stats is None else statistic_names(stats)
        if others := [name for name in names if name not in self.stats]:
            raise ValueError(f"the accumulator has no {others[0]}, only {', '.join(self.stats)}")
        with self._lock:
            return self._settled().results(names, dtype)

    def widened(self, dtype: DTypeLike, weights: DTypeLike | None = None) -> "Accumulator":
        """A copy for batches, and perhaps weights, of a dtype that holds all values so far."""
        contents, keys = self._snapshot()
        return self._of(widened(contents, dtype, weights), keys, self._device)

    def digest(self) -> str:
        """The same for the same data and statistics, in any order, batches or device."""
        return stored.digest(self._snapshot()[0])

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return stored.encoded(*self._snapshot())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises ValueError if it is damaged, or of a newer format."""
        return cls._of(*stored.decoded(*container.opened(data)))

    def save(self, path: container.PathLike) -> None:
        """Whole or not at all. No file but a saved state is replaced."""
        container.save(path, self.to_bytes())

    @classmethod
    def load(cls, path: container.PathLike) -> Self:
        """Raises ValueError if the file is damaged, or of a newer format."""
        opened = container.read(path)
        try:
            return cls._of(*stored.decoded(*opened))
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None

    @property
    def stats(self) -> tuple[str, ...]:
        return self._contents.form.stats

    @property
    def dtype(self) -> np.dtype | None:
        """Of the batches, once there is one."""
        arrays = self._contents.form.arrays
        return None if arrays is None else arrays.element

    @property
    def keys(self) -> frozenset[Key]:
        with self._lock:
            return frozenset(self._keys)

    @property
    def groups(self) -> np.ndarray | None:
        """The labels, in the order of the results."""
        groups = self._contents.groups
        return None if groups is None else groups.labels[groups.order]

    @property
    def sizes(self) -> np.ndarray | None:
        """For each group, how many positions on the reduced axes have had its label."""
        groups = self._contents.groups
        return None if groups is None else groups.sizes[groups.order]

    @property
    def seen(self) -> int:
        """How many positions the reduced axes have had, with those that were left out."""
        return self._contents.seen

    def __copy__(self) -> Self:
        return self._of(*self._snapshot(), self._device)

    def __add__(self, other: "Accumulator") -> Self:
        return self.__copy__().merge(other) if isinstance(other, Accumulator) else NotImplemented

    def __radd__(self, other: int) -> Self:
        """For Python's `sum`, which starts from 0."""
        return self.__copy__() if type(other) is int and not other else NotImplemented

    def __iadd__(self, other: "Accumulator") -> Self:
        return self.merge(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        arrays, groups = self._contents.form.arrays, self._contents.groups
        data = "no batch" if arrays is None else f"{self.seen:,} x {arrays.shape} {arrays.element}"
        grouped = "" if groups is None else f" in {len(groups.labels):,} groups"
        return f"<Accumulator of {', '.join(self.stats)}: {data}{grouped}>"

    @classmethod
    def _of(cls, contents: Contents, keys: Iterable[Key], device: str | None = None) -> Self:
        made = cls(device=device)
        made._contents, made._keys = contents, set(keys)
        return made

    def _settled(self) -> Contents:
        self._contents = self._contents.settled()
        return self._contents

    def _snapshot(self) -> tuple[Contents, set[Key]]:
        with self._lock:
            return self._settled(), set(self._keys)

    def _batch(self, batch: Any, weights: Any, by: Any) -> Batch:
        if by is None and self._contents.groups is not None:
            raise ValueError("the accumulator has groups, so each batch needs by=")
        return batch_of(self._contents.form, batch, weights, by)

    def _fixed_groups(self) -> Groups | None:
        """As before the first batch."""
        groups = self._contents.groups
        return groups.emptied() if groups is not None and groups.are_fixed else None

    def _alone(self, batch: Batch, given: Any, settings: Settings) -> Contents:
        """The settled contents of this one batch."""
        if not is_lazy(batch.array):
            empty = Contents(batch.form, self._fixed_groups())
            return adding.with_batch(empty, batch, settings).settled()
        import dask

        def compute(arrays: list[Any]) -> Sequence[Any]:
            return dask.compute(*arrays, scheduler="threads" if is_stored(given) else None)

        graph = adding.Graph(batch, self._fixed_groups(), settings, compute)
        return graph.contents(compute(graph.arrays))

    def _check_new(self, keys: set[Key]) -> None:
        if twice := keys & self._keys:
            raise ValueError(
                f"the batch with the key {min(twice, key=str)!r} has been counted already"
            )

    def _updated(
        self, batch: Any, weights: Any, by: Any, keys: set[Key], settings: Settings
    ) -> Contents:
        self._check_new(keys)
        array, form = batch if on_gpu(batch) else on_our_stream(batch), None
        if array is not None and weights is None and by is None:
            form = signature(array), settings
            if repeat := self._repeats.get(form):
                return repeat(self._contents, array)
        with reading_loans():
            own = self._batch(batch, weights, by)
            if is_lazy(own.array):
                return self._contents.merged(self._alone(own, batch, settings))
            contents = adding.with_batch(self._contents, own, settings)
        if form and own.array.data.ptr == array.data.ptr and len(self._repeats) < MOST_REPEATS:
            self._repeats[form] = adding.repeat_for(contents, own, settings)
        return contents

    def _change(self, keys: set[Key], make: Callable[..., Contents], *arguments: Any) -> Self:
        """Take the new contents, and add the keys or take them out. Or else leave all as it was."""
        with self._lock:
            before, known = self._contents, keys & self._keys
            try:
                self._contents = make(*arguments)
                self._keys ^= keys
            except BaseException:
                self._repeats.clear()
                self._contents, self._keys = before, self._keys - keys | known
                raise
        return self


class Update(NamedTuple):
    accumulator: Accumulator
    batch: Any
    weights: Any = None
    by: Any = None


def update_together(updates: Sequence[Update], compute: Compute) -> None:
    """Dask batches share one computation, and so any reading that they have in common."""
    graphs = []
    for accumulator, batch, weights, by in updates:
        own = accumulator._batch(batch, weights, by)
        if is_lazy(own.array):
            settings = arguments.settings(accumulator._device)
            graphs.append(
                (accumulator, adding.Graph(own, accumulator._fixed_groups(), settings, compute))
            )
        else:
            accumulator.update(batch, weights=weights, by=by)
    computed = iter(
        compute([array for _, graph in graphs for array in graph.arrays]) if graphs else ()
    )
    for accumulator, graph in graphs:
        accumulator.merge(
            Accumulator._of(graph.contents([next(computed) for _ in graph.arrays]), ())
        )


def _keys_of(key: Any) -> set[Key]:
    if key is None:
        return set()
    if isinstance(key, str | os.PathLike):
        return {str.__str__(os.fsdecode(key))}
    if isinstance(key, bool) or not hasattr(key, "__index__"):
        raise TypeError(f"a key is text, a path or an integer, not {key!r}; use str() of it")
    return {operator.index(key)}
