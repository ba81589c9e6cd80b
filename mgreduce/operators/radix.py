"""Selection by radix histograms: each pass over the data finds one more digit of the wanted keys.

A bucket is the keys of one output that share the digits found so far. A pass counts the next digit
in each bucket that holds a wanted rank. Its partial is a histogram, which merges by addition.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.operators.quantiles import Found, Quantiles

LEAST_DIGIT, MOST_DIGIT = 4, 16  # bits
MOST_BINS = 1 << 19  # in a histogram, unless the least digit needs more


class Buckets(NamedTuple):
    """What one pass counts."""

    starts: np.ndarray  # the least key of each, as uint64; by output, and then increasing
    bounds: np.ndarray  # output k has those from bounds[k] to below bounds[k + 1]
    shift: int  # bits below the digit
    digit: int  # its bits


def digit_for(bits: int, buckets: int, bins: int) -> int:
    """The widest digit that gives about this many bins or fewer, where `bits` are left to find."""
    fitting = (bins // max(buckets, 1)).bit_length() - 1
    return min(max(fitting, LEAST_DIGIT), MOST_DIGIT, bits)


def first_buckets(outputs: int, bits: int, digit: int) -> Buckets:
    return Buckets(np.zeros(outputs, np.uint64), np.arange(outputs + 1), bits - digit, digit)


class Moves(NamedTuple):
    """Between the host and the bins' device. Many bins stay on a GPU, which searches them."""

    there: Callable[[Any], Any] = np.asarray
    back: Callable[[Any], Any] = np.asarray


ON_HOST = Moves()


class Search(NamedTuple):
    """What is known after a pass."""

    bits: int  # left to find
    starts: np.ndarray  # of the buckets that hold wanted ranks, as in `Buckets`
    bounds: np.ndarray
    sizes: np.ndarray  # of those buckets
    homes: np.ndarray  # (2, q, outputs): the bucket of each wanted rank ...
    ranks: np.ndarray  # ... and the rank within it
    weights: np.ndarray  # (q, outputs)
    counts: np.ndarray  # for each output, of the elements that are neither masked nor missing
    present: np.ndarray  # for each output, of those that are not masked

    @classmethod
    def begin(
        cls, quantiles: Quantiles, bins: Any, present: np.ndarray, moves: Moves = ON_HOST
    ) -> "Search":
        """From the count of `first_buckets`, which also tells the ranks."""
        counts = moves.back(bins.sum(axis=1))
        ranks, weights = quantiles.locate(counts)
        homes = np.broadcast_to(np.arange(len(counts)), ranks.shape)
        bits = 8 * quantiles.request.element.itemsize
        starts, bounds, _, _ = first_buckets(len(counts), bits, 0)
        whole = cls(bits, starts, bounds, counts, homes, ranks, weights, counts, present)
        return whole.narrowed(bins, present, moves)

    def buckets(self, digit: int) -> Buckets:
        return Buckets(self.starts, self.bounds, self.bits - digit, digit)

    def narrowed(self, bins: Any, present: np.ndarray, moves: Moves = ON_HOST) -> "Search":
        """From the counts of `buckets`, of shape (buckets, 2**digit)."""
        sizes = moves.back(bins.sum(axis=1))
        if not (np.array_equal(sizes, self.sizes) and np.array_equal(present, self.present)):
            raise RuntimeError(
                "the input changed between two of the passes that find its quantiles; it must give "
                "the same values each time it is read, so persist or copy it first"
            )
        width = bins.shape[1]
        bits = self.bits - (width.bit_length() - 1)
        before = np.cumsum(sizes) - sizes
        places, ends = before[self.homes] + self.ranks, bins.cumsum()
        found = moves.back(np.searchsorted(ends, moves.there(places), "right"))
        # An output with no elements stays in its own first bin.
        found = np.where(self.counts > 0, found, self.homes * width)
        chosen, homes = np.unique(found, return_inverse=True)
        homes, at = homes.reshape(found.shape), moves.there(chosen)
        sizes, ends = moves.back(bins.take(at)), moves.back(ends.take(at))
        parents, digits = np.divmod(chosen, width)
        return self._replace(
            bits=bits,
            starts=self.starts[parents] + (digits.astype(np.uint64) << np.uint64(bits)),
            bounds=parents.searchsorted(self.bounds),
            sizes=sizes,
            homes=homes,
            ranks=places - (ends - sizes)[homes],
        )

    def finish(self, quantiles: Quantiles) -> Found:
        """Once no bits are left, each bucket is one key."""
        keys = self.starts[self.homes]
        return quantiles.finish(keys, self.weights, self.counts, self.present)
