"""Data sets made from outlines, which join new files as the counted files themselves would."""

import contextlib
import dataclasses
import functools
import math
import uuid
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.files import formats
from mgreduce.files.chunking import Chunking
from mgreduce.files.errors import FileError
from mgreduce.files.ledger.arrays import Record, decoded
from mgreduce.files.ledger.identity import Identity
from mgreduce.files.ledger.outlines import Outline
from mgreduce.files.locate import locate
from mgreduce.files.model import Dataset, Digests, Options, Trace, Variable
from mgreduce.files.source import Source
from mgreduce.files.summaries import Summary


def stand_in(original: "Original", outline: Outline, is_near: bool) -> Dataset:
    """`is_near` says whether its times may be those of a file that it has not been checked with."""
    variables = {each["name"]: _variable(each, original, is_near) for each in outline.variables}
    return Dataset(original.identity.path, variables, frozenset(outline.growing))


def _variable(record: Record, original: "Original", is_near: bool) -> Variable:
    name, shape, dtype = record["name"], tuple(record["shape"]), np.dtype(record["dtype"])
    build: Any = functools.partial(original.array, name, shape, dtype)
    trace = None
    if "values" in record:
        build = functools.partial(_held, decoded(record["values"]))
    else:
        summary = _summary(record["summary"], shape) if "summary" in record else None
        digests = Digests(*record["digests"]) if "digests" in record else None
        trace = Trace(summary, digests, is_near)
    reason = record.get("skip") or "not all of it is numbers"
    problem = f"{original.identity.path}: cannot reduce {name!r}: {reason}"
    return Variable(
        name,
        tuple(record["dims"]),
        shape,
        dtype,
        record.get("attrs", {}),
        build=None if record.get("unreadable") else build,
        skip=record.get("skip"),
        problem=problem if record.get("problem") else None,
        is_coordinate=record.get("is_coordinate", False),
        notes=tuple(record.get("notes", ())),
        text=build if record.get("text") else None,
        is_code=record.get("is_code", False),
        categories=tuple(record.get("categories", ())),
        trace=trace,
    )


def _summary(record: Record, shape: tuple[int, ...]) -> Summary:
    return Summary(
        math.prod(shape),
        decoded(record["ends"]),
        bytes.fromhex(record["digest"]),
        record["counts_from_start"],
        record["finite"],
        record["largest"],
        np.inf if record["step"] is None else record["step"],
    )


def _held(values: np.ndarray, chunking: Chunking) -> da.Array:
    return da.from_array(values, chunks=-1, name=False, asarray=False)


@dataclasses.dataclass(frozen=True)
class Original:
    """The counted file, which is opened only for what its outline cannot settle."""

    identity: Identity
    options: Options
    named: Source | None  # A URL is fetched only if the user names it, not because a state does.

    def array(self, name: str, shape: tuple[int, ...], dtype: np.dtype, _: Chunking) -> da.Array:
        key, meta = f"counted-{uuid.uuid4().hex}", np.zeros((0,) * len(shape), dtype)
        graph = {(key, *(0,) * len(shape)): (functools.partial(self._values, name),)}
        return da.Array(graph, key, tuple((length,) for length in shape), meta=meta)

    def _values(self, name: str) -> np.ndarray:
        counted = self.identity
        with contextlib.suppress(OSError):
            source = locate(counted.path)[0] if counted.is_local else self.named
            if source and Identity.of(source).stamp == counted.stamp:
                return formats.read(source, self.options).variables[name].values()
        raise FileError(
            f"{counted.path}: its {name!r} must be read again, since its times overlap another "
            "file's or it was skipped then, but the file is gone or has changed; put it back and "
            "name it too"
        )
