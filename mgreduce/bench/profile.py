"""What a profiler's measurements of a call mean."""

from collections.abc import Sequence
from typing import Any

from mgreduce.bench.nsight import KernelMetrics

SECTOR_BYTES = 32

# A kernel is too small to judge if it loads less than either: this many bytes, or this share of
# the input. Its time is then that of a launch and of a few trips to memory.
SMALL_BYTES, SMALL_SHARE = 1 << 20, 0.01

# The least share of each sector that must be used. Wholly scattered 16-byte loads still use half.
COALESCED, PARTLY_COALESCED = 0.9, 0.6


def explain(launches: Sequence[KernelMetrics], nbytes: int) -> dict[str, Any]:
    """For a call on `nbytes` of input. A figure that cannot be known is None."""
    times = [each.nanoseconds for each in launches]
    moved = [_product(each.dram_bytes_per_second, each.nanoseconds) for each in launches]
    return {
        "input_bytes": nbytes,
        "microseconds": _ratio(_total(times), 1e3),
        "input_gb_per_second": _ratio(nbytes, _total(times)),
        "dram_bytes_per_input_byte": _ratio(_total(moved), 1e9 * nbytes),
        "dram_peak_gb_per_second": _ratio(_peak(launches), 1e9),
        "kernels": [_kernel(each, nbytes) for each in launches],
    }


def _peak(launches: Sequence[KernelMetrics]) -> float | None:
    """In bytes a second. Percentages come with two decimals, so a small one says too little."""
    busiest = max(launches, key=lambda each: each.dram_percent or 0)
    percent = busiest.dram_percent or 0
    return _ratio(busiest.dram_bytes_per_second, percent / 100) if percent >= 1 else None


def _kernel(launch: KernelMetrics, nbytes: int) -> dict[str, Any]:
    coalescing, reason = _verdict(launch, nbytes)
    return {
        "name": launch.kernel,
        "microseconds": _ratio(launch.nanoseconds, 1e3),
        "dram_gb_per_second": _ratio(launch.dram_bytes_per_second, 1e9),
        "dram_percent_of_peak": launch.dram_percent,
        "sectors_per_request": _ratio(launch.sectors, launch.requests),
        "bytes_used_per_sector": launch.bytes_per_sector if launch.requests else None,
        "occupancy_percent": launch.occupancy_percent,
        "occupancy_limit_percent": launch.occupancy_limit_percent,
        "registers": None if launch.registers is None else int(launch.registers),
        "coalescing": coalescing,
        "reason": reason,
    }


def _verdict(launch: KernelMetrics, nbytes: int) -> tuple[str, str]:
    """By the bytes used, since the best count of sectors in a request depends on a load's width."""
    sectors, used = launch.sectors, launch.bytes_per_sector
    if sectors is not None and sectors * SECTOR_BYTES < max(SMALL_BYTES, SMALL_SHARE * nbytes):
        loaded = f"{sectors * SECTOR_BYTES:,.0f} bytes"
        return "too small to judge", f"It loads only {loaded}, so the pattern hardly matters."
    if not (sectors and used and launch.requests):
        return "unknown", "The profiler did not measure its loads."
    touched, share = sectors / launch.requests, used / SECTOR_BYTES
    needed = max(touched * share, 1)  # threads that all load one value still need a sector
    reason = (
        f"A warp's load touches {touched:.1f} sectors where {needed:.1f} would do, "
        f"and uses {share:.0%} of their bytes."
    )
    if needed / touched >= COALESCED:
        return "coalesced", reason
    return "partly coalesced" if needed / touched >= PARTLY_COALESCED else "not coalesced", reason


def _ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a is not None and b else None


def _product(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a * b


def _total(values: Sequence[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values))
