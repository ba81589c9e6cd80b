"""Chunks with many outputs and few elements for each, such as single time steps of a large map.

Such a chunk is smaller than its partial, and making and merging partials would be all the work.
"""

import math
from typing import Any

from mgreduce.graph.tasks import Tasks

# With fewer outputs than this, a partial costs less than a task.
MANY_OUTPUTS = 1 << 13
JOINED_BYTES = 32 << 20


def partial_bytes(array: Any, tasks: Tasks) -> int:
    """About the size of the greatest partial. An axis of unknown size counts as one output."""
    return 8 * tasks.request.words * max(_outputs(array, tasks), 1)


def thickened(array: Any, tasks: Tasks, groups: int = 1) -> Any:
    """The array with neighbouring chunks joined, for as long as they are smaller than a partial."""
    irregular = math.isnan(array.size) or any(0 in sizes for sizes in array.chunks)
    if irregular or _outputs(array, tasks) < MANY_OUTPUTS:
        return array
    most = 8 * tasks.request.words // array.dtype.itemsize
    if groups > 1:  # Each group in a chunk has a partial of its own.
        step_bytes = _outputs(array, tasks) * array.dtype.itemsize
        most = max(most, min(most * groups, JOINED_BYTES // step_bytes))
    chunks = list(array.chunks)
    for axis in reversed(tasks.axes):
        others = math.prod(max(chunks[other]) for other in tasks.axes if other != axis)
        chunks[axis] = _grouped(chunks[axis], most // others)
    if tuple(chunks) == array.chunks:
        return array
    return tasks.checked(array).rechunk(tuple(chunks), method="tasks")


def _outputs(array: Any, tasks: Tasks) -> int:
    kept = [sizes for axis, sizes in enumerate(array.chunks) if axis not in tasks.axes]
    return math.prod(max(sizes) for sizes in kept if not math.isnan(sum(sizes)))


def _grouped(sizes: tuple[int, ...], most: int) -> tuple[int, ...]:
    groups = [sizes[0]]
    for size in sizes[1:]:
        if groups[-1] + size <= most:
            groups[-1] += size
        else:
            groups.append(size)
    return tuple(groups)
