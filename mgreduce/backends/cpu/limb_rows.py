"""A table's rows in the operators' own form, which take no memory until they are added to."""

from typing import Any

import numpy as np

from mgreduce.operators.operator import Operator
from mgreduce.operators.partial import Partial

Listed = tuple[np.ndarray, Partial]  # some rows, none of them twice, and their states

SPARSE = 8  # Rows are listed while they are fewer than one in this many.
LONGEST_LIST = 32


class LimbRows:
    def __init__(self, operators: tuple[Operator, ...], rows: int) -> None:
        self._operators, self.rows = operators, rows
        self._all: Partial | None = None
        self._listed: list[Listed] = []  # never changed in place, so tables may share them
        self._is_shared = False  # whether `_all` is another table's too

    @property
    def is_dense(self) -> bool:
        return self._all is not None

    @property
    def nbytes(self) -> int:
        listed = sum(rows.nbytes + part.nbytes for rows, part in self._listed)
        return listed + (0 if self._all is None else self._all.nbytes)

    def copied(self) -> "LimbRows":
        """This one is not changed afterwards."""
        twin = LimbRows(self._operators, self.rows)
        twin._all, twin._listed, twin._is_shared = self._all, [*self._listed], self.is_dense
        return twin

    def grow(self, rows: int) -> None:
        self.rows = rows
        if self._all is not None and rows > (room := self._all.shape[0]):
            larger = self._empty(max(rows, room + room // 2))
            self._all = larger.merged_at(np.arange(room), self._all)

    def add(self, rows: np.ndarray, part: Partial, *, may_keep: bool = False) -> None:
        """`may_keep` promises that nothing will change the arguments."""
        if self._all is not None:
            if self._is_shared:
                every = np.arange(self._all.shape[0])
                self._all, self._is_shared = self._all.take(every, every.shape), False
            self._all = self._all.merged_at(rows, part)
            return
        self._listed.append((rows, part))
        if not may_keep or SPARSE * sum(len(each) for each, _ in self._listed) > self.rows:
            self._all, self._listed = self.added_to(self._empty(self.rows)), []
        elif len(self._listed) > LONGEST_LIST:
            self.compact()

    def compact(self) -> None:
        if len(self._listed) > 1:
            rows = np.unique(np.concatenate([each for each, _ in self._listed]))
            self._listed = [(rows, self.added_to(self._empty(len(rows)), rows))]

    def parts(self) -> list[Listed]:
        """All that it holds."""
        if self._all is None:
            return self._listed
        return [(np.arange(self.rows), self._all.rows(0, self.rows))]

    def in_use(self) -> np.ndarray:
        """A new mask of the rows that have kept any element."""
        used = np.zeros(self.rows, bool)
        for rows, part in self.parts():
            used[rows] |= part.counts > 0
        return used

    def added_to(self, total: Partial, chosen: np.ndarray | None = None) -> Partial:
        """`total` is spent. It has all rows, or the `chosen`: in order, and all that are in use."""
        for rows, part in self.parts():
            if chosen is not None:
                used = np.flatnonzero(part.counts)
                rows, part = chosen.searchsorted(rows[used]), part.take(used, used.shape)
            total = total.merged_at(rows, part)
        return total

    def partial(self) -> Partial:
        if self._all is None:
            return self.added_to(self._empty(self.rows))
        return self._all.rows(0, self.rows)

    def _empty(self, rows: int) -> Partial:
        return Partial.empty(self._operators, (rows,), ())

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_all": self.partial() if self.is_dense else None}
