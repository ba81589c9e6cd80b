"""What `--by` names: a variable of numbers, times or text, or a part of a date."""

import dataclasses
import functools
import posixpath
import unicodedata
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.files import companions, dates, selection
from mgreduce.files.chunking import Chunking
from mgreduce.files.combine import Part
from mgreduce.files.errors import FileError
from mgreduce.files.model import Dataset, Variable
from mgreduce.files.results import as_text
from mgreduce.files.written_dates import Spelling

DATE_EXAMPLE = "_DateExample"  # An attribute of our own: the date that showed how all are written.


@dataclasses.dataclass(frozen=True)
class By:
    name: str
    field: str | None  # Of its dates.
    missing: frozenset[str]
    date_format: str | None
    date_example: str = ""  # From the files that a state has counted.
    as_text: bool = False  # Whether even numbers are read as the words that they are written in.

    @classmethod
    def parsed(cls, text: str, dataset: Dataset, missing: Sequence[str], form: str | None) -> "By":
        """A variable's own name comes first, since it may have a dot in it."""
        name, _, field = text.rpartition(".")
        if selection.find(dataset, text) or not name:
            return cls(text, None, frozenset(missing), form)
        if field in dates.FIELDS:
            return cls(name, field, frozenset(missing), form)
        if selection.find(dataset, name):
            raise ValueError(f"--by {text}: the parts of a date are {', '.join(dates.FIELDS)}")
        raise selection.unknown(dataset, text)

    @property
    def dim(self) -> str:
        """The name of the dimension along which the groups lie."""
        return self.field or posixpath.basename(self.name) or self.name

    def labels(self, dataset: Dataset, variable: Variable) -> Variable:
        """Text comes as objects, with None for a missing label."""
        parts = companions.in_each_file(dataset, variable, companions.by_name(self.name), self.name)
        # Numbers in one file must match the same labels in another, where they are among words.
        is_text = self.as_text or any(p.variable.problem or p.variable.is_code for p in parts)
        read = {id(part): self._read(part, variable, is_text) for part in parts}
        spelling = Spelling(self.date_format, self.date_example)
        if self.field:
            if not (self.date_format or self.date_example):
                columns = (part.variable for part in read.values())
                spelling = Spelling.of(c for c in columns if c.dtype.kind == "O" and not c.trace)
            for key, part in read.items():
                found = dates.field_of(part.dataset.name, part.variable, self.field, spelling)
                read[key] = Part(part.dataset, found)
        labels = companions.as_one(dataset, variable, [read[id(part)] for part in parts])
        # A file may list only the categories that it holds, so the fullest list leads.
        orders = sorted((part.variable.categories for part in parts), key=len, reverse=True)
        listed = np.array([word for order in orders for word in order], object)
        categories = dict.fromkeys(filter(None, _cleaned(self.missing, listed)))
        attrs = {**labels.attrs, DATE_EXAMPLE: spelling.example}
        return dataclasses.replace(
            labels, attrs=attrs, categories=() if self.field else tuple(categories)
        )

    def _read(self, part: Part, labelled: Variable, is_text: bool) -> Part:
        file, variable = part.dataset.name, part.variable
        if variable.text and (not dates.are_stored(variable) if self.field else is_text):
            variable = _words(variable, labelled, self.missing)
        elif variable.problem:
            raise FileError(str(variable.problem))
        elif variable.dtype.kind == "c":
            raise FileError(f"{file}: {variable.name!r} is complex, so it cannot label groups")
        elif is_text and not self.field:
            variable = variable.mapped(functools.partial(_cleaned, self.missing), _WORDS)
        return Part(part.dataset, variable)


_WORDS = np.empty((), object)


def _words(variable: Variable, labelled: Variable, missing: frozenset[str]) -> Variable:
    cells = dataclasses.replace(variable, build=variable.text)
    if variable.dtype == "S1" and variable.dims and variable.dims[-1] not in labelled.dims:
        cells = _strings(cells)
    return cells.mapped(functools.partial(_cleaned, missing), _WORDS)


def _strings(letters: Variable) -> Variable:
    """netCDF 3 keeps text as letters, along a last dimension."""
    dtype = np.dtype(f"S{letters.shape[-1]}")

    def build(chunking: Chunking) -> da.Array:
        array = letters.array(chunking)
        return array.map_blocks(_spelled, drop_axis=array.ndim - 1, dtype=dtype)

    return Variable(letters.name, letters.dims[:-1], letters.shape[:-1], dtype, build=build)


def _spelled(letters: np.ndarray) -> np.ndarray:
    return np.char.rstrip(np.ascontiguousarray(letters).view(f"S{letters.shape[-1]}")[..., 0])


def _cleaned(missing: frozenset[str], chunk: np.ndarray) -> np.ndarray:
    """`NA` stays a label, since it may be Namibia or North America."""
    cells = np.ravel(chunk).tolist()
    words: dict[Any, str | None] = {}
    for cell in set(cells):
        word = "" if cell is None or cell != cell else as_text(cell)
        word = unicodedata.normalize("NFC", word)  # An accent may be one character or two.
        words[cell] = word if word and word not in missing else None
    return np.fromiter(map(words.get, cells), object, len(cells)).reshape(np.shape(chunk))
