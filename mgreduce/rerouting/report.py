"""What became of the calls in a block of `mg.exact`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class InexactWarning(UserWarning):
    """A block of `mg.exact` left some calls to their library's own arithmetic."""


class InexactError(RuntimeError):
    """A strict block of `mg.exact` met a call that it cannot make exact."""


class InexactCall(NamedTuple):
    name: str
    reason: str
    filename: str
    line: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}: {self.name}: {self.reason}"


@dataclass
class Report:
    """How often each call was made: `exact` by name, and `inexact` by name, reason and line."""

    exact: Counter[str] = field(default_factory=Counter)
    inexact: Counter[InexactCall] = field(default_factory=Counter)

    def __str__(self) -> str:
        return f"{_listing(self.exact, 'exact')}\n{self.inexact_listing()}"

    def inexact_listing(self) -> str:
        return _listing(self.inexact, "not exact")


def _listing(counts: Counter, verdict: str) -> str:
    total = counts.total()
    heading = f"{total} {'call was' if total == 1 else 'calls were'} {verdict}"
    lines = [f"  {call}" + f" ({n} times)" * (n > 1) for call, n in counts.items()]
    return "\n".join([heading + ":" * bool(lines), *lines])
