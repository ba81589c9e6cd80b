"""What every family of calls declares, and all that `execute/` knows of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Device, Settings
from mgreduce.operators.custom.operator import Custom
from mgreduce.operators.partial import Shape
from mgreduce.operators.request import Request

Values = list[Any]  # an array for each result


class Result(NamedTuple):
    """One of the arrays that an aggregation gives. It has the kept axes, and these beside them."""

    name: str
    dtype: np.dtype
    masked: bool = False
    leading: tuple[float, ...] = ()  # lengths of axes that come first, as `q`'s do
    in_place: Shape = ()  # lengths of axes that stand where the first reduced one did


@dataclass(eq=False)
class State:
    """What is known of some outputs. It stays on its device, and pickles through the host."""

    shape: Shape  # of the outputs
    store: Any  # a table or counts of `backends/`: it has `device`, `nbytes`, `merge` and `settle`
    notes: Any = None  # the family's own
    seen: int = 0  # elements looked at for each output, the left-out ones included
    masked: bool = False  # whether a piece had a mask

    def __sizeof__(self) -> int:  # what a Dask worker counts against its memory
        return self.store.nbytes


@dataclass(frozen=True, eq=False)
class Aggregation(ABC):
    """A question about an array, which is answered from pieces of it, in any order."""

    request: Request
    settings: Settings

    scans: ClassVar[bool] = False  # whether it keeps the reduced axes, and has `after`
    prefers_whole: ClassVar[bool] = False  # whether gathering each output's elements pays
    couples_outputs: ClassVar[bool] = False  # whether a piece must have all, as a matrix's rows
    masks_late: ClassVar[bool] = False  # whether only its finish depends on `request.masked`

    @abstractmethod
    def start(self, shape: Shape, device: Device) -> State:
        """The state of no elements. Its GPU is the current one, here and in the next three."""

    @abstractmethod
    def add(self, state: State, piece: Piece) -> None:
        """In place."""

    def merge(self, state: State, other: State) -> None:
        """In place, where `state` lives. It is associative and commutative."""
        state.store.merge(other.store)

    @abstractmethod
    def finish(self, state: State, resident: bool) -> "Values | Aggregation":
        """The values, on a GPU if `resident`; or else the aggregation for another pass."""

    @property
    def results(self) -> list[Result]:
        request = self.request
        return [Result(each.stat, each.dtype, request.masks(each)) for each in request.outputs]

    @property
    def indexed(self) -> bool:
        """Whether its states hold positions, so that a piece's place in the array matters."""
        return False

    @property
    def rounds(self) -> bool:
        """Whether merges round, so that their order must not depend on where the chunks lie."""
        return False

    @property
    def may_move(self) -> bool:
        """Whether host data may go to a GPU unasked.

        A scan's results would all have to come back. A user's reduction may not compile there.
        """
        return not (self.scans or self.rounds or isinstance(self.request.operator, Custom))

    @property
    def takes_thin(self) -> bool:
        """Whether the CPU adds a piece that is smaller than its state as quickly as any other."""
        return False

    @property
    def is_light(self) -> bool:
        """Whether the CPU takes it to one output faster than the bus could carry it away."""
        return False

    @property
    def row_bytes(self) -> int:
        """About the size of one row of a state."""
        return 8 * self.request.words

    @property
    def rows_each(self) -> int:
        """The most rows that a state has for each output, such as one for each group."""
        return 1

    @property
    def most_outputs(self) -> int | None:
        """How many one state may have, if there is a limit."""
        return None

    @property
    def most_gathered(self) -> int:
        """Up to this many elements take less room than an output's states, so they are gathered."""
        return 0

    @property
    def reach(self) -> tuple[int, int] | None:
        """If it gives a result for each element: how many before and after it that one needs.

        They lie along the one reduced axis. Only `whole` is called, on chunks with neighbours.
        """
        return None

    def is_read_in_place(self, piece: Piece) -> bool:
        """Whether the CPU's `whole` reads it just once, as copying it for a GPU would."""
        return False

    def planned(self, outputs: int, resident: bool) -> "tuple[Aggregation, int]":
        """For a graph, which is fixed beforehand: a form that takes a known number of passes.

        No state has more than these outputs. `resident` is for data that lies on a GPU already.
        """
        return self, 1

    def given(self, *inputs: Any) -> "Aggregation":
        """Completed by small arrays that were not known when it was made."""
        return self

    def for_masks(self) -> "Aggregation":
        """The one to finish with, once a chunk has had a mask. Dask's metas may not tell of it."""
        if not self.masks_late:
            return self
        return replace(self, request=replace(self.request, masked=True))

    def after(self, state: State) -> "Aggregation":
        """For a scan: the one that goes on from the state of all that came before."""
        raise NotImplementedError

    def whole(self, piece: Piece) -> Values:
        """For a piece that has all of its outputs' elements. The values are where its data is.

        A family replaces this where it can do without a state.
        """
        return self.over(lambda: [piece], on_gpu(piece.data))

    def prepared(self, piece: Piece) -> Callable[..., Values] | None:
        """`whole` as a function of the data and any one operand, for other arrays of their form."""
        return None

    def over(self, pieces: Callable[[], Iterable[Piece]], resident: bool) -> Values:
        """Make all the passes here and now."""
        found: Values | Aggregation = self
        while isinstance(found, Aggregation):
            found = found.finished(found.state_of(pieces()), resident)
        return found

    @stage("partial")
    def state_of(self, pieces: Iterable[Piece]) -> State:
        """Of one or more pieces that share their outputs."""
        states: dict[Device, State] = {}
        for piece in pieces:
            with runtime.on_device(device := self.settings.device_for(piece.data)):
                if device not in states:
                    states[device] = self.start(piece.output_shape, device)
                _check_shapes(states[device].shape, piece.output_shape)
                self.add(states[device], piece)
                states[device].seen += piece.elements
                states[device].masked |= piece.hidden is not None
            del piece  # so that the next can have its memory
        for device, state in states.items():
            with runtime.on_device(device):
                state.store.settle()
        return self.merged(list(states.values()))

    @stage("merge")
    def merged(self, states: Sequence[State]) -> State:
        """On a GPU if they all are. None of them is changed, since Dask may need it again."""
        if len(states) == 1:
            return states[0]
        devices = [state.store.device for state in states]
        with runtime.on_device(device := None if None in devices else devices[0]):
            total = self.start(states[0].shape, device)
            for state in states:
                _check_shapes(total.shape, state.shape)
                self.merge(total, state)
                total.seen += state.seen
                total.masked |= state.masked
        return total

    @stage("finish")
    def finished(self, state: State, resident: bool) -> "Values | Aggregation":
        with runtime.on_device(state.store.device):
            return self.finish(state, resident)


def _check_shapes(ours: Shape, theirs: Shape) -> None:
    if ours != theirs:
        raise ValueError(f"chunks that share outputs have shapes {ours} and {theirs}")
