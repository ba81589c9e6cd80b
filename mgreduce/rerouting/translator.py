"""What turns a library's call into ours."""

from collections.abc import Callable
from typing import Any

# Takes the name, then the call's own arguments. It gives what the library would, but exact, or
# declines by raising an error that says why. NotImplemented means that there is nothing to reroute.
Translator = Callable[..., Any]


def has_no_exact_form(name: str, *args: Any, **kwargs: Any) -> Any:
    """The translator of reductions that round, and that are only to be reported."""
    raise NotImplementedError("mgreduce has no exact form of it")
