"""What the user asked of a run."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from distributed import Client

KIB, MIB, GIB = 2**10, 2**20, 2**30
DTYPES = ("float32", "float64")


class BenchOptions(NamedTuple):
    device: str  # "cpu" or "cuda"
    size: int | None = None  # of the data, in bytes; each suite has a default
    quick: bool = False
    workers: int | None = None  # of a local cluster
    client: "Client | None" = None  # of a running one
    security: bool = True  # of a local one
    seed: int | None = None  # of the sweep's cases
    cases: int | None = None  # how many it draws
    only: tuple[int, ...] = ()  # the numbers of those to run, in place of them all

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def dtypes(self) -> tuple[str, ...]:
        return DTYPES[:1] if self.quick else DTYPES


def in_bytes(size: float) -> str:
    """Such as "4 GiB"."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
