"""The groups of `--by`, and what the user is told of them."""

import dataclasses
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.api.inputs.lossless import unmasked
from mgreduce.api.keys import check_product, joint_codes
from mgreduce.api.labels import coded, tally
from mgreduce.backends.labels import codes_of
from mgreduce.cli.connect import Session
from mgreduce.files.chunking import Chunking
from mgreduce.files.companions import broadcastable
from mgreduce.files.model import Variable
from mgreduce.files.results import Coordinate

MOST_GROUPS = 10_000_000


@dataclasses.dataclass(frozen=True)
class FoundGroups:
    """Those of one key."""

    labels: Variable
    found: np.ndarray
    sizes: np.ndarray
    total: int  # How many labels there are, with the missing ones.

    @property
    def notes(self) -> list[str]:
        absent = self.total - int(self.sizes.sum())
        notes = [f"{absent:,} of {self.total:,} labels are missing, and their values left out"]
        notes *= bool(absent)
        if self.found.dtype.kind == "O" and (pair := _near_twins(self.found)):
            notes.append(f"labels such as {pair[0]!r} and {pair[1]!r} are separate groups")
        return [f"{self.labels.name}: {note}" for note in notes]

    def coordinate(self, dim: str) -> Coordinate:
        """Numbers go by their meanings, where CF's attributes give one for each."""
        attrs, found = self.labels.attrs, self.found
        words = str(attrs.get("flag_meanings", "")).split()
        names = dict(zip(np.ravel(attrs.get("flag_values", [])).tolist(), words, strict=False))
        if names and len(set(words)) == len(words) and names.keys() >= set(found.tolist()):
            found, attrs = np.array([names[value] for value in found.tolist()], object), {}
        return Coordinate((dim,), found, attrs)


@dataclasses.dataclass(frozen=True)
class Grouping:
    """The combinations of the keys' groups that occur. Only those are computed."""

    keys: Sequence[FoundGroups]
    sizes: np.ndarray  # With an axis for each key.
    total: int  # How many positions the keys label together.
    # Each position's place among those that occur; their number, if it has none. Not for a state.
    codes: da.Array | None = None
    dims: tuple[str, ...] = ()  # Of the codes.

    @classmethod
    def of(cls, labels: Sequence[Variable], chunks: str | None, session: Session) -> "Grouping":
        dims = tuple(dict.fromkeys(dim for each in labels for dim in each.dims))
        arrays = [broadcastable(each.array(Chunking(chunks)), each.dims, dims) for each in labels]
        tallies, keys = session.compute([tally(array, MOST_GROUPS) for array in arrays]), []
        for each, array, (found, sizes) in zip(labels, arrays, tallies, strict=True):
            order = order_of(each, found)
            keys.append(FoundGroups(each, found[order], sizes[order], array.size))
        check_product(counts := [len(key.found) for key in keys], MOST_GROUPS)
        codes = joint_codes([coded(a, k.found) for a, k in zip(arrays, keys, strict=True)], counts)
        if len(keys) == 1:
            return cls(keys, keys[0].sizes, codes.size, codes, dims)
        found, tallied = session.compute(tally(codes))
        sizes = np.zeros(math.prod(counts) + 1, np.int64)  # The last is of those left out.
        sizes[found] = tallied
        if not len(met := np.flatnonzero(sizes[:-1])):
            raise ValueError("no value has a label for every --by, so there are no groups")
        return cls(keys, sizes[:-1].reshape(counts), codes.size, coded(codes, met), dims)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @property
    def notes(self) -> list[str]:
        return [note for key in self.keys for note in key.notes]

    def spread(self, values: np.ndarray, axis: int, is_count: bool) -> np.ndarray:
        """With an axis for each key in place of this one. What does not occur has no value."""
        if len(self.keys) == 1:
            return values
        shape = values.shape[:axis] + self.sizes.shape + values.shape[axis + 1 :]
        full: Any = np.ma.masked_array(np.zeros(shape, values.dtype), not is_count)
        full[(*[slice(None)] * axis, self.sizes > 0)] = values
        return full if np.ma.is_masked(values) else unmasked(full)


def order_of(labels: Variable, found: np.ndarray) -> np.ndarray | slice:
    """Of the groups in results. `found` is sorted."""
    if not len(found):
        raise ValueError(f"{labels.name}: every label is missing, so there are no groups")
    if not labels.categories:
        return slice(None)
    return np.argsort(codes_of(found, np.array(labels.categories, object)), kind="stable")


def _near_twins(words: np.ndarray) -> tuple[str, str] | None:
    """Two that differ only in case, width, spacing or a full stop, as slips of typing do."""
    seen: dict[str, str] = {}
    for word in words.tolist():
        loose = " ".join(unicodedata.normalize("NFKC", word).casefold().split()).rstrip(".")
        if seen.setdefault(loose, word) != word:
            return seen[loose], word
    return None
