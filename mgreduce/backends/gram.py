"""A Gram matrix that stays where it is added to."""

from typing import Any

import numpy as np

from mgreduce.arithmetic.formats import format_of
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cpu.threads import in_threads, repaid
from mgreduce.backends.cuda import gram as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.settings import Device
from mgreduce.operators import gram as host
from mgreduce.operators.gram import Ranges

_LIMB, _RESULT = np.dtype(np.int64), np.dtype(np.float64)
ROUNDING_WORK = 256  # An entry takes as long to round as this many numbers do to add.


class Gram:
    """Exact sums, laid out as in operators/gram.py. It is pickled from the host."""

    def __init__(self, ranges: Ranges, device: Device) -> None:
        """All zeros. Its GPU is the current one, here and in `merge` and `rounded`."""
        self.ranges, (self.layout, size) = ranges, ranges.layout()
        self.limbs: Any = (np.zeros if device is None else runtime.current().zeros)((size,), _LIMB)
        self._suits_gpu = device is not None

    @property
    def device(self) -> Device:
        """One that was sent from a GPU goes on to another, if there is one here."""
        if self._suits_gpu and (on_gpu(self.limbs) or runtime.available()):
            return runtime.current().device(self.limbs)
        return None

    @property
    def nbytes(self) -> int:
        return self.limbs.nbytes

    def settle(self) -> None:
        pass

    def widen(self, ranges: Ranges) -> None:
        """Make room for values in these ranges too."""
        union = self.ranges.union(ranges)
        if not all(map(np.array_equal, union, self.ranges)):
            wider = Gram(union, self.device)
            if not self._is_empty:
                wider._add(self)
            vars(self).update(vars(wider))

    def merge(self, other: "Gram") -> None:
        self.widen(other.ranges)
        self._add(other)

    def absorb(self, other: "Gram") -> None:
        """As `merge`, for one on the same device that is of no further use."""
        if self._is_empty:
            vars(self).update(vars(other))
        else:
            self.merge(other)

    def rounded(self, ddof: float, correlates: bool, threads: int) -> tuple[Any, int]:
        """The covariances or correlations, on its device, and their status flags."""
        if self.device is not None:
            return cuda.rounded(runtime.current().upload(self.limbs), self.layout, ddof, correlates)
        bits = np.empty((len(self.layout) - 1,) * 2, np.uint64)
        threads = repaid(threads, bits.size * ROUNDING_WORK)
        asked = self.limbs, self.layout, format_of(_RESULT), ddof, correlates
        flags = in_threads(
            lambda first: host.round_rows(*asked, first, threads, bits), range(threads), threads
        )
        return bits.view(_RESULT), int(np.bitwise_or.reduce(flags))

    @property
    def _is_empty(self) -> bool:
        return not self.layout[-1, host.LENGTH]

    def _add(self, other: "Gram") -> None:
        merge = cuda.merge if on_gpu(self.limbs) else host.merge
        merge(self.limbs, self.layout, runtime.placed(other.limbs, like=self.limbs), other.layout)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"limbs": to_host(self.limbs)}
