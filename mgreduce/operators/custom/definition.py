"""From a user's functions to expressions, or to an error that says where they went wrong."""

import functools
import linecache
import os
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mgreduce.operators.custom.adapt import adapted_callable
from mgreduce.operators.custom.expressions import (
    Function,
    Node,
    cast,
    from_word,
    function_of,
    node,
    to_word,
    widest,
)
from mgreduce.operators.custom.symbols import (
    Refusal,
    Symbol,
    explore,
    inverted_a_bool,
    is_number,
    symbol,
)

# A GPU block keeps 128 states in its 48 KiB of shared memory.
MOST_NUMBERS = 32
MOST_STEPS = 5000

_FOLDERS = Path(__file__).parents[2], Path(np.__file__).parent, Path(os.__file__).parent
_LIBRARIES = ("<frozen ", *(f"{folder}{os.sep}" for folder in _FOLDERS))
_TAKES = {"map": "one element", "combine": "two states", "finalize": "one state"}

Place = tuple[str, int]  # a file and a line


class Traced(NamedTuple):
    """A definition for one kind of element. A state has a word for each of its numbers."""

    identity: tuple[int, ...]
    map: Function  # of an element's real and imaginary parts
    combine: Function
    finalize: Function
    kinds: str  # of the state's numbers
    result: str  # the kind that `finalize` gives


class _Complex:
    """A complex element, which `map` must turn into real numbers."""

    def __init__(self, real: Symbol, imag: Symbol) -> None:
        self.real, self.imag = real, imag

    def __abs__(self) -> Any:
        return np.hypot(self.real, self.imag)  # type: ignore[call-overload]


_Complex.__name__ = "complex"


class Definition:
    def __init__(self, identity: Any, **functions: Any) -> None:
        self._functions = functions
        # For each kind of element, the functions that take ~ of a bool.
        self.inverting: dict[str, set[str]] = {}
        self._place = _last_of_user(traceback.extract_stack())
        self._is_tuple = isinstance(identity, tuple | list)
        self._pack = getattr(identity, "_make", tuple)  # A named tuple keeps its names.
        numbers = identity if self._is_tuple else [identity]
        if not 0 < len(numbers) <= MOST_NUMBERS or not all(map(is_number, numbers)):
            wanted = f"a real number, or a tuple of 1 to {MOST_NUMBERS} of them"
            raise TypeError(self.blame("identity", f"it must be {wanted}, not {identity!r}"))
        try:
            self._identity = [symbol(number).node for number in numbers]
        except Refusal as refusal:
            raise TypeError(self.blame("identity", str(refusal))) from None
        for role, function in functions.items():
            if not callable(function) and (function is not None or role == "combine"):
                problem = f"it must be a function of {_TAKES[role]}, not {function!r}"
                raise TypeError(self.blame(role, problem))

    def trace(self, kind: str) -> Traced:
        """For elements of this kind. Each number of the state widens until it holds all it gets."""
        run = functools.partial(self._run, self.inverting.setdefault(kind, set()))
        parts = _inputs("ff" if kind == "c" else kind)
        mapped = run("map", _Complex(*parts) if kind == "c" else parts[0])
        kinds, wider = "", _widened(self._identity, mapped)
        while kinds != wider:
            kinds, both = wider, _inputs(2 * wider)
            ours, theirs = both[: len(kinds)], both[len(kinds) :]
            combined = run("combine", self._state(ours), self._state(theirs))
            wider = _widened([x.node for x in ours], combined)
        [result] = run("finalize", self._state(ours))
        return Traced(
            tuple(cast(x, to).value for x, to in zip(self._identity, kinds, strict=True)),
            self._function("map", mapped, kinds),
            self._function("combine", combined, kinds),
            self._function("finalize", [result], result.kind),
            kinds,
            result.kind,
        )

    def on_numbers(self, role: str) -> Callable[[tuple[Any, ...]], tuple[Any, ...] | None]:
        """The function as written, on flat tuples. It gives None where Python has no real value."""
        function, size = self._adapted(role), len(self._identity)

        def call(numbers: tuple[Any, ...]) -> tuple[Any, ...] | None:
            states = (self._state(numbers[at : at + size]) for at in range(0, len(numbers), size))
            try:
                value = function(*(numbers if role == "map" else states))
                return tuple(np.array(value, np.float64).ravel().tolist())
            except (Exception, Refusal):
                return None

        return call

    def blame(self, role: str, problem: str, place: Place | None = None) -> str:
        """A message that points at the place, or else at the function or at the definition."""
        if code := getattr(self._functions.get(role), "__code__", None):
            place = place or (code.co_filename, code.co_firstlineno)
        file, line = place or self._place or ("<unknown>", 0)
        source = linecache.getline(file, line).strip()
        return f"{file}:{line}: in the Reduction's {role}: {problem}" + (
            source and f"\n    {source}"
        )

    def _state(self, numbers: Sequence[Symbol]) -> Any:
        return self._pack(numbers) if self._is_tuple else numbers[0]

    def _adapted(self, role: str) -> Callable[..., Any]:
        given = self._functions[role]
        return (lambda x: x) if given is None else adapted_callable(given)

    def _run(self, inverting: set[str], role: str, *args: Any) -> list[Node]:
        function = self._adapted(role)
        inverted_a_bool.set(False)
        try:
            results = explore(lambda: self._numbers(role, function(*args)))
        except (Exception, Refusal) as error:
            place = _last_of_user(traceback.extract_tb(error.__traceback__))
            problem = str(error)
            if not isinstance(error, Refusal):
                problem = f"given {_TAKES[role]}, it raised {type(error).__name__}: {error}"
            raise TypeError(self.blame(role, problem, place)) from None
        if inverted_a_bool.get():
            inverting.add(role)
        return results

    def _numbers(self, role: str, value: Any) -> list[Node]:
        """What a function returned, if that has the right shape."""
        is_tuple = isinstance(value, tuple | list) or (
            isinstance(value, np.ndarray) and value.ndim > 0
        )
        wants_tuple = self._is_tuple and role != "finalize"
        if is_tuple == wants_tuple and (not is_tuple or len(value) == len(self._identity)):
            numbers = value if is_tuple else [value]
            if all(map(is_number, numbers)):
                return [symbol(number).node for number in numbers]
        wanted = (
            f"a tuple of {len(self._identity)} real numbers" if wants_tuple else "one real number"
        )
        wanted += "" if role == "finalize" else ", as the identity is"
        if self._functions[role] is None:
            raise Refusal(f"one is needed, to turn {_described(value)} into {wanted}")
        raise Refusal(f"it must always return {wanted}, but it can return {_described(value)}")

    def _function(self, role: str, results: Sequence[Node], kinds: str) -> Function:
        pairs = zip(results, kinds, strict=True)
        function = function_of([to_word(cast(x, kind)) for x, kind in pairs])
        if len(function.steps) > MOST_STEPS:
            problem = f"it takes over {MOST_STEPS} operations, with its loops written out"
            raise TypeError(self.blame(role, problem))
        return function


def _inputs(kinds: str) -> list[Symbol]:
    return [Symbol(from_word(node("input", "u", value=at), kind)) for at, kind in enumerate(kinds)]


def _widened(ours: Sequence[Node], theirs: Sequence[Node]) -> str:
    return "".join(widest(a.kind, b.kind) for a, b in zip(ours, theirs, strict=True))


def _described(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_described, value))})"
    return "None" if value is None else value.__class__.__name__


def _last_of_user(frames: traceback.StackSummary) -> Place | None:
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    return (own[-1].filename, own[-1].lineno or 0) if own else None
