"""Numba's disk cache, made unable to fail a call: what it cannot give is compiled again."""

import contextlib
from typing import Any

from numba.core.caching import FunctionCache


class ForgivingCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()  # A new index, so that the code can be saved again.
            return None
        # The index is saved first. If the disk then fills, it names an older file, for other types.
        return found if found and found.signature.args == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # A full disk, or an index that is still damaged.
            super().save_overload(sig, data)
