"""Keep a local cluster's TLS key where its owner's other processes, and no others, find it."""

import contextlib
import os
import re
import socket
import warnings
from collections.abc import Iterator
from pathlib import Path

import psutil
from distributed import Security
from distributed.comm.addressing import get_address_host_port

from mgreduce.clusters.address import scheduler_address


def credentials(scheduler: str | os.PathLike[str]) -> Security:
    """What `distributed.Client` needs as `security` to join a cluster of yours.

    `scheduler` is an address or a scheduler file. For a cluster that `mg.cluster` or
    `mgreduce cluster` runs for you on this machine, the result holds its key. For any other, it
    holds what Dask's configuration says.
    """
    path = key_file(scheduler_address(os.fspath(scheduler)))
    if path is None:
        return Security()
    both = str(path)
    return Security(
        require_encryption=True, tls_ca_file=both, tls_client_cert=both, tls_client_key=both
    )


def key_file(address: str) -> Path | None:
    """The key and certificate of this user's local cluster at the address, if there is one."""
    local = re.fullmatch(r"(?:tls://)?(?:127\.0\.0\.1|localhost):([0-9]+)", address)
    return local and next(filter(_is_in_use, _folder().glob(f"{local[1]}-*.pem")), None)


@contextlib.contextmanager
def stored(address: str, security: Security) -> Iterator[None]:
    """Keep the key in a file for the length of a `with` block."""
    path = _folder() / f"{get_address_host_port(address)[1]}-{os.getpid()}.pem"
    pem = security.get_tls_config_for_role("client")
    try:
        try:
            _write(path, pem["key"] + pem["cert"])
        except OSError as error:  # As in a read-only container. This process needs no file.
            warnings.warn(
                f"no other process can join the cluster, since its key cannot be saved ({error}); "
                "set XDG_STATE_HOME to a folder that you can write",
                stacklevel=1,
            )
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in path.parent.glob("*-*.pem"):
        if not _is_in_use(other):  # Left by a process that was killed.
            other.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def _is_in_use(path: Path) -> bool:
    process = path.stem.rpartition("-")[2]
    return process.isdecimal() and psutil.pid_exists(int(process))


def _folder() -> Path:
    """One for each host, since hosts may share a home. TMPDIR often differs between shells."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "mgreduce", socket.gethostname())
