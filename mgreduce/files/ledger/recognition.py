"""Which files have been counted already, under whatever name."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from mgreduce.files.errors import FileError
from mgreduce.files.ledger.entries import Entry
from mgreduce.files.ledger.identity import Compute, Identity, with_digests
from mgreduce.files.source import Source

NewFile = tuple[Source, Identity]


class Recognition:
    """Sorts the files that are named, and updates the entries of moved or touched ones."""

    def __init__(self, entries: list[Entry], sources: Sequence[Source]) -> None:
        self._entries, self.is_updated = entries, False
        self._by_path: dict[str, list[Entry]] = defaultdict(list)
        self._by_inode: dict[int, list[Entry]] = defaultdict(list)
        self._by_time: dict[int, list[Entry]] = defaultdict(list)
        self._by_name: dict[tuple[Any, ...], list[Entry]] = defaultdict(list)
        self._named = {source.path for source in sources}
        for entry in entries:
            self._by_path[entry.identity.path].append(entry)
            if entry.identity.is_local:
                self._by_inode[entry.identity.inode].append(entry)
                self._by_name[_name_and_size(entry.identity)].append(entry)
                for written in entry.identity.times:
                    self._by_time[written].append(entry)
        self.unfamiliar: list[NewFile] = []  # Each file once, whatever its names.
        named: dict[object, list[Identity]] = defaultdict(list)
        for source in sources:
            if not (source.is_url or source.is_folder) and self._has(source.path, source.stamp):
                continue
            own = Identity.of(source)
            others = named[own.inode or (own.path, own.query)]
            is_again = any(
                _is_alike(own, o) if source.is_url else own.is_linked_to(o) for o in others
            )
            if counted := [each for each in self._same(own) if _is_alike(each.identity, own)]:
                counted[0].named = source
            elif not is_again:
                self.unfamiliar.append((source, own))
                others.append(own)

    def _has(self, path: str, stamp: str) -> bool:
        return any(entry.identity.stamp == stamp for entry in self._by_path.get(path, ()))

    def new_files(self, compute: Compute) -> list[NewFile]:
        """Reads those that may be counted files, to compare their bytes."""
        files = list(self.unfamiliar)
        likenesses = self._same, self._moved, self._namesakes
        suspects = [n for n, (_, own) in enumerate(files) if any(of(own) for of in likenesses)]
        found = with_digests([files[n] for n in suspects], compute)
        for n, own in zip(suspects, found, strict=True):
            files[n] = files[n][0], own
        # Moves come first, since a new file may have taken the old name.
        files = [(source, own) for source, own in files if not self._follow_move(own)]
        return [(source, own) for source, own in files if not self._is_counted(source, own)]

    def _same(self, own: Identity) -> list[Entry]:
        """The entries of its path, or else of another name for it."""
        named = [e for e in self._by_path.get(own.path, ()) if e.identity.path == own.path]
        return named or [
            e for e in self._by_inode.get(own.inode, ()) if e.identity.is_linked_to(own)
        ]

    def _moved(self, own: Identity) -> list[Entry]:
        return [e for e in self._by_time.get(own.written, ()) if e.identity.may_have_become(own)]

    def _namesakes(self, own: Identity) -> list[Entry]:
        """Counted files of which it may be a copy in their place, as after `cp -r`."""
        entries = self._by_name.get(_name_and_size(own), ())
        return [each for each in entries if each.names and each.identity.path not in self._named]

    def _follow_move(self, own: Identity) -> bool:
        for entry in self._moved(own):
            if entry.identity.digest == own.digest:
                self._update(entry, own)
                return True
        return False

    def _is_counted(self, source: Source, own: Identity) -> bool:
        for entry in (entries := self._same(own)):
            if own.is_local and entry.identity.digest == own.digest:
                self._update(entry, own)
                return True
        # A table that had only its header has no values to take back.
        if filled := {id(e) for e in entries if not e.names and e.identity.query == own.query}:
            self._entries[:] = [entry for entry in self._entries if id(entry) not in filled]
        entries = [entry for entry in entries if entry.names]
        if any(entry.identity.query == own.query for entry in entries):
            raise FileError(
                f"{source.name}: it has changed since it was counted, and a state cannot take its "
                "old values back; leave it out, or start a new state"
            )
        if any(entry.identity.stamp == own.stamp for entry in entries):
            raise FileError(
                f"{source.name}: it has the address and the version of a counted file, but another "
                "query, so it may count twice; leave it out"
            )
        for entry in self._namesakes(own):
            if entry.identity.digest == own.digest:
                raise FileError(
                    f"{source.name}: it has the name and the bytes of {entry.identity.path}, which "
                    "is counted; leave it out or, if it is other data, name both or rename it"
                )
        return False

    def _update(self, entry: Entry, own: Identity) -> None:
        if entry.identity.is_linked_to(own):  # Its first name stays, or two would take turns.
            own = dataclasses.replace(own, path=entry.identity.path)
        self.is_updated |= entry.identity != own
        entry.identity = own


def _name_and_size(own: Identity) -> tuple[Any, ...]:
    """Folders such as `day=3` are part of a table's values, and so of its name."""
    *folders, name = own.path.split(os.sep)
    return *(folder for folder in folders if "=" in folder), name, own.size


def _is_alike(ours: Identity, theirs: Identity) -> bool:
    return (ours.stamp, ours.query) == (theirs.stamp, theirs.query)


def related(ours: Sequence[Entry], theirs: Sequence[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """The pairs that have one path, or the same bytes."""
    known = defaultdict(list)
    for entry in ours:
        for key in filter(None, (entry.identity.path, entry.identity.digest)):
            known[key].append(entry)
    for entry in theirs:
        others = (*known.get(entry.identity.path, ()), *known.get(entry.identity.digest, ()))
        yield from ((each, entry) for each in others)


def copy_note(name: str, original: Identity) -> str:
    return f"{name} has the same bytes as {original.path}, and both count"


def are_one(ours: Identity, theirs: Identity) -> bool:
    """For related files of two states."""
    if ours.path != theirs.path:
        is_moved = ours.may_have_become(theirs) or theirs.may_have_become(ours)
        return is_moved or ours.is_linked_to(theirs)
    # Each host may keep its own shard under one name.
    are_shards = ours.host != theirs.host and ours.inode != theirs.inode
    return ours.query == theirs.query and not (are_shards and ours.digest != theirs.digest)
