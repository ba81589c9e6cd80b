"""The public names that `mg.exact` reroutes."""

import importlib.util
from collections.abc import Callable
from typing import Any

# Takes the name, then the call's own arguments. It gives what the library would, but exact, or
# declines by raising an error that says why. NotImplemented means that there is nothing to reroute.
Translator = Callable[..., Any]

# Classes or modules, names that they have, and the translator of those. Spaces separate each list.
Route = tuple[str, str, Translator]


def routes() -> list[Route]:
    from mgreduce.rerouting import dask_calls

    if importlib.util.find_spec("xarray") is None:
        return dask_calls.ROUTES
    from mgreduce.rerouting import xarray_calls, xarray_groups

    return dask_calls.ROUTES + xarray_calls.ROUTES + xarray_groups.ROUTES


def has_no_exact_form(name: str, *args: Any, **kwargs: Any) -> Any:
    """The translator of reductions that round, and that are only to be reported."""
    raise NotImplementedError("mgreduce has no exact form of it")
