"""Table formats that keep Parquet files beside a log, which says which of them still count."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator

from mgreduce.files.errors import FileError

_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "a Spark stream's output",
    "metadata/*.metadata.json": "an Iceberg table",
}
_INNER_FOLDER = re.compile(r".*=.*|\d+|data")  # A partition, or where Iceberg keeps them.


def refuse_logged(
    name: str, root: str, parts: Iterable[str], holds: Callable[[str, str], bool]
) -> None:
    """Raise if any of the parts that were found under `root` belongs to such a table."""
    for folder in dict.fromkeys(folder for part in parts for folder in _folders(part, root)):
        for log, kind in _LOGS.items():
            if holds(folder, log):
                raise FileError(
                    f"{name}: {kind}, whose log ({log.partition('/')[0]}) decides which files "
                    "count; list its current files by name, or export it as plain Parquet"
                )


def _folders(part: str, root: str) -> Iterator[str]:
    """From the part's own up to `root`, and further if that lies inside a table."""
    folder = posixpath.dirname(part)
    yield folder
    while len(folder) > len(root) or _INNER_FOLDER.fullmatch(posixpath.basename(folder)):
        above = posixpath.dirname(folder)
        if above == folder or above.endswith(":"):  # The top of a disk, or of a server.
            return
        yield (folder := above)
