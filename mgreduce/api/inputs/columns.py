"""Columns and frames of pandas, Polars and Arrow, with their gaps and every digit.

Anything else with the Arrow interface is read by pyarrow. pandas and Polars are asked in their own
words, since they are often installed without it.
"""

from typing import Any, NamedTuple

import numpy as np

from mgreduce.api.inputs.kinds import has, is_a, type_name
from mgreduce.api.inputs.lossless import joined, typed, with_gaps


class Frame(NamedTuple):
    names: list[Any]
    columns: list[np.ndarray]

    def as_array(self) -> np.ndarray:
        return joined([column[None] for column in self.columns], 0).T


def is_tabular(value: Any) -> bool:
    return (
        _is_pandas_column(value)
        or is_a(value, "pandas", "DataFrame")
        or is_a(value, "pyarrow", "Scalar")
        or has(value, "__arrow_c_stream__")
        or has(value, "__arrow_c_array__")
    )


def read_tabular(value: Any) -> np.ndarray | Frame:
    """A column as an array. So is a frame that has no columns, or is one array already."""
    if _is_pandas_column(value):
        return _from_pandas(value)
    if is_a(value, "polars", "Series"):
        return _from_polars(value)
    if is_a(value, "pandas", "DataFrame"):
        dtypes = set(value.dtypes)
        if len(dtypes) < 2 and all(isinstance(x, np.dtype) and x.kind != "O" for x in dtypes):
            return value.to_numpy()
        return Frame(list(value.columns), [_from_pandas(column) for _, column in value.items()])
    if is_a(value, "polars", "DataFrame"):
        names, columns = value.columns, list(map(_from_polars, value.get_columns()))
    else:
        pa = _pyarrow(value)
        if isinstance(value, pa.Scalar):
            return _from_arrow(pa.chunked_array([pa.repeat(value, 1)])).reshape(())
        whole = pa.chunked_array(value if has(value, "__arrow_c_stream__") else [pa.array(value)])
        if not pa.types.is_struct(whole.type):
            return _from_arrow(whole)
        names = [field.name for field in whole.type]
        columns = list(map(_from_arrow, whole.flatten()))
    return Frame(names, columns) if columns else np.empty((len(value), 0))


def ordered_categories(value: Any) -> np.ndarray | None:
    """The categories of a column that has them in an order of its own."""
    if _is_pandas_column(value) and getattr(value.dtype, "ordered", False):
        return np.asarray(value.dtype.categories)
    if is_a(value, "polars", "Series") and is_a(value.dtype, "polars", "Enum"):
        return _from_polars(value.dtype.categories)
    if _is_pandas_column(value) and hasattr(value.dtype, "pyarrow_dtype"):
        value = getattr(value, "array", value).__arrow_array__()
    if is_a(value, "pyarrow", "Array", "ChunkedArray") and getattr(value.type, "ordered", False):
        whole = value.combine_chunks() if has(value, "chunks") else value
        return whole.dictionary.to_numpy(zero_copy_only=False)
    return None


def _is_pandas_column(value: Any) -> bool:
    is_array = is_a(value, "pandas.api.extensions", "ExtensionArray")
    return is_array or is_a(value, "pandas", "Series", "Index")


def _from_pandas(column: Any) -> np.ndarray:
    import pandas as pd

    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    if isinstance(column.dtype, pd.ArrowDtype):
        return _from_arrow(pd.array(column, copy=False).__arrow_array__())
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pd.Categorical(column).codes
        return with_gaps(_from_pandas(dtype.categories)[codes[codes >= 0]], codes < 0)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return column.to_numpy(dtype.base)  # in UTC
    if not isinstance(dtype, np.dtype) or dtype.kind == "O":
        objects = np.asarray(column, object)
        gaps = pd.isna(objects)
        return with_gaps(typed(objects[~gaps]), gaps)
    if isinstance(column.dtype, np.dtype) or dtype.kind not in "biuf":
        return np.asarray(column)
    gaps = np.asarray(column.isna())
    return with_gaps((column[~gaps] if gaps.any() else column).to_numpy(dtype), gaps)


def _from_polars(column: Any) -> np.ndarray:
    present = column.drop_nulls()
    # Polars gives NumPy floats for these, whatever they hold.
    is_tensor = is_a(column.dtype, "polars", "Array") and column.dtype.inner.is_float()
    if (column.dtype.is_nested() and not is_tensor) or str(column.dtype).endswith("Int128"):
        values = typed(np.array(present.to_list(), object))
    else:
        values = present.to_numpy()
    return with_gaps(values, column.is_null().to_numpy())


def _from_arrow(column: Any) -> np.ndarray:
    import pyarrow as pa

    if pa.types.is_dictionary(column.type) and not pa.types.is_string_view(column.type.value_type):
        column = column.cast(column.type.value_type)
    if pa.types.is_null(column.type):
        return np.full(len(column), np.nan)
    gaps = column.is_null().to_numpy()
    if pa.types.is_primitive(column.type):
        return with_gaps(column.drop_null().to_numpy(), gaps)
    if column.type in (pa.string(), pa.large_string()):
        return column.to_numpy()
    return with_gaps(typed(np.fromiter(column.to_pylist(), object)[~gaps]), gaps)


def _pyarrow(value: Any) -> Any:
    try:
        import pyarrow
    except ImportError:
        raise TypeError(f"reading a {type_name(value)} needs pyarrow; install it") from None
    return pyarrow
