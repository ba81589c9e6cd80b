"""Benchmarks. Each checks its answers, then times the public call beside its peers."""
