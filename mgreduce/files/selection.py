"""Which of a data set's variables the user means."""

import difflib
import unicodedata
from collections.abc import Iterable

from mgreduce.files.errors import FileError
from mgreduce.files.model import Dataset, Variable

_MOST_LISTED = 20


def named(dataset: Dataset, name: str) -> Variable:
    variable = find(dataset, name)
    if variable is None:
        raise unknown(dataset, name)
    if variable.problem:
        raise FileError(str(variable.problem))
    return variable


def find(dataset: Dataset, name: str) -> Variable | None:
    alike = (dataset.variables[k] for k in dataset.variables if _spelling(k) == _spelling(name))
    return dataset.variables.get(name) or next(alike, None)


def unknown(dataset: Dataset, name: str) -> FileError:
    known = {key.casefold(): key for key in dataset.variables}
    close = difflib.get_close_matches(name.casefold(), known, n=1)
    hint = f"did you mean {known[close[0]]!r}? It has" if close else "it has"
    return FileError(f"{dataset.name}: no variable {name!r}; {hint} {listed(dataset.variables)}")


def _spelling(name: str) -> str:
    """HDF5 paths may start with a slash, and an accent may be one character or two."""
    return unicodedata.normalize("NFC", name).lstrip("/")


def data_variables(dataset: Dataset) -> list[Variable]:
    """Every numeric data variable; failing that, the times."""
    variables = dataset.variables.values()
    chosen = [v for v in variables if not v.skip] or [v for v in variables if v.skip == "times"]
    if not chosen:
        found = listed(f"{v.name} ({v.skip})" for v in variables)
        raise FileError(f"{dataset.name}: no numeric data to reduce; it has {found}")
    return [named(dataset, variable.name) for variable in chosen]


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more if names else "nothing"


def all_named(dataset: Dataset, names: Iterable[str]) -> list[Variable]:
    """Commas separate names, unless a variable has them in its own."""
    lists = ([name] if name in dataset.variables else name.split(",") for name in names)
    variables = (named(dataset, name) for parts in lists for name in parts)
    return list({variable.name: variable for variable in variables}.values())
