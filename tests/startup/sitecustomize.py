"""Python runs this first in each process that a test starts. Most of those do little but import."""

import gc

gc.set_threshold(200_000)
