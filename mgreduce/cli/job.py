"""One run of `mgreduce reduce`, from its files to its output."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from typing import Any

from mgreduce.cli import bars, display, histograms, json_output, statistics
from mgreduce.cli.connect import connect
from mgreduce.cli.gpu_choice import on_every_gpu
from mgreduce.cli.messages import report
from mgreduce.cli.query import Query, plan
from mgreduce.files import read_dataset
from mgreduce.files.chunking import Chunking
from mgreduce.files.locate import locate
from mgreduce.files.output import Destination
from mgreduce.files.results import BinCounts, Result


def run(query: Query) -> None:
    chunk_bytes = Chunking(query.chunks).given_bytes
    sources = locate(query.files)
    output = None
    if query.output is not None:
        output = Destination.checked(query.output, sources, query.overwrite)
    paths = [source.path for source in sources if not source.is_url]
    with contextlib.ExitStack() as stack:
        place = query.workers, query.scheduler, query.device, paths, query.security
        session = stack.enter_context(connect(*place))
        started = time.perf_counter()
        how = dataclasses.replace(query.reading, chunk_bytes=chunk_bytes, compute=session.compute)
        tasks, remarks = plan(query, read_dataset(sources, how))
        if session.client is None and len(paths) == len(sources):  # No GPU speeds a network up.
            session = on_every_gpu(tasks, query, stack, remarks) or session
        answer: Any = histograms.answer if query.histogram else statistics.answer
        found = answer(tasks, query, session, remarks)
        seconds = time.perf_counter() - started
    deliver = _deliver_histograms if query.histogram else deliver_results
    deliver(found, output, query.as_json)
    speed = display.speed([task.variable for task in tasks], seconds, session.description)
    deliver_remarks(remarks, output, query.as_json, [speed])


def deliver_remarks(
    remarks: Sequence[str], output: Destination | None, as_json: bool, last: Sequence[str]
) -> None:
    """`last` is only for those who read the table."""
    if as_json:
        for remark in remarks:
            report("note", remark)
    else:
        display.show_remarks([*remarks, *([f"saved {output.name}"] if output else []), *last])


def deliver_results(results: list[Result], output: Destination | None, as_json: bool) -> None:
    if output:
        output.write(results)
    if as_json:
        json_output.show(results)
    else:
        display.show([result for result in results if not (output and result.dims)])


def _deliver_histograms(found: list[BinCounts], output: Destination | None, as_json: bool) -> None:
    if output:
        output.write_histograms(found)
    if as_json:
        json_output.show_histograms(found)
    elif not output:
        bars.show(found)
