"""The CPU back end: Numba loops over boxes that fit the cache, on plain threads."""
