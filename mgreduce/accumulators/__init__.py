"""`mg.Accumulator`: the engine's states, kept from one batch to the next, and their stored form."""
