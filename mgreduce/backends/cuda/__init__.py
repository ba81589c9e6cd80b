"""The GPU back end: compile, tune and launch CuPy RawKernels."""
