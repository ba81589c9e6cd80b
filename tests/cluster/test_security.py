"""A local cluster admits only its owner."""

import asyncio
import os
import socket
import ssl
import stat
from pathlib import Path
from urllib.parse import urlparse

import distributed
import psutil
import pytest
from click.testing import CliRunner
from distributed.comm import connect
from distributed.comm.addressing import get_address_host_port

import mgreduce as mg
from mgreduce.cli import main
from mgreduce.cli.connect import quiet_client
from mgreduce.clusters import local
from mgreduce.clusters.credentials import credentials, key_file, stored
from tests.cluster.processes import get

PAGES = [
    *("/", "/status", "/sitemap.json", "/metrics", "/json/identity.json", "/eventstream"),
    *("/info/main/logs.html", "/info/main/exceptions.html", "/api/v1", "/statics/css/base.css"),
]


def comm_addresses(client):
    nannies = [nanny.address for nanny in client.cluster.workers.values()]
    return [client.scheduler.address, *client.nthreads(), *nannies]


@pytest.mark.parametrize("holds", ["no TLS", "no certificate", "another cluster's"])
def test_scheduler_workers_and_nannies_refuse_whoever_lacks_the_key(client, holds):
    context = distributed.Security.temporary().get_connection_args("client")["ssl_context"]
    if holds == "no certificate":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # Let the server refuse.
    scheme, how = ("tcp", {}) if holds == "no TLS" else ("tls", {"ssl_context": context})
    addresses = comm_addresses(client)
    assert [address[:6] for address in addresses] == ["tls://"] * 5
    for address in addresses:
        with pytest.raises(OSError, match=r"(?i)closed|ssl|alert"):
            asyncio.run(connect(scheme + address[3:], timeout=10, **how))


def test_http_ports_tell_nothing_even_after_a_restart(client):
    client.restart()
    family = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    ports = {
        each.laddr.port
        for process in family
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    } - {get_address_host_port(address)[1] for address in comm_addresses(client)}
    assert len(ports) == 3
    for port in ports:
        answers = {path: get(port, path) for path in PAGES}
        served = [answer for answer in answers.values() if answer[0] != 404]
        assert served in ([], [(200, '{"paths": []}')], [(200, '{"paths": ["/sitemap.json"]}')])


def test_the_owners_link_leads_to_the_pages(client):
    link = urlparse(client.dashboard_link)
    assert get(link.port, link.path)[0] == 200
    status, page = get(link.port, link.path.replace("status", "json/identity.json"))
    assert (status, client.scheduler.address in page) == (200, True)


def test_the_owner_joins_by_address(client):
    address = client.scheduler.address
    with distributed.Client(address, security=credentials(address), set_as_default=False) as own:
        assert own.submit(abs, -1).result() == 1
    for spelling in (address, address[6:], address.replace("127.0.0.1", "localhost")):
        with quiet_client(spelling) as own:
            assert len(own.nthreads()) == 2


def test_another_user_is_told_what_is_missing(client, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    result = CliRunner().invoke(main, ["doctor", "--scheduler", client.scheduler.address])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "not a cluster that you are running" in result.stderr


def test_the_key_and_the_scratch_folders_are_the_owners_alone(client):
    key = key_file(client.scheduler.address)
    folders = client.run(lambda dask_worker: dask_worker.local_directory).values()
    (scratch,) = {Path(f).parents[1] for f in [*folders, client.cluster.scheduler.local_directory]}
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (key, key.parent, scratch)]
    assert modes == [0o600, 0o700, 0o700]


def test_a_key_goes_with_its_cluster_and_a_killed_clusters_with_the_next(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (folder := tmp_path / "mgreduce" / socket.gethostname()).mkdir(parents=True)
    (folder / f"1-{2**30}.pem").touch()
    assert key_file("tls://127.0.0.1:1") is None
    with stored("tls://127.0.0.1:2", distributed.Security.temporary()):
        assert list(folder.iterdir()) == [key_file("tls://127.0.0.1:2")]
        assert key_file("tls://elsewhere:2") is None
    assert list(folder.iterdir()) == []


def test_a_home_that_cannot_be_written_costs_only_the_sharing(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with (
        pytest.warns(UserWarning, match="no other process can join"),
        stored("tls://127.0.0.1:2", distributed.Security.temporary()),
    ):
        pass


@pytest.mark.parametrize("flags", [[], ["--no-security"]])
@pytest.mark.parametrize(
    "command", [["cluster"], ["demo"], ["bench", "cluster"], ["reduce", __file__]], ids=min
)
def test_every_command_is_secure_unless_told_otherwise(monkeypatch, command, flags):
    def start(workers, on_gpus, security, scratch):
        raise OSError(f"secure: {security is not None}")

    monkeypatch.setattr(local, "_start", start)
    result = CliRunner().invoke(main, [*command, "--workers", "1", "--device", "cpu", *flags])
    assert f"secure: {not flags}" in result.stderr


def test_without_security_a_plain_client_joins():
    with (
        mg.cluster(1, device="cpu", security=False) as client,
        distributed.Client(client.scheduler.address) as plain,
    ):
        assert plain.scheduler.address.startswith("tcp://127.0.0.1:")
        assert urlparse(client.dashboard_link).path == "/status"
