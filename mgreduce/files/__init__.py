"""Files as lazy Dask arrays."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import dask.array as da

from mgreduce.files import formats, selection
from mgreduce.files.chunking import Chunking
from mgreduce.files.combine import combine
from mgreduce.files.errors import FileError, NoRowsError
from mgreduce.files.locate import Paths, locate
from mgreduce.files.model import Dataset, Options
from mgreduce.files.source import Source

__all__ = ["open"]


def open(
    path: Paths,
    var: str | None = None,
    *,
    chunks: Any = None,
    missing: Any = (),
    valid_range: bool = True,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    encoding: str | None = None,
) -> da.Array:
    """One variable or column of a file, or of many, as a lazy Dask array.

    `path` is a path, a glob or an fsspec URL, or a list of them. `var` is needed if there are
    several numeric variables. `chunks` is a size such as "64MiB", or lengths as Dask takes them,
    also by dimension name. Missing values are NaN, or masked among integers; `missing` names more
    of them, and `valid_range=False` keeps the values outside a variable's valid range. The other
    keywords settle how text is read, as the command's flags of those names do.
    """
    is_one = isinstance(missing, str) or not isinstance(missing, Iterable)
    markers = tuple(map(str, [missing] if is_one else missing))
    chunking = Chunking(chunks)
    text = (delimiter, decimal, header, skip_rows, skip_footer, encoding)
    options = Options(
        markers, *text, chunking.given_bytes, valid_range=valid_range, one_variable=True
    )
    dataset = read_dataset(locate(path), options)
    found = selection.data_variables(dataset) if var is None else [selection.named(dataset, var)]
    if len(found) > 1:
        names = selection.listed(variable.name for variable in found)
        raise FileError(f"{dataset.name}: it has several variables; pass var as one of {names}")
    for note in (*dataset.notes, *(f"{found[0].name}: {note}" for note in found[0].notes)):
        warnings.warn(note, stacklevel=2)
    return found[0].array(chunking)


def read_dataset(sources: Sequence[Source], options: Options) -> Dataset:
    _refuse_repeats(sources)
    datasets, rowless = [], []
    for source in sources:
        try:
            datasets.append(formats.read(source, options))
        except NoRowsError as error:
            rowless.append(error)
    if not datasets:
        raise rowless[0]
    dataset = combine(datasets)
    return dataclasses.replace(dataset, notes=(*dataset.notes, *map(str, rowless)))


def _refuse_repeats(sources: Sequence[Source]) -> None:
    names: dict[str, str] = {}
    for source in sources:
        if first := names.get(source.path):
            again = "given twice" if first == source.name else f"the same file as {first}"
            raise FileError(f"{source.name}: {again}, so it would count twice; name it once")
        names[source.path] = source.name
