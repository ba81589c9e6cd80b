"""Connect to a running scheduler, or say promptly why that failed."""

import asyncio
import ssl
import warnings

import dask
from dask.utils import parse_timedelta
from distributed import Client, Security
from distributed.comm.addressing import parse_address
from distributed.comm.core import CommClosedError, FatalCommClosedError
from distributed.versions import VersionMismatchWarning

from mgreduce.clusters.address import scheduler_address
from mgreduce.clusters.credentials import credentials, key_file

CONNECT_SECONDS = 10
TLS_SETTINGS = "distributed.comm.tls.ca-file, .client.cert and .client.key in Dask's configuration"


def attach(scheduler: str) -> Client:
    """A client of the scheduler at this address, or of the one named in this scheduler file."""
    address = scheduler_address(scheduler)
    if "://" not in address and key_file(address):
        address = f"tls://{address}"
    security = credentials(address)
    _require_credentials(address, security)
    try:
        with warnings.catch_warnings():
            # A table of many lines; workers.require_workers names the differences that matter.
            warnings.simplefilter("ignore", VersionMismatchWarning)
            return _PromptClient(address, timeout=connect_seconds(), security=security)
    except OSError as error:
        raise ConnectionError(_explain(address, error)) from error


def wait_for_a_worker(client: Client) -> None:
    try:
        client.wait_for_workers(1, timeout=connect_seconds())
    except TimeoutError:
        address = client.scheduler.address
        raise RuntimeError(
            f"the scheduler has no workers; start one with 'dask cuda worker {address}', "
            "or 'dask worker' where there is no GPU"
        ) from None


def connect_seconds() -> float:
    """Dask's connect timeout if the user set one, else a shorter one that suits a terminal."""
    key = "distributed.comm.timeouts.connect"
    default = dask.config.get(key, config=dask.config.merge(*dask.config.defaults))
    chosen = dask.config.get(key)
    return CONNECT_SECONDS if chosen == default else parse_timedelta(chosen)


class _PromptClient(Client):
    """Dask's timeout misses a server that accepts the connection and then says nothing."""

    async def _ensure_connected(self, timeout: float | None = None) -> None:
        await asyncio.wait_for(super()._ensure_connected(timeout), timeout and timeout + 1)


def _require_credentials(address: str, security: Security) -> None:
    if parse_address(address)[0] != "tls":
        if security.require_encryption:
            raise ValueError(f"Dask's configuration requires TLS, so {address} must begin tls://")
        return
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise ValueError(f"cannot load the TLS files ({error}); check {TLS_SETTINGS}") from error
    if context is None:
        raise ValueError(
            f"{address} needs a TLS certificate, and is not a cluster that you are running on "
            f"this machine; set {TLS_SETTINGS}"
        )


def _explain(address: str, error: BaseException) -> str:
    cause = error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    encrypted = parse_address(address)[0] == "tls"
    hung_up = isinstance(error, CommClosedError)
    if encrypted and (hung_up or isinstance(cause, ssl.SSLError | FatalCommClosedError)):
        return f"the TLS handshake with {address} failed ({cause}); check {TLS_SETTINGS}"
    if hung_up:
        return f"{address} closed the connection; if the scheduler uses TLS, connect with tls://"
    reason = str(getattr(cause, "real_error", None) or "no answer")
    return (
        f"cannot reach a scheduler at {address} ({reason}); "
        "check the address, and that 'mgreduce cluster' or 'dask scheduler' is running there"
    )
