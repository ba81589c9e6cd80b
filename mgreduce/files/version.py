"""What tells one state of a file from another, without reading it."""

import dataclasses
import datetime
import email.utils
import os
import time
from typing import Any

_KERNEL_TICK = 0.011  # Seconds. The clock that stamps files may advance only 100 times a second.
# The names that fsspec's file systems give to a hash of the contents, and to the time of writing.
_TAGS = ("ETag", "etag", "sha", "blob_id", "Content-MD5", "Digest")
_TIMES = ("Last-Modified", "LastModified", "last_modified", "mtime", "modify", "created")


@dataclasses.dataclass(frozen=True)
class Version:
    size: int | None
    tag: str | None  # Changes with the contents. None if the server gives nothing that does.
    written: float | None  # In seconds since 1970.

    @classmethod
    def of_status(cls, status: os.stat_result) -> "Version":
        """No copying tool can put the change time back, and unlike an inode, hosts agree on it."""
        return cls(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}", status.st_ctime)

    @classmethod
    def of_info(cls, info: dict[str, Any]) -> "Version":
        tag, written = (next(filter(None, map(info.get, keys)), None) for keys in (_TAGS, _TIMES))
        return cls(info.get("size"), str(tag or written or "") or None, _seconds(written))

    @property
    def stamp(self) -> str:
        return f"{self.size} {self.tag}"

    def settle(self) -> None:
        """Wait, if the file is so fresh that writing it again now would leave the same stamp."""
        if self.written is not None:
            tick = _KERNEL_TICK + (self.written % 1 == 0)  # Some keep only whole seconds.
            if 0 <= (age := time.time() - self.written) < tick:
                time.sleep(tick - age)


def local_version(path: str) -> Version:
    # NFS may answer a plain stat from its cache, but asks the server when a file is opened.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return Version.of_status(os.fstat(descriptor))
    finally:
        os.close(descriptor)


def _seconds(written: Any) -> float | None:
    if isinstance(written, str):
        fields = email.utils.parsedate_tz(written)
        return fields and email.utils.mktime_tz(fields)
    return written.timestamp() if isinstance(written, datetime.datetime) else written
