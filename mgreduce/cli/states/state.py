"""All that a state holds, and its stored form, which docs/states.md specifies."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

from mgreduce.accumulators import container
from mgreduce.accumulators.accumulator import Accumulator
from mgreduce.cli.query import Query, Task, plan
from mgreduce.cli.states.accounts import VALUES, Account, Layout
from mgreduce.cli.states.question import Question, query_of
from mgreduce.files.combine import combine
from mgreduce.files.labels import DATE_EXAMPLE
from mgreduce.files.ledger.entries import Ledger
from mgreduce.files.model import Dataset, Options
from mgreduce.files.results import Result
from mgreduce.files.written_dates import Spelling

KIND = "reduction of files"
VERSION = 1


@dataclasses.dataclass
class State:
    question: Question
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    accounts: dict[str, Account] = dataclasses.field(default_factory=dict)
    date_example: str = ""

    def plan(self, query: Query, dataset: Dataset) -> tuple[list[Task], list[str]]:
        """As without a state, but also for empty columns, whose gaps count once they have data."""
        tasks, remarks = plan(query, dataset, self.date_example)
        done = {query.weights, *(task.variable.name for task in tasks)}
        done |= {task.labels.name for task in tasks if task.labels}
        others = () if query.names else (v for n, v in dataset.variables.items() if n not in done)
        if empty := [each.name for each in others if each.skip == "empty" and not each.problem]:
            of_empty = dataclasses.replace(query, names=empty)
            with contextlib.suppress(ValueError):
                tasks += plan(of_empty, dataset, self.date_example)[0]
        for task in tasks:
            if (dim := task.variable.joined) and dim not in task.reduced:
                raise ValueError(
                    f"{task.variable.name}: its files are joined along {dim!r}, which --state must "
                    f"reduce; add {dim} to --dim"
                )
        return tasks, remarks

    def replace_accounts(self, accounts: dict[str, Account], dataset: Dataset) -> None:
        """Raises rather than lose what has been counted."""
        for name, old in self.accounts.items():
            variable = dataset.variables[name]
            is_repeated = variable.joined is None and not variable.problem
            if name not in accounts and not (is_repeated or old.is_blank):
                cause = (
                    variable.problem or "they lack its labels or weights, or give it another role"
                )
                raise ValueError(f"{name} has been counted, but not with these files: {cause}")
        self.accounts = accounts

    def learn_dates(self, tasks: Sequence[Task]) -> None:
        shown = (task.labels.attrs[DATE_EXAMPLE] for task in tasks if task.labels)
        if not self.date_example and (example := next(filter(None, shown), "")):
            if self.accounts and Spelling(example=example).overturns_points:
                raise ValueError(
                    f"{example!r} has its month first, but the counted dates were read day first; "
                    "start a new state, with --date-format"
                )
            self.date_example = example

    def results(self, query: Query) -> tuple[list[Result], list[str]]:
        """With remarks on them. No file is opened."""
        dataset = combine(self.ledger.stand_ins(query.reading))
        tasks, remarks = plan(query, dataset, self.date_example)
        return [self.accounts[t.variable.name].result(t, query, remarks) for t in tasks], remarks

    def to_bytes(self) -> bytes:
        blobs = [json.dumps(self.ledger.to_record(), separators=(",", ":")).encode()]
        accounts = []
        for name, account in self.accounts.items():
            places = {role: n for n, role in enumerate(account.accumulators, len(blobs))}
            blobs += [each.to_bytes() for each in account.accumulators.values()]
            own = {"name": name, "repeats": account.repeats, "accumulators": places}
            accounts.append(own | account.layout._asdict() | {"masked": sorted(account.masked)})
        header = {"kind": KIND, "version": VERSION, "flags": self.question, "accounts": accounts}
        return container.sealed(header | {"date_example": self.date_example}, blobs)

    @classmethod
    def opened(cls, name: str, header: dict[str, Any], blobs: Sequence[memoryview]) -> "State":
        if header["kind"] != KIND:
            raise ValueError(
                f"{name}: this state is of the kind {header['kind']!r}, not one of "
                "'mgreduce reduce --state', so it cannot be joined with files or their states"
            )
        if isinstance(version := header.get("version"), int) and version > VERSION:
            raise ValueError(
                f"{name}: the state has version {version}, which is newer than {VERSION}; "
                "upgrade mgreduce"
            )
        with _as_damage(name):
            query_of(header["flags"])
            accounts = {each["name"]: _account(each, blobs) for each in header["accounts"]}
            ledger = Ledger.from_record(json.loads(bytes(blobs[0])))
            if not accounts or not ledger.stand_ins(Options()):
                raise ValueError("it has counted nothing")
            return cls(header["flags"], ledger, accounts, header["date_example"])


def _account(record: dict[str, Any], blobs: Sequence[memoryview]) -> Account:
    dims, reduced, epochs = (tuple(record[key]) for key in ("dims", "reduced", "epochs"))
    places = {VALUES: record["accumulators"][VALUES], **record["accumulators"]}
    accumulators = {role: Accumulator.from_bytes(bytes(blobs[n])) for role, n in places.items()}
    layout = Layout(dims, reduced, record["joined"], epochs, record["weights"])
    return Account(layout, accumulators, frozenset(record["masked"]), record["repeats"])


@contextlib.contextmanager
def _as_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        is_explained = cause.startswith("the state ")
        raise ValueError(f"{name}: {cause if is_explained else container.damaged(cause)}") from None
