"""One run of `mgreduce reduce --state`."""

import contextlib
import fnmatch
import os
import time
from collections.abc import Iterator

from mgreduce.accumulators import container
from mgreduce.cli import display
from mgreduce.cli.connect import connect
from mgreduce.cli.job import deliver_remarks, deliver_results
from mgreduce.cli.query import Query
from mgreduce.cli.states.lock import StateFile
from mgreduce.cli.states.question import difference, question_of
from mgreduce.cli.states.rounds import Rounds
from mgreduce.cli.states.state import State
from mgreduce.files.ledger.identity import address_of, query_digest
from mgreduce.files.ledger.recognition import Recognition
from mgreduce.files.locate import locate
from mgreduce.files.output import Destination
from mgreduce.files.source import Source, is_url


def run(query: Query) -> None:
    file = StateFile.named(str(query.state))
    with file.locked(), contextlib.ExitStack() as stack:
        state = _loaded(file, query)
        sources, output = list(_located(query, state)), None
        if query.output is not None:
            output = Destination.checked(query.output, sources, query.overwrite)
        file.check_apart(sources, output)
        recognition = Recognition(state.ledger.entries, sources)
        new, notes, speed = [], [], []
        if recognition.unfamiliar:
            paths = [own.path for _, own in recognition.unfamiliar if own.is_local]
            place = query.workers, query.scheduler, query.device, paths, query.security
            rounds = Rounds(state, query, stack.enter_context(connect(*place)), stack)
            started = time.perf_counter()
            new = recognition.new_files(rounds.session.compute)
            rounds.count(new, lambda: file.save(state.to_bytes()))
            notes, seconds = rounds.notes, time.perf_counter() - started
            speed = [display.speed(rounds.read, seconds, rounds.session.description)] * bool(new)
        results, remarks = state.results(query)
        if new or recognition.is_updated:
            file.save(state.to_bytes())
        stack.close()
        deliver_results(results, output, query.as_json)
    counted = display.files(len(state.ledger.entries))
    tally = f"{file.name} has counted {counted}, {len(new):,} of them now"
    deliver_remarks([*dict.fromkeys([*remarks, *notes])], output, query.as_json, [tally, *speed])


def _loaded(file: StateFile, query: Query) -> State:
    if not file.is_begun:
        return State(question_of(query))
    state = State.opened(file.name, *container.read(os.path.expanduser(file.name)))
    if differing := difference(state.question, question_of(query)):
        raise ValueError(
            f"{file.name}: the state was made with {differing[0]}, and this run has "
            f"{differing[1]}; give the same flags, or another --state"
        )
    return state


def _located(query: Query, state: State) -> Iterator[Source]:
    for name in query.files:
        try:
            yield from locate(name)
        except FileNotFoundError as error:
            local = os.path.expanduser(name.removeprefix("file://"))
            is_about_it = error.filename == local or is_url(local)  # and not a broken link in it
            if not (is_about_it and _names_counted(local, state)):
                raise


def _names_counted(name: str, state: State) -> bool:
    """A name or a glob of counted files may find nothing, once they have been deleted."""
    path = address_of(name) if is_url(name) else os.path.realpath(name)
    query = query_digest(name) if is_url(name) and "?" not in path else ""  # Not a wildcard.
    counted = (entry.identity for entry in state.ledger.entries)
    paths = [each.path for each in counted if each.query == query]
    patterns = (path.replace("**/", "*"), f"{path}/*")
    return path in paths or any(fnmatch.filter(paths, each) for each in patterns)
