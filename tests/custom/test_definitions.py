"""The Python that a definition may use, and the errors for what it may not.

Most of these run the traced expressions without compiling them.
"""

import functools
import math
import operator
import pickle
import statistics
import types
from math import exp

import numba
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.operators.custom.code import python_function

SCALE = 3
FUNCTIONS = {"wave": math.sin, "both": [math.cos, lambda x: math.tan(x)]}
HIDDEN = types.SimpleNamespace(root=math.sqrt)


def _softplus(x, log=math.log1p):
    return log(exp(x))


def _horner(x, terms):
    return terms[0] + x * _horner(x, terms[1:]) if terms else 0


def _newton(x):
    root, steps = abs(x) + 1, 0
    while steps < 5 and root > 2:
        root, steps = (root + abs(x) / root) / 2, steps + 1
    return root


def _importing(x):
    import math as maths
    from math import cos

    return maths.sin(x) + cos(x)


def _by_type(x):
    return 1 if type(x) is float and isinstance(x, float) and isinstance(SCALE, int) else 2


class _Decay:
    rate = 0.5

    def __call__(self, x):
        return math.exp(-self.rate * x)


@pytest.mark.parametrize(
    "function",
    [
        *(_softplus, _newton, _importing, _by_type, _Decay(), _Decay().__call__),
        *(abs, int, math.cos, np.square, functools.partial(max, 0), numba.njit(lambda x: exp(x))),
        lambda x: SCALE * _horner(x, [1, 2, 3]),
        lambda x: (x > 0 and x) or -1,
        lambda x: 1 if -1 < x <= 2.5 else 2 if not x else 3,
        lambda x: FUNCTIONS["wave"](x) + sum(each(x) for each in FUNCTIONS["both"]),
        lambda x: x in (2.5, 7),
        lambda x: sorted([x, 1, -x])[1],
        lambda x: max((x, 1), (2.5, 0))[1] + min(x, 1, key=abs),
        lambda x: max(x**k for k in range(3)) + any(x > k for k in (1, 2)),
        lambda x: min(x * 10**30, np.finfo(float).max, np.iinfo(np.int64).max, float("inf")),
        lambda x: np.float32(0.5) * x + np.sum([x, 1]) + 2**x,
        lambda x: sum(divmod(x, 2)) + round(x) + pow(x, 2),
        lambda x: functools.reduce(operator.add, [x] * 1500),
    ],
)
def test_a_traced_function_gives_what_it_gives_in_python(function):
    traced = mg.Reduction(identity=0.0, map=function, combine=operator.add)._by_kind["f"]
    run = python_function(traced.map, 2)
    for x in (-3.25, 0.0, 0.5, 2.5, 40.0):
        [word] = run(np.array([x, 0]).view(np.uint64))
        assert word.view(np.float64) == pytest.approx(float(function(x)), rel=1e-15)


def test_variables_are_read_at_the_definition():
    scaled = [mg.Reduction(identity=0, map=lambda x: k * x, combine=np.add) for k in (2, 3)]  # noqa: B023
    assert [pickle.loads(pickle.dumps(each))([1, 2]) for each in scaled] == [6, 9]


def test_the_state_widens_to_what_combine_gives():
    assert mg.Reduction(identity=False, combine=math.hypot)([3, 4]) == 5


def test_both_sides_of_a_branch_share_what_follows():
    def lopsided(a, b):
        a, b = (a, b) if a > b else (b, a)
        return a + math.log1p(math.exp(b - a))

    steps = mg.Reduction(identity=-math.inf, combine=lopsided)._by_kind["f"].combine.steps
    assert [step.op for step in steps].count("exp") == 1


def _euclid(a, b):
    while b:  # here
        a, b = b, a % b
    return a


def _bits(x):
    return sum(1 for k in range(20) if x > k)  # here


def _checked(x):
    if x < 0:
        raise ValueError("negative")  # here
    return x


def _forgetful(a, b):  # here
    if a > b:
        return a


def _calls_helper(x):
    try:
        return _looks_up(x)
    except Exception:
        return 0


def _looks_up(x):
    return (1, 2)[x]  # here


def line_of(error):
    """The line of this file that the message points at."""
    place, _, rest = str(error).removeprefix(f"{__file__}:").partition(":")
    with open(__file__, encoding="utf-8") as file:
        line = file.readlines()[int(place) - 1].strip()
    assert rest.endswith(line)
    return line


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"combine": _euclid}, "loop whose length depends on the values"),
        ({"map": _bits}, "too many branches"),
        ({"map": _checked}, "map: given one element, it raised ValueError: negative"),
        ({"combine": _forgetful}, "can return None"),
        ({"map": _calls_helper}, "cannot be an index"),
        ({"combine": lambda a: a}, "given two states, .* takes 1 positional"),  # here
        ({"combine": lambda a, b: (a, b)}, r"one real number.* \(int, int\)"),  # here
        ({"identity": (0, 0), "map": lambda x: (x, 1, 1)}, "a tuple of 2"),  # here
        ({"identity": (0, 0)}, "map: one is needed"),
        ({"identity": (0, 0), "map": lambda x: (x, 1)}, "combine: it must always return"),
        ({"finalize": lambda s: "text"}, "can return str"),  # here
        ({"finalize": lambda s: s * 1j}, "not complex"),  # here
        ({"map": lambda x: int(x) + 2**70}, "does not fit 64 bits"),  # here
        ({"map": lambda x: math.frexp(x)[0]}, "math.frexp is not supported"),  # here
        ({"map": lambda x: np.spacing(x)}, "spacing is not supported"),  # here
        ({"map": lambda x: HIDDEN.root(x)}, "use NumPy's"),  # here
        ({"map": lambda x: round(x, 2)}, "number of digits"),  # here
        ({"combine": math.sqrt}, "sqrt takes 1 argument, not 2"),
        ({"map": lambda x: statistics.fmean([x])}, "not supported"),  # here
        ({"map": lambda x: x.astype(int)}, "'astype' of a number"),  # here
        ({"map": lambda x: undefined}, "NameError"),  # noqa: F821  # here
        ({"map": lambda x: sum([x] * 6000)}, "over 5000 operations"),  # here
        ({"identity": None}, "identity: it must be a real number"),
        ({"identity": ((0, 0), 0)}, "identity: it must be a real number"),
        ({"identity": (0,) * 33}, "1 to 32"),
        ({"combine": "a + b"}, "must be a function of two states"),
    ],
)
def test_a_bad_definition_is_pointed_at(parts, words):
    parts = {"identity": 0, "combine": operator.add, **parts}
    with pytest.raises(TypeError, match=words) as raised:
        mg.Reduction(**parts)
    assert line_of(raised.value).endswith(("# here", "mg.Reduction(**parts)"))


def test_a_definition_that_suits_some_dtypes():
    parity = mg.Reduction(identity=0, combine=lambda a, b: a ^ b)
    with pytest.raises(TypeError, match=r"float32: .*\.py:\d+: .*takes integers, not floats"):
        parity(np.ones(3, "f4"))


@pytest.mark.parametrize(
    ("identity", "combine", "words"),
    [
        (0, operator.sub, "commutative"),
        (0, lambda total, x: total + x * x, "commutative"),
        (0, lambda count, x: count + 1, "commutative"),
        (0, lambda a, b: (a + b) / 2, "associative"),
        (1, operator.add, "1 and 5 combine to 6"),
        (0, operator.mul, "identity"),
        (0, operator.and_, "identity"),
        (0.0, np.logaddexp, "identity"),
        (math.inf, max, "identity"),
        (math.nan, min, "identity"),
        (math.inf, lambda a, b: a * b / (a + b), "combine to nan"),
    ],
)
def test_broken_laws(identity, combine, words):
    with pytest.raises(ValueError, match=words) as raised:
        mg.Reduction(identity=identity, combine=combine)
    assert line_of(raised.value)


def _chan(a, b):
    count, gap = a[0] + b[0], b[1] - a[1]
    return count, a[1] + gap * b[0] / count, a[2] + b[2] + gap * gap * a[0] * b[0] / count


@pytest.mark.parametrize(
    "parts",
    [
        {"identity": 0, "combine": max},
        {"identity": 1900, "combine": max},
        {"identity": 255, "combine": operator.and_},
        {"identity": 1, "combine": math.lcm},
        {"identity": 1, "combine": lambda a, b: a * b % 7},
        {"identity": 0, "combine": lambda a, b: min(a + b, 10), "map": abs},
        {"identity": 0, "combine": lambda a, b: a + b - a * b},
        {"identity": math.nan, "combine": np.fmax},
        {"identity": True, "combine": np.logical_and},
        {"identity": False, "combine": lambda a, b: a or b, "dtype": bool},
        {"identity": False, "combine": lambda a, b: a or b, "finalize": bool},
        {"identity": 0, "combine": operator.add, "map": math.lgamma},
        {"identity": (0, 0, 0), "combine": _chan, "map": lambda x: (1, x, 0), "finalize": max},
        {
            "identity": (3000, 1000, 0),
            "combine": lambda a, b: (min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2]),
            "map": lambda x: (x, x, 1),
            "finalize": lambda state: (state[1] - state[0]) / state[2],
        },
    ],
)
def test_no_false_alarm(parts):
    by_kind = mg.Reduction(**parts)._by_kind
    assert not [each for each in by_kind.values() if isinstance(each, ValueError)]
