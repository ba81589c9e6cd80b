"""The flags that change a result, which a state keeps and holds every later run to."""

import dataclasses
import shlex
from typing import Any

from mgreduce.cli.query import Query

Question = dict[str, Any]  # By the flag's name, without those that have their defaults.

_FIELDS = {
    "var": "names",
    "stat": "stats",
    "dim": "dims",
    "axis": "axes",
    **{name: name for name in ("by", "weights", "ddof", "missing", "delimiter", "decimal")},
    **{name: name for name in ("header", "encoding")},
    **{n.replace("_", "-"): n for n in ("valid_range", "skip_rows", "skip_footer", "date_format")},
}
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("names", "stats", "dims", "axes", "missing"), ()),
    "ddof": 0,
    "valid_range": True,
}
_JOINED_BY_COMMAS = ("var",)  # flags whose one value may name several things


def question_of(query: Query) -> Question:
    given = vars(query) | vars(query.reading)
    given["by"] = query.by[0] if query.by else None
    return {
        flag: list(given[name]) if isinstance(given[name], tuple) else given[name]
        for flag, name in _FIELDS.items()
        if given[name] != _DEFAULTS.get(name)
    }


def query_of(question: Question) -> Query:
    unset = {field.name: None for field in dataclasses.fields(Query) if field.name != "reading"}
    given = {_FIELDS[flag]: each for flag, each in question.items()}
    return Query.of(unset | _DEFAULTS | given | {"by": (given["by"],) if "by" in given else ()})


def difference(ours: Question, theirs: Question) -> tuple[str, str] | None:
    """A flag that differs, as each has it. The order within a list only arranges the output."""
    for flag in _FIELDS:
        if _meaning(flag, ours.get(flag)) != _meaning(flag, theirs.get(flag)):
            return _spelled(flag, ours.get(flag)), _spelled(flag, theirs.get(flag))
    return None


def _meaning(flag: str, value: Any) -> Any:
    if flag in _JOINED_BY_COMMAS and value:
        return set(",".join(value).split(","))
    return set(value) if isinstance(value, list) else value


def _spelled(flag: str, value: Any) -> str:
    if value is None:
        return f"the default for --{flag}"
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    values = value if isinstance(value, list) else [value]
    words = values if flag == "missing" else [",".join(map(str, values))]
    return " ".join(f"--{flag} {shlex.quote(word)}" for word in words)
