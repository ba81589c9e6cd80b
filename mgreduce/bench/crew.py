"""Where `mgreduce demo` imports `require_peer` from."""

from mgreduce.bench.workers import require_peer

__all__ = ["require_peer"]
