"""A further number in the state, which says that an integer on its way there did not fit."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from mgreduce.operators.custom.arithmetic import CHECKED, as_kind, where
from mgreduce.operators.custom.definition import Traced
from mgreduce.operators.custom.expressions import Function, Node, function_of, node, to_word
from mgreduce.operators.custom.symbols import Symbol, symbol

# The low bits of their results need only the low bits of their arguments.
_MODULAR = ("checked", "cast", "add", "subtract", "multiply", "and", "or", "xor")
_NEVER = symbol(False)


class _Value(NamedTuple):
    node: Node
    is_wrong: Symbol
    has_wrong_bits: Symbol  # even modulo 2**64


@functools.lru_cache(maxsize=256)
def guarded(traced: Traced) -> Traced:
    """Its `finalize` also gives whether the result is wrong."""
    size = len(traced.kinds)
    mapped, map_wrong = _traced_again(traced.map)
    combined, combine_wrong = _traced_again(traced.combine, size)
    final, wrong = _traced_again(traced.finalize)
    if _either([map_wrong, combine_wrong]) is not _NEVER:
        ours, theirs = (Symbol(node("input", "u", value=at)) != 0 for at in (size, 2 * size + 1))
        wrong = _either([wrong, ours])
        traced = traced._replace(
            identity=(*traced.identity, 0),
            kinds=traced.kinds + "b",
            map=function_of([*mapped, to_word(map_wrong.node)]),
            combine=function_of([*combined, to_word(_either([combine_wrong, ours, theirs]).node)]),
        )
    return traced._replace(finalize=function_of([*final, to_word(wrong.node)]))


def _traced_again(function: Function, second: int | None = None) -> tuple[list[Node], Symbol]:
    """Its results, and whether one is wrong. Inputs from `second` on make room for a flag."""
    values: list[_Value] = []
    for op, kind, places, value in function.steps:
        args = [values[at] for at in places]
        value += op == "input" and second is not None and value >= second
        result = node(op, kind, *(arg.node for arg in args), value=value)
        wrong = bits = _either(arg.is_wrong for arg in args)
        if op in _MODULAR and kind in "iu":
            bits = _either(arg.has_wrong_bits for arg in args)
        if op == "checked":
            own = _overflows(CHECKED[value], *(Symbol(arg.node) for arg in args))
            wrong = _either([wrong, own])
        elif op == "wrapped":
            wrong = bits = _NEVER
        elif op == "and" and any(_is_mask(arg.node) for arg in args):
            wrong = bits
        elif op == "select" and wrong is not _NEVER:
            test, yes, no = args
            wrong = bits = test.is_wrong | where(Symbol(test.node), yes.is_wrong, no.is_wrong)
        values.append(_Value(result, wrong, bits))
    results = [values[at] for at in function.results]
    return [each.node for each in results], _either(each.is_wrong for each in results)


def _is_mask(x: Node) -> bool:
    return x.op == "constant" and (x.kind == "u" or x.value < 2**63)


def _either(flags: Iterable[Symbol]) -> Symbol:
    distinct = {flag.node: flag for flag in flags if flag is not _NEVER}
    return functools.reduce(operator.or_, distinct.values()) if distinct else _NEVER


def _overflows(op: str, result: Any, a: Any, b: Any) -> Symbol:
    if op == "left_shift":
        return result >> b != a
    if op == "add" and "u" not in (a.kind, b.kind):
        return (a ^ result) & (b ^ result) < 0
    if op == "add" and a.kind == b.kind:
        return result < a
    # A wrapped result is off by 2**64 or more, which floats can tell.
    function = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}[op]
    return abs(function(as_kind(a, "f"), b) - result) > 2.0**63
