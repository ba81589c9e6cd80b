"""Maps in each format, with the barest way to get their bytes back, which sets the floor.

A period's chunks are compressed once and written many times, so a file takes seconds to make.
"""

import functools
import os
import shutil
import weakref
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.cpu.threads import core_count
from mgreduce.bench.maps import OFFSET, PERIOD, SCALE, Maps

NAME, DIMS = "temperature", ("time", "lat", "lon")
ZARR_STEPS = 4  # 16 MB a chunk, as stores commonly have
DEFLATE_LEVEL = 4  # netCDF's default

# Puts a piece's bytes in its first buffer, which is of their size. The second is for its own use.
Fill = Callable[[np.ndarray, np.ndarray], object]


class StoredMaps(NamedTuple):
    source: Path | np.ndarray
    pieces: Sequence[Fill]
    piece_bytes: int


def in_memory(maps: Maps, _: Path) -> StoredMaps:
    array = np.empty(maps.shape, np.float32)
    _on_all_cores(lambda step: np.copyto(array[step], maps.period[step % PERIOD]), maps.steps)
    pieces = [functools.partial(_copy, each) for each in array]
    return StoredMaps(array, pieces, array[0].nbytes)


def npy(maps: Maps, folder: Path) -> StoredMaps:
    path, period = folder / f"maps-{maps.steps}.npy", maps.period
    header = {"descr": period.dtype.str, "fortran_order": False, "shape": maps.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        starts = range(file.tell(), file.tell() + maps.nbytes, period[0].nbytes)

    def write(step: int) -> None:
        with path.open("r+b") as file:
            file.seek(starts[step])
            file.write(period[step % PERIOD].data)

    _on_all_cores(write, maps.steps)
    reader = _Reader(path)
    return StoredMaps(path, [functools.partial(_plain, reader, at) for at in starts], starts.step)


def zarr_store(maps: Maps, folder: Path) -> StoredMaps:
    import numcodecs
    import zarr

    path, chunks = folder / "maps.zarr", (ZARR_STEPS, *maps.grid)
    array = zarr.create_group(path).create_array(
        NAME, shape=maps.shape, chunks=chunks, dtype="float32", dimension_names=DIMS
    )
    first = min(PERIOD * ZARR_STEPS, maps.steps)
    array[:first] = maps.period[np.arange(first) % PERIOD]
    files = [path / NAME / f"c/{number}/0/0" for number in range(array.nchunks)]

    def repeat(number: int) -> None:
        if number >= PERIOD:
            files[number].parent.mkdir(parents=True)
            shutil.copyfile(files[number % PERIOD], files[number])

    def decode(file: Path, size: int, out: np.ndarray, spare: np.ndarray) -> None:
        codec.decode(_Reader(file).read(0, spare[:size]), out)

    _on_all_cores(repeat, len(files))
    metadata: Any = array.metadata.to_dict()
    codec = numcodecs.get_codec({"id": metadata["codecs"][-1]["name"]})
    pieces = [functools.partial(decode, file, file.stat().st_size) for file in files]
    return StoredMaps(path, pieces, ZARR_STEPS * maps.period[0].nbytes)


def netcdf(maps: Maps, folder: Path, packed: bool = False) -> StoredMaps:
    """A shuffled and deflated chunk for each step."""
    import h5netcdf
    import h5py

    path, period = folder / f"maps{'-packed' * packed}.nc", maps.packed if packed else maps.period
    with h5netcdf.File(path, "w") as file:
        file.dimensions = dict(zip(DIMS, maps.shape, strict=True))
        how = {"compression": "gzip", "compression_opts": DEFLATE_LEVEL, "shuffle": True}
        variable = file.create_variable(NAME, DIMS, period.dtype, chunks=(1, *maps.grid), **how)
        if packed:
            variable.attrs.update(scale_factor=np.float32(SCALE), add_offset=np.float32(OFFSET))
            variable.attrs["missing_value"] = np.int16(-32767)
    planes = period.view(np.uint8).reshape(PERIOD, -1, period.itemsize).transpose(0, 2, 1)
    chunks = _on_all_cores(lambda at: zlib.compress(planes[at].tobytes(), DEFLATE_LEVEL), PERIOD)
    places: list[Any] = []
    with h5py.File(path, "r+") as file:
        stored = file[NAME].id
        for step in range(maps.steps):
            stored.write_direct_chunk((step, 0, 0), chunks[step % PERIOD])
        stored.chunk_iter(places.append)

    def inflate(start: int, size: int, out: np.ndarray, spare: np.ndarray) -> None:
        shuffled = zlib.decompress(reader.read(start, spare[:size]).data, bufsize=out.size)
        for at, plane in enumerate(np.frombuffer(shuffled, np.uint8).reshape(period.itemsize, -1)):
            out[at :: period.itemsize] = plane

    reader = _Reader(path)
    pieces = [functools.partial(inflate, place.byte_offset, place.size) for place in places]
    return StoredMaps(path, pieces, period[0].nbytes)


def parquet(maps: Maps, folder: Path) -> StoredMaps:
    """One column, with a row group for each step."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path, tables = folder / "maps.parquet", [pa.table({NAME: each.ravel()}) for each in maps.period]
    with pq.ParquetWriter(path, tables[0].schema, use_dictionary=False) as writer:
        for step in range(maps.steps):
            writer.write_table(tables[step % PERIOD], row_group_size=len(tables[0]))
    metadata = pq.read_metadata(path)

    def decode(step: int, out: np.ndarray, spare: np.ndarray) -> None:
        with pq.ParquetFile(path, metadata=metadata) as file:
            _copy(file.read_row_group(step, use_threads=False)[NAME].to_numpy(), out, spare)

    pieces = [functools.partial(decode, step) for step in range(maps.steps)]
    return StoredMaps(path, pieces, maps.period[0].nbytes)


def _copy(values: np.ndarray, out: np.ndarray, _: np.ndarray) -> None:
    np.copyto(out, values.reshape(-1).view(np.uint8))


class _Reader:
    """An open file, which threads share."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, start: int, out: np.ndarray) -> np.ndarray:
        if os.preadv(self._descriptor, [out.data], start) < out.size:
            raise OSError(f"{self._path} is shorter than it was written")
        return out


def _plain(reader: _Reader, start: int, out: np.ndarray, _: np.ndarray) -> None:
    reader.read(start, out)


def _on_all_cores(work: Callable[[int], Any], count: int) -> list[Any]:
    with ThreadPoolExecutor(core_count()) as pool:
        return list(pool.map(work, range(count)))
