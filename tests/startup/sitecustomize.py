"""Python runs this first in each process that a test starts. Most of those do little but import."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)  # Or taking the modules apart is a quarter of such a process's work.
