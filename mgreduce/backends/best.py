"""The best elements of each output so far, which stay where they were found."""

from typing import Any, NamedTuple

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import runtime

ABSENT = -1  # the index that fills a row if masks leave too few elements. Its key is the greatest.


class Best(NamedTuple):
    """A row for each output, sorted by the keys of an `Order` and then by index."""

    keys: Any
    indices: Any  # int64, or None if only the values are wanted

    def beside(self, other: "Best") -> "Best":
        """On the other's device."""
        return Best(*(a if a is None else runtime.placed(a, like=other.keys) for a in self))

    def on_host(self) -> "Best":
        return Best(*map(to_host, self))

    def rows(self, which: slice) -> "Best":
        return Best(*(a if a is None else a[which] for a in self))
