"""An array that passes for CuPy's, and refuses what CuPy refuses."""

import functools

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.emulator import devices

# Only what CuPy 14 is known to have. Check its source before adding a name.
_METHODS = (
    "all any astype clip cumsum max min ravel reshape squeeze sum swapaxes take transpose view"
)
_ATTRIBUTES = "dtype flags itemsize nbytes ndim shape size strides T real imag"
_FUNCTIONS = (
    "argsort broadcast_to clip concatenate diff empty_like flatnonzero moveaxis ndim reshape "
    "result_type searchsorted shape sort squeeze stack sum transpose where zeros_like"
)
_SINGLE = "float32", "complex64", "bfloat16"


class EmulatedArray(NDArrayOperatorsMixin):
    """`memory` is for the emulator and for tests. The product must not know of it.

    Its GPU must be current for all but a view or `copy`. CuPy itself would read it from another
    GPU, with no event, wherever the two are peers.
    """

    __cuda_array_interface__ = None

    def __init__(self, memory, allocation=None):
        dtype = memory.dtype
        if dtype.kind not in "biufcV" or dtype.char in "gG" or not dtype.isnative:
            raise ValueError(f"CuPy has no dtype {dtype}")
        self.memory, self._allocation = memory, allocation or devices.Memory(memory)

    @property
    def device(self):
        return devices.Device(self._allocation.device)

    @property
    def data(self):
        return self._allocation.pointer(self.memory)

    def get(self):
        """CuPy copies on the current GPU's stream, whichever GPU the array is on."""
        devices.submit(reads=[self._allocation])
        devices.get_current_stream().synchronize()
        return np.array(self.memory, order="C")

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        devices.submit(writes=[self._allocation])
        self.memory[...] = values

    def copy(self, order="C"):
        """Onto the current GPU. CuPy queues that on the current stream, with no event."""
        flags = self.flags
        if self.device.id != devices.get_device() and not (
            flags.c_contiguous or flags.f_contiguous
        ):
            raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
        devices.submit(peers=[self._allocation])
        return EmulatedArray(self.memory.copy(order))

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __reduce__(self):
        return EmulatedArray, (self.memory,)

    def __array__(self, *arguments, **options):
        raise TypeError("CuPy makes no implicit copy to the host")

    def __getattr__(self, name):
        if name in _METHODS.split():
            return functools.partial(self._call, name)
        if name in _ATTRIBUTES.split():
            return _wrapped(getattr(self.memory, name), self)
        raise AttributeError(name)

    def _call(self, method, *arguments, **options):
        widens = method == "astype" and np.dtype(arguments[0]) != self.dtype
        values = _flushed(self.memory) if widens else self.memory
        found = getattr(values, method)(*_unwrapped(arguments), **options)
        return _wrapped(found, self, arguments)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __getitem__(self, index):
        return _wrapped(self.memory[_unwrapped(index, host=True)], self, index)

    def __setitem__(self, index, value):
        devices.submit(reads=_allocations([index, value]), writes=[self._allocation])
        self.memory[_unwrapped(index, host=True)] = _unwrapped(value)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if any(hasattr(each, "dask") for each in inputs):
            return NotImplemented
        out = options.get("out", ())
        devices.submit(reads=_allocations([inputs, *options.values()]), writes=_allocations(out))
        options = {name: _unwrapped(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            found = getattr(ufunc, method)(*map(_flushed, _unwrapped(inputs)), **options)
        return _wrapped(found, *out)

    def __array_function__(self, function, types, arguments, options):
        if function.__name__ not in _FUNCTIONS.split():
            return NotImplemented
        plain = _unwrapped(arguments)
        if function is np.searchsorted:
            plain = map(_flushed, plain)
        read = () if function in (np.empty_like, np.zeros_like) else arguments
        return _wrapped(function(*plain, **options), *read)


def _wrapped(value, first=None, *others):
    """A view of `first`, or else what a kernel made from the operands. CuPy has no scalars."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if isinstance(first, EmulatedArray):
        is_empty_view = not value.size and value.base is not None
        if is_empty_view or np.may_share_memory(value, first.memory):
            return EmulatedArray(value, first._allocation)
    devices.submit(reads=_allocations([first, others]))
    return EmulatedArray(np.asarray(value))


def _allocations(value):
    if isinstance(value, tuple | list):
        return [allocation for each in value for allocation in _allocations(each)]
    return [value._allocation] if isinstance(value, EmulatedArray) else []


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
