"""Parquet: each column is a variable, read a few row groups at a time."""

import bisect
import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mgreduce.backends.ahead import check_wanted
from mgreduce.backends.piece import Allocate, new_bytes
from mgreduce.files.arrow import to_numpy, to_words
from mgreduce.files.buffers import moved, new_array
from mgreduce.files.chunking import Storage
from mgreduce.files.dates import TIME_ZONE
from mgreduce.files.errors import FileError
from mgreduce.files.model import ROWS, Dataset, Options, Variable, unreadable
from mgreduce.files.partitions import Partition, partitions_in
from mgreduce.files.remote_bytes import Span
from mgreduce.files.source import Source
from mgreduce.files.stored import Box, Stored, variables_of

_BATCH_ROWS = 1 << 18
_BUFFER = 1 << 20
_MAX_WHOLE_GROUP = 1 << 26  # Rows. A larger row group is read in parts, to bound memory.
_INT64_DIGITS = 18
_WORDS = np.dtype(object, metadata={"vlen": str})  # Strings, marked as h5py marks them.
_WORD_BYTES = 64  # A guess, for a string that occurs once.
_MOST_MICROSECONDS = (2**63 - 1) // 1000 - 1  # That can also be counted in nanoseconds.


def read(source: Source, options: Options) -> Dataset:
    metadata = _footer(source)
    schema = metadata.schema.to_arrow_schema()
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    statistics = _statistics(metadata)
    variables = {each.key: _partition(source, each, options) for each in partitions_in(source.name)}
    for path, field in _leaves(schema, ()):
        for variable in _variables(source, path, field, statistics[".".join(path)], options):
            if variable.name in index:
                variable = dataclasses.replace(variable, skip="index")
            variables[variable.name] = variable
    return Dataset(source.name, variables, frozenset([ROWS]))


@functools.lru_cache(maxsize=16)
def _footer(source: Source) -> pq.FileMetaData:
    with source.unchanged(), source.open() as handle:  # Checked before it is kept.
        return pq.read_metadata(handle)


@functools.lru_cache(maxsize=16)
def _int96_columns(source: Source) -> frozenset[str]:
    schema = _footer(source).schema
    columns = map(schema.column, range(len(schema)))
    return frozenset(column.path for column in columns if column.physical_type == "INT96")


@functools.lru_cache(maxsize=16)
def _edges(source: Source) -> list[int]:
    """The first row of each row group, and then the number of rows."""
    return [0, *itertools.accumulate(group.num_rows for group in _row_groups(_footer(source)))]


def _row_groups(metadata: pq.FileMetaData) -> list[Any]:
    return [metadata.row_group(index) for index in range(metadata.num_row_groups)]


def _leaves(fields: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], pa.Field]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*path, field.name))
        else:
            yield (*path, field.name), field


def _statistics(metadata: pq.FileMetaData) -> dict[str, list[Any]]:
    """Of each column in each row group; None where the writer left them out."""
    found = defaultdict(list)
    for group in _row_groups(metadata):
        for column in map(group.column, range(group.num_columns)):
            found[column.path_in_schema].append(column.statistics)
    return found


def _variables(
    source: Source, path: tuple[str, ...], field: pa.Field, statistics: list[Any], options: Options
) -> Iterator[Variable]:
    name = ".".join(path)
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    dtype = _dtype(kind, statistics)
    if dtype is None:
        yield unreadable(source.name, name, str(kind))
        return
    units = (field.metadata or {}).get(b"units", b"").decode(errors="replace")
    masks = dtype.kind in "biu" and any(s is None or s.null_count != 0 for s in statistics)
    column = _Column(source, path, dtype, masks, name in _int96_columns(source))
    if column.is_int96:
        column = column.in_its_own_unit()
    attrs = {"units": units} if units else {}
    if zone := getattr(kind, "tz", None):
        attrs[TIME_ZONE] = zone
    stored = dataclasses.replace(
        _stored(source, name, column.dtype, column), attrs=attrs, masks=masks
    )
    for variable in variables_of(stored, options.missing):
        if pa.types.is_decimal(kind) and dtype.kind == "f":
            variable = dataclasses.replace(variable, notes=(f"{kind} is rounded to float64",))
        if dtype == _WORDS and getattr(field.type, "ordered", False):
            variable = dataclasses.replace(variable, categories=column.categories())
        if pa.types.is_null(kind):
            variable = dataclasses.replace(variable, skip="empty")
        yield variable


def _stored(source: Source, name: str, dtype: np.dtype, read: Any) -> Stored:
    lengths = [group.num_rows for group in _row_groups(_footer(source))]
    longest = max(lengths, default=1)
    itemsize = _WORD_BYTES if dtype == _WORDS else dtype.itemsize
    storage = Storage(itemsize, (longest if longest <= _MAX_WHOLE_GROUP else 1,))
    return Stored(source, name, (ROWS,), (sum(lengths),), dtype, read, storage)


def _partition(source: Source, partition: Partition, options: Options) -> Variable:
    """A column that has one value in each file: a number if it can be, and otherwise text."""

    def column(value: np.ndarray, dtype: np.dtype) -> Variable:
        stored = _stored(source, partition.key, dtype, functools.partial(_repeated, value))
        stored = dataclasses.replace(stored, masks=np.ma.isMaskedArray(value))
        return next(variables_of(stored, options.missing))

    skip, words = "only in folder names", column(np.array([partition.text], object), _WORDS)
    if (number := partition.number()) is None:
        problem = unreadable(source.name, partition.key, "text").problem
        return dataclasses.replace(words, skip=skip, problem=problem)
    return dataclasses.replace(column(number, number.dtype), skip=skip, text=words.text)


def _repeated(value: np.ndarray, box: Box, allocate: Allocate) -> np.ndarray:
    values = value.repeat(box[0].stop - box[0].start)
    return values if np.ma.isMaskedArray(values) else moved(values, allocate)


def _fits_int64(statistics: Any) -> bool:
    if statistics is None or not statistics.has_min_max:
        return statistics is not None and not statistics.num_values
    return statistics.min >= -(2**63) and statistics.max < 2**63


def _dtype(kind: pa.DataType, statistics: list[Any]) -> np.dtype | None:
    if pa.types.is_decimal(kind):  # Databases export every integer as decimal(38, 0).
        fits = kind.precision <= _INT64_DIGITS or all(map(_fits_int64, statistics))
        return np.dtype("i8" if kind.scale == 0 and fits else "f8")
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return np.dtype(f"{'M' if pa.types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if pa.types.is_date(kind):
        return np.dtype("M8[D]")
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return np.dtype(str(kind))
    if str(kind) in ("string", "large_string", "string_view"):
        return _WORDS
    return np.dtype("i1") if pa.types.is_null(kind) else None


def _has_nanoseconds(coarse: np.ndarray, fine: np.ndarray) -> bool:
    known = ~np.isnat(coarse)
    return bool((coarse[known].view("i8") * 1000 != fine[known].view("i8")).any())


@dataclasses.dataclass(frozen=True)
class _Column:
    source: Source
    path: tuple[str, ...]
    dtype: np.dtype
    masks: bool
    is_int96: bool  # Spark's and Hive's timestamp: any day, to the nanosecond. No int64 holds that.

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray:
        start, stop = box[0].start, box[0].stop
        if self.is_int96:
            return moved(self._exact_times(*self._times(start, stop)), allocate)
        return self._values(start, stop, allocate)

    def categories(self) -> tuple[str, ...]:
        """Writers put the whole of an ordered dictionary in each row group."""
        with self.source.unchanged():
            first = self._batches(0, 1) if _footer(self.source).num_rows else ()
            return tuple(word for array in first for word in array.dictionary.to_pylist())

    def in_its_own_unit(self) -> "_Column":
        """INT96 has no statistics, so its first rows tell whether it uses its nanoseconds."""
        rows = min(_footer(self.source).num_rows, _BATCH_ROWS)
        with self.source.unchanged():
            unit = "ns" if rows and _has_nanoseconds(*self._times(0, rows)) else "us"
        return dataclasses.replace(self, dtype=np.dtype(f"M8[{unit}]"))

    def _times(self, start: int, stop: int) -> list[np.ndarray]:
        """In microseconds, which drop digits, and in nanoseconds, which wrap round."""
        columns = (dataclasses.replace(self, dtype=np.dtype(unit)) for unit in ("M8[us]", "M8[ns]"))
        return [column._values(start, stop, new_bytes) for column in columns]

    def _exact_times(self, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
        if self.dtype == coarse.dtype and not _has_nanoseconds(coarse, fine):
            return coarse
        is_far = np.abs(coarse[~np.isnat(coarse)].view("i8")) > _MOST_MICROSECONDS
        if self.dtype == fine.dtype and not is_far.any():
            return fine
        cause = "dates outside 1678 to 2261" if is_far.any() else "none in its first rows"
        raise FileError(
            f"{self.source.name}: the INT96 column {'.'.join(self.path)!r} has nanoseconds, but "
            f"also {cause}, so it has no one unit; write it as a timestamp of the unit you need"
        )

    def _values(self, start: int, stop: int, allocate: Allocate) -> np.ndarray:
        values, done = new_array([stop - start], self.dtype, allocate), 0
        mask = np.zeros(len(values) if self.masks else 0, bool)
        for part in map(self._convert, self._batches(start, stop)):
            values[done : done + len(part)] = np.ma.getdata(part)
            if np.ma.is_masked(part):
                mask[done : done + len(part)] = np.ma.getmask(part)
            done += len(part)
        if done != len(values):
            raise ValueError("it has fewer rows than the footer says")
        return np.ma.masked_array(values, mask).shrink_mask() if self.masks else values

    def _batches(self, start: int, stop: int) -> Iterator[pa.Array]:
        metadata, edges = _footer(self.source), _edges(self.source)
        groups = list(range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)))
        position = edges[groups[0]]
        self.source.prefetch(self._spans(groups))
        with self._open() as handle:
            file = pq.ParquetFile(
                handle,
                metadata=metadata,
                buffer_size=_BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us" if self.dtype == "M8[us]" else "ns",
            )
            columns = [".".join(self.path)]
            for batch in file.iter_batches(_BATCH_ROWS, groups, columns, use_threads=False):
                check_wanted()
                skipped = max(0, start - position)
                if skipped < len(batch):
                    yield self._leaf(batch)[skipped : stop - position]
                position += len(batch)
                if position >= stop:
                    return

    def _spans(self, groups: list[int]) -> Iterator[Span]:
        """Where the column lies in these row groups."""
        metadata, name = _footer(self.source), ".".join(self.path)
        for index in range(metadata.num_columns):
            if metadata.schema.column(index).path == name:
                for column in (metadata.row_group(group).column(index) for group in groups):
                    starts = (column.dictionary_page_offset, column.data_page_offset)
                    start = min(filter(None, starts), default=0)
                    yield start, start + column.total_compressed_size

    def _open(self) -> Any:
        """Arrow reads a file of its own without the GIL."""
        return pa.OSFile(self.source.path) if self.source.is_plain else self.source.open()

    def _leaf(self, batch: pa.RecordBatch) -> pa.Array:
        array = batch.column(self.path[0])
        for name in self.path[1:]:
            array = array.flatten()[array.type.get_field_index(name)]
        return array

    def _convert(self, array: pa.Array) -> np.ndarray:
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if self.dtype == _WORDS:
            return to_words(array)
        if pa.types.is_decimal(array.type):
            array = array.cast(pa.string())  # Arrow's direct cast does not round correctly.
        if self.dtype.kind not in "mM":
            array = array.cast(pa.from_numpy_dtype(self.dtype))
        return to_numpy(array, self.masks).astype(self.dtype, copy=False)
