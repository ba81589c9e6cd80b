"""The covariances or correlations of all pairs of variables, from their exact Gram matrix."""

from dataclasses import dataclass

from mgreduce.aggregations.contract import Aggregation, Result, State, Values
from mgreduce.aggregations.reduction import delivered
from mgreduce.arithmetic.status import EMPTY_MEAN, INVALID, NO_FREEDOM
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu import slices as cpu
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda import slices as cuda
from mgreduce.backends.cuda.streaming import slabs
from mgreduce.backends.gram import Gram
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.finalize import Finished
from mgreduce.operators.gram import ENTRY_BYTES, Ranges
from mgreduce.operators.partial import Shape

# Between carries. Each changes a limb by under 2**34, so two such sums can still be merged.
MOST_OBSERVATIONS = 1 << 27


@dataclass(frozen=True, eq=False)
class CovarianceMatrix(Aggregation):
    """A piece is all of the variables by some observations. Each variable is one output."""

    variables: int
    kinds: str  # for 64-bit integers: whether each variable's bits are NumPy's 'i', 'u' or 'f'

    couples_outputs = True

    @property
    def results(self) -> list[Result]:
        ((stat, dtype, _),) = self.request.outputs
        return [Result(stat, dtype, in_place=(self.variables,))]

    @property
    def row_bytes(self) -> int:
        return ENTRY_BYTES * self.variables

    def start(self, shape: Shape, device: Device) -> State:
        return State(shape, Gram(Ranges.empty(self.variables), device))

    def add(self, state: State, piece: Piece) -> None:
        if piece.output_shape != (self.variables,):
            raise RuntimeError(f"a chunk has {piece.output_shape[0]} of {self.variables} variables")
        if piece.hidden is not None and piece.hidden.any():
            raise TypeError("a chunk is masked where the array is not; give it a masked meta")
        gram, threads = state.store, self.settings.threads
        piece = Piece.of(piece.data.transpose(piece.kept_axes + piece.axes), (1,))
        for box in piece.boxes(piece.axes, MOST_OBSERVATIONS) if piece.elements else ():
            some = piece.cut(box)
            if gram.device is None:
                found = iter(cpu.grams_of(some.data, self.kinds, threads))
            else:
                sent = slabs(runtime.current(), some, self.request, piece.axes, threads)
                found = (cuda.gram_of(slab.data, self.kinds) for _, slab in sent)
            for each in found:
                gram.absorb(each)

    def finish(self, state: State, resident: bool) -> Values:
        request = self.request
        correlates = request.outputs[0].statistic.is_normalized
        matrix, status = state.store.rounded(request.ddof, correlates, self.settings.threads)
        if state.seen <= request.ddof:
            status = status & ~INVALID | NO_FREEDOM
        found = Finished(
            [matrix if resident else to_host(matrix)], status | EMPTY_MEAN * (not state.seen)
        )
        return delivered(found, request, state.seen, resident)
