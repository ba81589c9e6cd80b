"""A file's outline: as much of it as joining it to other files takes, as JSON."""

import dataclasses
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from mgreduce.files.alignment import FILES
from mgreduce.files.coordinates import Coordinates, is_time
from mgreduce.files.dates import TIME_ZONE
from mgreduce.files.decoding import are_dates
from mgreduce.files.ledger.arrays import Record, encoded, type_name
from mgreduce.files.ledger.identity import Compute
from mgreduce.files.ledger.spans import Span, span_of
from mgreduce.files.model import ROWS, Dataset, Variable, default_dims
from mgreduce.files.observations import MOST_IN_A_PLACE
from mgreduce.files.value_digests import digests_of

# Those that joining, grouping or a result reads.
_ATTRS = {
    *("units", "calendar", "standard_name", "long_name", "axis", "positive", "cell_methods"),
    *("coordinates", "cell_measures", "flag_values", "flag_meanings", TIME_ZONE),
    *("sample_dimension", "instance_dimension"),
}
_LONGEST_SHARED = 1 << 20  # Longer labels or weights are surely one file's own.


@dataclasses.dataclass(frozen=True)
class Outline:
    growing: list[str]
    series: list[str]  # The dimensions along which other files continue this one.
    variables: list[Record]

    def traits(self) -> Iterator[tuple[str, str]]:
        """For each variable, what the files of one series have in common; and all of it."""
        yield ((repr((self.growing, [each["name"] for each in self.variables])),) * 2)
        for record in self.variables:
            common = {key: value for key, value in record.items() if key != "notes"}
            common["shape"] = [
                bool(size) if dim in self.series else size
                for dim, size in zip(record["dims"], record["shape"], strict=True)
            ]
            if record.get("varies"):
                common |= {"values": None, "summary": None}
            if are_dates(attrs := record.get("attrs", {})):
                common["attrs"] = {**attrs, "units": None}
            yield repr(common), repr(record)


@dataclasses.dataclass(frozen=True)
class Outliner:
    """Outlines the files of a data set, for a query of it."""

    dataset: Dataset
    wanted: Collection[str]
    grid: Collection[str]  # The coordinates of results.
    shared: Collection[str]  # Labels and weights that are the same for all files so far.
    known: Coordinates
    compute: Compute

    def of(self, file: Dataset) -> tuple[Outline, dict[str, Span]]:
        series, is_compared = self._series(file), _has_named_dims(file)
        steps = {name: each for name, each in file.variables.items() if _is_step(each, series)}
        has_places = any(each.dims and not _is_own_coordinate(each) for each in steps.values())
        records, spans = [], {}
        for name, variable in file.variables.items():
            record = _described(variable)
            if variable.build and self._is_held(variable, series, has_places):
                values = self.known.values(variable).reshape(variable.shape)
                has_masks = values.dtype.kind in "biu"
                record["values"] = encoded(values if has_masks else np.ma.getdata(values))
            elif variable.build:
                record |= self._traced(variable, name in steps, is_compared)
            if name in steps or series.intersection(variable.dims):
                record["varies"] = True
            if name in steps and self._counts_rows(variable):
                record["counts_rows"] = True
            elif name in steps and (span := span_of(variable, self.known)):
                spans[name] = span
            records.append(record)
        return Outline(sorted(file.growing), sorted(series), records), spans

    def _series(self, file: Dataset) -> set[str]:
        """A guess, while there is only one file."""
        joined = {self.dataset.variables[name].joined for name in self.wanted}
        timed = (v.dims[0] for v in file.variables.values() if len(v.dims) == 1 and is_time(v))
        unnamed = () if _has_named_dims(file) else default_dims(1)
        return set(filter(None, joined)) or {*file.growing, *timed, *unnamed}

    def _is_held(self, variable: Variable, series: set[str], has_places: bool) -> bool:
        if variable.name in self.grid or _is_own_coordinate(variable):
            return True
        is_place = has_places and math.prod(variable.shape) <= MOST_IN_A_PLACE
        is_scalar_time = not variable.dims and is_time(variable)
        is_column = len(variable.dims) == 1 and variable.shape[0] > _LONGEST_SHARED
        is_shared = variable.name in self.shared and not is_column
        is_needed = variable.is_coordinate or is_place or is_scalar_time or is_shared
        return is_needed and series.isdisjoint(variable.dims)

    def _traced(self, variable: Variable, is_step: bool, is_compared: bool) -> Record:
        record: Record = {}
        if is_step or (variable.is_coordinate and len(variable.dims) == 1):
            summary = self.known.labels([variable])[0].summary
            record["summary"] = {
                "ends": encoded(summary.ends),
                "digest": summary.digest.hex(),
                "counts_from_start": summary.counts_from_start,
                "finite": summary.finite,
                "largest": summary.largest,
                "step": summary.step if math.isfinite(summary.step) else None,
            }
        if is_compared and variable.name in self.wanted:
            joined = self.dataset.variables[variable.name]
            if joined.build and joined.joined in (None, FILES):  # The next file may repeat it.
                own = variable if joined.joined else joined
                record["digests"] = list(digests_of(own, self.compute))
        return record

    def _counts_rows(self, step: Variable) -> bool:
        return not is_time(step) and self.known.labels([step])[0].counts_rows


def _described(variable: Variable) -> Record:
    optional = {
        "attrs": {key: _plain(value) for key, value in variable.attrs.items() if key in _ATTRS},
        "skip": variable.skip,
        "unreadable": variable.build is None,
        "problem": variable.problem is not None,
        "text": variable.text is not None,
        "is_coordinate": variable.is_coordinate,
        "is_code": variable.is_code,
        "categories": list(variable.categories),
        "notes": list(variable.notes),
    }
    return {
        "name": variable.name,
        "dims": list(variable.dims),
        "shape": list(map(int, variable.shape)),
        "dtype": type_name(variable.dtype),
        **{key: value for key, value in optional.items() if value},
    }


def _plain(value: Any) -> Any:
    array = np.asarray(value) if isinstance(value, int | float | list | np.generic) else value
    is_number = isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    return array.tolist() if is_number and np.isfinite(array).all() else str(value)


def _is_own_coordinate(variable: Variable) -> bool:
    return variable.dims == (variable.name.rpartition("/")[2],) and variable.dims != (ROWS,)


def _is_step(variable: Variable, series: set[str]) -> bool:
    """Whether two files must not share its values. A table's rows may repeat."""
    if variable.build is None or len(variable.dims) > 1 or variable.dims == (ROWS,):
        return False
    is_label = is_time(variable) or _is_own_coordinate(variable)
    return is_label and series.issuperset(variable.dims)


def _has_named_dims(file: Dataset) -> bool:
    """Without any, files are put end to end, and their values are never compared."""
    named = (v.dims not in ((ROWS,), default_dims(len(v.dims))) for v in file.variables.values())
    return any(named) or any(v.is_coordinate for v in file.variables.values())
