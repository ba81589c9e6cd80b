"""The laws of merging, which every aggregation obeys on every back end."""

import functools
import pickle
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pytest

from mgreduce.aggregations.contract import Aggregation
from mgreduce.aggregations.covariance_matrix import CovarianceMatrix
from mgreduce.aggregations.group_positions import GroupPositions
from mgreduce.aggregations.group_quantiles import GroupQuantiles
from mgreduce.aggregations.groups import ByGroups, Fill
from mgreduce.aggregations.histogram import Histogram
from mgreduce.aggregations.labels import Labels
from mgreduce.aggregations.ptp import PeakToPeak
from mgreduce.aggregations.quantiles import Select
from mgreduce.aggregations.reduction import Reduce
from mgreduce.aggregations.rolling import Rolling
from mgreduce.aggregations.scan import Scan
from mgreduce.aggregations.scattered_groups import FoundGroups, ScatteredGroups
from mgreduce.aggregations.spread_about import SpreadAbout
from mgreduce.aggregations.topk import TopK
from mgreduce.aggregations.unsorted_groups import UnsortedGroups
from mgreduce.aggregations.weighed_cells import WeighedCells
from mgreduce.aggregations.weighted_quantiles import WeightedSelect
from mgreduce.api.custom import Reduction
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.edges import Recipe, given_edges
from mgreduce.operators.ranks import METHODS
from mgreduce.operators.request import Output, Request
from mgreduce.operators.weighted import Weighted
from tests.core.test_partials import request_for
from tests.oracle import assert_same, exact
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

F8, EDGES, Q = np.dtype("f8"), np.array([-1e200, -1, 0, 0.5, 1e200]), np.array([0.25, 0.5])
LABELS = np.array([3, 3, 3, 0, 1, 0, 3, 1, 0, 0, 4, 1])  # Group 2 is empty, and 4 is left out.
GROUPING = 0, 4, None, (Fill(F8, np.float64("nan")),)
QUANTILE = Request(F8, (Output("quantile", F8),), True)
CORRELATION = Request(F8, (Output("correlation", F8),), ddof=1.0)
NOWHERE = Fill(np.dtype(np.intp), np.intp(-1))
POSITIVES = Reduction(identity=0, map=lambda x: int(x > 0), combine=lambda a, b: a + b)


def histogram(settings, weight):
    recipe = Recipe(lambda edges: given_edges(F8, edges), (), len(EDGES), F8)
    return Histogram(Request(F8, (), weight=weight), settings, recipe, False).given(EDGES)


def weighted(stat):
    return Request(F8, (Output(stat, F8),), weight=F8, operator=Weighted(F8, F8, 2))


def custom():
    operator = POSITIVES._operator(F8)
    return Request(F8, (Output(operator.stats[0], np.dtype("i8")),), operator=operator)


# Each family, and the axes that it reduces.
FAMILIES = {
    "plain": (lambda how: Reduce(request_for(F8, ("count", "std", "min", "argmax")), how), (0,)),
    "one output": (
        lambda how: Reduce(request_for(F8, ("count", "std", "min", "argmax")), how),
        (0, 1),
    ),
    "weighted": (lambda how: Reduce(weighted("var"), how), (0,)),
    "about centres": (lambda how: SpreadAbout.of(request_for(F8, ("var",)), F8, how), (0,)),
    "custom": (lambda how: Reduce(custom(), how), (0,)),
    "scan": (lambda how: Scan(request_for(F8, ("sum",)), how), (0,)),
    "groups": (lambda how: ByGroups(request_for(F8, ("std",)), how, *GROUPING), (0,)),
    "unsorted": (lambda how: UnsortedGroups(request_for(F8, ("std",)), how, *GROUPING), (0,)),
    "scattered": (lambda how: ScatteredGroups(request_for(F8, ("std",)), how, *GROUPING), (0,)),
    "quantiles": (lambda how: Select(QUANTILE, how, Q, METHODS["linear"], 1 << 13), (0,)),
    "group quantiles": (
        lambda how: GroupQuantiles(QUANTILE, how, *GROUPING, Q, METHODS["linear"]),
        (0,),
    ),
    "histogram": (lambda how: histogram(how, None), (0, 1)),
    "weighted histogram": (lambda how: histogram(how, F8), (0, 1)),
    "histograms": (lambda how: histogram(how, None), (0,)),
    "weighted histograms": (lambda how: histogram(how, F8), (0,)),
    "group positions": (
        lambda how: GroupPositions(request_for(F8, ("argmax",)), how, *GROUPING[:3], (NOWHERE,)),
        (0,),
    ),
    "weighted quantiles": (
        lambda how: WeightedSelect(
            replace(QUANTILE, weight=F8), how, Q, METHODS["inverted_cdf"], 256
        ),
        (0,),
    ),
    "topk": (lambda how: TopK(Request(F8, ()), how, 5, 12, True, 0), (0,)),
    "ptp": (lambda how: PeakToPeak(request_for(F8, ("max", "min")), how, F8), (0,)),
    "matrix": (lambda how: CovarianceMatrix(CORRELATION, how, 3, ""), (0,)),
    "labels": (lambda how: Labels(Request(F8, ()), how, 99), (0, 1)),
}


@pytest.fixture(autouse=True)
def _short_pieces_are_not_sorted(monkeypatch):
    monkeypatch.setattr("mgreduce.aggregations.unsorted_groups.MOST_ROWS_FOR_A_STATE", 4)


def pieces_for(aggregation, axes, array, put, cuts):
    weights = None if aggregation.request.weight is None else put(abs(array[::-1]))
    labels = LABELS[:, None] if isinstance(aggregation, ByGroups) else None
    whole = Piece.of(put(array), axes, None, weights, labels)
    ends = pairwise([0, *cuts, len(array)])
    return whole, [whole.cut((slice(*each), slice(None))) for each in ends]


def answer(aggregation, state_of):
    """`state_of` makes each pass's state."""
    while isinstance(aggregation, Aggregation):
        aggregation = aggregation.finished(state_of(aggregation), False)
    return aggregation


def sent(state):
    return pickle.loads(pickle.dumps(state))


def test_every_aggregation_is_listed():
    def below(kind):
        return {each for child in kind.__subclasses__() for each in {child, *below(child)}}

    listed = {type(make(Settings())) for make, _ in FAMILIES.values()}
    # Two never have a state, and a weighted histogram's is that of the third.
    assert listed == below(Aggregation) - {FoundGroups, Rolling, WeighedCells}


@pytest.mark.parametrize("flavour", ["normal", "any bits", "special"])
@pytest.mark.parametrize("family", FAMILIES)
def test_any_order_grouping_and_route_gives_the_same_bits(backend, family, flavour):
    (make, axes), array = FAMILIES[family], sample("f8", (12, 3), flavour)
    here, on_cpu = make(Settings(backend.device)), make(Settings("cpu"))
    _, (a, nothing, b, c) = pieces_for(here, axes, array, backend.put, [3, 3, 7])
    whole, _ = pieces_for(here, axes, array, np.asarray, [])
    right = answer(on_cpu, lambda each: each.state_of([whole]))
    if family not in ("scan", "labels"):
        for found, expected in zip(on_cpu.whole(whole), right, strict=True):
            assert_same(found, expected)

    def routes(each):
        yield each.state_of([c, nothing, a, b])
        x, y, z, empty = (each.state_of([piece]) for piece in (a, b, c, nothing))
        merged = lambda *states: each.merged(states)  # noqa: E731
        yield merged(merged(x, y), z)
        yield merged(x, merged(y, z))  # so the merges above changed none of these
        yield merged(empty, z, y, empty, x)
        yield sent(merged(sent(x), merged(y, sent(z))))
        elsewhere = type(each)(**vars(each) | {"settings": Settings("cpu")}).state_of([b])
        yield merged(x, elsewhere, sent(z))

    def state_by(route, each):
        return first_pass[route] if each is here else next(islice(routes(each), route, None))

    first_pass = list(routes(here))
    for route in range(6):
        found = answer(here, functools.partial(state_by, route))
        for ours, expected in zip(found, right, strict=True):
            assert_same(to_host(ours), expected, f"route {route}")


def test_a_gpus_state_is_finished_where_there_is_no_gpu(cuda, monkeypatch):
    array, reduce = sample("f8", (12, 3), "any bits"), FAMILIES["plain"][0](Settings())
    state = sent(reduce.state_of([Piece.of(cuda.put(array), (0,))]))
    monkeypatch.setattr(runtime, "available", lambda: False)
    assert state.store.device is None
    assert_same(reduce.finished(state, False)[1], exact("std", array, 0))
