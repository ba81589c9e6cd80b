"""One run of `mgreduce merge`."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

from mgreduce.accumulators import container, stored
from mgreduce.cli import display
from mgreduce.cli.job import deliver_remarks, deliver_results
from mgreduce.cli.states import accounts, saved_accumulators
from mgreduce.cli.states.lock import StateFile
from mgreduce.cli.states.question import difference, query_of
from mgreduce.cli.states.state import KIND, State
from mgreduce.files.combine import combine
from mgreduce.files.ledger.entries import Ledger
from mgreduce.files.ledger.recognition import are_one, copy_note, related
from mgreduce.files.locate import locate
from mgreduce.files.output import PICTURES, Destination
from mgreduce.files.results import Result
from mgreduce.files.source import Source, is_url


class Merged(NamedTuple):
    state: State | saved_accumulators.Accumulator
    results: list[Result]
    remarks: list[str]


def run(
    names: Sequence[str], target: str | None, output: str | None, as_json: bool, overwrite: bool
) -> None:
    file = None if target is None else StateFile.named(target)
    with file.locked() if file else contextlib.nullcontext():
        sources, destination = _located(names), None
        if output is not None:
            if output.lower().endswith(PICTURES):
                raise ValueError(f"{output}: a picture is of a histogram, which no state holds")
            destination = Destination.checked(output, sources, overwrite)
        merged, last = _merged(sources), []
        if file:
            file.check_apart((), destination)
            if file.is_begun and not any(file.path.samefile(each.path) for each in sources):
                _check_replaceable(file, merged, overwrite)
            file.save(merged.state.to_bytes())
            last = [f"saved {file.name}"]
        deliver_results(merged.results, destination, as_json)
    if isinstance(merged.state, State):
        last.append(f"{display.files(len(merged.state.ledger.entries))} counted")
    deliver_remarks(merged.remarks, destination, as_json, last)


def _located(names: Sequence[str]) -> list[Source]:
    if any(map(is_url, names)):
        raise ValueError("a state must be a local path, not a URL")
    if folder := next(filter(os.path.isdir, names), None):
        raise ValueError(f"{folder}: it is a folder; name its states, as in '{folder}/*.state'")
    sources, seen = locate(names), dict[tuple[int, int], Source]()
    for source in sources:
        status = os.stat(source.path)
        if (first := seen.setdefault((status.st_dev, status.st_ino), source)) is not source:
            raise ValueError(
                f"{source.name}: the same file as {first.name}, so it would count twice"
            )
    return sources


def _merged(sources: Sequence[Source]) -> Merged:
    names = [source.name for source in sources]
    header, blobs = container.read(names[0])
    if header["kind"] == stored.KIND:
        total = saved_accumulators.merged(names)
        return Merged(total, *saved_accumulators.results(total))
    state, notes = State.opened(names[0], header, blobs), list[str]()
    for name in names[1:]:
        state = _joined(state, State.opened(name, *container.read(name)), name, notes)
    results, remarks = state.results(query_of(state.question))
    return Merged(state, results, [*remarks, *notes])


def _joined(ours: State, theirs: State, name: str, notes: list[str]) -> State:
    if differing := difference(theirs.question, ours.question):
        raise ValueError(
            f"{name}: it was made with {differing[0]}, and the first state with {differing[1]}"
        )
    theirs = dataclasses.replace(theirs, ledger=_without_lenders(ours, theirs, name, notes))
    ledger, query = Ledger(ours.ledger.entries), query_of(ours.question)
    near = ours.ledger.near_to(theirs.ledger)
    near |= {len(ledger.entries) + n for n in theirs.ledger.near_to(ours.ledger)}
    for entry in theirs.ledger.entries:
        ledger.add(entry)
    state = State(ours.question, ledger, theirs.accounts | ours.accounts)
    state.date_example = ours.date_example or theirs.date_example
    dataset, joined = combine(ledger.stand_ins(query.reading, near)), {}
    held = [(each, each.ledger.names()) for each in (ours, theirs)]
    for task in state.plan(query, dataset)[0]:
        key = task.variable.name
        if any(key in names and key not in each.accounts for each, names in held):
            raise ValueError(
                f"{name}: {key} was skipped in one state, but with the other's files it would "
                "count; add the files to one state"
            )
        joined[key] = accounts.joined(task, [s.accounts[key] for s, names in held if key in names])
    state.replace_accounts(joined, dataset)
    return state


def _without_lenders(ours: State, theirs: State, name: str, notes: list[str]) -> Ledger:
    """Two states may share a file that only gives them labels or weights, and no other."""
    lenders, copies = set(), {}
    for first, second in related(ours.ledger.entries, theirs.ledger.entries):
        names = {each["name"] for each in second.outline.variables} if second.outline else set()
        if not (first.names and second.names):  # A table with no rows cannot count twice.
            continue
        is_same = first.identity.contents == second.identity.contents
        if is_same and names and names.isdisjoint(theirs.accounts):
            lenders.add(id(second))
        elif are_one(first.identity, second.identity):
            raise ValueError(
                f"{name}: it has counted {second.identity.path}, and so has a state before it"
            )
        elif is_same:
            copies[id(second)] = copy_note(second.identity.path, first.identity)
    notes += copies.values()
    return Ledger(entry for entry in theirs.ledger.entries if id(entry) not in lenders)


def _check_replaceable(file: StateFile, merged: Merged, overwrite: bool) -> None:
    """Another state may be all that is left of its files."""
    name, new = os.path.expanduser(file.name), merged.state
    header, blobs = container.read(name)
    if overwrite:
        return
    if isinstance(new, State) and header["kind"] == KIND:
        old = State.opened(name, header, blobs)
        before, now = (
            collections.Counter(entry.identity.contents for entry in each.ledger.entries)
            for each in (old, new)
        )
        if before <= now and not difference(old.question, new.question):
            return
    elif header["kind"] == stored.KIND and container.sealed(header, blobs) == new.to_bytes():
        return
    raise ValueError(
        f"{file.name}: it holds a state of other data; name it among those to merge, or pass "
        "--overwrite"
    )
