"""Hold one call against NumPy's, allowing only the differences that docs/api.md lists."""

import warnings
from typing import NamedTuple

import numpy as np

import mgreduce as mg
from tests.oracle import assert_same, exact

ERRORS = (TypeError, ValueError, OverflowError)
ARITHMETIC = ("sum", "prod", "mean", "var", "std")
EMPTINESS = {
    "Mean of empty slice",
    "Degrees of freedom <= 0 for slice",
    "All-NaN slice encountered",
}


class Outcome(NamedTuple):
    result: object
    error: Exception | None
    warnings: set


def outcome(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result, error = function(*arguments, **options), None
        except (*ERRORS, AttributeError) as raised:
            result, error = None, raised
    return Outcome(result, error, {str(each.message).rstrip(".") for each in caught})


def rounded_to(case):
    """The dtype that arithmetic rounds to, if the call chooses one."""
    dtype, out = case.options.get("dtype"), case.options.get("out")
    if hasattr(out, "dtype") and (dtype is None or not np.can_cast(dtype, out.dtype)):
        return out.dtype.newbyteorder("=")
    return None if dtype is None else np.dtype(dtype)


def refused(case):
    """Whether we refuse a result dtype into which NumPy would cut the values."""
    if case.stat in ("any", "all", "argmin", "argmax"):
        return False
    asked = (rounded_to(case), case.options.get("dtype"))
    return any(_cuts(case, np.dtype(each).kind) for each in asked if each is not None)


def _cuts(case, wanted):
    kind = case.array.dtype.kind
    if kind in "mM":
        return wanted != kind
    if wanted == "b":
        return case.stat in ("mean", "var", "std")
    return wanted in "iu" and kind in "fc"


def beyond_numpy(case):
    """Whether we may have an answer where NumPy has none."""
    wanted = rounded_to(case)
    integer_root = case.stat == "std" and wanted is not None and wanted.kind in "iu"
    return integer_root or case.array.dtype.kind in {"mean": "M", "nanmean": "mM"}.get(
        case.name, ""
    )


def right_values(case):
    name, array, options = case.name, case.array, dict(case.options)
    out, wanted = options.pop("out", None), rounded_to(case)
    options["ddof"] = float(options.pop("correction", options.get("ddof", 0)))
    options["dtype"] = wanted if case.stat in ARITHMETIC else None
    if options["dtype"] == np.dtype(bool):
        name, options["dtype"] = name.replace("sum", "any").replace("prod", "all"), None
    elif case.stat in ("sum", "prod", "mean") and _drops_imaginary(case):
        skipped = np.isnan(array) & name.startswith("nan")
        array = np.where(skipped, np.nan, array.real)
    values = exact(name, array, case.axis, **options)
    if out is None:
        return values
    if out.dtype.kind in "iu":
        return np.array(values.tolist(), out.dtype).reshape(values.shape)  # checks the range
    return values.astype(out.dtype)


def _drops_imaginary(case):
    asked = (rounded_to(case), case.options.get("dtype"))
    real = any(np.dtype(each).kind == "f" for each in asked if each is not None)
    return real and case.array.dtype.kind == "c"


def _with_own_out(case):
    out = case.options.get("out")
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        return case.options
    return {**case.options, "out": out.copy()}


def check(case, run=None):
    """Returns whether there were values to compare. `run` is a back end other than the CPU."""
    note = repr(case)
    theirs = outcome(getattr(np, case.name), case.array, case.axis, **_with_own_out(case))
    function = getattr(mg, case.name)
    call = (function,) if run is None else (run, function)
    ours = outcome(*call, case.array, case.axis, **case.options)
    right = outcome(right_values, case)
    if refused(case) and not theirs.error:
        assert isinstance(ours.error, TypeError), note
    elif theirs.error and not (beyond_numpy(case) and ours.error is None):
        assert isinstance(ours.error, ERRORS), f"NumPy raises {theirs.error!r} for {note}"
    elif right.error:  # a result that does not fit, or that has no value in its dtype
        assert isinstance(ours.error, OverflowError | ValueError), note
    else:
        assert ours.error is None, note
        assert_same(ours.result, right.result, note)
        if "out" in case.options:
            assert ours.result is case.options["out"], note
        if not theirs.error:
            _check_form(case, ours, theirs, scalars=run is None)
        return True
    return False


def _check_form(case, ours, theirs, scalars):
    note, expected = repr(case), np.asarray(theirs.result)
    assert (ours.result.shape, ours.result.dtype) == (expected.shape, expected.dtype), note
    if scalars:
        assert isinstance(ours.result, np.ndarray) == isinstance(theirs.result, np.ndarray), note
    skips_nat = case.array.dtype.kind == "m" and case.name == "nanmean"
    if expected.size and not skips_nat:
        assert ours.warnings & EMPTINESS == theirs.warnings & EMPTINESS, note
    # NumPy also warns of what happens on its way to the result, so its silence is what binds.
    infinite_complex = case.array.dtype.kind == "c" and (
        np.isinf(case.array).any() or np.isinf(case.options.get("initial", 0))
    )
    if not (theirs.warnings or skips_nat or infinite_complex):
        assert not ours.warnings, note
