"""Counting new files a round at a time, so that the state can be saved between rounds."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence

from mgreduce.cli.connect import Session
from mgreduce.cli.gpu_choice import on_every_gpu
from mgreduce.cli.query import Query, Task
from mgreduce.cli.states import accounts
from mgreduce.cli.states.accounts import BY_WORDS, VALUES, Account
from mgreduce.cli.states.counting import Counting
from mgreduce.cli.states.state import State
from mgreduce.files import formats
from mgreduce.files.chunking import Chunking
from mgreduce.files.combine import combine, holders
from mgreduce.files.coordinates import Coordinates
from mgreduce.files.errors import NoRowsError
from mgreduce.files.ledger.entries import Entry
from mgreduce.files.ledger.identity import Identity, with_digests
from mgreduce.files.ledger.outlines import Outliner
from mgreduce.files.ledger.recognition import NewFile, copy_note
from mgreduce.files.model import Dataset, Variable
from mgreduce.files.weights import source_name

SAVE_SECONDS = 5.0  # Between saves, or more if they would take over a twentieth of the time.
FIRST_ROUND_BYTES = 1 << 28
_WORK_FOR_A_SAVE = 20
_BYTES_FOR_A_FILE = 1 << 22  # Opening one takes about as long as reducing these.
_MOST_GROWTH = 8

Opened = Dataset | NoRowsError


class Rounds:
    def __init__(
        self, state: State, query: Query, session: Session, stack: contextlib.ExitStack
    ) -> None:
        self._state, self._query, self._stack = state, query, stack
        self.session = session
        self.notes: list[str] = []  # On the new files.
        self.read: list[Variable] = []

    def count(self, files: Sequence[NewFile], save: Callable[[], None]) -> None:
        """Saves between rounds, but not after the last."""
        costs = [0, *itertools.accumulate(own.size + _BYTES_FOR_A_FILE for _, own in files)]
        budget, period, done, saved = float(FIRST_ROUND_BYTES), SAVE_SECONDS, 0, time.monotonic()
        opened: list[Opened] = []
        while done < len(files):
            started, end = time.monotonic(), done + 1
            while end < len(files) and costs[end] - costs[done] < budget:
                end += 1
            end = end if self._state.accounts else min(max(end, 2), len(files))  # Two show a join.
            opened += [self._open(file) for file in files[done + len(opened) : end]]
            share = (costs[end] - costs[done]) / (costs[-1] - costs[done])
            if not self._round(files[done:end], opened, share):
                budget = 2 * (costs[end] - costs[done])
                continue
            now = time.monotonic()
            budget = (costs[end] - costs[done]) * min(_MOST_GROWTH, period / (now - started))
            done, opened = end, []
            if done < len(files) and now - saved >= period / 2:
                save()
                saved = time.monotonic()
                period = max(SAVE_SECONDS, _WORK_FOR_A_SAVE * (saved - now))

    def _open(self, file: NewFile) -> Opened:
        chunk_bytes, compute = Chunking(self._query.chunks).given_bytes, self.session.compute
        how = dataclasses.replace(self._query.reading, chunk_bytes=chunk_bytes, compute=compute)
        try:
            return formats.read(file[0], how)
        except NoRowsError as error:
            return error

    def _round(self, files: Sequence[NewFile], opened: Sequence[Opened], share: float) -> bool:
        """False if the first files do not suit the flags, though with more they may."""
        state, known = self._state, Coordinates()
        new = [each for each in opened if isinstance(each, Dataset)]
        counted = state.ledger.stand_ins(self._query.reading, state.ledger.near(new, known))
        try:
            if not (counted or new):
                raise ValueError(opened[0])
            dataset = combine([*counted, *new], known)
            tasks, _ = state.plan(self._query, dataset)
        except ValueError:
            if counted or share == 1:
                raise
            return False
        state.learn_dates(tasks)
        counting = Counting(self._query)
        parts = {task.variable.name: self._parts(task, counted, counting) for task in tasks}
        if self.session.client is None and all(own.is_local for _, own in files) and not self.read:
            gpus = on_every_gpu(counting.parts, self._query, self._stack, self.notes, share)
            self.session = gpus or self.session
        counting.compute(self.session)
        joined = {t.variable.name: accounts.joined(t, parts[t.variable.name]) for t in tasks}
        state.replace_accounts(joined, dataset)
        outliner = self._outliner(dataset, tasks, known)
        outlines = [outliner.of(each) if isinstance(each, Dataset) else None for each in opened]
        identities = with_digests(files, self.session.compute)  # Last, since it checks versions.
        self._note(files, identities, opened)
        for (source, _), identity, outline in zip(files, identities, outlines, strict=True):
            entry = Entry.of(identity, *outline) if outline else Entry(identity)
            state.ledger.add(dataclasses.replace(entry, named=source))
        self.read += [part.variable for part in counting.parts]
        return True

    def _parts(self, task: Task, counted: Sequence[Dataset], counting: Counting) -> list[Account]:
        """The accounts that make up the variable's next."""
        variable, old = task.variable, self._state.accounts.get(task.variable.name)
        files = holders(task.dataset, variable)
        before = files[: sum(variable.name in file.variables for file in counted)]
        if old is None:  # Those before skipped it, as one file does an axis that two would make.
            if any(file.stands_for > 1 for file in before):
                raise ValueError(
                    f"{variable.name} was skipped in the counted files, but with these it would "
                    "count; start a new state with all the files"
                )
            has_twin = bool(task.labels and task.labels.text and not task.by[0].field)
            repeats = 1 if variable.joined else len(files)
            return [dataclasses.replace(counting.account(task, 0, has_twin), repeats=repeats)]
        if variable.joined is None:
            return [dataclasses.replace(old, repeats=old.repeats + len(files) - len(before))]
        start = sum(f.variables[variable.name].sizes.get(variable.joined, 1) for f in before)
        if start == variable.sizes[variable.joined]:
            return [old]
        return [old, counting.account(task, start, VALUES + BY_WORDS in old.accumulators)]

    def _outliner(self, dataset: Dataset, tasks: Sequence[Task], known: Coordinates) -> Outliner:
        wanted = {task.variable.name for task in tasks}
        if not self._query.names:
            wanted |= {name for name, each in dataset.variables.items() if not each.skip}
        grid, shared = set[str](), set[str]()
        for task in tasks:
            kept = set(task.variable.dims) - set(task.reduced)
            for file in holders(dataset, task.variable)[:1] if kept else ():
                coordinates = (each for each in file.variables.values() if each.is_coordinate)
                grid |= {each.name for each in coordinates if kept.issuperset(each.dims)}
            for each in filter(None, (task.labels, task.weights)):
                shared |= {source_name(each)} if task.variable.joined not in each.dims else set()
        return Outliner(dataset, wanted, grid, shared, known, self.session.compute)

    def _note(
        self, files: Sequence[NewFile], identities: Sequence[Identity], opened: Sequence[Opened]
    ) -> None:
        twins = {entry.identity.digest: entry.identity for entry in self._state.ledger.entries}
        for (source, _), own, each in zip(files, identities, opened, strict=True):
            self.notes += each.notes if isinstance(each, Dataset) else [str(each)]
            if own.digest and own.digest in twins and isinstance(each, Dataset):
                self.notes.append(copy_note(source.name, twins[own.digest]))
