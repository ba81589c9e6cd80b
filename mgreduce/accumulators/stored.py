"""An accumulator's header and blobs, as docs/accumulators.md specifies them."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from mgreduce.accumulators import container, groups
from mgreduce.accumulators.columns import layout_of
from mgreduce.accumulators.container import Header, damaged
from mgreduce.accumulators.contents import Contents
from mgreduce.accumulators.form import Arrays, Form, Meanings
from mgreduce.accumulators.groups import Groups
from mgreduce.backends.labels import distinct
from mgreduce.exact.grid import LIMBS
from mgreduce.exact.sums import ExactSums
from mgreduce.operators.dtypes import element_dtype

KIND = "accumulator"
Key = str | int

_DTYPE = re.compile(r"bool|(u?int|float|complex)\d+|(datetime|timedelta)64(\[\w+\])?")
_WIDTHS = 0, 1, 2, 4, 8
_COUNTS = "count", "terms"  # These take at least a byte for each row, which bounds what is claimed.
_DIGIT = np.dtype("<u4")
_MOST_AXES = 64


def encoded(contents: Contents, keys: Collection[Key]) -> bytes:
    """Of contents that are settled."""
    form, (header, blobs, _) = contents.form, _essentials(contents)
    header |= {"stats": form.stats, "axis": form.axis, "seen": contents.seen}
    header |= {"keys": sorted(keys, key=lambda key: (isinstance(key, str), key))}
    units, dims, coordinates, masked = form.meanings
    header |= {"units": units, "dims": dims, "coordinates": coordinates, "masked": masked}
    return container.sealed(header, blobs)


def digest(contents: Contents) -> str:
    """The checksum of all that the data and the statistics decide."""
    header, blobs, has_data = _essentials(contents)
    if not has_data:  # as before the first batch
        fixed = contents.groups if contents.groups and contents.groups.are_fixed else None
        header, blobs, _ = _essentials(Contents(contents.form.question, fixed))
    return container.checksum_of(container.sealed(header, blobs))


def _essentials(contents: Contents) -> tuple[Header, list[Any], bool]:
    """The last says whether any element or label has been counted."""
    form, blobs, has_data = contents.form, [], False
    header: Header = {"kind": KIND, "stats": sorted(form.stats), "skipna": form.skipna}
    header |= {"ddof": form.ddof, "groups": None, "arrays": None}
    if contents.groups is not None:
        ordered = contents.groups.taken(contents.groups.order)
        name, labels = groups.encoded(ordered.labels)
        header["groups"] = {"type": name, "fixed": ordered.are_fixed}
        blobs, has_data = [labels, _unsigned(ordered.sizes)], bool(ordered.sizes.any())
    if form.arrays is not None:
        (element, weight, axes, shape, _), columns = form.arrays, contents.columns()
        header["arrays"] = {
            "dtype": element.name,
            "weights": None if weight is None else weight.name,
        }
        header["arrays"] |= {"axes": axes, "shape": shape, "columns": [*columns]}
        layout = _layout(form)
        blobs += [_blob(name, column, layout[name]) for name, column in columns.items()]
        has_data |= any(columns[name].any() for name in _COUNTS if name in columns)
    return header, blobs, has_data


def _layout(form: Form) -> dict[str, Any]:
    return {name: kind for each in form.requests for name, kind in layout_of(each).items()}


def _blob(name: str, column: Any, kind: Any) -> bytes:
    if isinstance(column, ExactSums):
        firsts, sizes, digits = column.as_digits()
        return b"".join(
            [firsts.astype("u1").data, sizes.astype("u1").data, digits.astype(_DIGIT).data]
        )
    if name in ("min", "max"):
        return column.astype(kind.newbyteorder("<")).tobytes()
    return _unsigned(column, least=int(name in _COUNTS))


def _unsigned(values: np.ndarray, least: int = 0) -> bytes:
    most = int(values.max(initial=0))
    width = next(width for width in _WIDTHS if width >= least and most < 256**width)
    return values.astype(f"<u{width}").tobytes() if width else b""


def decoded(header: Header, blobs: list[memoryview]) -> tuple[Contents, list[Key]]:
    if header["kind"] != KIND:
        raise ValueError(
            f"this state holds a {header['kind']}, not one accumulator; 'mgreduce merge' prints it"
        )
    try:
        return _contents(header, iter(blobs)), _listed(header["keys"], str, int)
    except (
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        RecursionError,
        StopIteration,
    ) as error:
        cause = str(error).removeprefix(str(damaged("")))
        raise damaged(
            f"it lacks {cause or 'a blob'}"
            if isinstance(error, KeyError | StopIteration)
            else cause
        ) from None


def _contents(header: Header, blobs: Iterator[memoryview]) -> Contents:
    stats, (skipna, masked) = (
        _listed(header["stats"], str),
        _listed([header["skipna"], header["masked"]], bool),
    )
    form, found = Form.asked(stats, header["axis"], skipna, header["ddof"]), None
    if (given := header["groups"]) is not None:
        labels = groups.decoded(given["type"], _dtype, next(blobs))
        if len(distinct(labels)) < len(labels):
            raise damaged("a label is missing or stands twice")
        found = Groups(
            labels, _counts(next(blobs), len(labels)).view(np.int64), bool(given["fixed"])
        )
    if (given := header["arrays"]) is None:
        return Contents(form, found)

    shape, axes = tuple(_listed(given["shape"], int)), given["axes"]
    axes = None if axes is None else tuple(_listed(axes, int))
    ndim, (seen,) = len(shape) + len(axes or ()), _listed([header["seen"]], int)
    in_order = list(axes or ()) == sorted(set(axes or ()) & set(range(ndim)))
    if (
        not in_order
        or (axes is None) != (not shape)
        or ndim > _MOST_AXES
        or min(*shape, seen, 0) < 0
    ):
        raise damaged("its axes or its sizes are impossible")
    weight = None if given["weights"] is None else _dtype(given["weights"])
    (units,), dims, coordinates = (
        _listed(each, str, type(None))
        for each in ([header["units"]], header["dims"], header["coordinates"])
    )
    if len(dims) != len(coordinates) or len(dims) not in (0, len(shape)):
        raise damaged("its dimensions do not fit its shape")
    arrays = Arrays(_dtype(given["dtype"]), weight, axes, shape, found is not None)
    form = form.with_batch(arrays, Meanings(units, tuple(dims), tuple(coordinates), masked))
    layout, rows = _layout(form), math.prod(shape) * (1 if found is None else len(found.labels))
    own = dict(zip(given["columns"], blobs, strict=False))
    if [*own] != [*layout]:
        raise damaged("its columns are not those of its statistics")
    if rows > len(own[next(iter(own))]):
        raise damaged(f"its header claims {rows:,} results, which is more than it holds")
    columns = {name: _column(name, own[name], kind, rows) for name, kind in layout.items()}
    return Contents.of_columns(form, found, columns, seen)


def _listed(values: Any, *types: type) -> list[Any]:
    if type(values) is not list or not set(map(type, values)) <= set(types):
        raise damaged("its header has a value of the wrong type")
    return values


def _dtype(name: str) -> np.dtype:
    if not _DTYPE.fullmatch(name):
        raise damaged("it names an unknown dtype")
    return element_dtype(np.dtype(name))


def _column(name: str, blob: memoryview, kind: Any, rows: int) -> Any:
    if isinstance(kind, int):
        firsts, sizes = np.frombuffer(blob[: 2 * rows], "u1").reshape(2, rows).astype(np.int64)
        digits = np.frombuffer(blob[2 * rows :], _DIGIT).astype(np.uint32)
        if sizes.sum() != len(digits) or (firsts + sizes > LIMBS).any():
            raise damaged(f"the sums of {name!r} are impossible")
        return ExactSums.from_digits(firsts, sizes, digits, kind)
    if name in ("min", "max"):
        return np.frombuffer(blob, kind.newbyteorder("<")).reshape(rows).astype(kind)
    return _counts(blob, rows, 2**64 if name == "prod.size" else 2**63)


def _counts(blob: memoryview, rows: int, end: int = 2**63) -> np.ndarray:
    width = len(blob) // max(rows, 1)
    if width not in _WIDTHS or width * rows != len(blob):
        raise damaged("a column has the wrong length")
    values = np.frombuffer(blob, f"<u{width}").astype(np.uint64) if width else np.zeros(rows, "u8")
    if int(values.max(initial=0)) >= end:
        raise damaged("a count is too large")
    return values
