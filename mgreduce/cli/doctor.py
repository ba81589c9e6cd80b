"""`mgreduce doctor`: what was found, what is missing, and the command that fixes it."""

import importlib
import importlib.metadata
import importlib.util
import json
import platform
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlparse
from urllib.request import url2pathname

import click

import mgreduce
from mgreduce.cli.messages import printable

BASE_PACKAGES = ("numpy", "numba", "dask", "distributed")
FILE_PACKAGES = ("xarray", "h5netcdf", "h5py", "scipy", "cftime", "zarr", "pyarrow", "fsspec")
COLOURS = {"ok": "green", "absent": "yellow", "problem": "red"}


class Finding(NamedTuple):
    """What is "absent" is optional; a "problem" makes the exit status 1."""

    status: Literal["ok", "absent", "problem"]
    subject: str
    detail: str
    fix: str | None = None


@click.command("doctor")
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Check this cluster instead (an address or a scheduler file), and list its workers.",
)
def command(scheduler: str | None) -> None:
    """Check the installation and say how to fix what is missing.

    The exit status is 1 if something is broken. A missing GPU or extra is not a fault.
    """
    healthy = True
    for finding in _cluster_findings(scheduler) if scheduler else _local_findings():
        status = click.style(f"{finding.status:8}", fg=COLOURS[finding.status])
        click.echo(f"{status} {finding.subject:12} {printable(finding.detail)}")
        if finding.fix:
            click.echo(f"{'':21} fix: {finding.fix}")
        healthy &= finding.status != "problem"
    if not healthy:
        raise click.exceptions.Exit(1)


def install_command(extra: str | None = None) -> str:
    """The pip command that installs an extra from wherever this mgreduce came from."""
    source, extras = _source(), f"[{extra}]" if extra else ""
    requirement = f"mgreduce{extras} @ {source}" if "://" in source else source + extras
    return shlex.join([sys.executable, "-m", "pip", "install", requirement])


def _source() -> str:
    """A checkout's path, a wheel's path or a URL. The bare name would be a stranger's package."""
    checkout = Path(mgreduce.__file__).parents[1]
    if (checkout / "pyproject.toml").is_file():
        return str(checkout)
    try:
        record = importlib.metadata.distribution("mgreduce").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        record = None
    origin = json.loads(record or "{}")
    url = urlparse(origin.get("url", ""))
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    if url.scheme == "file" and Path(path := url2pathname(url.path)).exists():
        return path
    return origin["url"] if url.scheme in ("http", "https") else "PATH/TO/CHECKOUT"


def _local_findings() -> Iterator[Finding]:
    python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield Finding("ok", "mgreduce", f"{mgreduce.__version__}, {python}")
    yield (base := _packages("packages", BASE_PACKAGES, None))
    yield _packages("file formats", FILE_PACKAGES, "files")
    yield _packages("pictures", ("matplotlib",), "plot")
    if base.status == "ok":
        yield _attempt("CPU", lambda: _trial_sum("cpu"), install_command())
    yield from _gpu_findings()


def _packages(subject: str, names: tuple[str, ...], extra: str | None) -> Finding:
    missing = [name for name in names if importlib.util.find_spec(name) is None]
    if missing:
        detail = f"not installed: {', '.join(missing)}"
        return Finding("absent" if extra else "problem", subject, detail, install_command(extra))
    return _attempt(subject, lambda: ", ".join(map(_loaded, names)), install_command(extra))


def _gpu_findings() -> Iterator[Finding]:
    from mgreduce.backends.cuda import probe

    driver, problem = probe.driver_version(), probe.gpu_problem()
    if driver is None:
        yield Finding("absent", "GPU", "no NVIDIA driver; everything runs on the CPU")
        return
    fix = install_command(probe.fitting_extra() or "cuda12")
    yield Finding("ok", "driver", f"supports CUDA {driver[0]}.{driver[1]}")
    if driver[0] >= 12 and importlib.util.find_spec("cupy") is None:
        yield Finding("absent", "GPU", "CuPy is not installed, so the GPU is not used", fix)
    elif problem is not None:
        yield Finding("problem", "GPU", problem)
    else:
        for index in range(probe.device_count()):
            yield Finding("ok", f"GPU {index}", str(probe.device_name(index)))
        yield _attempt("kernels", lambda: f"{_loaded('cupy')}; {_trial_sum('cuda')}", fix)
        yield _attempt("GPU workers", lambda: _loaded("dask_cuda"), fix)
        yield _profiler()


def _profiler() -> Finding:
    from mgreduce.bench import nsight

    if ncu := nsight.find():
        return Finding("ok", "profiler", ncu)
    return Finding("absent", "profiler", "only 'mgreduce profile' needs ncu", nsight.INSTALL)


def _cluster_findings(scheduler: str) -> Iterator[Finding]:
    from dask.utils import format_bytes

    from mgreduce.cli.connect import quiet_client
    from mgreduce.clusters import workers

    with quiet_client(scheduler) as client:
        problems, found = workers.installation_problems(client), workers.survey(client)
        address = client.scheduler.address
    yield Finding("ok", "client", _listed(workers.versions()))
    yield Finding("ok", "scheduler", f"{address}: {workers.summarize(found)}")
    for name, worker in found.items():
        device = f"cuda ({worker.gpu})" if worker.gpu else "cpu"
        memory = format_bytes(worker.memory_limit) if worker.memory_limit else "no limit"
        resources = f"{device}, threads {worker.threads}, memory {memory}"
        yield Finding("ok", "worker", f"{name}: {resources}; {_listed(worker.versions)}")
        if differences := workers.mismatches(worker):
            detail = f"{name} differs from this client in {differences}"
            yield Finding("problem", "worker", detail, "install the same versions everywhere")
    for problem in problems:
        yield Finding("problem", "cluster", problem)
    if not found and not problems:
        fix = f"dask cuda worker {address}  (without a GPU: dask worker {address})"
        yield Finding("problem", "cluster", "the scheduler has no workers", fix)


def _attempt(subject: str, check: Callable[[], str], fix: str) -> Finding:
    try:
        return Finding("ok", subject, check())
    except Exception as error:  # A broken installation can raise anything.
        cause = " ".join(str(error).split())[:300]
        return Finding("problem", subject, f"{type(error).__name__}: {cause}", fix)


def _loaded(name: str) -> str:
    return f"{name} {importlib.import_module(name).__version__}"


def _trial_sum(device: str) -> str:
    """Compile and run a sum that float addition gets wrong."""
    import numpy as np

    total = mgreduce.sum(np.array([1e17, 3, -1e17, 5]), device=device)
    if total != 8:
        raise ArithmeticError(f"1e17 + 3 - 1e17 + 5 gave {total}, not 8")
    return "a trial sum was exact"


def _listed(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
