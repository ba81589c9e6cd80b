"""Exact sums on one binary grid, and rounding them once."""
