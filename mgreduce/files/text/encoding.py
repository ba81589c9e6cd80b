"""Text in any encoding as bytes that can be cut at line ends."""

import codecs

from mgreduce.files.errors import FileError
from mgreduce.files.source import Source
from mgreduce.files.wrappers import as_utf8

# UTF-32's mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROLS = bytes([*range(9), *range(14, 26)])
_MOST_CONTROLS = 0.04  # Of all bytes. Random bytes have twice as many, and text has next to none.


def ascii_compatible(source: Source, encoding: str | None) -> tuple[Source, int]:
    """The source, recoded if need be, and the offset of its first character."""
    if encoding := encoding or _wide_encoding(source.head(4096)):
        try:
            "".encode(encoding)
        except LookupError:
            raise FileError(f"{source.name}: unknown --encoding {encoding!r}") from None
        source = source.through(as_utf8, encoding)
    head = source.head(4096)
    if len(head) - len(head.translate(None, _CONTROLS)) > 2 + _MOST_CONTROLS * len(head):
        raise FileError(
            f"{source.name}: not text, nor .npy, .npz, Zarr, netCDF, HDF5 or Parquet; "
            f"it starts {head[:12]!r}"
        )
    return source, len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero high bytes of its digits and line ends.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 32:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def decode(data: bytes) -> str:
    """UTF-8 if it is valid, which other text hardly ever is; otherwise Windows-1252."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
