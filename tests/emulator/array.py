"""An array that passes for CuPy's, and refuses what CuPy refuses."""

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Only what CuPy 14 is known to have. Check its source before adding a name.
_METHODS = "all any astype copy max min ravel reshape squeeze sum swapaxes transpose view"
_ATTRIBUTES = "dtype flags itemsize nbytes ndim shape size strides T real imag item tolist"
_FUNCTIONS = (
    "argsort broadcast_to clip concatenate diff empty_like moveaxis ndim reshape result_type "
    "searchsorted shape sort squeeze stack sum transpose where zeros_like"
)
_SINGLE = "float32", "complex64", "bfloat16"


class EmulatedArray(NDArrayOperatorsMixin):
    """`memory` is for the emulator and for tests. The product must not know of it."""

    __cuda_array_interface__ = None

    def __init__(self, memory):
        dtype = memory.dtype
        if dtype.kind not in "biufcV" or dtype.char in "gG" or not dtype.isnative:
            raise ValueError(f"CuPy has no dtype {dtype}")
        self.memory = memory

    def get(self):
        return np.array(self.memory, order="C")

    def __array__(self, *arguments, **options):
        raise TypeError("CuPy makes no implicit copy to the host")

    def __getattr__(self, name):
        if name in _METHODS.split():
            return lambda *a, **k: _wrapped(getattr(self._as_read(name, *a), name)(*a, **k))
        if name in _ATTRIBUTES.split():
            value = getattr(self.memory, name)
            return EmulatedArray(value) if isinstance(value, np.ndarray) else value
        raise AttributeError(name)

    def _as_read(self, method, *arguments):
        widens = method == "astype" and np.dtype(arguments[0]) != self.dtype
        return _flushed(self.memory) if widens else self.memory

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.memory)

    def __float__(self):
        return float(self.memory)

    def __int__(self):
        return int(self.memory)

    def __getitem__(self, index):
        return _wrapped(self.memory[_unwrapped(index, host=True)])

    def __setitem__(self, index, value):
        self.memory[_unwrapped(index, host=True)] = _unwrapped(value)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if any(hasattr(each, "dask") for each in inputs):
            return NotImplemented
        options = {name: _unwrapped(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _wrapped(getattr(ufunc, method)(*map(_flushed, _unwrapped(inputs)), **options))

    def __array_function__(self, function, types, arguments, options):
        if function.__name__ not in _FUNCTIONS.split():
            return NotImplemented
        arguments = _unwrapped(arguments)
        if function is np.searchsorted:
            arguments = map(_flushed, arguments)
        return _wrapped(function(*arguments, **options))


def _wrapped(value):
    """CuPy has no scalars."""
    return EmulatedArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _unwrapped(value, *, host=False):
    if isinstance(value, tuple | list):
        return type(value)(_unwrapped(each, host=host) for each in value)
    if isinstance(value, np.ndarray) and not host:
        raise TypeError("CuPy makes no implicit copy to the GPU")
    return value.memory if isinstance(value, EmulatedArray) else value


def _flushed(value):
    """CuPy's own kernels read a subnormal float32 as zero."""
    if not isinstance(value, np.ndarray) or value.dtype.name not in _SINGLE:
        return value
    with np.errstate(all="ignore"):
        return np.where(abs(value) < np.finfo(np.float32).smallest_normal, value * 0, value)
