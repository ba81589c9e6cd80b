"""The types of `lanes.py` for Numba, and its functions as LLVM's vector instructions."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from mgreduce.arithmetic import lanes
from mgreduce.arithmetic.compiled import fma
from mgreduce.arithmetic.lanes import FORMS, LANES, SWAPPED

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
_BIAS = 2.0**52 + 1023


class Vector(types.Type):
    def __init__(self, of_truths: bool) -> None:
        self.of_truths = of_truths
        super().__init__("Truths" if of_truths else "Lanes")

    def can_convert_from(self, _: Any, other: Any) -> Any:
        scalar = types.Boolean if self.of_truths else types.Number
        return Conversion.safe if isinstance(other, scalar) else None


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, _integers(1) if kind.of_truths else _vector(_DOUBLE))


_LANES, _TRUTHS, _INT = Vector(False), Vector(True), types.int64


def _vector(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def _integers(bits: int) -> Any:
    return _vector(ir.IntType(bits))


def _constant(kind: Any, value: Any) -> Any:
    return kind([kind.element(value)] * LANES if isinstance(kind, ir.VectorType) else value)


def _shuffled(builder: Any, x: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(x, x, _vector(_INDEX)(list(map(_INDEX, order))))


def _repeated(builder: Any, x: Any) -> Any:
    first = builder.insert_element(_vector(x.type)(ir.Undefined), x, _INDEX(0))
    return _shuffled(builder, first, [0] * LANES)


@lower_cast(types.Number, Vector)
@lower_cast(types.Boolean, Vector)
def _broadcast(context: Any, builder: Any, given: Any, wanted: Vector, x: Any) -> Any:
    scalar = types.boolean if wanted.of_truths else types.float64
    return _repeated(builder, context.cast(builder, x, given, scalar))


def _intrinsic(builder: Any, name: str, *args: Any) -> Any:
    kind = args[0].type
    name = f"llvm.{name}.{'f64' if kind == _DOUBLE else f'v{LANES}f64'}"
    signature = ir.FunctionType(kind, [kind] * len(args))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _define(function: Any, count: int, typer: Callable[..., Any], code: Callable[..., Any]) -> None:
    """`typer` gives the signature, and `code` takes a builder and the `count` arguments."""
    typers: list[Callable[..., Any]] = [
        lambda: typer(),
        lambda a: typer(a),
        lambda a, b: typer(a, b),
        lambda a, b, c: typer(a, b, c),
        lambda a, b, c, d: typer(a, b, c, d),
        lambda a, b, c, d, e: typer(a, b, c, d, e),
    ]  # Numba binds arguments by name, so *args will not do.
    type_callable(function)(lambda _: typers[count])
    is_ours = function.__module__.startswith("mgreduce")

    @lower_builtin(function, *[types.Any if is_ours else Vector] * count)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if signature.args and isinstance(signature.args[0], types.Array):
            args = context.make_array(signature.args[0])(context, builder, args[0]).data, *args[1:]
        found = code(builder, *args)
        return context.get_dummy_value() if signature.return_type == types.none else found


def _fixed(function: Any, signature: Any, code: Callable[..., Any]) -> None:
    _define(function, len(signature.args), lambda *_: signature, code)


def _operator(functions: list[Any], signature: Any, code: Callable[..., Any]) -> None:
    for function in functions:
        typer = lambda *args: signature if signature.args[0] in args else None  # noqa: E731
        _define(function, len(signature.args), typer, code)


def _number_type(*args: Any) -> Any:
    return _LANES if _LANES in args or _TRUTHS in args else types.float64


def _for_floats_too(function: Any, count: int, code: Callable[..., Any]) -> None:
    _define(function, count, lambda *a: _number_type(*a)(*[_number_type(*a)] * count), code)


def _type_choice(condition: Any, a: Any, b: Any) -> Any:
    number = _number_type(condition, a, b)
    return number(_TRUTHS if condition == _TRUTHS else types.boolean, number, number)


def _on_bits(builder: Any, x: Any, change: Callable[[Any, Any], Any], operand: int) -> Any:
    kind = ir.IntType(64) if x.type == _DOUBLE else _integers(64)
    return builder.bitcast(change(builder.bitcast(x, kind), _constant(kind, operand)), x.type)


def _fraction(builder: Any, x: Any) -> Any:
    digits = _on_bits(builder, x, builder.and_, ~(2047 << 52))
    return _on_bits(builder, digits, builder.or_, 1023 << 52)


def _exponent(builder: Any, x: Any) -> Any:
    """The field goes into the last bits of 2**52, as SIMD may have no conversion of an int64."""
    field = _on_bits(builder, _intrinsic(builder, "fabs", x), builder.lshr, 52)
    return builder.fsub(_on_bits(builder, field, builder.or_, 1075 << 52), _constant(x.type, _BIAS))


def _exp2(builder: Any, power: Any) -> Any:
    return _on_bits(builder, builder.fadd(power, _constant(power.type, _BIAS)), builder.shl, 52)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    """Each order gives its second operand for equals and for NaN, and ORing keeps a sign or NaN."""
    both = (builder.select(builder.fcmp_ordered("<", x, y), x, y) for x, y in ((a, b), (b, a)))
    return builder.bitcast(builder.or_(*(builder.bitcast(x, _integers(64)) for x in both)), a.type)


def _every_other(first: int) -> Callable[[Any, Any], Any]:
    order = [*range(first, LANES, 2)] * 2
    return lambda builder, state: cgutils.pack_array(
        builder, [_shuffled(builder, x, order) for x in cgutils.unpack_tuple(builder, state)]
    )


def _planes(builder: Any, data: Any, first: Any, pitch: Any, state: Any) -> list[Any]:
    places = (builder.add(first, builder.mul(pitch, pitch.type(k))) for k in range(len(state.type)))
    pointer = _vector(_DOUBLE).as_pointer()
    return [builder.bitcast(builder.gep(data, [place]), pointer) for place in places]


def _read(builder: Any, *args: Any) -> Any:
    planes = _planes(builder, *args)
    return cgutils.pack_array(builder, [builder.load(each, align=8) for each in planes])


def _write(builder: Any, *args: Any) -> None:
    for x, plane in zip(cgutils.unpack_tuple(builder, args[-1]), _planes(builder, *args)):  # noqa: B905
        builder.store(x, plane, align=8)


def _switch(builder: Any, key: Any, cases: Mapping[int, Callable[[], Any]], kind: Any) -> Any:
    """The value of the case for this key. The last is the default."""
    blocks, end = [builder.append_basic_block() for _ in cases], builder.append_basic_block()
    switch, values = builder.switch(key, blocks[-1]), []
    for block, (number, case) in zip(blocks, cases.items(), strict=True):
        if block is not blocks[-1]:
            switch.add_case(key.type(number), block)
        builder.position_at_end(block)
        values.append((case(), builder.block))
        builder.branch(end)
    builder.position_at_end(end)
    found = builder.phi(kind)
    for value, block in values:
        found.add_incoming(value, block)
    return found


def _bits_of(name: str) -> int:
    return int(name.lstrip("bfloatuin"))


def _are_adjacent(builder: Any, stride: Any, last: Any, size: Any) -> Any:
    whole = builder.icmp_signed("==", last, last.type(LANES - 1))
    return builder.and_(whole, builder.icmp_signed("==", stride, size))


def _fetch(builder: Any, address: Any, stride: Any, last: Any, bits: int, adjacent: bool) -> Any:
    kind = _integers(bits)
    if adjacent:
        return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)
    found = kind(ir.Undefined)
    for lane in range(LANES):
        number = last.type(lane)
        steps = builder.select(builder.icmp_signed("<", last, number), last, number)
        place = builder.add(address, builder.mul(steps, stride))
        element = builder.load(builder.inttoptr(place, kind.element.as_pointer()), align=1)
        found = builder.insert_element(found, element, _INDEX(lane))
    return found


def _elements(builder: Any, place: tuple[Any, Any, Any], name: str, adjacent: bool) -> Any:
    """Their bits, with 1 for a true bool. `place` is the address, the stride and the last lane."""
    raw = _fetch(builder, *place, _bits_of(name), adjacent)
    if name != "bool8":
        return raw
    return builder.zext(builder.icmp_unsigned("!=", raw, _constant(raw.type, 0)), raw.type)


def _converts_halves() -> bool:
    """Whether the CPU widens float16 itself. If not, LLVM calls a library that may be absent."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or {"+avx", "+f16c"} <= {*features.split(",")}


def _widened(builder: Any, raw: Any, name: str) -> Any:
    doubles, words = _vector(_DOUBLE), _integers(32)
    if name == "float64":
        return builder.bitcast(raw, doubles)
    if "float" not in name:
        x = (builder.uitofp if name[0] == "u" else builder.sitofp)(raw, doubles)
        if _bits_of(name) < 64:
            return x
        size = _intrinsic(builder, "fabs", x)
        fits = builder.fcmp_ordered("<", size, _constant(doubles, 2.0**53))
        return builder.select(fits, x, builder.fmul(x, _constant(doubles, float("inf"))))
    if name == "bfloat16":
        raw = builder.shl(builder.zext(raw, words), _constant(words, 16))
    if name == "float16" and _converts_halves():
        return builder.fpext(builder.bitcast(raw, _vector(ir.HalfType())), doubles)
    if name == "float16":  # into a float32 that is 2**112 times too small
        raw = builder.shl(builder.sext(raw, words), _constant(words, 13))
        field = _constant(words, 31 << 23)
        special = builder.icmp_signed("==", builder.and_(raw, field), field)
        upper = _constant(words, 7 << 28)
        raw = builder.select(
            special, builder.or_(raw, upper), builder.and_(raw, builder.not_(upper))
        )
    x = builder.fpext(builder.bitcast(raw, _vector(ir.FloatType())), doubles)
    return builder.fmul(x, _constant(doubles, 2.0**112)) if name == "float16" else x


def _narrowed(builder: Any, x: Any, name: str) -> Any:
    kind, words, singles = _integers(_bits_of(name)), _integers(32), _vector(ir.FloatType())
    if "int" in name:
        ordered = builder.fcmp_ordered(
            "<", _intrinsic(builder, "fabs", x), _constant(x.type, 2.0**63)
        )
        whole = builder.fptosi(builder.select(ordered, x, _constant(x.type, 0.0)), _integers(64))
        return builder.trunc(whole, kind)
    if name != "float16":
        return builder.bitcast(x if name == "float64" else builder.fptrunc(x, singles), kind)
    scaled = builder.fptrunc(builder.fmul(x, _constant(x.type, 2.0**-112)), singles)
    size, sign = (
        builder.and_(
            builder.lshr(builder.bitcast(scaled, words), _constant(words, by)),
            _constant(words, mask),
        )
        for by, mask in ((13, 0x7FFF), (16, 0x8000))
    )
    return builder.trunc(builder.or_(size, sign), kind)


def _reversed(builder: Any, raw: Any) -> Any:
    """Each lane's bytes."""
    size = raw.type.element.width // 8
    flat = builder.bitcast(raw, ir.VectorType(ir.IntType(8), size * LANES))
    order = ir.VectorType(_INDEX, size * LANES)([at ^ size - 1 for at in range(size * LANES)])
    return builder.bitcast(builder.shuffle_vector(flat, flat, order), raw.type)


def _load(builder: Any, address: Any, stride: Any, last: Any, form: Any) -> Any:
    def case(name: str, adjacent: bool) -> Any:
        raw = _elements(builder, (address, stride, last), name, adjacent)
        if not adjacent:
            raw = builder.select(is_native, raw, _reversed(builder, raw))
        return _widened(builder, raw, name)

    def repeat(kind: Any) -> Any:
        element = builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)
        return _repeated(builder, builder.fpext(element, _DOUBLE))

    number = form.type
    is_native, plain = (
        builder.icmp_signed("<", form, number(SWAPPED)),
        builder.urem(form, number(SWAPPED)),
    )
    sizes = sum(_bits_of(name) // 8 << 4 * at for at, name in enumerate(FORMS))
    size = builder.and_(builder.lshr(number(sizes), builder.mul(plain, number(4))), number(15))
    adjacent = builder.and_(_are_adjacent(builder, stride, last, size), is_native)
    key = builder.add(builder.add(plain, plain), builder.zext(adjacent, number))
    cases = [
        functools.partial(case, name, adjacent) for name in FORMS for adjacent in (False, True)
    ]
    # One float32 or float64 for all the lanes, as a weight often is.
    is_float = builder.icmp_signed("<", form, number(2))
    repeats = builder.and_(builder.icmp_signed("==", stride, number(0)), is_float)
    key = builder.select(repeats, builder.add(form, number(len(cases))), key)
    cases += [functools.partial(repeat, kind) for kind in (ir.FloatType(), _DOUBLE)]
    return _switch(builder, key, dict(enumerate(cases)), _vector(_DOUBLE))


def _element_at(narrow: Any, wide: Any, widen: Callable[..., Any]) -> Callable[..., Any]:
    def code(builder: Any, address: Any, index: Any, size: Any) -> Any:
        def fetch(kind: Any) -> Any:
            first = builder.inttoptr(address, kind.as_pointer())
            return widen(builder, builder.load(builder.gep(first, [index]), align=1), wide)

        return _switch(builder, size, {4: lambda: fetch(narrow), 8: lambda: fetch(wide)}, wide)

    return code


def _load_truths(builder: Any, address: Any, stride: Any, last: Any) -> Any:
    def repeat() -> Any:
        return _repeated(builder, builder.load(builder.inttoptr(address, cgutils.voidptr_t)))

    whole = builder.icmp_signed("==", last, last.type(LANES - 1))
    cases = {
        0: repeat,
        1: lambda: _fetch(builder, address, stride, last, 8, True),
        2: lambda: _fetch(builder, address, stride, last, 8, False),
    }
    raw = _switch(builder, builder.select(whole, stride, stride.type(2)), cases, _integers(8))
    return builder.icmp_unsigned("!=", raw, _constant(raw.type, 0))


def _extreme_integers(
    builder: Any, address: Any, pace: Any, steps: Any, form: Any, sign: Any
) -> Any:
    def case(name: str) -> Any:
        kind = _integers(bits := _bits_of(name))
        reverses = builder.fcmp_ordered("<", sign, _DOUBLE(0))
        flips = _repeated(builder, builder.sext(reverses, kind.element))
        if name[0] == "u":
            flips = builder.xor(flips, _constant(kind, 1 << bits - 1))
        start = (1 << bits - 1) - 1, 0
        least, place, step = (
            cgutils.alloca_once_value(builder, _constant(kind, each)) for each in (*start, 0)
        )
        with cgutils.for_range(builder, steps) as loop:
            here = builder.add(address, builder.mul(loop.index, pace))
            x = builder.xor(_elements(builder, (here, None, None), name, True), flips)
            wins = builder.icmp_signed("<", x, before := builder.load(least))
            builder.store(builder.select(wins, x, before), least)
            builder.store(builder.select(wins, builder.load(step), builder.load(place)), place)
            builder.store(builder.add(builder.load(step), _constant(kind, 1)), step)
        found = _widened(builder, builder.xor(builder.load(least), flips), name)
        first = builder.uitofp(builder.trunc(builder.load(place), _integers(8)), found.type)
        return cgutils.pack_array(builder, [found, first])

    cases = {
        at: functools.partial(case, name) for at, name in enumerate(FORMS) if "float" not in name
    }
    return _switch(builder, form, cases, ir.ArrayType(_vector(_DOUBLE), 2))


def _sum_integers(builder: Any, address: Any, pace: Any, steps: Any, form: Any) -> Any:
    def case(name: str) -> Any:
        kind = _integers(64 if _bits_of(name) == 32 else 32)
        total = cgutils.alloca_once_value(builder, _constant(kind, 0))
        with cgutils.for_range(builder, steps) as loop:
            here = builder.add(address, builder.mul(loop.index, pace))
            x = _elements(builder, (here, None, None), name, True)
            x = (builder.sext if name[0] == "i" else builder.zext)(x, kind)
            builder.store(builder.add(builder.load(total), x), total)
        return builder.sitofp(builder.load(total), _vector(_DOUBLE))

    narrow = [name for name in FORMS if "float" not in name and _bits_of(name) <= 32]
    cases = {FORMS.index(name): functools.partial(case, name) for name in narrow}
    return _switch(builder, form, cases, _vector(_DOUBLE))


def _store(builder: Any, address: Any, stride: Any, last: Any, form: Any, x: Any) -> None:
    def put(name: str) -> Any:
        raw = _narrowed(builder, x, name)
        adjacent = _are_adjacent(builder, stride, last, stride.type(_bits_of(name) // 8))
        with builder.if_else(adjacent) as (together, apart):
            with together:
                builder.store(raw, builder.inttoptr(address, raw.type.as_pointer()), align=1)
            with apart, cgutils.for_range(builder, builder.add(last, last.type(1))) as loop:
                place = builder.add(address, builder.mul(loop.index, stride))
                pointer = builder.inttoptr(place, raw.type.element.as_pointer())
                builder.store(builder.extract_element(raw, loop.index), pointer, align=1)
        return form

    signed = [name for name in FORMS if name[0] in "fi"]  # which also serve the unsigned and bool
    cases = {FORMS.index(name): functools.partial(put, name) for name in signed}
    unsigned = builder.icmp_signed(">=", form, form.type(FORMS.index("uint8")))
    key = builder.select(
        unsigned, builder.add(builder.and_(form, form.type(3)), form.type(4)), form
    )
    _switch(builder, key, cases, form.type)


def _as_bits(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.bitcast(truths, ir.IntType(LANES)), ir.IntType(64))


def _in_registers(builder: Any, record: Any) -> Any:
    words = ir.ArrayType(ir.IntType(64), len(record.type.pointee) // 8)
    copy = cgutils.alloca_once_value(
        builder, builder.load(builder.bitcast(record, words.as_pointer()))
    )
    return builder.bitcast(copy, record.type)


def _prefetch(builder: Any, address: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for_reading = _INDEX(0), _INDEX(3), _INDEX(1)
    builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), *for_reading])


def _comparison(symbol: str) -> Callable[..., Any]:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda builder, a, b: compare(builder, symbol, a, b)


_BINARY, _LOGICAL = _LANES(_LANES, _LANES), _TRUTHS(_TRUTHS, _TRUTHS)
_operator([operator.add, operator.iadd], _BINARY, ir.IRBuilder.fadd)
_operator([operator.sub], _BINARY, ir.IRBuilder.fsub)
_operator([operator.mul], _BINARY, ir.IRBuilder.fmul)
_operator([operator.truediv], _BINARY, ir.IRBuilder.fdiv)
_operator([operator.neg], _LANES(_LANES), ir.IRBuilder.fneg)
_operator([abs], _LANES(_LANES), lambda builder, x: _intrinsic(builder, "fabs", x))
_operator([operator.and_, operator.iand], _LOGICAL, ir.IRBuilder.and_)
_operator([operator.or_, operator.ior], _LOGICAL, ir.IRBuilder.or_)
_operator([operator.invert], _TRUTHS(_TRUTHS), ir.IRBuilder.not_)
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _operator([getattr(operator, _name)], _TRUTHS(_LANES, _LANES), _comparison(_symbol))

_define(lanes.choose, 3, _type_choice, ir.IRBuilder.select)
_for_floats_too(fma, 3, lambda builder, *args: _intrinsic(builder, "fma", *args))
_for_floats_too(lanes.square_root, 1, lambda builder, x: _intrinsic(builder, "sqrt", x))
_for_floats_too(lanes.with_sign, 2, lambda builder, *args: _intrinsic(builder, "copysign", *args))
_for_floats_too(lanes.binade, 1, lambda builder, x: _on_bits(builder, x, builder.and_, 2047 << 52))

_fixed(lanes.repeated, _LANES(_LANES), lambda _, x: x)
_fixed(lanes.lane_numbers, _LANES(), lambda _: _vector(_DOUBLE)(list(map(_DOUBLE, range(LANES)))))
_fixed(lanes.below, _LANES(_LANES), lambda builder, x: _on_bits(builder, x, builder.sub, 1))
_fixed(lanes.fraction, _LANES(_LANES), _fraction)
_fixed(lanes.exponent, _LANES(_LANES), _exponent)
_fixed(lanes.exp2, _LANES(_LANES), _exp2)
_fixed(lanes.lesser, _BINARY, _lesser)
_fixed(lanes.as_bits, _INT(_TRUTHS), _as_bits)
_fixed(lanes.load, _LANES(_INT, _INT, _INT, _INT), _load)
_fixed(
    lanes.word,
    _INT(_INT),
    lambda builder, at: builder.load(builder.inttoptr(at, at.type.as_pointer())),
)
_fixed(lanes.integer_at, _INT(*[_INT] * 3), _element_at(_INDEX, ir.IntType(64), ir.IRBuilder.sext))
_fixed(
    lanes.float_at,
    types.float64(*[_INT] * 3),
    _element_at(ir.FloatType(), _DOUBLE, ir.IRBuilder.fpext),
)
_fixed(lanes.load_truths, _TRUTHS(_INT, _INT, _INT), _load_truths)
_fixed(
    lanes.extreme_integers, types.UniTuple(_LANES, 2)(*[_INT] * 4, types.float64), _extreme_integers
)
_fixed(lanes.sum_integers, _LANES(*[_INT] * 4), _sum_integers)
_fixed(lanes.store, types.none(_INT, _INT, _INT, _INT, _LANES), _store)
_fixed(lanes.prefetch, types.none(_INT), _prefetch)
_define(lanes.in_registers, 1, lambda record: record(record), _in_registers)
_define(lanes.evens, 1, lambda state: state(state), _every_other(0))
_define(lanes.odds, 1, lambda state: state(state), _every_other(1))
_define(lanes.read, 4, lambda array, _, __, state: state(array, _INT, _INT, state), _read)
_define(lanes.write, 4, lambda array, _, __, state: types.none(array, _INT, _INT, state), _write)
