"""The labels of groups and of axes, in a few types that can be stored."""

import json
import re
from typing import NamedTuple

import numpy as np

from mgreduce.accumulators.container import damaged
from mgreduce.api.inputs import unboxed
from mgreduce.api.inputs.lossless import joined, typed
from mgreduce.operators.dtypes import element_dtype

_FAMILIES = {"O": "text", "S": "bytes", "M": "dates", "m": "durations"}
_DTYPE = re.compile(r"bool|(u?int|float|complex)\d+|(datetime|timedelta)64(\[\w+\])?")
_UNITS = "D", "s", "ms", "us", "ns", "ps", "fs", "as"


class Encoded(NamedTuple):
    type: str
    blob: bytes


def storable(labels: np.ndarray) -> np.ndarray:
    """As bool, int64, uint64, float64, times, bytes, or objects that are text."""
    if labels.dtype.kind in "OUT":
        values = list(map(unboxed, labels.tolist()))
        if all(isinstance(each, str) for each in values):
            return np.fromiter(map(str.__str__, values), object, len(values))
        kinds = set(map(type, values))
        if len(kinds) == 1 and kinds <= {bytes, np.datetime64, np.timedelta64}:
            labels = np.array(values)
        else:
            labels = typed(np.fromiter(values, object, len(values)))
    kind = labels.dtype.kind
    if kind not in "biufmMS" or (kind == "f" and labels.itemsize > 8):
        names = " and ".join(sorted({type(each).__name__ for each in labels.tolist()}))
        raise TypeError(
            f"an accumulator cannot store these labels, of type {names}; they must all be "
            "text, or numbers of one dtype, or NumPy's times, which have no zone or calendar"
        )
    if kind in "iu":
        return labels.astype(np.uint64 if int(labels.max(initial=0)) >= 2**63 else np.int64)
    return labels.astype(np.float64 if kind == "f" else labels.dtype.newbyteorder("="))


def simplest(labels: np.ndarray) -> np.ndarray:
    """In a dtype that their values alone decide."""
    kind = labels.dtype.kind
    if kind in "bu" or (kind == "f" and (abs(labels) < 2**63).all() and not (labels % 1).any()):
        return storable(labels if kind == "u" else labels.astype(np.int64))
    if kind == "M" or (kind == "m" and np.datetime_data(labels.dtype)[0] not in ("Y", "M")):
        forms = (labels.astype(f"{kind}8[{unit}]") for unit in _UNITS)
        return next((each for each in forms if np.array_equal(each, labels, True)), labels)
    return labels


def comparable(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In one dtype."""
    if not len(theirs) or not len(ours):
        dtype = ours.dtype if len(ours) else theirs.dtype
        return ours.astype(dtype), theirs.astype(dtype)
    if ours.dtype == theirs.dtype:
        return ours, theirs
    here, there = (_FAMILIES.get(each.dtype.kind, "numbers") for each in (ours, theirs))
    if here != there:
        raise ValueError(f"the groups differ: labels are {here} here, and {there} there")
    both = np.concatenate([ours, theirs]) if here == "bytes" else joined([ours, theirs], 0)
    if both.dtype == object:
        raise ValueError(f"the groups differ: no dtype holds both {ours.dtype} and {theirs.dtype}")
    return both[: len(ours)], both[len(ours) :]


def of_axis(index: object) -> Encoded:
    """These are only compared, so any other objects count as their `repr`."""
    values = np.asarray(index)
    try:
        return encoded(simplest(storable(values)))
    except TypeError:
        return encoded(np.fromiter(map(repr, values.tolist()), object, len(values)))


def are_one_axis(ours: Encoded, theirs: Encoded) -> bool:
    """Files store one grid in float32 or in float64."""
    if ours == theirs or not {ours.type, theirs.type} <= {"int64", "float64"}:
        return ours == theirs
    a, b = decoded(ours), decoded(theirs)
    with np.errstate(over="ignore"):
        pairs = (a.astype(np.float32), b), (a, b.astype(np.float32))
    has_floats = "float64" in (ours.type, theirs.type)
    return has_floats and any(np.array_equal(x, y, equal_nan=True) for x, y in pairs)


def encoded(labels: np.ndarray) -> Encoded:
    if not len(labels):
        return Encoded("int64", b"")
    if labels.dtype.kind in "OS":
        words = [each.decode("latin-1") if isinstance(each, bytes) else each for each in labels]
        text = json.dumps(words, separators=(",", ":"))
        return Encoded(_FAMILIES[labels.dtype.kind], text.encode())
    return Encoded(labels.dtype.name, labels.astype(labels.dtype.newbyteorder("<")).tobytes())


def decoded(stored: Encoded) -> np.ndarray:
    if stored.type not in ("text", "bytes"):
        return storable(np.frombuffer(stored.blob, dtype_named(stored.type).newbyteorder("<")))
    words = json.loads(stored.blob)
    if not isinstance(words, list) or not all(isinstance(each, str) for each in words):
        raise damaged("its labels are not text")
    if stored.type == "bytes":
        return np.array([each.encode("latin-1") for each in words], "S")
    return np.fromiter(words, object, len(words))


def dtype_named(name: str) -> np.dtype:
    if not _DTYPE.fullmatch(name):
        raise damaged("it names an unknown dtype")
    return element_dtype(np.dtype(name))
