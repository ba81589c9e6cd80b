"""A file on a server, read by offset with few round trips one after another.

fsspec's own file objects read far ahead, and those in memory share one position.
"""

import bisect
import dataclasses
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from mgreduce.files import remote
from mgreduce.files.ranges import Reach, runs

Span = tuple[int, int]  # A start and a stop.

_SMALL = 1 << 18  # Bytes. Such reads are kept, since libraries come back to their headers.
_MOST_RECENT = 64
_MOST_AHEAD = 1 << 25
_MOST_PREFETCHED = 1 << 28


@dataclasses.dataclass(frozen=True)
class RemoteBytes:
    url: str = dataclasses.field(repr=False)
    length: int
    reach: Reach

    def size(self) -> int:
        return self.length

    def read_into(self, offset: int, buffer: Any) -> int:
        """A long read is made in parts, all at once."""
        stop = min(offset + len(buffer), self.length)

        def read(start: int) -> int:
            end = min(start + self.reach.most, stop)
            if len(data := remote.read(self.url, start, end)) != end - start:
                raise ValueError(f"the server sent {len(data):,} bytes, not {end - start:,}")
            buffer[start - offset : end - offset] = data
            return len(data)

        return sum(self.reach.map(read, range(offset, stop, self.reach.most)))


class HeldBytes:
    """For a library, which asks for one thing at a time: holds what it is likely to want next."""

    def __init__(self, file: RemoteBytes) -> None:
        self._file = file
        self._prefetched: list[tuple[int, memoryview]] = []  # In order.
        self._recent: deque[tuple[int, memoryview]] = deque(maxlen=_MOST_RECENT)
        self._streak: Span = (0, 0)  # What the last requests fetched, each where the other ended.

    def size(self) -> int:
        return self._file.length

    def prefetch(self, spans: Iterable[Span]) -> None:
        """Fetch these all at once, as far as there is room. They replace those fetched before."""
        wanted, room = [], _MOST_PREFETCHED
        for run in runs(spans, self._file.reach):
            if (length := min(run[-1][1] - run[0][0], room)) > 0:
                wanted.append((run[0][0], length))
                room -= length
        self._prefetched = self._file.reach.map(lambda part: self._fetched(*part), wanted)

    def read_into(self, offset: int, buffer: Any) -> int:
        if not (data := self._held(offset)):
            first = self._streak[0] if offset == self._streak[1] else offset
            length = max(len(buffer), min((offset - first) // 4, _MOST_AHEAD))
            self._streak = first, offset + length
            if length == len(buffer) > _SMALL:
                return self._file.read_into(offset, buffer)
            _, data = fetched = self._fetched(offset, length)
            if length > _SMALL:  # A stream does not go back.
                self._recent.clear()
            self._recent.append(fetched)
        count = min(len(data), len(buffer))
        buffer[:count] = data[:count]
        return count

    def _held(self, offset: int) -> memoryview | None:
        after = bisect.bisect(self._prefetched, offset, key=lambda held: held[0])
        for start, data in (*self._prefetched[after - 1 : after], *self._recent):
            if start <= offset < start + len(data):
                return data[offset - start :]
        return None

    def _fetched(self, offset: int, length: int) -> tuple[int, memoryview]:
        data = np.empty(length, np.uint8).data
        return offset, data[: self._file.read_into(offset, data)]
