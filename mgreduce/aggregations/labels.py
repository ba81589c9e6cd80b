"""The distinct labels of an array, in order, and how often each occurs."""

import math
from dataclasses import dataclass

import numpy as np

from mgreduce.aggregations.contract import Aggregation, Result, State, Values
from mgreduce.backends.arrays import to_host
from mgreduce.backends.labels import codes_of, distinct
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.partial import Shape


@dataclass
class _Tally:
    labels: np.ndarray
    sizes: np.ndarray

    device = None

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + self.sizes.nbytes

    def merge(self, other: "_Tally") -> None:
        both = np.concatenate([self.labels, other.labels])
        found = distinct(both)
        sizes = np.zeros(len(found), np.int64)
        np.add.at(sizes, codes_of(both, found), np.concatenate([self.sizes, other.sizes]))
        self.labels, self.sizes = found, sizes

    def settle(self) -> None:
        pass


@dataclass(frozen=True, eq=False)
class Labels(Aggregation):
    """Of all axes, on the host. Missing labels are left out."""

    most: int

    row_bytes = 16

    @property
    def results(self) -> list[Result]:
        dtypes = {"labels": self.request.element, "sizes": np.dtype(np.int64)}
        return [Result(name, dtype, leading=(math.nan,)) for name, dtype in dtypes.items()]

    def start(self, shape: Shape, device: Device) -> State:
        return State(shape, _Tally(np.empty(0, self.request.element), np.empty(0, np.int64)))

    def add(self, state: State, piece: Piece) -> None:
        labels = to_host(piece.data)
        labels = labels.ravel() if piece.hidden is None else labels[~piece.hidden]
        found = distinct(labels)
        sizes = np.bincount(codes_of(labels, found), minlength=len(found))[: len(found)]
        self.merge(state, State((), _Tally(found, sizes)))

    def merge(self, state: State, other: State) -> None:
        state.store.merge(other.store)
        if len(state.store.labels) > self.most:
            raise ValueError(f"the labels make more than the limit of {self.most:,} groups")

    def finish(self, state: State, resident: bool) -> Values:
        return [state.store.labels, state.store.sizes]
