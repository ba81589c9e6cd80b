"""From labels to the members of each group. Labels on a GPU are worked on there, by CuPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import compiled
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cpu.threads import in_threads, ranges, repaid
from mgreduce.backends.cuda import runtime

_FAMILIES = "biuf", "U", "S", "M", "m"
_SMALL_RANGE = 1 << 16
_SLAB = 1 << 18  # labels that stay in a cache
_STRETCH = 1 << 19  # marks that are read at a time
_SAMPLE = 1 << 16  # labels, evenly spaced, that are looked at first


def distinct(labels: Any, threads: int = 1) -> np.ndarray:
    """The labels that are not missing, once each and in order, on the host."""
    if on_gpu(labels):
        with runtime.current().device_of(labels):
            labels = _once_each(_bits(labels)).view(labels.dtype)
    if np.ma.isMaskedArray(labels):
        labels = labels.compressed()
    if labels.dtype.kind in "OT":
        present = [label for label in set(labels.tolist()) if not _is_missing(label)]
        try:
            return np.fromiter(sorted(present), object).astype(labels.dtype)
        except TypeError as error:
            raise TypeError(f"the labels have no order ({error}); give groups=") from None
    if labels.dtype.kind in "iu" and (span := _small_span(labels, len(labels), threads)):
        return _occurring(labels, span, threads)
    found = _once_each(labels)
    found = found[found == found]
    return found + 0 if found.dtype.kind == "f" else found  # without -0.0


def check_groups(groups: np.ndarray, labels: np.dtype) -> None:
    if groups.ndim != 1:
        raise ValueError(f"groups must have one axis, not shape {groups.shape}")
    kinds = {groups.dtype.kind, labels.kind}
    if groups.size and not kinds & set("OT") and not any(kinds <= set(f) for f in _FAMILIES):
        raise TypeError(f"groups of dtype {groups.dtype} cannot match labels of dtype {labels}")
    if len(set(groups.tolist()) if groups.dtype.kind in "OT" else np.unique(groups)) < len(groups):
        raise ValueError("groups names a label twice")


def codes_of(labels: Any, groups: np.ndarray) -> Any:
    """Each label's place among the groups, or else their number."""
    if on_gpu(labels):
        return _codes_on_gpu(labels, groups)
    count = len(groups)
    if np.ma.isMaskedArray(labels):
        return np.where(np.ma.getmaskarray(labels), count, codes_of(labels.data, groups))
    if {labels.dtype.kind, groups.dtype.kind} & set("OT"):
        places = {group: at for at, group in enumerate(groups.tolist()) if not _is_missing(group)}
        found = (places.get(label, count) for label in labels.tolist())
        return np.fromiter(found, np.int64, len(labels))

    order = np.argsort(groups)
    ordered = groups[order]
    whole = labels.dtype.kind in "iu" and groups.dtype.kind in "iu"
    if whole:  # or both might become floats
        limits = np.iinfo(labels.dtype)
        possible = (ordered >= limits.min) & (ordered <= limits.max)
        order, ordered = order[possible], ordered[possible].astype(labels.dtype)
    if not len(order) or not len(labels):
        return np.full(len(labels), count)
    if whole and (span := _small_span(labels, max(4 * count, len(labels)))):
        # Several times faster than a search.
        table, met = np.full(len(span), count), (ordered >= span[0]) & (ordered <= span[-1])
        table[codes_within(ordered[met], span)] = order[met]
        return table[codes_within(labels, span)]
    at = np.minimum(np.searchsorted(ordered, labels), len(order) - 1)
    return np.where(ordered[at] == labels, order[at], count)


def members_of(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each code below `count` in turn, as uint32, and how many each has."""
    sizes = counted(codes, range(count))
    return listed(codes, range(count), np.cumsum(sizes) - sizes, len(codes)), sizes


def counted(labels: np.ndarray, keys: range) -> np.ndarray:
    """How many of these integers equal each key."""
    sizes = np.zeros(len(keys), np.int64)
    _list_members(labels, keys, sizes, np.empty(0, np.uint32))
    return sizes


def listed(labels: np.ndarray, keys: range, starts: np.ndarray, size: int) -> np.ndarray:
    """That many uint32, with each key's positions in order from its start."""
    members = np.zeros(size, np.uint32)
    _list_members(labels, keys, starts.copy(), members)
    return members


def extreme(pick: Callable[..., Any], integers: np.ndarray, threads: int) -> int:
    """`np.min` or `np.max` of a vector on the host."""
    threads = repaid(threads, len(integers))
    return int(pick(in_threads(pick, _parts(integers, threads), threads)))


def _codes_on_gpu(labels: Any, groups: np.ndarray) -> Any:
    """The host matches each label once, since CuPy compares unlike dtypes as C++ does."""
    gpu = runtime.current()
    with gpu.device_of(labels):
        met = _once_each(_bits(labels))
        codes = gpu.upload(codes_of(met.view(labels.dtype), groups).astype(np.uint32))
        return codes[np.searchsorted(gpu.upload(met), _bits(labels))]


def _bits(labels: Any) -> Any:
    """CuPy would compare a subnormal float32 as zero."""
    return labels.view(f"u{labels.itemsize}")


def _once_each(labels: Any) -> np.ndarray:
    ordered = np.sort(labels)  # np.unique hashes, which is many times slower for many groups
    return np.concatenate([to_host(ordered[:1]), to_host(ordered[1:][ordered[1:] > ordered[:-1]])])


def _is_missing(label: Any) -> bool:
    same = label == label  # for pandas.NA, neither true nor false
    return label is None or not (same is True or same is np.True_)


def _small_span(labels: np.ndarray, enough: int, threads: int = 1) -> range | None:
    """The range of integer labels, if a table over it would be small."""
    if not len(labels):
        return None
    least, greatest = _ends(labels, threads)
    end = greatest + 1
    return range(least, end) if end - least <= max(_SMALL_RANGE, enough) and end < 2**63 else None


def _ends(labels: np.ndarray, threads: int) -> tuple[int, int]:
    if len(labels) <= _SAMPLE:
        return int(labels.min()), int(labels.max())
    # Most start at zero. Then one pass will do, since a negative one's bits are the greatest.
    greatest = extreme(np.max, labels.view(labels.dtype.str.replace("i", "u")), threads)
    if greatest > np.iinfo(labels.dtype).max:
        return extreme(np.min, labels, threads), extreme(np.max, labels, threads)
    return extreme(np.min, labels, threads) if _sample(labels).min() else 0, greatest


def _occurring(labels: np.ndarray, span: range, threads: int) -> np.ndarray:
    """The labels that occur, from marks in tables of their span."""
    if len(labels) <= _SAMPLE:  # Every microsecond here keeps a GPU idle.
        return (np.bincount(codes_within(labels, span)).nonzero()[0] + span.start).astype(
            labels.dtype
        )
    threads = repaid(threads, len(labels))
    # Threads that share a table wait for each other at a common label's mark.
    tables = np.zeros((min(max(len(labels) // len(span), 1), threads), len(span)), bool)
    (met, *others), parts = tables, _parts(labels, threads)
    places = np.empty((len(parts), min(_SLAB, len(labels))), np.int64)
    met[codes_within(_sample(labels), span)] = (
        True  # That is all of them, if they are few and sorted.
    )

    def mark(at: int) -> None:
        own, unmet = tables[at % len(tables)], 0
        for start in range(0, len(parts[at]), _SLAB):
            unmet += int(own[unmet:].argmin())
            if own[unmet] and own[unmet:].all():  # Another thread may just have marked that one.
                return
            some = parts[at][start : start + _SLAB]
            own[codes_within(some, span, places[at, : len(some)])] = True

    if not met.all():
        in_threads(mark, range(len(parts)), threads)
    stretches = [slice(start, start + _STRETCH) for start in range(0, len(span), _STRETCH)]

    def merged(some: slice) -> int:
        for other in others:
            met[some] |= other[some]
        return int(np.count_nonzero(met[some]))

    bounds = np.cumsum([0, *in_threads(merged, stretches, threads)])
    found = np.empty(bounds[-1], labels.dtype)

    def write(at: int) -> None:
        some, own = stretches[at], found[bounds[at] : bounds[at + 1]]
        np.add(np.flatnonzero(met[some]), span.start + some.start, out=own, casting="unsafe")

    in_threads(write, range(len(stretches)), threads)
    return found


def _sample(labels: np.ndarray) -> np.ndarray:
    return labels[:: len(labels) // _SAMPLE | 1]


def _parts(labels: np.ndarray, count: int) -> list[np.ndarray]:
    return [labels[start:end] for start, end in ranges(len(labels), min(count, len(labels)))]


def codes_within(labels: np.ndarray, span: range, out: np.ndarray | None = None) -> np.ndarray:
    """Integer labels less the span's start, as int64."""
    if labels.dtype == np.int64 and not span.start:
        return labels
    return np.subtract(labels, span.start, out=out, dtype=np.int64, casting="unsafe")


def _list_members(labels: Any, keys: range, cursors: np.ndarray, members: np.ndarray) -> None:
    for start in range(0, len(labels), _SLAB):
        codes = np.require(codes_within(labels[start : start + _SLAB], keys), None, ("C", "W", "A"))
        _counting_sort(codes, start, cursors, members)


@compiled
def _counting_sort(codes: np.ndarray, first: int, cursors: np.ndarray, members: np.ndarray) -> None:
    """Moves each code's cursor on. With `members`, it writes each position where its cursor was."""
    for at in range(codes.size):
        code = np.uint64(codes[at])
        if code < np.uint64(cursors.size):
            if members.size:
                members[np.uint64(cursors[code])] = first + at
            cursors[code] += 1
