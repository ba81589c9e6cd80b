"""An accumulator's groups: their labels and their sizes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.accumulators.labels import comparable, storable
from mgreduce.aggregations.groups import check_count
from mgreduce.api.labels import as_groups
from mgreduce.backends.labels import codes_of, distinct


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
        ours, theirs = comparable(self.labels, other.labels)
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
