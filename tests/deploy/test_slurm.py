"""The sbatch recipe, on a real one-node SLURM in a network namespace of its own."""

import contextlib
import json
import os
import socket
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.cluster.processes import DEPLOY, need, new_host, run, running, wait_until

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={node} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=test Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def slurm():
    """Yields a function that runs a SLURM command."""
    need("munged", "slurmctld", "slurmd", "sbatch", "openssl")
    if os.geteuid():
        pytest.skip("SLURM's daemons need root")
    with contextlib.ExitStack() as stack:
        host = stack.enter_context(new_host())
        # Without an address besides loopback, getaddrinfo refuses to resolve anything for SLURM.
        host.ip("address add 192.0.2.1/32 dev lo")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # Short, for sockets.
        node = socket.gethostname().split(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(node=node, folder=folder))
        (folder / "spool").mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        env = {"SLURM_CONF": str(folder / "slurm.conf")}

        def start(*command):
            stack.enter_context(running(*host.prefix, *command, **env))

        def call(*command, **options):
            return run(*host.prefix, *command, **options, **env)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: call("sinfo", "--noheader", "--format=%t").stdout.strip() == "idle")
        yield call
        call("scancel", "--partition=test")
        wait_until(lambda: not call("squeue", "--noheader").stdout)


def test_a_batch_job_reduces_a_file_and_cleans_up(slurm, tmp_path):
    np.save(tmp_path / "x.npy", np.tile([1e17, 3, -1e17, 5], 1000))
    job = slurm(
        *("sbatch", "--output=out.json", "--error=errors.log", DEPLOY / "reduce.sbatch"),
        *("x.npy", "--stat", "sum", "--json"),
        cwd=tmp_path,
        MGREDUCE_DEPLOY=str(DEPLOY),
    )
    assert job.returncode == 0, job.stderr
    wait_until(lambda: not slurm("squeue", "--noheader").stdout)

    (log,) = tmp_path.glob("mgreduce-*-cluster.log")
    report = (tmp_path / "errors.log").read_text() + log.read_text()
    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job").stdout, report
    assert list(json.loads((tmp_path / "out.json").read_text()).values()) == [{"sum": 8000}]
    assert "Registered to:" in report
    assert "tcp://" not in report
    assert not list(tmp_path.glob(".mgreduce-*")), "the job's certificates were left behind"
