"""Runs of the benchmark, and the file that stores them."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mgreduce.bench.rows import Row

# Raise this when a field changes its meaning, or a reader must know a new one.
FORMAT = 1


@dataclass
class Suite:
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def attempt(self, case: str) -> Iterator[None]:
        """Record a failure, and go on."""
        try:
            yield
        except Exception as error:
            self.failures.append(f"{case}: {in_a_line(error)}")

    def absorb(self, other: "Suite") -> None:
        self.rows += other.rows
        self.notes += [note for note in other.notes if note not in self.notes]
        self.failures += other.failures


@dataclass
class Run:
    device: str  # "cpu" or "cuda"
    hardware: dict[str, str]
    versions: dict[str, str]
    date: str
    quick: bool
    suites: dict[str, Suite] = field(default_factory=dict)

    def kind(self, suite: str) -> tuple[str, bool]:
        """Its device, and whether that is a CPU with the sweep's targets for many cores."""
        cores = re.search(r"(\d+) cores$", self.hardware.get("name", ""))
        many = suite == "sweep" and cores is not None and int(cores[1]) > 2
        return self.device, many


def in_a_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:400]


def updated(runs: Sequence[Run], new: Run) -> list[Run]:
    """With `new`'s suites in place of the earlier ones on its kind of device."""
    kept = []
    for run in runs:
        stale = [name for name in new.suites if run.kind(name) == new.kind(name)]
        suites = {name: suite for name, suite in run.suites.items() if name not in stale}
        kept.append(replace(run, suites=suites))
    return [run for run in (*kept, new) if run.suites]


def to_json(runs: Sequence[Run]) -> str:
    """A line for each row, so that a file under version control has a readable diff."""
    return _encoded({"format": FORMAT, "runs": [asdict(run) for run in runs]}, "")


def write(path: Path, runs: Sequence[Run]) -> None:
    path.write_text(to_json(runs) + "\n", encoding="utf-8")


def read(path: Path) -> list[Run]:
    """Raises ValueError, with the cause, for a file that this version cannot use."""
    try:
        document = json.loads(path.read_bytes())
        _require(document, {"format": int}, "the file")
        if document["format"] <= FORMAT:
            _require(document, {"runs": [_RUN]}, "the file")
            return [_run(stored) for stored in document["runs"]]
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a whole result file ({error}); make one with 'mgreduce bench -o'"
        ) from None
    raise ValueError(
        f"{path} has format {document['format']}, and this mgreduce reads up to {FORMAT}; "
        "upgrade mgreduce"
    )


def _encoded(value: Any, indent: str) -> str:
    inner = indent + " "
    if isinstance(value, list) and value:
        lines, ends = [_encoded(each, inner) for each in value], "[]"
    elif isinstance(value, dict) and value and "case" not in value:
        lines, ends = [f"{json.dumps(k)}: {_encoded(v, inner)}" for k, v in value.items()], "{}"
    else:
        return json.dumps(value, allow_nan=False)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"


# A form is a type, a test, [the form of each item], or {field: form}. The field "*" stands for
# every field, and one that ends in "?" may be absent.
def _amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e150  # so that its square is finite


def _positive(value: Any) -> bool:
    return _amount(value) and value > 0


def _named(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(_positive, value.values()))


_MEASURED = {
    **dict.fromkeys(("case", "unit", "dtype?", "cluster?", "against?", "target?"), str),
    **dict.fromkeys(("ours", "spread?", "share?", "scratch_mib?"), _amount),
    **dict.fromkeys(("baseline?", "ratio?", "idle_ratio?"), _positive),
    "met?": bool,
    "peers?": {"*": _positive},
}
_ROWS = {
    "operations": _MEASURED,
    "strategies": {**_MEASURED, "bytes": _positive, "atomics": bool, "times": _named},
    "scaling": {
        **_MEASURED,
        **dict.fromkeys(("ours", "baseline", "workers", "devices", "chunks", "bytes"), _positive),
        **dict.fromkeys(("scheduling", "kernel", "merge"), _amount),
    },
    "accuracy": {
        **dict.fromkeys(("case", "dtype", "library"), str),
        **dict.fromkeys(("answers", "tries"), _positive),
        "ulps?": _amount,
    },
    "sweep": {
        **_MEASURED,
        "class": str,
        "ours": _positive,
        **dict.fromkeys(("number?", "length?", "bytes?", "drawn?"), _positive),
        "seed?": _amount,
        "shrunk?": bool,
    },
    "cluster": _MEASURED,
    "files": _MEASURED,
    "accumulators": _MEASURED,
    "script": _MEASURED,
}
_RUN = {
    "device": lambda value: value in ("cpu", "cuda"),
    "hardware": {"name": str, "*": str},
    "versions": {"*": str},
    "date": str,
    "quick": bool,
    "suites": {
        f"{name}?": {"rows": [row], "notes": [str], "failures": [str]}
        for name, row in _ROWS.items()
    },
}


def _require(value: Any, form: Any, where: str) -> None:
    kind = type(form) if isinstance(form, dict | list) else form
    if not (type(value) is kind if isinstance(kind, type) else kind(value)):
        raise ValueError(f"{where} cannot be {json.dumps(value)[:40]}")
    if kind is list:
        for number, item in enumerate(value):
            _require(item, form[0], f"{where}[{number}]")
    elif kind is dict:
        for key, inner in form.items():
            for name in value if key == "*" else [key.removesuffix("?")]:
                if name in value:
                    _require(value[name], inner, f"{where}.{name}".removeprefix("the file."))
                elif name == key:
                    raise ValueError(f"{where} lacks {name!r}")


def _run(stored: dict[str, Any]) -> Run:
    if unknown := stored["suites"].keys() - _ROWS.keys():
        raise ValueError(f"there is no suite {min(unknown)!r}")
    suites = {
        name: Suite(suite["rows"], suite["notes"], suite["failures"])
        for name, suite in stored["suites"].items()
    }
    return replace(Run(**{name: stored[name] for name in _RUN}), suites=suites)
