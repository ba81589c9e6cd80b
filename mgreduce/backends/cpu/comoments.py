"""Each row's exact sums of two variables, their product and their squares."""

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.moments import moments
from mgreduce.backends.cpu.rows import Rows
from mgreduce.backends.cpu.weighted import weighted
from mgreduce.backends.piece import Piece
from mgreduce.operators.comoments import ELEMENTS, PARTNERS, Comoments
from mgreduce.operators.moments import Moments, Sums
from mgreduce.operators.operator import State
from mgreduce.operators.weighted import Weighted


def with_partners(declared: Comoments, box: Piece) -> Piece:
    """As its weights: positions along its one reduced axis, and times that a GPU held as ticks."""
    if declared.by_position:
        (axis,), (first,) = box.axes, box.origin
        positions = np.arange(first, first + box.elements, dtype=declared.partner)
        positions = positions.reshape(-1, *[1] * (box.data.ndim - axis - 1))
        return box._replace(weights=np.broadcast_to(positions, box.shape))
    if declared.partner.kind in "mM" and box.weights.dtype.kind not in "mM":
        return box._replace(weights=to_host(box.weights).view(declared.partner))
    return box


def comoments(declared: Comoments, rows: Rows) -> State:
    element, partner = declared.element, declared.partner
    of_a, of_b = (Moments if declared.squared & each else Sums for each in (ELEMENTS, PARTNERS))
    special_a, sum_a, *squares_a = moments(of_a(element), rows)
    special_b, sum_b, *squares_b = moments(of_b(partner), rows._replace(parts=rows.weights))
    _, products = weighted(Weighted(element, partner, 0), rows)
    return special_a | special_b, sum_a, sum_b, products, *squares_a, *squares_b
