"""An array in a file as a variable: the part that all binary formats share."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.tokenize import tokenize

from mgreduce.backends.arrays import sendable
from mgreduce.backends.cuda.streaming import Unpack
from mgreduce.backends.piece import Allocate, new_bytes
from mgreduce.execute.reads import Readable, lazy_array
from mgreduce.files.buffers import moved
from mgreduce.files.chunking import MAX_CHUNKS, Chunking, Storage, chunk_count, plan
from mgreduce.files.decoding import PACKING_ATTRS, Decoding, are_dates, decoding_for
from mgreduce.files.errors import FileError, reading
from mgreduce.files.model import Variable, unreadable
from mgreduce.files.source import Source
from mgreduce.files.unpacking import travels_packed, unpacked

Box = tuple[slice, ...]  # One slice for each axis, within bounds, not empty, and with no step.
# Gives a box's values. It calls `allocate` at most once, and only for the array that it returns.
ReadBox = Callable[[Box, Allocate], np.ndarray]

# Readers fill new memory for each chunk. Below 32 MiB, malloc reuses the last chunk's pages: for
# Zarr 2.1 GiB/s against 0.85, and for .npy 1.8 against 1.2.
_BEST_BYTES = 30 << 20
_MOST_INLINED = 1 << 14  # Bytes of a snapshot in each task. A larger one is sent once to a worker.


class Snapshot(NamedTuple):
    """The versions of an array's own files, where it has more than its source."""

    token: str = ""
    nbytes: int = 0  # What they add to the array's `read`.


@dataclasses.dataclass(frozen=True)
class Stored:
    """An array as the file has it. `read` must be picklable and hold no data.

    It is called within `source.unchanged()`, and only after `snapshot`.
    """

    source: Source
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    read: ReadBox
    storage: Storage
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    masks: bool = False  # Whether `read` gives masked arrays.
    snapshot: Callable[[], Snapshot] = Snapshot  # Taken only of an array that is wanted.


def variables_of(stored: Stored, missing: Sequence[Any]) -> Iterator[Variable]:
    """One variable, or one for each field of a compound type."""
    if stored.dtype.names:
        for field in stored.dtype.names:
            yield from variables_of(_field_of(stored, field), missing)
    elif reason := _why_not_reducible(stored.dtype):
        # Text cannot be reduced, but it may label the results.
        as_is = functools.partial(_lazy_array, stored, Decoding(stored.dtype, stored.dtype))
        yield dataclasses.replace(
            unreadable(stored.source.name, stored.name, reason),
            dims=stored.dims,
            shape=stored.shape,
            dtype=stored.dtype,
            build=as_is if reason == "text" else None,
            text=as_is if reason == "text" else None,
        )
    elif any(np.size(stored.attrs.get(key, 0)) != 1 for key in ("scale_factor", "add_offset")):
        yield unreadable(stored.source.name, stored.name, "not one scale or offset, but a list")
    else:
        where = f"{stored.source.name}: {stored.name!r}"
        try:
            decoding = decoding_for(stored.dtype, stored.attrs, missing, where)
        except ValueError as error:  # Kept for later: the user may not want this variable.
            yield Variable(stored.name, stored.dims, stored.shape, problem=f"{where}: {error}")
            return
        yield Variable(
            stored.name,
            stored.dims,
            stored.shape,
            decoding.dtype,
            {key: value for key, value in stored.attrs.items() if key not in PACKING_ATTRS},
            functools.partial(_lazy_array, stored, decoding),
            skip="times" if stored.dtype.kind in "mM" or are_dates(stored.attrs) else None,
        )


def _why_not_reducible(dtype: np.dtype) -> str | None:
    metadata: Any = dtype.metadata or {}  # Where h5py marks its strings.
    if dtype.kind in "SUT" or metadata.get("vlen") in (str, bytes):
        return "text"
    if dtype.kind not in "biufcmM":
        return "not numbers"
    if dtype.itemsize > (16 if dtype.kind == "c" else 8):
        return f"{dtype.name} is not supported"
    return None


def _field_of(stored: Stored, field: str) -> Stored:
    dtype = stored.dtype[field]
    extra = tuple(f"{field}_dim_{axis}" for axis in range(dtype.ndim))
    block = stored.storage.block or (1,) * len(stored.shape)
    itemsize = max(1, stored.storage.itemsize * dtype.base.itemsize // max(1, dtype.itemsize))
    return dataclasses.replace(
        stored,
        name=f"{stored.name}.{field}" if stored.name else field,
        dims=stored.dims + extra,
        shape=stored.shape + dtype.shape,
        dtype=dtype.base,
        read=functools.partial(_read_field, stored.read, len(stored.shape), field),
        storage=dataclasses.replace(stored.storage, itemsize=itemsize, block=block + dtype.shape),
        attrs={},
    )


def _read_field(read: ReadBox, ndim: int, field: str, box: Box, allocate: Allocate) -> np.ndarray:
    within: Any = (..., *box[ndim:])
    values = read(box[:ndim], new_bytes)[field][within]
    return values if np.ma.isMaskedArray(values) else moved(values, allocate)


def _lazy_array(stored: Stored, decoding: Decoding, chunking: Chunking) -> da.Array:
    best_bytes = None if stored.source.is_url else _BEST_BYTES
    storage = dataclasses.replace(stored.storage, best_bytes=best_bytes)
    chunks = plan(chunking, stored.dims, stored.shape, storage)
    if chunk_count(stored.shape, chunks) > MAX_CHUNKS:
        raise FileError(
            f"{stored.source.name}: {stored.name!r} claims the shape {stored.shape}, which makes "
            f"more than {MAX_CHUNKS:,} chunks; if that is true, pass larger --chunks"
        )
    if not chunking.is_size:
        chunks = chunking.lengths(stored.dims)
    with reading(stored.source.name, repr(stored.name)):
        snapshot = stored.snapshot()
    reader = _Reader(dataclasses.replace(stored, attrs={}), decoding)
    token, meta = tokenize(reader, snapshot.token, chunks), reader.empty((0,) * reader.ndim)
    return lazy_array(reader, chunks, token, meta, inline=snapshot.nbytes <= _MOST_INLINED)


class _Reader(Readable):
    """Dask may fold the user's own slices into the read."""

    def __init__(self, stored: Stored, decoding: Decoding) -> None:
        self._stored, self._decoding = stored, decoding
        self.shape, self.dtype = stored.shape, decoding.dtype

    def __dask_tokenize__(self) -> str:
        stored = self._stored
        return repr((stored.source, stored.name, stored.shape, self._decoding))

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        array = np.zeros(shape, self.dtype)
        masks = (self._stored.masks and self.dtype.kind not in "fc") or self._decoding.masks
        return sendable(np.ma.masked_array(array)) if masks else array

    def read(self, key: Any, allocate: Allocate = new_bytes) -> np.ndarray:
        box, within = _split_key(key if isinstance(key, tuple) else (key,), self.shape)
        lengths = tuple(side.stop - side.start for side in box)
        if 0 in lengths:
            return self.empty(lengths)[within]
        source, decoding = self._stored.source, self._decoding
        is_unpacked_anew = decoding.dtype.kind in "iu" and decoding.scale is not None
        has_steps = any(getattr(index, "step", 1) != 1 for index in within)
        if decoding.dtype != decoding.stored or is_unpacked_anew or has_steps:
            allocate = new_bytes  # What is read is not what is returned.
        with reading(source.name, repr(self._stored.name)), source.unchanged():
            return sendable(decoding(self._stored.read(box, allocate))[within])

    def packed(self) -> tuple[Readable, Unpack] | None:
        stored = self._stored
        if stored.masks or not travels_packed(self._decoding):
            return None
        as_stored = _Reader(stored, Decoding(stored.dtype, stored.dtype))
        return as_stored, functools.partial(unpacked, self._decoding)


def _split_key(key: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Box, tuple[Any, ...]]:
    """The box that holds all that `key` selects, and the key that selects it from that box."""
    box: list[slice] = []
    within: list[Any] = []
    for index in key + (slice(None),) * (len(shape) - sum(k is not None for k in key)):
        if index is None:
            within.append(None)
            continue
        chosen = range(shape[len(box)])[index]
        ends = [chosen] if isinstance(chosen, int) else [*chosen[:1], *chosen[-1:]]
        box.append(slice(min(ends, default=0), max(ends, default=-1) + 1))
        within.append(0 if isinstance(chosen, int) else slice(None, None, chosen.step))
    return tuple(box), (*within, ...)
