"""A user's own reduction.

Its functions are run on `symbols`, which record `expressions`. Both back ends' `code` is written
from those, so they accept the same definitions and do the same arithmetic.
"""
