"""From Arrow's nulls to NumPy's ways of marking a missing value."""

import numpy as np
import pyarrow as pa


def to_words(array: pa.Array) -> np.ndarray:
    """Text as Python strings, made once for each distinct one. A null is the empty string."""
    encoded = array.cast(pa.large_string()).fill_null("").dictionary_encode()
    return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]


def to_numpy(array: pa.Array, masked: bool) -> np.ndarray:
    """A null is masked if `masked`, as integers need; otherwise it is NaN or NaT."""
    if not masked:
        return array.to_numpy(zero_copy_only=False)
    if not array.null_count:
        return np.ma.masked_array(array.to_numpy(zero_copy_only=False))
    filled = array.fill_null(False if pa.types.is_boolean(array.type) else 0)
    mask = array.is_null().to_numpy(zero_copy_only=False)
    return np.ma.masked_array(filled.to_numpy(zero_copy_only=False), mask)
