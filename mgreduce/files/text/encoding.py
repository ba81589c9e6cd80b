"""A text file's one encoding, and its bytes in a form that can be cut at line ends."""

import codecs
import contextlib
import dataclasses
import io
import math
import re
from collections.abc import Iterator
from typing import IO, Any

from mgreduce.files.errors import FileError, require
from mgreduce.files.source import Source

UTF_8, LATIN_1 = "utf_8", "latin_1"
# Latin-1 takes the five bytes that Windows-1252 lacks, so the numbers of any code page are read.
SINGLE_BYTE = ["cp1252", LATIN_1]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]

_STEP = 1 << 16
_MOST_SEARCHED = 64 << 20  # For a byte beyond ASCII. A later one has to be UTF-8.
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")
_MOST_CONTROLS = 0.04  # Random bytes have twice this share, and text has next to none.
_ADVICE = "save the file in one encoding, or name it with --encoding"
# Some lines in a code page, such as `CAFÉ…`, are valid UTF-8 by chance, but hardly with these.
_UTF_8_LETTER = re.compile(
    rb"[\xc2-\xf4](?:(?<=[\xc2-\xc5])|(?<=[a-z][\xc6-\xde])|(?=.[\x80-\xf4]))"
    rb"[\x80-\xbf]"
)

# Recoding leaves a byte that UTF-8 never has, so that `Text.check` finds the line of a bad one.
_MARK_BAD_BYTES = "mgreduce.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]


@dataclasses.dataclass(frozen=True)
class Text:
    source: Source
    codec: str  # Of the source's bytes: UTF-8, to which others are recoded, or SINGLE_BYTE.
    encoding: str  # Of the file.

    @classmethod
    def of(cls, source: Source, encoding: str | None) -> "Text":
        if not encoding:
            encoding = _detect(source)
            if encoding in (UTF_8, *SINGLE_BYTE):
                return cls(source, encoding, encoding)
        try:
            "".encode(encoding)
        except LookupError:
            raise FileError(f"{source.name}: unknown --encoding {encoding!r}") from None
        return cls(source.through(_as_utf8, encoding), UTF_8, encoding)

    def start(self) -> int:
        """The offset of its first character."""
        mark = codecs.BOM_UTF8
        return len(mark) if self.source.head(len(mark)) == mark else 0

    def check(self, data: bytes, line: int) -> None:
        """Refuse bytes of another encoding, in whole lines that start at `line`, from 0."""
        if data.isascii():
            return
        file = self.source.name
        if self.codec != UTF_8 and _UTF_8_LETTER.search(data):
            for number, row in enumerate(data.splitlines(), line + 1):
                if _UTF_8_LETTER.search(row) and row.decode(errors="ignore").encode() == row:
                    other = f"line {_first_line_beyond_utf8(self.source)} is not in UTF-8"
                    raise FileError(f"{file}: {other}, but line {number} is; {_ADVICE}")
        try:
            data.decode(self.codec)
        except UnicodeDecodeError as error:
            line += count_lines(data[: error.start]) + 1
            name = codecs.lookup(self.encoding).name.upper()
            raise FileError(f"{file}: line {line} is not in {name}; {_ADVICE}") from None

    def decode(self, data: bytes) -> str:
        """Bad bytes are left for `check`, which knows their line and sees all that is used."""
        return data.decode(self.codec, "replace")

    def as_utf8(self, data: bytes) -> bytes:
        return data if self.codec == UTF_8 else self.decode(data).encode()


def count_lines(data: bytes) -> int:
    returns = b"\r" in data and data.count(b"\r") - data.count(b"\r\n")
    return data.count(b"\n") + returns


def _detect(source: Source) -> str:
    matches = require("charset_normalizer", source.name).from_bytes(
        _sample(source),
        cp_isolation=[UTF_8, *SINGLE_BYTE, *_WIDE],
        threshold=math.inf,  # A table's signs and symbols would count as garbled text.
        preemptive_behaviour=False,  # A comment may name the encoding that it once had.
    )
    # Its ranking is for prose: alone, it takes some short tables in UTF-8 for Chinese in UTF-16.
    fitting = (each for match in matches for each in (match, *match.submatch))
    tables = [match.encoding for match in fitting if _may_be_table(str(match))]
    if not tables:
        raise FileError(
            f"{source.name}: not text, nor .npy, .npz, Zarr, netCDF, HDF5 or Parquet; "
            f"if it is text, {_ADVICE}"
        )
    return min(tables, key=lambda encoding: (encoding != UTF_8, encoding == LATIN_1))


def _may_be_table(text: str) -> bool:
    """Binary data decodes to control characters, and the wrong byte order to no ASCII at all."""
    controls = len(_CONTROL.findall(text.rstrip("\0")))
    return controls <= 2 + _MOST_CONTROLS * len(text) and bool(re.search(r"[ -~]|^$", text))


def _sample(source: Source) -> bytes:
    """The first stretch that is more than ASCII text, which would show no encoding."""
    with source.open() as handle:
        while handle.tell() < _MOST_SEARCHED and (data := handle.read(_STEP)):
            if not data.isascii() or b"\0" in data:
                data += handle.read(_STEP)
                # In each of the encodings, a character ends there.
                ends = (n for n in range(_STEP, len(data), 4) if data[n - 2 : n].isascii())
                return data[: next(ends, None)]
    return b""


def _first_line_beyond_utf8(source: Source) -> int:
    try:
        source.head(_MOST_SEARCHED + 2 * _STEP).decode()
    except UnicodeDecodeError as error:
        return count_lines(error.object[: error.start]) + 1
    return 1


@contextlib.contextmanager
def _as_utf8(stream: IO[bytes], encoding: str) -> Iterator[Any]:
    yield _Utf8(io.TextIOWrapper(stream, encoding, _MARK_BAD_BYTES, newline=""))


class _Utf8:
    def __init__(self, text: IO[str]) -> None:
        self._text = text

    def read(self, characters: int) -> bytes:
        return self._text.read(characters).encode(errors="surrogateescape")
