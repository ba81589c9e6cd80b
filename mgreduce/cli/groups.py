"""Finding the groups: one pass over the labels, which may be larger than memory."""

import dataclasses
import functools
import unicodedata
from typing import Any

import dask
import dask.array as da
import numpy as np

from mgreduce.backends.labels import codes_of, distinct
from mgreduce.cli.connect import Session
from mgreduce.files.chunking import Chunking
from mgreduce.files.model import Variable
from mgreduce.files.results import Coordinate
from mgreduce.graph.plan import FAN_IN

MOST_GROUPS = 10_000_000

Tally = tuple[np.ndarray, np.ndarray]  # Distinct labels in order, and how often each occurs.


@dataclasses.dataclass(frozen=True)
class Groups:
    labels: Variable
    found: np.ndarray
    sizes: np.ndarray
    codes: da.Array  # Each label's place among those found; their number, if it is missing.

    @classmethod
    def of(cls, labels: Variable, chunks: str | None, session: Session) -> "Groups":
        array = labels.array(Chunking(chunks))
        parts = [dask.delayed(_tally)(block) for block in array.to_delayed().flat]
        while len(parts) > 1:
            some = (parts[at : at + FAN_IN] for at in range(0, len(parts), FAN_IN))
            parts = [dask.delayed(_merge)(few) for few in some]
        found, sizes = session.compute(parts[0], progress=True)
        if not len(found):
            raise ValueError(f"{labels.name}: every label is missing, so there are no groups")
        _check_count(found)
        if labels.categories:
            order = np.argsort(codes_of(found, np.array(labels.categories, object)), kind="stable")
            found, sizes = found[order], sizes[order]
        meta = np.zeros((0,) * array.ndim, np.min_scalar_type(len(found)))
        codes = array.map_blocks(functools.partial(_codes, found, meta.dtype), meta=meta)
        return cls(labels, found, sizes, codes)

    @property
    def notes(self) -> list[str]:
        absent = self.codes.size - int(self.sizes.sum())
        notes = [f"{absent:,} of {self.codes.size:,} labels are missing, and their values left out"]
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


def _near_twins(words: np.ndarray) -> tuple[str, str] | None:
    """Two that differ only in case, width, spacing or a full stop, as slips of typing do."""
    seen: dict[str, str] = {}
    for word in words.tolist():
        loose = " ".join(unicodedata.normalize("NFKC", word).casefold().split()).rstrip(".")
        if seen.setdefault(loose, word) != word:
            return seen[loose], word
    return None


def _tally(chunk: np.ndarray) -> Tally:
    found = distinct(chunk.ravel())
    return found, np.bincount(codes_of(chunk.ravel(), found), minlength=len(found))[: len(found)]


def _merge(parts: list[Tally]) -> Tally:
    labels, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    found = distinct(labels)
    _check_count(found)
    sizes = np.zeros(len(found), np.int64)
    np.add.at(sizes, codes_of(labels, found), counts)
    return found, sizes


def _check_count(found: np.ndarray) -> None:
    if len(found) > MOST_GROUPS:
        raise ValueError(f"--by makes more than the limit of {MOST_GROUPS:,} groups")


def _codes(found: np.ndarray, dtype: Any, chunk: np.ndarray) -> np.ndarray:
    return codes_of(chunk.ravel(), found).astype(dtype).reshape(chunk.shape)
