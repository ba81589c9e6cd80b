"""Typed expressions of a few operations, none of which can fail or has a side effect."""

import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# Each kind of number, by NumPy's letter. Where two meet, the later one is used.
TYPES: dict[str, Any] = {"b": np.bool_, "i": np.int64, "u": np.uint64, "f": np.float64}


@dataclass(frozen=True, eq=False)
class Node:
    """Made by `node`, so that equal expressions are one object."""

    op: str  # "input", "constant", or one of code.OPERATIONS
    kind: str
    args: tuple["Node", ...]
    value: int  # an input's number, or a constant's 64 bits


class Step(NamedTuple):
    """A node whose arguments are the numbers of earlier steps."""

    op: str
    kind: str
    args: tuple[int, ...]
    value: int


class Function(NamedTuple):
    """From 64-bit words to 64-bit words. It is plain data, so it hashes and pickles by value."""

    steps: tuple[Step, ...]
    results: tuple[int, ...]


_nodes: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()


def node(op: str, kind: str, *args: Node, value: int = 0) -> Node:
    return _nodes.setdefault((op, kind, args, value), Node(op, kind, args, value))


def widest(*kinds: str) -> str:
    return max(kinds, key=list(TYPES).index)


def number_of(word: int, kind: str) -> Any:
    return np.bool_(word) if kind == "b" else np.uint64(word).view(TYPES[kind])


def numbers_of(words: Sequence[int], kinds: str) -> tuple[Any, ...]:
    return tuple(number.item() for number in map(number_of, words, kinds))


def word_of(number: Any, kind: str) -> int:
    return int(np.float64(number).view(np.uint64)) if kind == "f" else int(number) % 2**64


def constant(number: Any, kind: str) -> Node:
    return node("constant", kind, value=word_of(number, kind))


def cast(x: Node, kind: str) -> Node:
    """As in C. A float must be within the range of the integer."""
    if x.kind == kind:
        return x
    if kind == "b":
        return node("not", "b", node("equal", "b", x, constant(0, x.kind)))
    if x.op == "constant":
        return constant(number_of(x.value, x.kind), kind)
    if x.op == "cast" and {x.kind, kind, x.args[0].kind} == {"i", "u"}:
        return cast(x.args[0], kind)
    return node("cast", kind, x)


def from_word(word: Node, kind: str) -> Node:
    return node("float_of_bits", "f", word) if kind == "f" else cast(word, kind)


def to_word(x: Node) -> Node:
    return node("bits_of_float", "u", x) if x.kind == "f" else cast(x, "u")


def select(condition: Node, yes: Node, no: Node) -> Node:
    kind = widest(yes.kind, no.kind)
    yes, no = cast(yes, kind), cast(no, kind)
    return yes if yes is no else node("select", kind, condition, yes, no)


def rejoin(condition: Node, yes: Node, no: Node) -> Node:
    """As `select`, for the two sides of a branch: what both go on to do is done once."""

    @functools.cache
    def join(a: Node, b: Node, depth: int) -> Node:
        forms = [(x.op, x.kind, [arg.kind for arg in x.args]) for x in (a, b)]
        if a is b or not a.args or forms[0] != forms[1] or depth == 0:
            return select(condition, a, b)
        pairs = zip(a.args, b.args, strict=True)
        return node(a.op, a.kind, *(join(x, y, depth - 1) for x, y in pairs))

    return join(yes, no, 16)


def function_of(results: Sequence[Node]) -> Function:
    numbers: dict[Node, int] = {}
    waiting = list(results)
    while waiting:  # A user's loop can make a chain too long for recursion.
        if unseen := [arg for arg in waiting[-1].args if arg not in numbers]:
            waiting += unseen
        else:
            numbers.setdefault(waiting.pop(), len(numbers))
    steps = [Step(x.op, x.kind, tuple(numbers[arg] for arg in x.args), x.value) for x in numbers]
    return Function(tuple(steps), tuple(numbers[x] for x in results))
