"""`mgreduce profile`: run one call under Nsight Compute, and explain its kernels."""

import inspect
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import mgreduce
from mgreduce.bench import nsight
from mgreduce.cli.flags import is_foreign, overwrite_option, parsed_size
from mgreduce.cli.messages import printable
from mgreduce.options import STRATEGIES

_NOT_OF_ONE_ARRAY = ("Reduction", "cluster", "credentials", "dot", "groupby", "open", "submit")
FUNCTIONS = [name for name in mgreduce.__all__ if name not in _NOT_OF_ONE_ARRAY]
DTYPES = [
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
_Q = {"quantile": 0.9, "percentile": 90}

# Templates for a kernel's figures, and for the call's.
_KERNEL_LINES = {
    "time": "{microseconds:,.1f} us",
    "DRAM": "{dram_gb_per_second:,.1f} GB/s, {dram_percent_of_peak:.0f}% of the peak",
    "loads": "{sectors_per_request:.1f} sectors a request, "
    "{bytes_used_per_sector:.1f} of 32 bytes used in each",
    "occupancy": "{occupancy_percent:.0f}%, of a possible {occupancy_limit_percent:.0f}%",
    "registers": "{registers} a thread",
    "verdict": "{coalescing}. {reason}",
}
_CALL_LINES = {
    "time": "{microseconds:,.1f} us, or {input_gb_per_second:,.1f} GB/s of input",
    "DRAM": "{dram_bytes_per_input_byte:.2f} bytes moved for each byte of input",
    "DRAM peak": "{dram_peak_gb_per_second:,.0f} GB/s",
}


def _integers(context: click.Context, _: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else tuple(int(part) for part in re.split("[,x]", text))
    except ValueError:
        raise click.BadParameter("give whole numbers, separated by commas.") from None


@click.command("profile")
@click.argument("function", type=click.Choice(FUNCTIONS), default="sum", metavar="[FUNCTION]")
@click.option("--size", metavar="BYTES", help="Of an array with one axis.  [default: 1GiB]")
@click.option("--shape", metavar="N,...", callback=_integers, help="In place of --size.")
@click.option(
    "--dtype", type=click.Choice(DTYPES), default="float32", metavar="NAME", show_default=True
)
@click.option(
    "--axis", metavar="N,...", callback=_integers, help="What to reduce.  [default: everything]"
)
@click.option(
    "--order",
    type=click.Choice(("C", "F")),
    default="C",
    show_default=True,
    help="Of the array in memory.",
)
@click.option("--strategy", type=click.Choice(STRATEGIES), help="How blocks' partials become one.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help=f"Keep the profiler's report, as this {nsight.SUFFIX} file.",
)
@overwrite_option
@click.option(
    "--ncu",
    type=click.Path(exists=True, dir_okay=False, executable=True),
    help="The profiler.  [default: on the PATH, or in the CUDA Toolkit]",
)
def command(
    function: str,
    size: str | None,
    shape: tuple[int, ...] | None,
    dtype: str,
    axis: tuple[int, ...] | None,
    order: str,
    strategy: str | None,
    as_json: bool,
    output: Path | None,
    overwrite: bool,
    ncu: str | None,
) -> None:
    """Run a function on random data under Nsight Compute, and explain each GPU kernel.

    FUNCTION is any mgreduce function of one array, such as sum (the default), std or median.

    \b
    Example:
      mgreduce profile std --shape 16384,16384 --axis 0
    """
    from mgreduce.backends.cuda import probe
    from mgreduce.bench.profile import explain
    from mgreduce.bench.profiled import ProfiledCall, is_our_report

    shape = _shape(shape, size, dtype)
    options = _options(function, len(shape), axis, strategy)
    call = ProfiledCall(function, shape, dtype, order, options)
    if output and (output.suffix != nsight.SUFFIX or not os.access(output.parent, os.W_OK)):
        advice = f"give a name that ends in {nsight.SUFFIX}, in a folder that you can write to."
        raise click.BadParameter(advice, param_hint="--output")
    if output and not overwrite and is_foreign(output, is_our_report):
        advice = "choose another name, or pass --overwrite"
        raise FileExistsError(f"{output}: mgreduce did not write it; {advice}")
    if problem := probe.gpu_problem():
        problem = re.sub("(, or|; use) device 'cpu'", "", problem)  # which is no way out here
        raise RuntimeError(f"profiling needs a GPU: {problem}")
    if not (ncu := ncu or nsight.find()):
        raise RuntimeError(f"ncu was not found; {nsight.INSTALL} or give --ncu")

    explained = explain(call.measure(ncu, output), call.nbytes)
    report = {"gpu": probe.device_name(), **call._asdict(), **explained}
    click.echo(
        json.dumps(report, indent=1) if as_json else "\n".join(map(printable, _text(report)))
    )


def _shape(shape: tuple[int, ...] | None, size: str | None, dtype: str) -> tuple[int, ...]:
    import numpy as np

    if shape:
        if size is not None:
            raise click.UsageError("give --size or --shape, not both.")
        if min(shape) < 1:
            raise click.BadParameter("each length must be 1 or more.", param_hint="--shape")
        return shape
    itemsize = np.dtype(dtype).itemsize
    return (parsed_size("1GiB" if size is None else size, itemsize, "one element") // itemsize,)


def _options(
    function: str, ndim: int, axis: tuple[int, ...] | None, strategy: str | None
) -> dict[str, Any]:
    """The function's arguments, after the array."""
    if axis and not all(-ndim <= each < ndim for each in axis):
        raise click.BadParameter(f"the array is {ndim}-d; see --shape.", param_hint="--axis")
    given = {
        "q": _Q.get(function.removeprefix("nan")),
        "axis": axis[0] if axis and len(axis) == 1 else axis,
        "strategy": strategy,
    }
    options = {name: value for name, value in given.items() if value is not None}
    for name in options:
        try:
            inspect.signature(getattr(mgreduce, function)).bind_partial(**{name: None})
        except TypeError:
            raise click.UsageError(f"{function} takes no --{name}.") from None
    return options


def _text(report: dict[str, Any]) -> Iterator[str]:
    options = "".join(f", {name}={value!r}" for name, value in report["options"].items())
    array = "{dtype}, shape {shape}, order {order}".format_map(report)
    yield f"mg.{report['function']}(a{options}) on {report['gpu']}; a is {array}"
    for kernel in report["kernels"]:
        yield from _block(kernel["name"], _KERNEL_LINES, kernel)
    yield from _block("All kernels", _CALL_LINES, report)


def _block(title: str, lines: dict[str, str], figures: dict[str, Any]) -> Iterator[str]:
    known = {name: value for name, value in figures.items() if value is not None}
    yield from ("", title)
    for label, template in lines.items():
        try:
            yield f"  {label:10} {template.format_map(known)}"
        except KeyError:
            yield f"  {label:10} -"
