"""Parquet: each column is a variable, read a few row groups at a time."""

import dataclasses
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mgreduce.files.arrow import to_numpy, to_words
from mgreduce.files.chunking import Storage
from mgreduce.files.dates import TIME_ZONE
from mgreduce.files.model import ROWS, Dataset, Options, Variable, unreadable
from mgreduce.files.source import Source
from mgreduce.files.stored import Box, Stored, variables_of

_BATCH_ROWS = 1 << 18
_BUFFER = 1 << 20
_MAX_WHOLE_GROUP = 1 << 26  # Rows. A larger row group is read in parts, to bound memory.
_INT64_DIGITS = 18
_WORDS = np.dtype(object, metadata={"vlen": str})  # Strings, marked as h5py marks them.
_WORD_BYTES = 64  # A guess, for a string that occurs once.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read(source: Source, options: Options) -> Dataset:
    metadata = _footer(source)
    schema = metadata.schema.to_arrow_schema()
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    statistics = _statistics(metadata)
    partitions = re.findall(r"([^/=]+)=([^/]*)/", source.name)
    variables = {key: _partition(source, key, value) for key, value in partitions}
    for path, field in _leaves(schema, ()):
        for variable in _variables(source, path, field, statistics[".".join(path)], options):
            if variable.name in index:
                variable = dataclasses.replace(variable, skip="index")
            variables[variable.name] = variable
    return Dataset(source.name, variables, frozenset([ROWS]))


@functools.lru_cache(maxsize=16)
def _footer(source: Source) -> pq.FileMetaData:
    with source.open() as handle:
        return pq.read_metadata(handle)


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
    column = _Column(source, path, dtype, masks)
    attrs = {"units": units} if units else {}
    if zone := getattr(kind, "tz", None):
        attrs[TIME_ZONE] = zone
    stored = dataclasses.replace(_stored(source, name, dtype, column), attrs=attrs, masks=masks)
    for variable in variables_of(stored, options.missing):
        if pa.types.is_decimal(kind) and dtype.kind == "f":
            variable = dataclasses.replace(variable, notes=(f"{kind} is rounded to float64",))
        if pa.types.is_null(kind):
            variable = dataclasses.replace(variable, skip="empty")
        yield variable


def _stored(source: Source, name: str, dtype: np.dtype, read: Any) -> Stored:
    lengths = [group.num_rows for group in _row_groups(_footer(source))]
    longest = max(lengths, default=1)
    itemsize = _WORD_BYTES if dtype == _WORDS else dtype.itemsize
    storage = Storage(itemsize, (longest if longest <= _MAX_WHOLE_GROUP else 1,))
    return Stored(source, name, (ROWS,), (sum(lengths),), dtype, read, storage)


def _partition(source: Source, key: str, value: str) -> Variable:
    """A column that has one value in each file, given by a folder's name."""
    read = functools.partial(_repeated, "" if value == _NULL_PARTITION else unquote(value))
    [variable] = variables_of(_stored(source, key, _WORDS, read), ())
    refusal = unreadable(source.name, key, "only in folder names")
    return dataclasses.replace(variable, skip=refusal.skip, problem=refusal.problem)


def _repeated(word: str, box: Box) -> np.ndarray:
    return np.full(box[0].stop - box[0].start, word, object)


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


@dataclasses.dataclass(frozen=True)
class _Column:
    source: Source
    path: tuple[str, ...]
    dtype: np.dtype
    masks: bool

    def __call__(self, box: Box) -> np.ndarray:
        parts = [self._convert(part) for part in self._batches(box[0].start, box[0].stop)]
        if sum(map(len, parts)) != box[0].stop - box[0].start:
            raise ValueError("it has fewer rows than the footer says")
        return np.ma.concatenate(parts) if self.masks else np.concatenate(parts)

    def _batches(self, start: int, stop: int) -> Iterator[pa.Array]:
        metadata = _footer(self.source)
        edges = [0, *itertools.accumulate(group.num_rows for group in _row_groups(metadata))]
        groups = [n for n, (a, b) in enumerate(itertools.pairwise(edges)) if a < stop and start < b]
        position = edges[groups[0]]
        with self.source.open() as handle:
            file = pq.ParquetFile(
                handle,
                metadata=metadata,
                buffer_size=_BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            columns = [".".join(self.path)]
            for batch in file.iter_batches(_BATCH_ROWS, groups, columns, use_threads=False):
                skipped = max(0, start - position)
                if skipped < len(batch):
                    yield self._leaf(batch)[skipped : stop - position]
                position += len(batch)
                if position >= stop:
                    return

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
