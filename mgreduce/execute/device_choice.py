"""Whether `device="auto"` sends host data to a GPU. docs/performance.md has the measurements."""

from mgreduce.aggregations.contract import Aggregation

# Below this, starting the threads and the copies costs more than a GPU can save.
LEAST_BYTES = 32 << 20
# With this many cores, the CPU reads its memory faster than the bus can carry it away.
CORES_THAT_BEAT_THE_BUS = 8


def may_choose_gpu(aggregation: Aggregation) -> bool:
    """Files gain from a GPU wherever this holds: the cores are then free to read."""
    return aggregation.settings.device == "auto" and aggregation.may_move


def is_faster_on_gpu(aggregation: Aggregation, nbytes: float, outputs: int, cores: int) -> bool:
    """For data in host memory, where a GPU has been started."""
    keeps_up = aggregation.is_light and outputs == 1 and cores >= CORES_THAT_BEAT_THE_BUS
    return may_choose_gpu(aggregation) and nbytes >= LEAST_BYTES and not keeps_up
