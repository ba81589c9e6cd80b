"""An array on a GPU straight to finished values, with no table in between.

One output gets a full accumulator. Many get a window each, and the few that outgrow theirs are
done again with full accumulators.
"""

from collections.abc import Sequence
from typing import Any

from mgreduce.backends.cuda import many_outputs, one_output, runtime
from mgreduce.backends.cuda.layout import PACK_BYTES
from mgreduce.backends.cuda.outputs import Results
from mgreduce.backends.cuda.views import View, view_of
from mgreduce.backends.piece import Piece
from mgreduce.operators.finalize import may_complain
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Request

# From this size a kernel outlasts the host's work on a call, so not waiting is worth a launch more.
LONG_BYTES = 1 << 29


class Prepared:
    """Reduces a piece that is on the GPU and not empty, or any array with the same `signature`."""

    def __init__(
        self, piece: Piece, request: Request, strategy: str, initials: Sequence[Partial | None]
    ) -> None:
        self._gpu = gpu = runtime.current()
        self._request, self._strategy, self._shape = request, strategy, piece.output_shape
        self._view, self._initials = view_of(gpu, piece, request)._replace(piece=None), initials
        self._long = piece.elements * self._view.outputs * request.element.itemsize >= LONG_BYTES
        certain = not request.skipna and piece.where is None and piece.groups is None
        self._wait = may_complain(request, piece.elements if certain else 0)
        # Whether it is enough to see that some of the elements are kept.
        self._glance = self._wait and self._long and not may_complain(request, piece.elements)
        self._total_bytes = 8 * one_output.total_words(request)

    def __call__(self, data: Any) -> tuple[list[Any], int]:
        """Values and status flags. It waits for the GPU only where it must, or that is quicker."""
        gpu, view = self._gpu, self._view
        with gpu.device_of(data):
            view = View(view.geometry, gpu.address(data), *view[2:])
            return self._one(view) if view.outputs == 1 else self._many(view)

    def _one(self, view: View) -> tuple[list[Any], int]:
        gpu, request, wait, size = self._gpu, self._request, self._wait, self._total_bytes
        kept = one_output.count_first_step(gpu, view, request) if self._glance else None
        try:
            total = gpu.allocate(size + 8, zeroed=size + 8)  # with the status after it
            # First, so that the GPU is busy while the host does the rest.
            one_output.add(gpu, view, request, self._strategy, total.address)
            results = Results(gpu, request, self._shape, self._initials)
            one_output.finish(
                gpu, view, request, total.address, results.struct, total.address + size
            )
        finally:
            if kept:
                wait = may_complain(request, kept.first_word())
        return results.values, int(gpu.read(total.address + size, 1)[0]) if wait else 0

    def _many(self, view: View) -> tuple[list[Any], int]:
        gpu, request = self._gpu, self._request
        results = Results(gpu, request, self._shape, self._initials)
        # Having waited, it need not compile and launch redo.cu in vain.
        wait = self._wait or (request.accumulators > 0 and not self._long)
        return results.values, many_outputs.finish(gpu, view, request, results.struct, wait=wait)


def signature(data: Any) -> tuple[Any, ...]:
    """All that a `Prepared` assumes of an array on the GPU."""
    gpu = runtime.current()
    return gpu, data.dtype, data.shape, data.strides, gpu.address(data) % PACK_BYTES
