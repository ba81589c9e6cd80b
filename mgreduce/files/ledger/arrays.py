"""Arrays as JSON, exactly. docs/states.md specifies the form."""

import base64
import math
import zlib
from typing import Any

import numpy as np

Record = dict[str, Any]


def encoded(values: np.ndarray) -> Record:
    data = np.ma.getdata(values)
    record: Record = {"dtype": type_name(data.dtype), "shape": list(data.shape)}
    if data.dtype.kind in "OT":
        record["words"] = [_word(each) for each in data.ravel().tolist()]
    else:
        little = np.ascontiguousarray(data, data.dtype.newbyteorder("<")).reshape(-1)
        units = little.view(_unit(data.dtype))
        # Evenly spaced times then take almost no room.
        record["steps"] = _packed(np.diff(units, prepend=units.dtype.type(0)).astype(units.dtype))
    if np.ma.is_masked(values):
        record["mask"] = _packed(np.ma.getmaskarray(values))
    return record


def decoded(record: Record) -> np.ndarray:
    dtype, shape = np.dtype(record["dtype"]), tuple(record["shape"])
    if dtype.kind == "O":
        words = (base64.b64decode(w[0]) if isinstance(w, list) else w for w in record["words"])
        values = np.fromiter(words, object)
    else:
        unit = _unit(dtype)
        steps = np.frombuffer(_unpacked(record["steps"], math.prod(shape) * dtype.itemsize), unit)
        little = np.cumsum(steps, dtype=unit.type).astype(unit).view(dtype.newbyteorder("<"))
        values = little.astype(dtype)
    if "mask" in record:
        mask = np.frombuffer(_unpacked(record["mask"], values.size), bool)
        values = np.ma.masked_array(values, mask.copy())
    return values.reshape(shape)


def type_name(dtype: np.dtype) -> str:
    return "|O" if dtype.kind in "OTV" else dtype.str


def _unit(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"<u{math.gcd(dtype.itemsize, 8)}")


def _word(word: Any) -> Any:
    if isinstance(word, bytes):
        return [base64.b64encode(word).decode()]
    return word if isinstance(word, str) else None


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()


def _unpacked(text: str, nbytes: int) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(text), nbytes + 1)
