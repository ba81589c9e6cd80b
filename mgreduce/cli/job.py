"""One run of `mgreduce reduce`, from its files to its output."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

from mgreduce.cli import bars, display, histograms, json_output, statistics
from mgreduce.cli.connect import Session, connect
from mgreduce.cli.messages import report
from mgreduce.cli.query import Binning, Query, plan
from mgreduce.files import read_dataset
from mgreduce.files.chunking import Chunking
from mgreduce.files.labels import By
from mgreduce.files.locate import locate
from mgreduce.files.model import Dataset, Options
from mgreduce.files.output import Destination
from mgreduce.files.results import BinCounts, Result


@dataclasses.dataclass(frozen=True)
class Invocation:
    """The command's flags."""

    files: Sequence[str]
    names: Sequence[str]
    stats: Sequence[str]
    dims: Sequence[str]
    axes: Sequence[int]
    by: str | None
    weights: str | None
    ddof: int
    histogram: bool
    bins: int | Sequence[float] | None
    limits: tuple[float, float] | None
    as_json: bool
    output: str | None
    overwrite: bool
    chunks: str | None
    workers: int | None
    security: bool
    scheduler: str | None
    device: str | None
    strategy: str | None
    missing: Sequence[str]
    valid_range: bool
    delimiter: str | None
    decimal: str | None
    header: bool | None
    skip_rows: int | None
    skip_footer: int | None
    encoding: str | None
    date_format: str | None

    def run(self) -> None:
        chunk_bytes = Chunking(self.chunks).given_bytes
        sources = locate(self.files)
        output = None
        if self.output is not None:
            output = Destination.checked(self.output, sources, self.overwrite)
        paths = [source.path for source in sources if not source.is_url]
        with connect(
            workers=self.workers,
            scheduler=self.scheduler,
            device=self.device,
            paths=paths,
            security=self.security,
        ) as session:
            started = time.perf_counter()
            dataset = read_dataset(sources, self._options(session, chunk_bytes))
            query = self._query(dataset)
            tasks, remarks = plan(query, dataset)
            answer: Any = histograms.answer if self.histogram else statistics.answer
            found = answer(tasks, query, session, remarks)
            seconds = time.perf_counter() - started
        if self.histogram:
            self._deliver_histograms(found, output)
        else:
            self._deliver_results(found, output)
        if self.as_json:
            for remark in remarks:
                report("note", remark)
        else:
            speed = display.speed([task.variable for task in tasks], seconds, session.description)
            display.show_remarks([*remarks, *[f"saved {self.output}"] * bool(output), speed])

    def _deliver_results(self, results: Sequence[Result], output: Destination | None) -> None:
        if output:
            output.write(results)
        if self.as_json:
            json_output.show(results)
        else:
            display.show([result for result in results if not (output and result.dims)])

    def _deliver_histograms(self, found: Sequence[BinCounts], output: Destination | None) -> None:
        if output:
            output.write_histograms(found)
        if self.as_json:
            json_output.show_histograms(found)
        elif not output:
            bars.show(found)

    def _options(self, session: Session, chunk_bytes: int | None) -> Options:
        return Options(
            self.missing,
            self.delimiter,
            self.decimal,
            self.header,
            self.skip_rows,
            self.skip_footer,
            self.encoding,
            chunk_bytes,
            lambda tasks: session.compute(tasks, progress=True),
            self.valid_range,
        )

    def _query(self, dataset: Dataset) -> Query:
        return Query(
            self.names,
            self.stats,
            self.dims,
            self.axes,
            None
            if self.by is None
            else By.parsed(self.by, dataset, self.missing, self.date_format),
            self.weights,
            Binning(self.bins, self.limits) if self.histogram else None,
            self.ddof,
            self.chunks,
            {"device": self.device, "strategy": self.strategy},
        )
