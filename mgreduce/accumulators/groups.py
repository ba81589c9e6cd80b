"""An accumulator's groups: their labels, in a few types that can be stored, and their sizes."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.accumulators.container import damaged
from mgreduce.aggregations.groups import check_count
from mgreduce.api.inputs import unboxed
from mgreduce.api.inputs.lossless import joined, typed
from mgreduce.api.labels import as_groups
from mgreduce.backends.labels import codes_of, distinct

_FAMILIES = {"O": "text", "S": "bytes", "M": "dates", "m": "durations"}


@dataclass(frozen=True, eq=False)
class Groups:
    """A group's code is its place here, which never changes while tables use it."""

    labels: np.ndarray
    sizes: np.ndarray  # how many positions on the reduced axes have had each label
    are_fixed: bool = False

    @classmethod
    def fixed(cls, given: Any) -> "Groups":
        own = storable(as_groups(given, np.dtype(np.dtypes.StringDType())))
        if len(distinct(own)) < len(own):
            raise ValueError("groups has a missing label, or names a label twice")
        return cls(own, np.zeros(len(own), np.int64), True)

    @property
    def order(self) -> np.ndarray:
        """The codes in the order of results."""
        return np.arange(len(self.labels)) if self.are_fixed else np.argsort(self.labels)

    def emptied(self) -> "Groups":
        return replace(self, sizes=np.zeros_like(self.sizes))

    def taken(self, codes: np.ndarray) -> "Groups":
        return replace(self, labels=self.labels[codes], sizes=self.sizes[codes])

    def joined(self, other: "Groups") -> tuple["Groups", np.ndarray]:
        """With the other's, and the codes that those have. A label left out gets one too many."""
        ours, theirs = _comparable(self.labels, other.labels)
        codes = codes_of(theirs, ours)
        if self.are_fixed:
            ours = self.labels
        elif len(new := np.flatnonzero(codes == len(ours))):
            check_count(len(ours) + len(new))
            codes[new] += np.arange(len(new))
            ours = np.concatenate([ours, theirs[new]])
        sizes = np.concatenate([self.sizes, np.zeros(len(ours) + 1 - len(self.sizes), np.int64)])
        sizes[codes] += other.sizes
        return replace(self, labels=ours, sizes=sizes[:-1]), codes


NO_GROUPS = Groups(np.zeros(0, np.int64), np.zeros(0, np.int64))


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
        raise TypeError(
            f"an accumulator cannot store the label {labels[:1].tolist()[0]!r} beside the others; "
            "use numbers, text, or times without a zone"
        )
    if kind in "iu":
        return labels.astype(np.uint64 if int(labels.max(initial=0)) >= 2**63 else np.int64)
    return labels.astype(np.float64 if kind == "f" else labels.dtype.newbyteorder("="))


def _comparable(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(theirs) or not len(ours):
        dtype = ours.dtype if len(ours) else theirs.dtype
        return ours.astype(dtype), theirs.astype(dtype)
    if ours.dtype == theirs.dtype:
        return ours, theirs
    families = [_FAMILIES.get(each.dtype.kind, "numbers") for each in (ours, theirs)]
    if families[0] != families[1]:
        raise ValueError(
            f"the groups differ: labels are {families[0]} here, and {families[1]} there"
        )
    both = np.concatenate([ours, theirs]) if families[0] == "bytes" else joined([ours, theirs], 0)
    if both.dtype == object:
        raise ValueError(f"the groups differ: no dtype holds both {ours.dtype} and {theirs.dtype}")
    return both[: len(ours)], both[len(ours) :]


def encoded(labels: np.ndarray) -> tuple[str, bytes]:
    """The name of their type, and their blob."""
    if not len(labels):
        return "int64", b""
    if labels.dtype.kind in "OS":
        words = [each.decode("latin-1") if isinstance(each, bytes) else each for each in labels]
        return _FAMILIES[labels.dtype.kind], json.dumps(words, separators=(",", ":")).encode()
    return labels.dtype.name, labels.astype(labels.dtype.newbyteorder("<")).tobytes()


def decoded(name: str, dtype: Any, blob: memoryview) -> np.ndarray:
    """`dtype` reads the name of one that is not text."""
    if name not in ("text", "bytes"):
        return storable(np.frombuffer(blob, dtype(name).newbyteorder("<")))
    words = json.loads(bytes(blob))
    if not isinstance(words, list) or not all(isinstance(each, str) for each in words):
        raise damaged("its labels are not text")
    if name == "bytes":
        return np.array([each.encode("latin-1") for each in words], "S")
    return np.fromiter(words, object, len(words))
