"""The ledger: an entry for each counted file, and the few files that show what all are like."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Collection, Iterable, Sequence

from mgreduce.files.coordinates import Coordinates
from mgreduce.files.ledger.arrays import Record
from mgreduce.files.ledger.identity import Identity
from mgreduce.files.ledger.outlines import Outline
from mgreduce.files.ledger.spans import Spans, span_of, touched
from mgreduce.files.ledger.stand_ins import Original, stand_in
from mgreduce.files.model import Dataset, Options
from mgreduce.files.source import Source


@dataclasses.dataclass
class Entry:
    identity: Identity
    names: str = ""  # A digest of its variables' names. A table with no rows has none.
    spans: Spans = dataclasses.field(default_factory=dict)
    outline: Outline | None = None  # Kept if it is a sample, or has spans.
    is_sample: bool = False
    named: Source | None = None  # As this run has it, with any password. It is never stored.

    @classmethod
    def of(cls, identity: Identity, outline: Outline, spans: Spans) -> "Entry":
        names = json.dumps(sorted(each["name"] for each in outline.variables))
        return cls(identity, hashlib.sha256(names.encode()).hexdigest()[:16], spans, outline)


class Ledger:
    """New files are joined to the samples and to the files near them in time, not to all."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self._traits: dict[str, list[str]] = collections.defaultdict(list)
        for entry in self.entries:
            if entry.is_sample and entry.outline:
                self._shows_more(entry.outline)

    def add(self, entry: Entry) -> None:
        is_sample = entry.outline is not None and self._shows_more(entry.outline)
        outline = entry.outline if is_sample or entry.spans else None
        self.entries.append(dataclasses.replace(entry, outline=outline, is_sample=is_sample))

    def _shows_more(self, outline: Outline) -> bool:
        """Two files show how a variable is joined, and two that differ show in what it may."""
        is_new = False
        for common, whole in outline.traits():
            met = self._traits[common]
            if len(met) < 2 or (len(set(met)) == 1 and whole not in met):
                met.append(whole)
                is_new = True
        return is_new

    def names(self) -> set[str]:
        """Of the variables in any file."""
        samples = (entry.outline for entry in self.entries if entry.is_sample)
        return {each["name"] for outline in samples if outline for each in outline.variables}

    def near(self, files: Sequence[Dataset], known: Coordinates) -> set[int]:
        """The entries whose times may be among these files'."""
        ours = [entry.spans for entry in self.entries]
        names = {name for spans in ours for name in spans}
        found = ((name, file.variables.get(name)) for file in files for name in names)
        readable = ((n, v) for n, v in found if v and v.build and (not v.trace or v.trace.summary))
        spans = [(name, span_of(each, known)) for name, each in readable]
        return touched(ours, [{name: span} for name, span in spans if span])

    def near_to(self, other: "Ledger") -> set[int]:
        """The other may lack spans of a coordinate, if its own files are not joined along that."""
        spans = ([entry.spans for entry in each.entries] for each in (self, other))
        return touched(*spans) | self.near(other.stand_ins(Options()), Coordinates())

    def stand_ins(self, options: Options, near: Collection[int] = ()) -> list[Dataset]:
        shown = {
            n: (entry, entry.outline)
            for n, entry in enumerate(self.entries)
            if entry.outline and (entry.is_sample or n in near)
        }
        unshown = collections.Counter(e.names for n, e in enumerate(self.entries) if n not in shown)
        return [
            dataclasses.replace(
                stand_in(Original(entry.identity, options, entry.named), outline, n in near),
                stands_for=1 + unshown.pop(entry.names, 0),
            )
            for n, (entry, outline) in shown.items()
        ]

    def to_record(self) -> Record:
        """Most variables are alike in most files, so each distinct one is written once."""
        places: dict[str, int] = {}
        by_object: dict[int, int] = {}
        variables: list[Record] = []

        def place(variable: Record) -> int:
            if id(variable) not in by_object:
                by_object[id(variable)] = places.setdefault(repr(variable), len(variables))
                if len(places) > len(variables):
                    variables.append(variable)
            return by_object[id(variable)]

        files = []
        for entry in self.entries:
            record = {**vars(entry.identity), "names": entry.names, "spans": entry.spans}
            if outline := entry.outline:
                own = list(map(place, outline.variables))
                outline.variables[:] = [variables[n] for n in own]  # Memory holds one of each too.
                record |= {
                    "sample": entry.is_sample,
                    "outline": {**vars(outline), "variables": own},
                }
            files.append(record)
        return {"files": files, "variables": variables}

    @classmethod
    def from_record(cls, record: Record) -> "Ledger":
        def entry(file: Record) -> Entry:
            if outline := file.pop("outline", None):
                variables = [record["variables"][n] for n in outline["variables"]]
                outline = Outline(outline["growing"], outline["series"], variables)
            rest = file.pop("names"), file.pop("spans"), outline, file.pop("sample", False)
            return Entry(Identity(**file), *rest)

        return cls(map(entry, record["files"]))
