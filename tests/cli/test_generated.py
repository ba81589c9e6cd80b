"""Random files and flags, against exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from tests.cli.support import as_json, netcdf, printed

pytestmark = pytest.mark.usefixtures("folder")

DIMS = ("time", "y", "x")


def exact(stat, values, weights):
    """None where there is no such number."""
    pairs = zip(values.tolist(), weights.tolist(), strict=True)
    pairs = [(Fraction(x), Fraction(w)) for x, w in pairs if not math.isnan(x + w)]
    total, ordered = sum(w for _, w in pairs), sorted(x for x, w in pairs if w)
    if stat in ("missing", "count"):
        return total if stat == "count" else len(values) - len(pairs)
    if stat == "sum":
        return sum(x * w for x, w in pairs)
    if not ordered:
        return None
    mean = sum(x * w for x, w in pairs) / total
    if stat in ("mean", "var"):
        return mean if stat == "mean" else sum(w * (x - mean) ** 2 for x, w in pairs) / total
    rank = Fraction({"min": 0, "p25": 1, "median": 2, "max": 4}[stat], 4) * (len(ordered) - 1)
    low, high = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return low + (high - low) * (rank % 1)


class Case:
    """Values, labels and weights with gaps, on random dimensions, in one file or several."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.sizes = dict(zip(DIMS, random.integers([3, 1, 1], [9, 5, 5]), strict=True))
        self.made = {
            "v": self.draw(
                DIMS, lambda n: random.normal(size=n) * 10.0 ** random.integers(0, 9, n)
            ),
            "n": self.draw(DIMS, lambda n: random.integers(-9, 99, n)),
            "k": self.draw(self.some_dims(1), lambda n: random.integers(0, 3, n)),
            "w": self.draw(self.some_dims(0), lambda n: random.integers(0, 4, n)),
        }
        self.is_grouped, self.is_weighted = seed % 2 == 1, seed % 4 > 1
        self.dims = self.some_dims(0)

    def some_dims(self, least):
        return tuple(self.random.permutation(DIMS)[: self.random.integers(least, 4)].tolist())

    def draw(self, dims, numbers):
        shape = tuple(self.sizes[dim] for dim in dims)
        values = np.array(numbers(shape), float)
        values.flat[1:] = np.where(self.random.random(shape) < 0.2, np.nan, values).flat[1:]
        return dims, values

    def write(self):
        cuts = [0, *sorted({*self.random.integers(1, self.sizes["time"], self.random.integers(3))})]
        for number, span in enumerate(map(slice, cuts, [*cuts[1:], None])):
            parts = {
                name: (dims, values[tuple(span if dim == "time" else slice(None) for dim in dims)])
                for name, (dims, values) in self.made.items()
            }
            packed = {name: {"dtype": "i8", "_FillValue": -99} for name in "nkw"}
            time = {"time": np.arange(self.sizes["time"])[span]}
            netcdf(f"{number}.nc", parts, time, encoding=packed)

    def spread(self, name):
        dims, values = self.made[name]
        ordered = values.transpose([dims.index(dim) for dim in DIMS if dim in dims])
        shape = [self.sizes[dim] if dim in dims else 1 for dim in DIMS]
        return np.broadcast_to(ordered.reshape(shape), tuple(self.sizes.values()))

    def expected(self, name, stat):
        """The outputs in C order, by group."""
        values, labels = self.spread(name), self.spread("k")
        weights = self.spread("w") if self.is_weighted else np.ones(values.shape)
        reduced = {*(self.dims or DIMS), *self.made["k"][0] * self.is_grouped}
        sides = [[slice(None)] if dim in reduced else range(self.sizes[dim]) for dim in DIMS]
        found = {}
        for label in np.unique(labels[labels >= 0]) if self.is_grouped else [None]:
            own = labels == label if self.is_grouped else np.ones(labels.shape, bool)
            outputs = [
                exact(stat, values[at][own[at]], weights[at][own[at]])
                for at in itertools.product(*sides)
            ]
            found[None if label is None else str(int(label))] = outputs
        return found

    def flags(self):
        flags = ["?.nc", "--var", "v,n", "--chunks", f"{self.random.choice([24, 100, 9999])}B"]
        flags += ["--by", "k"] * self.is_grouped + ["--weights", "w"] * self.is_weighted
        return flags + ["--dim", ",".join(self.dims)] * bool(self.dims)


def check(seed, *more):
    case = Case(seed)
    case.write()
    stats = ["count", "sum", "mean", "var", "min", "max"] + ["median", "p25"] * (
        not case.is_weighted
    )
    flags = [*case.flags(), *more]
    found = as_json(*flags, "--stat", ",".join(stats))
    for name, stat in itertools.product("vn", stats):
        ours = found[name][stat] if case.is_grouped else {None: found[name][stat]}
        expected = case.expected(name, stat)
        assert list(ours) == list(expected)
        for label, outputs in expected.items():
            got = [None if x == "NaN" else x for x in np.array(ours[label], object).flat]
            if (name, stat) == ("n", "sum") or (case.is_weighted and stat == "sum"):
                got = [x or 0 for x in got]  # With masked integers, a sum of nothing is masked.
            assert got == [None if x is None else float(x) for x in outputs], (name, stat, label)
    rows = printed(*flags, "--stat", "count").split("\n\n")[0].splitlines()
    gaps = [n for name in "vn" for each in case.expected(name, "missing").values() for n in each]
    assert sorted(int(row.split()[-1]) for row in rows[1:]) == sorted(gaps)


@pytest.mark.parametrize("seed", range(12))
def test_statistics_are_exact(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(4))
def test_on_a_cluster(seed, scheduler):
    check(seed, "--scheduler", scheduler)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(12))
def test_on_a_gpu(seed):
    check(seed, "--device", "cuda")
