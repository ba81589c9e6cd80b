"""An accumulator's header and blobs, as docs/accumulators.md specifies them."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.accumulators import container, labels
from mgreduce.accumulators.columns import COUNTS, EXTREMES, Columns, layout_of
from mgreduce.accumulators.container import Header, damaged
from mgreduce.accumulators.contents import Contents, fits_its_positions
from mgreduce.accumulators.form import Arrays, Form, Meanings
from mgreduce.accumulators.groups import Groups
from mgreduce.accumulators.labels import Encoded, dtype_named
from mgreduce.arithmetic.grid import LIMBS
from mgreduce.arithmetic.sums import ExactSums
from mgreduce.backends.labels import distinct

KIND = "accumulator"
Key = str | int

_WIDTHS = 0, 1, 2, 4, 8
_DIGIT = np.dtype("<u4")
_MOST_AXES = 64
_FAULTS = ValueError, TypeError, IndexError, OverflowError, RecursionError


def encoded(contents: Contents, keys: Collection[Key]) -> bytes:
    """Of contents that are settled."""
    form, (header, blobs, _) = contents.form, _essentials(contents)
    units, dims, coordinates, masked = form.meanings
    header |= {"stats": form.stats, "axis": form.axis, "seen": contents.seen, "masked": masked}
    header |= {"keys": sorted(keys, key=lambda key: (isinstance(key, str), key))}
    header |= {"units": units, "dims": dims, "coordinates": [a and a.type for a in coordinates]}
    return container.sealed(header, [*blobs, *(each.blob for each in coordinates if each)])


def digest(contents: Contents) -> str:
    """The checksum of all that the data and the statistics decide."""
    if groups := contents.groups:
        groups = replace(groups, labels=labels.simplest(groups.labels))
    header, blobs, has_data = _essentials(replace(contents, groups=groups))
    if not has_data:  # as before the first batch
        fixed = groups if groups and groups.are_fixed else None
        header, blobs, _ = _essentials(Contents(contents.form.question, fixed))
    return container.checksum_of(container.sealed(header, blobs))


def _essentials(contents: Contents) -> tuple[Header, list[Any], bool]:
    """The last says whether any element or label has been counted."""
    form, blobs, has_data = contents.form, [], False
    header: Header = {"kind": KIND, "stats": sorted(form.stats), "skipna": form.skipna}
    header |= {"ddof": form.ddof, "groups": None, "arrays": None}
    if contents.groups is not None:
        ordered = contents.groups.taken(contents.groups.order)
        name, blob = labels.encoded(ordered.labels)
        header["groups"] = {"type": name, "fixed": ordered.are_fixed}
        blobs, has_data = [blob, _unsigned(ordered.sizes)], bool(ordered.sizes.any())
    if form.arrays is not None:
        (element, weight, axes, shape, _), columns = form.arrays, contents.columns()
        dtypes = {"dtype": element.name, "weights": None if weight is None else weight.name}
        header["arrays"] = dtypes | {"axes": axes, "shape": shape, "columns": sorted(columns)}
        blobs += [_blob(name, columns[name]) for name in sorted(columns)]
        has_data |= any(columns[name].any() for name in COUNTS if name in columns)
    return header, blobs, has_data


def _blob(name: str, column: Any) -> bytes:
    if isinstance(column, ExactSums):
        firsts, sizes, digits = column.as_digits()
        return np.array([firsts, sizes], np.uint8).tobytes() + digits.astype(_DIGIT).tobytes()
    if name in EXTREMES:
        return column.astype(column.dtype.newbyteorder("<")).tobytes()
    return _unsigned(
        column, least=int(name in COUNTS)
    )  # A byte a row bounds what a file can claim.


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
        contents, keys = _contents(header, left := blobs[::-1]), _listed(header["keys"], str, int)
    except KeyError as error:
        raise damaged(f"its header lacks {error}") from None
    except _FAULTS as error:
        raise damaged(str(error).removeprefix(str(damaged("")))) from None
    if left:
        raise damaged("it has more blobs than its header names")
    return contents, keys


def _contents(header: Header, blobs: list[memoryview]) -> Contents:
    """It takes its blobs from the end of the list."""
    (skipna,), (seen,) = _listed([header["skipna"]], bool), _listed([header["seen"]], int)
    form = Form.asked(_listed(header["stats"], str), header["axis"], skipna, header["ddof"])
    groups = None if header["groups"] is None else _groups(header["groups"], blobs)
    if header["arrays"] is None:
        if seen or (groups and groups.sizes.any()):
            raise damaged("it has counted positions, but no batch")
        return Contents(form, groups)
    form = replace(form, arrays=_arrays(header["arrays"], groups is not None))
    rows = math.prod(form.begun.shape) * (1 if groups is None else len(groups.labels))
    columns = _columns(form, header["arrays"]["columns"], blobs, rows)
    if not 0 <= seen < 2**63 or not fits_its_positions(columns, form, groups, seen):
        raise damaged("it has kept more elements than it has seen")
    form = replace(form, meanings=_meanings(header, form.begun.shape, blobs))
    return Contents.of_columns(form, groups, columns, seen)


def _groups(given: Header, blobs: list[memoryview]) -> Groups:
    found = labels.decoded(Encoded(given["type"], bytes(_next(blobs))))
    if len(distinct(found)) < len(found):
        raise damaged("a label is missing or stands twice")
    sizes = _counts(_next(blobs), len(found)).view(np.int64)
    return Groups(found, sizes, *_listed([given["fixed"]], bool))


def _arrays(given: Header, is_grouped: bool) -> Arrays:
    shape, axes = tuple(_listed(given["shape"], int)), given["axes"]
    axes = None if axes is None else tuple(_listed(axes, int))
    ndim = len(shape) + len(axes or ())
    in_order = list(axes or ()) == sorted(set(axes or ()) & set(range(ndim)))
    if not in_order or (axes is None) == bool(shape) or ndim > _MOST_AXES or min(shape or [0]) < 0:
        raise damaged("its axes or its sizes are impossible")
    weight = None if given["weights"] is None else dtype_named(given["weights"])
    return Arrays(dtype_named(given["dtype"]), weight, axes, shape, is_grouped)


def _columns(form: Form, names: Any, blobs: list[memoryview], rows: int) -> Columns:
    layout = {name: kind for each in form.requests for name, kind in layout_of(each).items()}
    if sorted(_listed(names, str)) != sorted(layout):
        raise damaged("its columns are not those of its statistics")
    own = {name: _next(blobs) for name in names}
    if any(rows > len(own[name]) for name in COUNTS if name in own):
        raise damaged(f"its header claims {rows:,} results, which is more than it holds")
    return {name: _column(name, own[name], kind, rows) for name, kind in layout.items()}


def _meanings(header: Header, shape: tuple[int, ...], blobs: list[memoryview]) -> Meanings:
    texts = [header["units"]], header["dims"], header["coordinates"]
    (units,), dims, types = (_listed(each, str, type(None)) for each in texts)
    if len(dims) != len(types) or len(dims) not in (0, len(shape)):
        raise damaged("its dimensions do not fit its shape")
    coordinates = tuple(None if a is None else Encoded(a, bytes(_next(blobs))) for a in types)
    if any(a and len(labels.decoded(a)) != n for a, n in zip(coordinates, shape, strict=False)):
        raise damaged("its coordinates do not fit its shape")
    return Meanings(units, tuple(dims), coordinates, *_listed([header["masked"]], bool))


def _next(blobs: list[memoryview]) -> memoryview:
    if not blobs:
        raise damaged("it has fewer blobs than its header names")
    return blobs.pop()


def _listed(values: Any, *types: type) -> list[Any]:
    if type(values) is not list or not set(map(type, values)) <= set(types):
        raise damaged("its header has a value of the wrong type")
    return values


def _column(name: str, blob: memoryview, kind: Any, rows: int) -> Any:
    if isinstance(kind, int):
        firsts, sizes = np.frombuffer(blob[: 2 * rows], "u1").reshape(2, rows).astype(np.int64)
        digits = np.frombuffer(blob[2 * rows :], _DIGIT).astype(np.uint32)
        if sizes.sum() != len(digits) or (firsts + sizes > LIMBS).any():
            raise damaged(f"the sums of {name!r} are impossible")
        return ExactSums.from_digits(firsts, sizes, digits, kind)
    if name in EXTREMES:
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
