"""Launching kernels/members.cu: the positions of integer labels, key by key."""

import struct
from typing import Any

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.tuning import BLOCK

LABELS_EACH = 8  # that a thread takes
SLOTS = 1024  # keys that a block counts in shared memory

_POSITION = np.dtype(np.uint32)


def sizes_of(labels: Any, keys: range) -> np.ndarray:
    """How many labels equal each key. There are 1 to 2**32 - 1, on the current GPU. It waits."""
    return np.asarray(to_host(counted(labels, keys)))


def counted(labels: Any, keys: range) -> Any:
    """As `sizes_of`, as uint32 on the GPU."""
    sizes = runtime.current().zeros((len(keys),), _POSITION)
    _launch(labels, keys, sizes, 0)
    return sizes


def listed(labels: Any, keys: range, starts: Any, size: int) -> Any:
    """That many uint32, with each key's positions in no fixed order from its start."""
    gpu = runtime.current()
    members = gpu.empty((size,), _POSITION)
    _launch(labels, keys, starts.copy(), gpu.address(members))
    return members


def members_of(labels: Any, keys: range, in_order: bool = False) -> tuple[Any, np.ndarray]:
    """The positions of each key in turn, as uint32 on the GPU, and how many each has.

    Only `in_order` are a key's positions increasing. That takes a sort, which is slower.
    """
    gpu = runtime.current()
    if not (len(labels) and keys):
        return gpu.empty((0,), _POSITION), np.zeros(len(keys), np.int64)
    sizes = sizes_of(labels, keys)
    if in_order:
        own = labels.astype(np.uint64) - np.uint64(keys.start % 2**64)
        order = np.argsort(own.clip(0, len(keys)).astype(_POSITION), kind="stable")
        return order.astype(_POSITION), sizes.astype(np.int64)
    starts = gpu.upload(sizes.cumsum(dtype=_POSITION) - sizes)
    return listed(labels, keys, starts, len(labels)), sizes.astype(np.int64)


def packed_keys(labels: Any, keys: range) -> np.ndarray:
    """`struct Keys` of kernels/labels.cuh."""
    where = runtime.current().address(labels), *labels.strides
    return by_value(struct.pack("Qq2Q", *where, keys.start % 2**64, len(keys)))


def members_source(label: np.dtype) -> str:
    variant = Variant(general=False, misaligned=False)
    return source_of(label, variant, '#include "members.cu"', TILE=LABELS_EACH, SLOTS=SLOTS)


def _launch(labels: Any, keys: range, cursors: Any, members: int) -> None:
    gpu, length = runtime.current(), len(labels)
    launch = kernel(gpu, "list_members", members_source, labels.dtype).launch
    arguments = packed_keys(labels, keys), length, gpu.address(cursors), members
    launch((-(-length // (BLOCK * LABELS_EACH)),), (BLOCK,), arguments)
