"""The loops and the launches: pieces of arrays into states, on the CPU or on a GPU."""
