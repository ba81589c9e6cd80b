"""Real processes and network namespaces for tests, all removed afterwards."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import distributed
import psutil
import pytest

from mgreduce.clusters.credentials import key_file

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
MGREDUCE = (sys.executable, "-c", "from mgreduce.cli import main; main()")
DASK = (sys.executable, "-m", "dask")
ON_LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
PATIENCE = 120  # Only a hang should run into it, however loaded the machine.


def environment(**changes):
    """This interpreter's commands and this checkout come first."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    modules = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    # Without cached bytecode, each of the many processes spends seconds compiling Dask.
    ours = {"PATH": path, "PYTHONPATH": modules, "PYTHONDONTWRITEBYTECODE": ""}
    return {**os.environ, **ours, **changes}


def run(*command, cwd=None, **env):
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        cwd=cwd,
        env=environment(**env),
    )


@contextlib.contextmanager
def running(*command, cwd=None, stdout=None, stderr=None, **env):
    """A process in a group of its own, like a terminal's job. The group is killed on exit."""
    with subprocess.Popen(
        list(map(str, command)),
        stdout=stdout,
        stderr=stderr,
        text=True,
        cwd=cwd,
        env=environment(**env),
        start_new_session=True,
        # A test run in the background inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def further_worker(client, **env):
    """A CPU worker that joins one of our own clusters, for the length of a `with` block."""
    key = key_file(address := client.scheduler.address)
    tls = ("--tls-ca-file", key, "--tls-cert", key, "--tls-key", key)
    return running(*DASK, "worker", address, *tls, *ON_LOOPBACK, "--no-nanny", **env)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def address_in(scheduler_file):
    def read():
        with contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads(scheduler_file.read_text())["address"]

    return wait_until(read)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listening_hosts(pid):
    """The addresses on which a process and its descendants accept connections."""
    parent = psutil.Process(pid)
    return {
        connection.laddr.ip
        for process in [parent, *parent.children(recursive=True)]
        if alive(process)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }


def need(*programs):
    missing = [name for name in programs if not shutil.which(name, path=environment()["PATH"])]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")


def certificates(folder):
    """The environment for a TLS cluster, from the shipped recipe."""
    need("openssl")
    made = run(DEPLOY / "certificates.sh", folder)
    assert made.returncode == 0, made.stderr
    return {"DASK_CONFIG": str(folder / "dask.yaml")}


def member_of(folder):
    """A client's credentials, from the folder of `certificates`."""
    return distributed.Security(
        tls_ca_file=str(folder / "ca.pem"),
        tls_client_cert=str(folder / "member.pem"),
        tls_client_key=str(folder / "member.key"),
    )


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as server:
        server.request("GET", path)
        response = server.getresponse()
        return response.status, response.read().decode()


class Host:
    """A network namespace that has only loopback until it is given links."""

    def __init__(self, name):
        self.name = name
        # `ip netns exec` would also hide the control groups, which SLURM looks for.
        self.prefix = ("nsenter", f"--net=/run/netns/{name}")

    def ip(self, arguments):
        subprocess.run(["ip", "-n", self.name, *arguments.split()], check=True)


@contextlib.contextmanager
def new_host():
    need("ip", "nsenter")
    host = Host(f"mgreduce-{uuid.uuid4().hex[:8]}")
    if run("ip", "netns", "add", host.name).returncode:
        pytest.skip("network namespaces cannot be made here")
    try:
        host.ip("link set lo up")
        yield host
    finally:
        run("ip", "netns", "delete", host.name)
