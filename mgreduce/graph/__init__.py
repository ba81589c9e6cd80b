"""Dask: chunks to partials, the merge tree, clusters and submission. No arithmetic."""
