"""The sweep's cases, drawn from a seed. A case depends only on the seed and its number."""

import math
import random
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# The classes of cases, which are summed up apart.
ARRAYS, LABELS, SMALL = "arrays", "labels", "small"
TWO, WINDOWS, TOP, MEDIANS = "two variables", "windows", "top k", "medians"
MATRICES, COUNTS = "matrices", "counts"

# These classes are families with calls of their own. They take the last third of each round.
FAMILIES = {
    TWO: {"covariance": 1, "correlation": 1, "trend": 1},
    WINDOWS: {"mean": 10, "sum": 1, "std": 2, "min": 1, "max": 1},
    TOP: {"topk": 2, "argtopk": 1},
    MEDIANS: {"median": 1},
    MATRICES: {"cov": 3, "corrcoef": 1},
    COUNTS: {"ptp": 1, "histogram": 1, "histogram2d": 1, "bincount": 1},
}
ROUND, FIRST_FAMILY_CASE = 120, 81
_TURNS = (TWO, WINDOWS, TOP, MEDIANS, TWO, WINDOWS, MATRICES, COUNTS)

LONGEST, MOST_LABELS, SMALL_ELEMENTS = 10**8, 10**8, 10**6
MOST_GROUPS, LEAST_ROW = 366, 16  # on a slow axis, as with the days of a year
LEAST_FAMILY_LENGTH = 8  # Below it, writing the results would cost as much as reading.
USUAL_WINDOWS, USUAL_VARIABLES = (5, 31, 1000), 64

# Each choice, with its odds.
_CALLS = {
    **{"sum": 12, "mean": 10, "var": 6, "std": 10, "min": 3, "max": 4, "argmin": 2, "argmax": 3},
    **{"nansum": 4, "nanmean": 5, "nanvar": 2, "nanstd": 3, "nanmin": 1, "nanmax": 2},
    **{"nanargmin": 1, "nanargmax": 1, "sum where": 3, "mean where": 2, "max where": 1},
    **{"average": 6, "dot": 3, "norm": 4, "prod": 2, "nanprod": 1},
}
_GROUPED = {"sum groups": 2, "mean groups": 3, "nanmean groups": 1, "std groups": 2}
_FLOATS = {"float32": 45, "float64": 30}
_HALVES = {"float16": 12}
_INTEGERS = {"uint8": 3, "int16": 3, "int32": 4, "int64": 3}
_DATA = {"normal": 4, "offset": 2, "few digits": 2, "lognormal": 2, "far tails": 1}
_LAYOUTS = {"C": 11, "Fortran": 3, "transposed": 3, "sliced": 3}

_OF_INTEGERS = ("sum", "mean", "var", "std", "min", "max", "argmin", "argmax")


class SweepCase(NamedTuple):
    seed: int
    number: int
    kind: str  # its class
    stat: str
    dtype: str
    data: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    layout: str = "C"
    order: tuple[int, ...] = (0,)  # the axes, from the slowest in memory
    cut: tuple[int, int] | None = None  # the axis and step of a slice that starts at 1
    nan_share: float = 0
    where_share: float = 0  # of the elements that `where` keeps; 0 without one
    weights: str = ""  # "full" or "broadcast"; also a second variable
    groups: int = 0
    labels: str = ""  # how they are arranged
    label_dtype: str = "int64"
    width: int = 0  # a window's length, k, or the bins along each axis

    @property
    def length(self) -> int:
        """Along the reduced axes."""
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.shape) if axis not in self.axes)

    @property
    def labels_each(self) -> bool:
        """Whether each element has a label of its own."""
        return bool(self.groups) and len(self.shape) == 1

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def axis(self) -> int | tuple[int, ...] | None:
        """As a user would write it."""
        if len(self.axes) == len(self.shape):
            return None
        return self.axes[0] if len(self.axes) == 1 else self.axes

    @property
    def result_dtype(self) -> str:
        """NumPy's, but that a sum of float16 is asked for as float32, or most would be infinite."""
        name = self.stat.removeprefix("nan")
        if name.startswith("arg") or name == "histogram":
            return "int64"
        by_position = name == "trend" and not self.weights
        if self.kind == MATRICES or by_position or name in ("bincount", "histogram2d"):
            return "float64"
        if self.dtype in _INTEGERS and name not in ("min", "max"):
            return np.zeros(1, self.dtype).sum().dtype.name if name == "sum" else "float64"
        return "float32" if (name, self.dtype) == ("sum", "float16") else self.dtype

    @property
    def name(self) -> str:
        call = self.stat + " where" * bool(self.where_share)
        if self.groups:
            call += f" by {self.groups:,} {self.labels} {self.label_dtype} labels"
        elif self.stat == "average":
            call += f" with {self.weights} weights"
        elif self.kind == TWO and self.weights:
            call += f" with a {self.weights} second variable"
        elif self.width:
            phrase = {WINDOWS: "rolling {} of {:,}", TOP: "{}, k = {:,}", COUNTS: "{} in {} bins"}
            call = phrase[self.kind].format(call, self.width)
        shape = "x".join(map(str, self.shape))
        over = "" if self.axis is None else f" over {'+'.join(map(str, self.axes))}"
        layout = self.layout
        if self.cut:
            layout += f" by {self.cut[1]} on {self.cut[0]}"
        elif layout == "transposed":
            layout += f" {''.join(map(str, self.order))}"
        gaps = f", {self.nan_share:.0%} NaN" * bool(self.nan_share)
        return f"{call}, {self.dtype} {shape}{over}, {layout}, {self.data}{gaps}"


def draw(seed: int, number: int, size: int) -> SweepCase:
    """The case, on about `size` bytes of values. The size changes only its lengths."""
    dice = random.Random(f"{seed}/{number}")
    if (turn := (number - 1) % ROUND + 1 - FIRST_FAMILY_CASE) >= 0:
        kind = _TURNS[turn % len(_TURNS)]
        stat, dtype, data = (_pick(dice, odds) for odds in (FAMILIES[kind], _FLOATS, _DATA))
        shape = (size // np.dtype(dtype).itemsize,)
        return _of_family(SweepCase(seed, number, kind, stat, dtype, data, shape, (0,)), dice)
    # The classes take turns, so that a short run has them all.
    kind = {4: LABELS, 0: SMALL}.get(number % 8, ARRAYS)
    calls = {ARRAYS: _CALLS | _GROUPED, LABELS: {"sum labels": 1}, SMALL: _CALLS}[kind]
    stat, _, form = _pick(dice, calls).partition(" ")
    dtypes = dict(_FLOATS)
    if form in ("", "where") and stat not in ("dot", "prod", "nanprod"):
        dtypes |= _HALVES | (_INTEGERS if stat in _OF_INTEGERS and not form else {})
    dtype, data = _pick(dice, dtypes), _pick(dice, _DATA)
    if stat.endswith("prod"):  # Any other would overflow or vanish.
        data = "near one"
    elif dtype in _INTEGERS and data == "far tails":
        data = "lognormal"
    elements = size // np.dtype(dtype).itemsize
    elements = min(elements, SMALL_ELEMENTS) if kind == SMALL else elements
    case = SweepCase(seed, number, kind, stat, dtype, data, (elements,), (0,))
    if stat.startswith("nan"):
        case = case._replace(nan_share=_log_uniform(dice, 1, 40) / 100)
    if form == "where":
        case = case._replace(where_share=dice.uniform(0.1, 0.95))
    if stat == "dot":
        return case._replace(weights="full")
    if stat == "average":
        case = case._replace(weights=_pick(dice, {"full": 1, "broadcast": 1}))
    shaped = {"labels": _with_labels, "groups": _with_groups}.get(form, _with_axes)
    return shaped(case, dice, elements)


def _of_family(case: SweepCase, dice: random.Random) -> SweepCase:
    (elements,), is_usual = case.shape, dice.random() < 0.6
    if case.kind == MATRICES:
        variables = USUAL_VARIABLES if is_usual else _log_uniform(dice, 2, 1024)
        shape, order = (variables, elements // variables), dice.choice(((0, 1), (1, 0)))
        layout = "Fortran" if order[0] else "C"
        return case._replace(shape=shape, axes=(1,), order=order, layout=layout)
    if case.stat == "histogram2d":
        return case._replace(weights="full", width=_log_uniform(dice, 4, 1000))
    if case.kind == MEDIANS and is_usual:
        return _with_groups(case, dice, elements)
    if case.kind == MEDIANS or case.stat == "bincount":
        return _with_labels(case, dice, elements, most=10**6)
    if case.kind == TWO:
        other = dice.choice(("broadcast", "" if case.stat == "trend" else "full"))
        case = case._replace(weights=other)
    elif case.kind == WINDOWS:
        width = dice.choice(USUAL_WINDOWS) if is_usual else _log_uniform(dice, 2, 10**4)
        case = case._replace(width=width, nan_share=dice.choice((0, 0, 0.05)))
    elif case.stat != "ptp":
        case = case._replace(width=_log_uniform(dice, *(1, 2000) if case.kind == TOP else (4, 256)))
    case = _with_axes(case, dice, elements, least=max(LEAST_FAMILY_LENGTH, 2 * case.width))
    # Some are timed beside the memory's speed, which a step of 2 would halve.
    return case._replace(cut=case.cut and (case.cut[0], 1))


def _with_labels(
    case: SweepCase, dice: random.Random, elements: int, most: int = MOST_LABELS
) -> SweepCase:
    return case._replace(
        groups=min(_log_uniform(dice, 2, most), elements),
        labels=_pick(dice, {"uniform": 2, "skewed": 2, "sorted": 1}),
        label_dtype=_pick(dice, {"int32": 1, "int64": 1}),
    )


def _with_groups(case: SweepCase, dice: random.Random, elements: int) -> SweepCase:
    labels, rank = _pick(dice, {"cyclic": 2, "shuffled": 1, "sorted": 1}), dice.choice((2, 3))
    groups = min(_log_uniform(dice, 2, MOST_GROUPS), elements // LEAST_ROW // 2)
    length = min(groups * _log_uniform(dice, 2, 10**4), elements // LEAST_ROW)
    shape = (length, *_factors(dice, elements // length, rank - 1))
    return case._replace(shape=shape, order=tuple(range(rank)), groups=groups, labels=labels)


def _with_axes(case: SweepCase, dice: random.Random, elements: int, least: int = 2) -> SweepCase:
    length = _log_uniform(dice, least, SMALL_ELEMENTS if case.kind == SMALL else LONGEST)
    if dice.random() < 0.25:
        length = 2 ** round(math.log2(length))
    rank = dice.choices((1, 2, 3, 4), (2, 10, 6, 3))[0]
    if case.kind in FAMILIES:
        count = 1
    elif rank == 1 or dice.random() < 0.06:
        count = rank
    else:
        # NumPy or PyTorch takes only one axis for positions and products.
        several = rank > 2 and length >= 8 and not ("arg" in case.stat or "prod" in case.stat)
        count = dice.choice((1, 2)) if several else 1
    axes = tuple(sorted(dice.sample(range(rank), count)))
    case = _with_layout(case._replace(axes=axes), dice, rank)
    outputs = 1 if count == rank else max(elements // length, 2)
    length = elements if count == rank else min(length, elements // outputs)
    reduced, kept = _factors(dice, length, count), _factors(dice, outputs, rank - count)
    shape = [(reduced if axis in axes else kept).pop() for axis in range(rank)]
    if math.prod(shape) < 0.9 * elements:  # Short axes were rounded down by much.
        shape[shape.index(max(shape))] = elements * max(shape) // math.prod(shape)
    return case._replace(shape=tuple(shape))


def _with_layout(case: SweepCase, dice: random.Random, rank: int) -> SweepCase:
    layout, order, cut = _pick(dice, _LAYOUTS), list(range(rank)), None
    if layout == "sliced":
        cut = dice.randrange(rank), dice.choice((1, 2))
    elif rank == 1:
        layout = "C"
    elif layout == "Fortran":
        order.reverse()
    elif layout == "transposed":
        while order == sorted(order):
            dice.shuffle(order)
    return case._replace(layout=layout, order=tuple(order), cut=cut)


def _factors(dice: random.Random, total: int, count: int) -> list[int]:
    """`count` lengths whose product is about `total`, and no more."""
    factors = []
    for _ in range(count - 1):
        factors.append(min(max(int(total ** dice.uniform(0, 0.5)), 2), total))
        total //= factors[-1]
    factors += [total] * bool(count)
    dice.shuffle(factors)
    return factors


def _pick(dice: random.Random, odds: Mapping[str, int]) -> str:
    return dice.choices(list(odds), list(odds.values()))[0]


def _log_uniform(dice: random.Random, least: int, most: int) -> int:
    return int(least * ((most + 1) / least) ** dice.random())
