"""A scheduler's address, as given or from its scheduler file."""

import json
import os
from pathlib import Path

from distributed.comm.addressing import parse_address, parse_host_port
from distributed.comm.registry import get_backend


def scheduler_address(scheduler: str) -> str:
    """The address itself, or the one in that file. Dask would wait for ever for a missing file."""
    path = Path(scheduler).expanduser()
    if os.path.isfile(path):
        try:
            return str(json.loads(path.read_text())["address"])
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{scheduler} is not a scheduler file; give the one that --scheduler-file wrote"
            ) from None
    if not _is_address(scheduler):
        raise ValueError(
            f"{scheduler!r} is neither an existing scheduler file nor an address such as "
            "tcp://HOST:8786"
        )
    return scheduler


def _is_address(text: str) -> bool:
    try:
        scheme, location = parse_address(text)
        get_backend(scheme)
        host, port = parse_host_port(location)
    except ValueError:
        return False
    return bool(host) and 0 < port < 2**16
