"""Benchmarks. Each checks its answers, then times the public call beside its peers."""

# Each is the module of that name, whose `run` takes BenchOptions and returns a Suite.
SUITES = (
    "operations",
    "sweep",
    "strategies",
    "accuracy",
    "scaling",
    "cluster",
    "files",
    "accumulators",
    "script",
)
