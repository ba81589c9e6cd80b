"""A user's own reduction."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.api import arguments
from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import reduce_by, request_for
from mgreduce.api.inputs import as_array, takes_values
from mgreduce.api.out import check_out, check_storable, reduced_shape, rounding_dtype, store
from mgreduce.operators.custom.agreement import disagreement
from mgreduce.operators.custom.definition import Definition, Traced
from mgreduce.operators.custom.expressions import TYPES
from mgreduce.operators.custom.laws import broken_law
from mgreduce.operators.custom.operator import STAT, Custom, traced_kind
from mgreduce.operators.custom.overflow import guarded
from mgreduce.operators.dtypes import element_dtype, kind_of, result_dtype
from mgreduce.operators.request import Output


class Reduction:
    """A reduction written in Python, which runs on CPUs, GPUs and clusters. Call it like `sum`.

    Each output is `finalize(reduce(combine, map(map, elements), identity))`, in any order.

    - `identity` is the state of no elements: a number, or a tuple of numbers.
    - `combine` makes one state of two. It must be associative and commutative.
    - `map` makes the state of one element. By default that is the element.
    - `finalize` makes one number of a state. By default that is the state.
    - `dtype` is that of the result. The functions work in 64 bits, whatever it is.

    The functions are read now, with the variables that they use as they are now.
    """

    def __init__(
        self,
        *,
        identity: Any,
        combine: Callable[[Any, Any], Any],
        map: Callable[[Any], Any] | None = None,
        finalize: Callable[[Any], Any] | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._dtype = None if dtype is None else _checked(dtype)
        definition = Definition(identity, map=map, combine=combine, finalize=finalize)
        # The functions are not kept, so this pickles whatever they are, and wherever they live.
        self._by_kind = {kind: self._trace(definition, kind) for kind in "if"}
        if all(isinstance(each, Exception) for each in self._by_kind.values()):
            raise self._by_kind["i"]  # type: ignore[misc]
        self._by_kind |= {kind: self._trace(definition, kind) for kind in "buc"}

    @takes_values
    def __call__(
        self,
        a: Any,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        *,
        out: Any = None,
        keepdims: bool = False,
        where: Any = True,
        skipna: bool = False,
        device: str | None = None,
        strategy: str | None = None,
        split_every: SplitEvery = None,
    ) -> Any:
        """Reduce `a`, as `sum` does. With `skipna`, NaN is left out."""
        array = as_array(a)
        operator = self._operator(element_dtype(array.dtype))
        axes = arguments.reduced_axes(axis, array, lenient=True)
        where = arguments.where_mask(where, array)
        if out is not None:
            check_out(out, STAT, array, reduced_shape(array, axes, keepdims))
        output = _output(operator, rounding_dtype(self._dtype if dtype is None else dtype, out))
        if out is not None:
            check_storable(output, out)
        request = request_for(array, output, skipna, operator=operator)
        how = {"keepdims": keepdims, "split_every": split_every, "where": where}
        [result] = reduce_by(request, array, axes, device=device, strategy=strategy, **how)
        return store(result, out, STAT)

    def __dask_tokenize__(self) -> str:
        return repr((self._by_kind, self._dtype))

    def _trace(self, definition: Definition, kind: str) -> Traced | Exception:
        """An error is kept for the call, since a definition need not suit every kind of element."""
        try:
            traced = definition.trace(kind)
        except TypeError as error:
            return TypeError(str(error))  # without its frames, which cannot be pickled
        if differing := disagreement(definition, traced, kind):
            raise TypeError(definition.blame(*differing))
        broken = broken_law(traced, kind, as_bool=self._dtype == "bool")
        return ValueError(definition.blame(*broken)) if broken else traced

    def _operator(self, element: np.dtype) -> Custom:
        if kind_of(element) == "m":
            raise TypeError(f"a Reduction takes numbers, not {element}; use .view('i8') for ticks")
        traced = self._by_kind[traced_kind(element)]
        if isinstance(traced, Exception):
            raise type(traced)(f"cannot reduce {element}: {traced}")
        return Custom(element, guarded(traced))


def _checked(dtype: DTypeLike) -> np.dtype:
    wanted = np.dtype(dtype)
    if wanted.kind not in "biuf" or element_dtype(wanted) != wanted:
        raise TypeError(f"a Reduction cannot have dtype {wanted}; use a native real number type")
    return wanted


def _output(operator: Custom, dtype: DTypeLike | None) -> Output:
    kind, element = operator.traced.result, operator.element
    if dtype is None:
        narrow = kind == "f" and kind_of(element) in "fc"
        return Output(STAT, result_dtype("std", element) if narrow else np.dtype(TYPES[kind]))
    wanted = _checked(dtype)
    if kind == "f" and wanted.kind in "iu":
        raise TypeError(
            f"this Reduction of {element} gives floats, so it cannot have dtype {wanted}; "
            "use a float dtype, or int() or round() in finalize"
        )
    return Output(STAT, wanted)
