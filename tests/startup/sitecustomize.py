"""Python runs this first in each process that a test starts. Most of those do little but import."""

import gc
import sys

gc.set_threshold(20_000)

# Or dask.array would import it, and Numba with it. Few users have it, and no such test needs it.
sys.modules["sparse"] = None
