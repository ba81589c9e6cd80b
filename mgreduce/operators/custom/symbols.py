"""Numbers that record what is done with them, and how to follow every branch that they decide."""

import contextvars
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mgreduce.operators.custom.expressions import Node, constant, rejoin

MOST_DECISIONS = 100  # on one path
MOST_PATHS = 1024

# What each supported function does with symbols. arithmetic.py and library.py fill it.
RULES: dict[Any, Callable[..., Any]] = {}


class Refusal(BaseException):
    """What cannot be compiled. It is no Exception, so that the user's code does not catch it."""


class _Path(NamedTuple):
    """One run of a function."""

    answers: dict[Node, bool]  # to its conditions, in order
    number: int

    def answer(self, condition: Node) -> bool:
        if len(self.answers) > MOST_DECISIONS or self.number > MOST_PATHS:
            raise Refusal(
                "there are too many branches, or a loop whose length depends on the values; "
                "use np.where in place of if, and a loop of fixed length or math.gcd"
            )
        # Repeating the last answer keeps an endless loop going, so that it is found at once.
        return self.answers.setdefault(condition, next(reversed(self.answers.values()), True))


_path: contextvars.ContextVar[_Path] = contextvars.ContextVar("path")
inverted_a_bool = contextvars.ContextVar("inverted_a_bool", default=False)  # with ~


def _method(function: Any) -> Callable[..., Any]:
    return lambda *args: RULES[function](*args)


def _methods(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(function), lambda self, other: RULES[function](other, self)


def _refusing(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise Refusal(message)

    return refuse


class _Spelling(str):
    """It can be printed, but not examined: samples would seldom hit the text that is sought."""

    __eq__ = __ne__ = __contains__ = __getitem__ = __iter__ = __len__ = _refusing(
        "it gives a value as text, which it cannot once compiled; compare it as a number"
    )
    startswith = endswith = count = find = __eq__


class Symbol:
    """Stands for any value of one kind."""

    def __init__(self, node: Node) -> None:
        self.node, self.kind = node, node.kind

    __add__, __radd__ = _methods(np.add)
    __sub__, __rsub__ = _methods(np.subtract)
    __mul__, __rmul__ = _methods(np.multiply)
    __truediv__, __rtruediv__ = _methods(np.divide)
    __floordiv__, __rfloordiv__ = _methods(np.floor_divide)
    __mod__, __rmod__ = _methods(np.remainder)
    __divmod__, __rdivmod__ = _methods(np.divmod)
    __pow__, __rpow__ = _methods(np.power)
    __and__, __rand__ = _methods(np.bitwise_and)
    __or__, __ror__ = _methods(np.bitwise_or)
    __xor__, __rxor__ = _methods(np.bitwise_xor)
    __lshift__, __rlshift__ = _methods(np.left_shift)
    __rshift__, __rrshift__ = _methods(np.right_shift)
    __lt__, __gt__ = _methods(np.less)
    __le__, __ge__ = _methods(np.less_equal)
    __eq__, __ne__ = _method(np.equal), _method(np.not_equal)
    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__ = _method(np.absolute)
    __round__, bit_count = _method(round), _method(np.bitwise_count)
    bit_length, is_integer = _method(int.bit_length), _method(float.is_integer)
    real, imag = property(lambda self: self), 0

    __float__ = __int__ = __complex__ = _refusing(
        "a value was given to a function that is not supported; "
        "if it is one of math's, reached through an object, use NumPy's"
    )
    __index__ = __hash__ = _refusing("a value cannot be an index, a key or the length of a loop")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return {"b": bool, "f": float}.get(self.kind, int)

    def __repr__(self) -> str:
        return _Spelling(f"<any {self.__class__.__name__}>")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the attribute {name!r} of a number is not supported")

    def __invert__(self) -> Any:
        if self.kind == "b":
            inverted_a_bool.set(True)
        return RULES[np.invert](self)

    def __bool__(self) -> bool:
        condition = RULES[bool](self).node
        negated = condition.op == "not"
        return _path.get().answer(condition.args[0] if negated else condition) != negated

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise Refusal(f"{ufunc.__name__} is supported only as a plain call, with no keywords")
        return self.__array_function__(ufunc, (), args, {})

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if function not in RULES:
            raise Refusal(f"the function {function.__name__} is not supported")
        return RULES[function](*args, **options)


def is_number(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.ndim == 0 and x.dtype.kind in "biuf"
    return isinstance(x, int | float)


def symbol(x: Any) -> Symbol:
    """Any real number as a symbol."""
    if isinstance(x, Symbol):
        return x
    if not is_number(x):
        raise Refusal(f"a bool, an int or a float is needed, not {type(x).__name__}")
    dtype = np.asarray(x).dtype
    if dtype.kind == "O":
        raise Refusal("an integer does not fit 64 bits; write it as a float, or use a smaller one")
    kind = "i" if dtype.kind == "u" and dtype.itemsize < 8 else dtype.kind
    return Symbol(constant(x, kind))


def explore(run: Callable[[], list[Node]]) -> list[Node]:
    """What `run` gives, whichever way each of its conditions goes. It runs once for each path."""
    numbers = itertools.count(1)

    def follow(start: list[tuple[Node, bool]]) -> list[Node]:
        path = _Path(dict(start), next(numbers))
        token = _path.set(path)
        try:
            results = run()
        finally:
            _path.reset(token)
        taken = list(path.answers.items())
        while len(taken) > len(start):
            condition, answer = taken.pop()
            others = follow([*taken, (condition, not answer)])
            pairs = zip(*((results, others) if answer else (others, results)), strict=True)
            results = [rejoin(condition, yes, no) for yes, no in pairs]
        return results

    return follow([])
