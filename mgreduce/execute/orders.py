"""What the plan tells its tasks.

A block is a set of outputs: those of the chunks that differ only along the reduced axes.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask.tokenize import tokenize

import mgreduce
from mgreduce.aggregations.contract import Aggregation, State, Values
from mgreduce.execute.steps import Steps
from mgreduce.operators.partial import Shape

Block = tuple[int, ...]  # the index of its first chunk
ALL_BLOCKS = None  # in place of a block, for an aggregation that serves them all


@dataclass(frozen=True)
class Call:
    """What every task of one call is given."""

    aggregation: Aggregation
    ndim: int
    axes: Shape
    extent: Shape  # of the reduced axes, with room to spare where chunk sizes are unknown
    elements: float  # that each output should have seen; NaN if chunk sizes are unknown
    resident: bool  # whether the array's chunks are on a GPU, and so the result's
    keepdims: bool
    thick_bytes: int  # a piece below this is smaller than its state
    cores: int  # that a task has on a GPU worker. Any other has one.
    prefers_gpu: bool  # whether a GPU worker should send host chunks to its GPU unasked
    last_threads: int  # for the last merge, if it has this process's threads to itself
    version: str = field(default_factory=lambda: mgreduce.__version__)  # the client's

    def __dask_tokenize__(self) -> str:
        fields = [
            getattr(self.aggregation, each.name) for each in dataclasses.fields(self.aggregation)
        ]
        return tokenize(type(self.aggregation).__name__, vars(self) | {"aggregation": fields})

    def check_version(self) -> None:
        """Another version's states may mean something else. Workers can join at any time."""
        if self.version != mgreduce.__version__:
            raise RuntimeError(
                f"a worker has mgreduce {mgreduce.__version__}, and the client has {self.version}; "
                "install one version everywhere ('mgreduce doctor --scheduler' lists the workers)"
            )

    def aggregation_for(self, block: Block, known: Sequence[Mapping[Any, Any]]) -> Aggregation:
        found = (each[key] for key in (block, ALL_BLOCKS) for each in known if key in each)
        return next(found, self.aggregation)

    def finished(self, aggregation: Aggregation, state: State) -> Values | Aggregation:
        last = aggregation.for_masks() if state.masked else aggregation
        return last.finished(state, self.resident)


# One chunk of a batch, in plain tuples, which pickle quickly: the keys of its values, `where`,
# weights and labels, or None; and on each reduced axis its start, declared size and room.
Spans = tuple[tuple[int, float, int], ...]
Member = tuple[tuple[Any, ...], Spans]


class Batch(NamedTuple):
    """The chunks that one task takes."""

    blocks: dict[Block, list[Member]]
    complete: frozenset[Block]  # those of which it has every chunk, and that it finishes
    steps: Steps  # that make the chunks from the inputs
    inputs: tuple[Any, ...]  # their keys
