"""The reductions of xarray's groups, as calls of ours."""

from mgreduce.rerouting.table import Route

ROUTES: list[Route] = []
