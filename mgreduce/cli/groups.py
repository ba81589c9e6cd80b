"""The groups of `--by`, and what the user is told of them."""

import dataclasses
import unicodedata

import dask.array as da
import numpy as np

from mgreduce.api.labels import coded, tally
from mgreduce.backends.labels import codes_of
from mgreduce.cli.connect import Session
from mgreduce.files.chunking import Chunking
from mgreduce.files.model import Variable
from mgreduce.files.results import Coordinate

MOST_GROUPS = 10_000_000


@dataclasses.dataclass(frozen=True)
class FoundGroups:
    labels: Variable
    found: np.ndarray
    sizes: np.ndarray
    total: int  # How many labels there are, with the missing ones.
    # Each label's place among those found; their number, if it is missing. A state has none.
    codes: da.Array | None = None

    @classmethod
    def of(cls, labels: Variable, chunks: str | None, session: Session) -> "FoundGroups":
        array = labels.array(Chunking(chunks))
        found, sizes = session.compute(tally(array, MOST_GROUPS))
        order = order_of(labels, found)
        return cls(labels, found[order], sizes[order], array.size, coded(array, found[order]))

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
