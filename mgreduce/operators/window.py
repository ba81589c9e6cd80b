"""The elements that each result of a rolling statistic is of."""

from typing import NamedTuple

# Up to this many elements, a count times a tie of 25 bits is a double.
MOST_ELEMENTS = 1 << 28


class Window(NamedTuple):
    """How many elements it takes before a result's own, and after it."""

    before: int
    after: int

    @property
    def size(self) -> int:
        return self.before + 1 + self.after

    def within(self, length: int) -> "Window":
        """One that gives the same results on lines of this length, and reaches no further."""
        if min(self.size, length) > MOST_ELEMENTS:
            raise ValueError(
                f"a window can hold up to {MOST_ELEMENTS} elements, not {min(self.size, length)}"
            )
        return Window(*(min(side, max(length - 1, 0)) for side in self))
