"""What an accumulator is asked, and all that its batches must have in common."""

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from mgreduce.accumulators.labels import Encoded, are_one_axis
from mgreduce.api import arguments
from mgreduce.api.summary import statistic_names
from mgreduce.api.weights import common_dtype, weighted_outputs, weighted_request
from mgreduce.operators.dtypes import can_be_missing, result_dtype
from mgreduce.operators.partial import Shape
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.options import GROUP_STATS


class Arrays(NamedTuple):
    """What the first batch settles."""

    element: np.dtype
    weight: np.dtype | None
    axes: Shape | None  # None if all are reduced, however many there are
    shape: Shape  # of the outputs, groups aside
    is_grouped: bool


class Meanings(NamedTuple):
    """What only some batches say. None is not known, and goes with anything."""

    units: str | None = None
    dims: tuple[str | None, ...] = ()  # of the kept axes
    coordinates: tuple[Encoded | None, ...] = ()  # their labels
    is_masked: bool = False


NO_MEANINGS = Meanings()


@dataclass(frozen=True)
class Form:
    stats: tuple[str, ...]
    axis: tuple[int | str, ...] | None  # as it was given
    skipna: bool
    ddof: float
    arrays: Arrays | None = None
    meanings: Meanings = NO_MEANINGS

    @classmethod
    def asked(cls, stats: Any, axis: Any, skipna: Any, ddof: Any) -> "Form":
        names = statistic_names(stats)
        if positions := [name for name in names if STATISTICS[name].kind is Kind.POSITION]:
            raise ValueError(f"batches have no order, so an accumulator has no {positions[0]}")
        if axis is not None:
            axis = tuple(map(_axis, axis if isinstance(axis, tuple | list) else [axis]))
        return cls(names, axis, bool(skipna), arguments.degrees_of_freedom(ddof, None) + 0.0)

    @property
    def question(self) -> "Form":
        """As before the first batch."""
        return Form(self.stats, self.axis, self.skipna, self.ddof)

    @property
    def begun(self) -> Arrays:
        if self.arrays is None:
            raise ValueError("the accumulator has had no batch yet")
        return self.arrays

    @functools.cached_property
    def requests(self) -> tuple[Request, ...]:
        """One for each table. Weighted sums cannot share theirs with the extremes."""
        element, weight, _, _, is_grouped = self.begun
        lacking = [stat for stat in self.stats if stat not in GROUP_STATS]
        if lacking and weight is not None:
            raise ValueError(
                f"{lacking[0]} has no weighted form; choose from {', '.join(GROUP_STATS)}"
            )
        if any(STATISTICS[stat].is_product for stat in self.stats) and element.kind not in "biu":
            raise TypeError(f"a prod of {element} rounds, so it cannot be accumulated exactly")
        if weight is not None and common_dtype(np.empty(0, weight)).kind == "c":
            raise TypeError(f"weights must be real, not {weight}")
        how: Any = {"ddof": self.ddof, "summary": True, "counts_specials": True}
        how["quiet"] = is_grouped or weight is not None
        found, weighted = [], [stat for stat in self.stats if self.is_weighted(stat)]
        if plain := [stat for stat in self.stats if stat not in weighted]:
            skipna = self.skipna and (weight is not None or can_be_missing(element))
            found.append(Request(element, tuple(map(self.output, plain)), skipna, **how))
        if weighted:
            outputs, factors = tuple(map(self.output, weighted)), self._factors()
            found.append(weighted_request(outputs, *factors, self.skipna, **how))
        return tuple(found)

    def is_weighted(self, stat: str) -> bool:
        return self.begun.weight is not None and not STATISTICS[stat].side

    def output(self, stat: str, dtype: DTypeLike | None = None) -> Output:
        if self.is_weighted(stat):
            (output,) = weighted_outputs([stat], *self._factors(), dtype)
            return output
        element, is_product = self.begun.element, STATISTICS[stat].is_product
        # Beyond 64 bits a product is not known, so it has no float form.
        output = Output(stat, result_dtype(stat, element, None if is_product else dtype))
        if output.statistic.keeps_complex and element.kind == "c" != output.dtype.kind:
            raise TypeError(f"the {stat} of {element} needs a complex dtype, not {output.dtype}")
        return output

    def with_batch(self, arrays: Arrays, meanings: Meanings) -> "Form":
        """Itself, unless the batch tells it something new."""
        if self.arrays is not None:
            _check_alike(self.arrays, arrays)
        if meanings != self.meanings:
            meanings = _joined_meanings(self.meanings, meanings)
        if self.arrays is not None and meanings == self.meanings:
            return self
        return replace(self, arrays=arrays, meanings=meanings)

    def joined(self, other: "Form") -> "Form":
        if set(self.stats) != set(other.stats):
            raise _unlike("statistics", ", ".join(self.stats), ", ".join(other.stats))
        for name in ("skipna", "ddof"):
            if (ours := getattr(self, name)) != (theirs := getattr(other, name)):
                raise _unlike("statistics", f"{name}={ours}", f"{name}={theirs}")
        known = self.arrays or other.arrays
        if not (self.arrays and other.arrays) and self._axes_in(known) != other._axes_in(known):
            raise _unlike("axes", self.axis, other.axis)
        return self.with_batch(other.arrays, other.meanings) if other.arrays else self

    def _axes_in(self, arrays: Arrays | None) -> Any:
        if self.axis is None:
            return None
        if arrays is None or arrays.axes is None or any(isinstance(a, str) for a in self.axis):
            return set(self.axis)
        ndim = len(arrays.axes) + len(arrays.shape)
        return {int(axis) + ndim * (int(axis) < 0) for axis in self.axis}

    def axes_of(self, ndim: int, dims: tuple[Any, ...] | None) -> Shape:
        """Those to reduce in a batch, which may have names for its axes, in the order given."""
        if self.axis is None:
            return tuple(range(ndim))
        names = [axis for axis in self.axis if isinstance(axis, str)]
        if names and dims is None:
            if self.arrays is None:
                raise ValueError(f"the axis {names[0]!r} is a name, so begin with a DataArray")
            known = range(len(self.axis)) if self.arrays.axes is None else self.arrays.axes
            return normalize_axis_tuple(tuple(known), ndim)
        if unknown := [name for name in names if name not in (dims or ())]:
            raise ValueError(f"there is no dimension {unknown[0]!r}; choose from {dims}")
        numbers = [(dims or ()).index(a) if isinstance(a, str) else a for a in self.axis]
        return normalize_axis_tuple(numbers, ndim, "axis")

    def order_of(self, dims: tuple[Any, ...]) -> tuple[Any, ...]:
        """A batch's dimensions in the order of the first batch's, where names say what that is."""
        reduced = [dim for dim in dims if dim in (self.axis or ()) and isinstance(dim, str)]
        order: list[Any] = [*self.meanings.dims]
        axes = self.arrays and self.arrays.axes
        if not axes or len(axes) != len(reduced) or {*order, *reduced} != set(dims):
            return dims
        for axis, dim in zip(axes, reduced, strict=True):
            order.insert(axis, dim)
        return tuple(order)

    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(0, self.begun.element), np.empty(0, self.begun.weight)


def _axis(axis: Any) -> int | str:
    if isinstance(axis, str):
        return axis
    if isinstance(axis, bool | np.bool_) or not hasattr(axis, "__index__"):
        raise TypeError(f"an axis is an integer or the name of a dimension, not {axis!r}")
    return operator.index(axis)


def _unlike(what: str, ours: Any, theirs: Any) -> ValueError:
    return ValueError(f"the {what} differ: the accumulator has {ours}, and this has {theirs}")


def _check_alike(ours: Arrays, theirs: Arrays) -> None:
    advice = "; use astype, or the accumulator's widened"
    if ours.element != theirs.element:
        raise _unlike("dtypes", ours.element, f"{theirs.element}{advice}")
    if ours.is_grouped != theirs.is_grouped:
        raise _unlike("groups", *("labels" if a.is_grouped else "none" for a in (ours, theirs)))
    if (ours.weight is None) != (theirs.weight is None):  # NumPy takes None for float64.
        raise _unlike("weights", *("none" if a.weight is None else "some" for a in (ours, theirs)))
    if ours.weight != theirs.weight:
        raise _unlike("weights' dtypes", ours.weight, f"{theirs.weight}{advice}")
    if ours.axes != theirs.axes:
        said = (f"axes {a.axes or 'all'} reduced to shape {a.shape}" for a in (ours, theirs))
        raise _unlike("axes", *said)
    if ours.shape != theirs.shape:
        raise _unlike("shapes of the results", ours.shape, theirs.shape)


def _joined_meanings(ours: Meanings, theirs: Meanings) -> Meanings:
    def either(what: str, a: Any, b: Any) -> Any:
        if None not in (a, b) and a != b:
            raise _unlike(what, repr(a), repr(b))
        return b if a is None else a

    dims, coordinates = ours.dims or theirs.dims, ours.coordinates or theirs.coordinates
    if ours.dims and theirs.dims:
        dims = tuple(map(functools.partial(either, "dimensions"), ours.dims, theirs.dims))
        pairs = list(zip(ours.coordinates, theirs.coordinates, strict=True))
        for at, (a, b) in enumerate(pairs):
            if a and b and not are_one_axis(a, b):
                raise ValueError(
                    f"the coordinates differ along {dims[at] or f'kept axis {at}'}: "
                    "there are other labels, or the same in another order"
                )
        coordinates = tuple(a or b for a, b in pairs)
    units = either("units", ours.units, theirs.units)
    return Meanings(units, dims, coordinates, ours.is_masked or theirs.is_masked)
