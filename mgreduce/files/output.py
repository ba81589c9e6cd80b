"""Where results are saved: whole or not at all, and never over an input or another's work."""

import dataclasses
import errno
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from mgreduce.files import authorship, picture, writers
from mgreduce.files.errors import require
from mgreduce.files.results import BinCounts, Result
from mgreduce.files.source import Source, is_url
from mgreduce.replace import replacing

PICTURES = (".png", ".svg", ".pdf")

# A suffix's writer, and the libraries that it needs.
_FORMATS = {
    ".nc": (writers.write_netcdf, ("xarray", "h5netcdf", "h5py")),
    ".zarr": (writers.write_zarr, ("xarray", "zarr")),
    ".npy": (writers.write_npy, ()),
    ".csv": (writers.write_csv, ()),
}


@dataclasses.dataclass(frozen=True)
class Destination:
    name: str
    path: Path
    suffix: str
    overwrite: bool

    @classmethod
    def checked(cls, name: str, inputs: Sequence[Source], overwrite: bool) -> "Destination":
        """Refuses now what would otherwise fail only after all the work."""
        output = cls(name, Path(name).expanduser().resolve(), Path(name).suffix.lower(), overwrite)
        if is_url(name):
            raise ValueError(f"{name}: results can be written only to a local path")
        if output.suffix in PICTURES:
            require("matplotlib", name, "plot")
        elif output.suffix in _FORMATS:
            for library in _FORMATS[output.suffix][1]:
                require(library, name)
        else:
            raise ValueError(
                f"{name}: the output's name must end in {', '.join(_FORMATS)}, "
                f"or for a picture of a histogram, {', '.join(PICTURES)}"
            )
        check_place(name, output.path, inputs)
        output._check_replaceable()
        return output

    def _check_replaceable(self) -> None:
        if not self.path.exists():
            return
        if not (self.path.is_file() or self.path.is_dir()):
            raise FileExistsError(errno.EEXIST, "it is neither a file nor a folder", self.name)
        is_empty = self.path.is_file() and not self.path.stat().st_size  # As mktemp leaves it.
        if not (self.overwrite or is_empty or authorship.is_ours(self.path, self.suffix)):
            cause = "it exists, and mgreduce did not write it or it has been changed since"
            advice = "choose another name, or pass --overwrite"
            raise FileExistsError(errno.EEXIST, f"{cause}; {advice}", self.name)

    def write(self, results: Sequence[Result]) -> None:
        self._save(functools.partial(_FORMATS[self.suffix][0], results))

    def write_histograms(self, histograms: Sequence[BinCounts]) -> None:
        if self.suffix in PICTURES:
            self._save(functools.partial(picture.draw, histograms, self.suffix))
        else:
            self.write([histogram.as_table() for histogram in histograms])

    def _save(self, write: Callable[[Path], None]) -> None:
        try:
            with replacing(self.path) as draft:
                write(draft)
                self._check_replaceable()  # Again, since the work may have taken hours.
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), self.name) from error
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.name}: {error}") from error


def check_place(name: str, path: Path, inputs: Sequence[Source]) -> None:
    """Raises unless `path`, which has no links, can be written without changing an input."""
    ours, exists = os.path.join(path, ""), path.exists()
    for source in inputs:
        theirs = source.path
        if source.is_url:  # The last link of a chain, as in zip://a.csv::data.zip, may be local.
            last = theirs.rpartition("::")[2]
            theirs = os.path.realpath(last.removeprefix("file://").removeprefix("local://"))
        folder = os.path.join(theirs, "")
        overlaps = folder.startswith(ours) or ours.startswith(folder)
        if overlaps or (exists and os.path.exists(theirs) and os.path.samefile(path, theirs)):
            raise ValueError(
                f"{name}: writing it would change the input {source.name}; choose another name"
            )
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", name)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "its folder is not writable", name)
