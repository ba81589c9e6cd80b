"""Counters that stay where they are added to."""

from typing import Any

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import runtime
from mgreduce.backends.settings import Device


class Counts:
    """An array of int64, on the host or on a GPU. It is pickled from the host."""

    def __init__(self, size: int, device: Device) -> None:
        zeros = np.zeros if device is None else runtime.current().zeros
        self.values: Any = zeros((size,), np.dtype(np.int64))

    @property
    def device(self) -> Device:
        return runtime.gpu_of(self.values)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def merge(self, other: "Counts") -> None:
        self.values += runtime.placed(other.values, like=self.values)

    def settle(self) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {"values": to_host(self.values)}
