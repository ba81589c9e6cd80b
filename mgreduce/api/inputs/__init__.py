"""The one way in for values: from what a caller passes to a NumPy, CuPy or Dask array."""

from mgreduce.api.inputs.convert import as_array
from mgreduce.api.inputs.entry import takes_values
from mgreduce.api.inputs.kinds import holds_gpu_data, is_lazy, is_masked, unboxed

__all__ = ["as_array", "holds_gpu_data", "is_lazy", "is_masked", "takes_values", "unboxed"]
