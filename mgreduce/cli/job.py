"""One run of `mgreduce reduce`, from its files to its output."""

import dataclasses
import time
from collections.abc import Sequence

from mgreduce.cli import display, json_output
from mgreduce.cli.connect import Session, connect
from mgreduce.cli.messages import report
from mgreduce.cli.question import Question
from mgreduce.cli.statistics import answer
from mgreduce.files import read_dataset
from mgreduce.files.chunking import Chunking
from mgreduce.files.locate import locate
from mgreduce.files.model import Options
from mgreduce.files.output import Output


@dataclasses.dataclass(frozen=True)
class Job:
    """The command's flags."""

    files: Sequence[str]
    names: Sequence[str]
    stats: Sequence[str]
    dims: Sequence[str]
    axes: Sequence[int]
    ddof: int
    as_json: bool
    output: str | None
    chunks: str | None
    workers: int | None
    scheduler: str | None
    device: str | None
    strategy: str | None
    missing: Sequence[str]
    delimiter: str | None
    decimal: str | None
    header: bool | None
    skip_rows: int | None
    skip_footer: int | None
    encoding: str | None

    def run(self) -> None:
        chunk_bytes = Chunking(self.chunks).given_bytes
        sources = locate(self.files)
        output = Output.checked(self.output, sources) if self.output is not None else None
        paths = [source.path for source in sources if not source.is_url]
        with connect(
            workers=self.workers, scheduler=self.scheduler, device=self.device, paths=paths
        ) as session:
            started = time.perf_counter()
            dataset = read_dataset(sources, self._options(session, chunk_bytes))
            results, remarks = answer(self._question(), dataset, session)
            speed = display.speed(results, time.perf_counter() - started, session.description)
        if output:
            output.write(results)
        if self.as_json:
            json_output.show(results)
            for remark in remarks:
                report("note", remark)
        else:
            shown = [result for result in results if not (output and result.dims)]
            saved = [f"saved {self.output}"] if output else []
            display.show(shown, [*remarks, *saved, speed])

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
        )

    def _question(self) -> Question:
        settings = {"ddof": self.ddof, "device": self.device, "strategy": self.strategy}
        return Question(self.names, self.stats, self.dims, self.axes, self.chunks, settings)
