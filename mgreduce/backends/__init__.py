"""A chunk to a partial, on the CPU or on a GPU."""
