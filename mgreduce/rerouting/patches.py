"""Put stand-ins under the libraries' public names, for as long as any thread needs them."""

import contextlib
import pkgutil
import threading
from collections.abc import Callable, Iterator
from typing import Any

from mgreduce.rerouting import table
from mgreduce.rerouting.translator import Translator

StandIn = Callable[[Any, str, Translator], Any]

_lock = threading.Lock()
_users = 0
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def installed(stand_in_for: StandIn) -> Iterator[None]:
    global _users, _undo
    with _lock:
        if not _users:
            _undo = _install(stand_in_for)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _install(stand_in_for: StandIn) -> contextlib.ExitStack:
    # All are made before any is set, or a subclass's would wrap the one that it inherits.
    stand_ins = [
        (owner, name, stand_in_for(owner, name, translator))
        for paths, names, translator in table.routes()
        for owner in map(pkgutil.resolve_name, paths.split())
        for name in names.split()
        if hasattr(owner, name)  # The classes of a row, and a library's versions, differ a little.
    ]
    with contextlib.ExitStack() as undo:
        for owner, name, stand_in in stand_ins:
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, stand_in)
        return undo.pop_all()
