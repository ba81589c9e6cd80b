"""Numbers that record what is done with them, and how to follow every branch that they decide."""

import contextvars
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from mgreduce.reductions.custom.expressions import Node, constant, rejoin

MOST_DECISIONS = 100  # on one path
MOST_PATHS = 1024

# What each supported function does with symbols. arithmetic.py and library.py fill it.
RULES: dict[Any, Callable[..., Any]] = {}

_decided: contextvars.ContextVar[dict[Node, bool]] = contextvars.ContextVar("decided")


class Refusal(BaseException):
    """What cannot be compiled. It is no Exception, so that the user's code does not catch it."""


class _Undecided(BaseException):
    """The function must be run again for each answer to a condition."""


def _method(function: Any) -> Callable[..., Any]:
    return lambda *args: RULES[function](*args)


def _methods(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(function), lambda self, other: RULES[function](other, self)


def _refusing(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise Refusal(message)

    return refuse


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
    __abs__, __invert__ = _method(np.absolute), _method(np.invert)
    __round__, bit_count = _method(round), _method(np.bitwise_count)
    bit_length, is_integer = _method(int.bit_length), _method(float.is_integer)
    real, imag = property(lambda self: self), 0

    __float__ = __int__ = __complex__ = _refusing(
        "a function that is not supported was given a value; for one of math, try NumPy's"
    )
    __index__ = __hash__ = _refusing("a value cannot be an index, a key or the length of a loop")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return {"b": bool, "f": float}.get(self.kind, int)

    def __repr__(self) -> str:
        return f"<any {self.__class__.__name__}>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the attribute {name!r} of a number is not supported")

    def __bool__(self) -> bool:
        condition = RULES[bool](self).node
        negated = condition.op == "not"
        condition = condition.args[0] if negated else condition
        if condition not in _decided.get():
            raise _Undecided(condition)
        return _decided.get()[condition] != negated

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
    """What `run` gives, whichever way each of its conditions goes."""
    paths = itertools.count(1)

    def follow(decided: dict[Node, bool]) -> list[Node]:
        token = _decided.set(decided)
        try:
            return run()
        except _Undecided as undecided:
            condition = undecided.args[0]
            if len(decided) == MOST_DECISIONS or next(paths) == MOST_PATHS:
                raise Refusal(
                    "there are too many branches, or a loop whose length depends on the values; "
                    "use a loop of fixed length, with np.where in place of if"
                ).with_traceback(undecided.__traceback__) from None
        finally:
            _decided.reset(token)
        sides = [follow({**decided, condition: answer}) for answer in (True, False)]
        return [rejoin(condition, yes, no) for yes, no in zip(*sides, strict=True)]

    return follow({})
