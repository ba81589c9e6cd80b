"""The recipe for several hosts, over TLS, on three network namespaces whose links get cut."""

import contextlib
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.cluster.processes import (
    DEPLOY,
    MGREDUCE,
    address_in,
    certificates,
    new_host,
    run,
    running,
)
from tests.cluster.samples import SUM, VALUES

HEAD, LEFT, RIGHT = "192.0.2.1", "192.0.2.2", "192.0.2.3"
SHORT_TIMEOUTS = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "4s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",  # The least that Dask accepts.
    "CUDA_VISIBLE_DEVICES": "",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A scheduler on one host, and a worker on each of two others."""
    folder = tmp_path_factory.mktemp("site")
    np.save(folder / "x.npy", VALUES)
    env = {**certificates(folder / "tls"), **SHORT_TIMEOUTS}
    with contextlib.ExitStack() as stack:
        head, left, right = (stack.enter_context(new_host()) for _ in range(3))
        head.ip("link add switch up type bridge")
        head.ip(f"address add {HEAD}/24 dev switch")
        for port, host, address in (("left", left, LEFT), ("right", right, RIGHT)):
            head.ip(f"link add {port} up master switch type veth peer eth0 netns {host.name}")
            host.ip(f"address add {address}/24 dev eth0")
            host.ip("link set eth0 up")
        file = folder / "scheduler.json"
        options = ("--host", HEAD, "--scheduler-file", file)
        stack.enter_context(running(*head.prefix, DEPLOY / "scheduler.sh", *options, **env))
        address = address_in(file)
        for host in (left, right):
            stack.enter_context(running(*host.prefix, DEPLOY / "worker.sh", address, **env))
        yield SimpleNamespace(
            head=head, left=left, right=right, address=address, folder=folder, env=env
        )


def reduce(site, address, **env):
    options = ("--stat", "sum", "--json", "--scheduler", address)
    return run(*site.head.prefix, *MGREDUCE, "reduce", site.folder / "x.npy", *options, **env)


def reduce_across(site, *cut):
    """Persist data on both workers, run the command `cut`, then reduce the data."""
    program = (sys.executable, "-m", "tests.deploy.cut_and_reduce", site.address)
    result = run(*site.head.prefix, *program, *cut, **site.env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_client_with_the_certificate_is_served(site):
    assert site.address == f"tls://{HEAD}:8786"
    assert reduce_across(site, "true") == {"sum": SUM, "workers": 2}
    result = reduce(site, site.address, DASK_CONFIG=site.env["DASK_CONFIG"])
    assert list(json.loads(result.stdout).values()) == [{"sum": SUM}]


def test_only_tls_ports_face_the_network(site):
    for host, tls_ports in ((site.head, 1), (site.left, 2)):  # A worker and its nanny.
        lines = run(*host.prefix, "ss", "--listening", "--tcp", "--numeric", "-H").stdout
        sockets = [line.split()[3].rpartition(":") for line in lines.splitlines()]
        exposed = {port for address, _, port in sockets if address != "127.0.0.1"}
        assert len(exposed) <= tls_ports, lines


def test_the_schedulers_http_port_serves_no_page(site):
    program = (
        "from tests.cluster.processes import get\n"
        "for path in 'health status metrics info/main/logs.html json/identity.json'.split():\n"
        "    print(get(8787, '/' + path)[0])"
    )
    result = run(*site.head.prefix, sys.executable, "-c", program)
    assert result.stdout.split() == ["200", *["404"] * 4], result.stderr


def test_clients_without_the_certificate_are_refused(site, tmp_path):
    # It trusts the scheduler, so it is the scheduler that does the refusing.
    stranger = certificates(tmp_path)
    (tmp_path / "ca.pem").write_text((site.folder / "tls" / "ca.pem").read_text())
    for address, env, words in (
        (site.address, {}, "needs a TLS certificate"),
        (site.address, stranger, "TLS handshake"),
        (site.address.replace("tls:", "tcp:"), {}, "if the scheduler uses TLS"),
    ):
        result = reduce(site, address, **env, **SHORT_TIMEOUTS)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result
        assert words in result.stderr


def test_a_cut_between_two_workers_is_named(site):
    # Frames for a hardware address that nobody has vanish without an answer.
    cut = f"neighbour replace {RIGHT} lladdr 02:00:00:00:00:01 dev eth0"
    try:
        outcome = reduce_across(site, "ip", "-n", site.left.name, *cut.split())
    finally:
        site.left.ip(f"neighbour delete {RIGHT} dev eth0")
    assert all(words in outcome["error"] for words in ("cannot reach worker", LEFT, RIGHT))


def test_the_chunks_of_a_host_that_is_cut_off_are_made_again(site):
    """Last, because that host's worker does not come back."""
    outcome = reduce_across(site, "ip", "-n", site.head.name, "link", "set", "right", "nomaster")
    assert outcome == {"sum": SUM, "workers": 1}
