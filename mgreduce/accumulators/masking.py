"""Whether an accumulator's results are masked where they have no element."""

from dataclasses import replace

from mgreduce.accumulators.accumulator import Accumulator


def with_masks(accumulator: Accumulator, is_masked: bool) -> Accumulator:
    """A copy with the results that it would have if its batches had, or had not, been masked."""
    contents, keys = accumulator._snapshot()
    meanings = contents.form.meanings._replace(is_masked=is_masked)
    return Accumulator._of(replace(contents, form=replace(contents.form, meanings=meanings)), keys)
