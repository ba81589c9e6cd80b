"""How and where to compute."""

from typing import Any, NamedTuple

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime

Device = int | None  # a GPU's number, or None for the host


class Settings(NamedTuple):
    """Where and how to compute. None of these changes the answer."""

    device: str = "auto"
    strategy: str = "auto"
    threads: int = 1

    def uses_gpu(self, data: Any) -> bool:
        return self.device == "cuda" or (self.device == "auto" and on_gpu(data))

    def device_for(self, data: Any) -> Device:
        """Where this data is worked on. Raises RuntimeError for a GPU that is not there."""
        return runtime.current().device(data) if self.uses_gpu(data) else None
