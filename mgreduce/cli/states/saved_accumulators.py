"""Files of `Accumulator.save`, joined and shown as the one variable of a file would be."""

import itertools
from collections.abc import Sequence

import numpy as np

from mgreduce.accumulators import container
from mgreduce.accumulators.accumulator import Accumulator
from mgreduce.cli.messages import naming
from mgreduce.files.model import UNNAMED, Variable
from mgreduce.files.results import Coordinate, Result, unused
from mgreduce.operators.statistics import STATISTICS, Kind


def merged(names: Sequence[str]) -> Accumulator:
    total = Accumulator.load(names[0])
    for name in names[1:]:
        other = Accumulator.load(name)
        with naming(name):
            total.merge(other)
    return total


def results(total: Accumulator) -> tuple[list[Result], list[str]]:
    """With remarks on them."""
    remarks = []
    try:
        values = total.result()
    except OverflowError:
        if not (kept := [s for s in total.stats if STATISTICS[s].kind is not Kind.TOTAL]):
            raise
        values = total.result(kept)
        left_out = " and ".join(stat for stat in total.stats if stat not in kept)
        remarks.append(f"left out, since 64 bits do not hold it: the {left_out}")
    header, _ = container.opened(total.to_bytes())
    shape, reduced = header["arrays"]["shape"], header["arrays"]["axes"] or [0]
    axes = (axis for axis in itertools.count() if axis not in reduced)
    named = header["dims"] or [None] * len(shape)
    dims = [name or f"dim_{axis}" for name, axis in zip(named, axes, strict=False)]
    by, coordinates, members, missing = None, {}, np.asarray(total.seen), None
    if total.groups is not None and total.sizes is not None:
        by, members = (
            unused("group", dims),
            total.sizes.reshape(-1, *(1,) * len(dims[reduced[0] :])),
        )
        dims.insert(reduced[0], by)
        coordinates[by] = Coordinate((by,), total.groups, {})
    counts = [each for stat, each in values.items() if STATISTICS[stat].always_skips]
    if counts and header["arrays"]["weights"] is None:
        missing = np.asarray(members - np.ma.filled(counts[0], 0))
    attrs = {"units": header["units"]} if header["units"] else {}
    variable = Variable(UNNAMED, dtype=np.dtype(total.dtype), attrs=attrs)
    stats = {stat: np.asanyarray(each) for stat, each in values.items()}
    return [
        Result(variable, tuple(dims), (), stats, missing, coordinates, (by,) if by else ())
    ], remarks
