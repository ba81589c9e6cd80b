"""The sole right to replace a state, which the system takes back however its holder ends."""

import contextlib
import dataclasses
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from mgreduce.accumulators import container
from mgreduce.files.output import Destination, check_place
from mgreduce.files.source import Source, is_url
from mgreduce.replace import uninterrupted

_LOCK = "lock"


@dataclasses.dataclass(frozen=True)
class StateFile:
    name: str
    path: Path

    @classmethod
    def named(cls, name: str) -> "StateFile":
        if is_url(name):
            raise ValueError("--state must be a local path, not a URL")
        if not os.path.basename(name):
            raise ValueError(f"--state must name a file, not {name!r}")
        state = cls(name, Path(name).expanduser().resolve())
        if state.path.exists() and not state.path.is_file():
            raise FileExistsError(errno.EEXIST, "it is not a file, so it is no state", name)
        check_place(name, state.path, ())
        return state

    def check_apart(self, inputs: Sequence[Source], output: Destination | None) -> None:
        check_place(self.name, self.path, inputs)
        if output and self.path.is_relative_to(output.path):
            raise ValueError(f"{self.name}: -o would replace the state; choose another name")

    @property
    def is_begun(self) -> bool:
        """An empty file, as mktemp leaves it, is not."""
        return self.path.exists() and self.path.stat().st_size > 0

    @property
    def _folder(self) -> Path:
        """For the lock and the drafts, so that a killed run's are known for what they are."""
        return self.path.with_name(f".{self.path.name}.lock")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        while (descriptor := self._try_lock()) is None:
            pass
        try:
            self._remove_drafts()
            yield
        finally:
            uninterrupted(self._unlock, descriptor)

    def save(self, data: bytes) -> None:
        """Within `locked`."""
        draft = self._folder / "draft"
        try:
            container.save(draft, data)
            if self.path.exists():
                shutil.copymode(self.path, draft)
            draft.replace(self.path)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), self.name) from error

    def _try_lock(self) -> int | None:
        """None if the last holder removed the file in the meantime."""
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir()
        if self._folder.is_symlink() or self._folder.is_file():
            cause = f"its lock needs the name {self._folder.name}, which another file has"
            raise FileExistsError(errno.EEXIST, cause, self.name)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            descriptor = os.open(self._folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                cause = "another run is using this state; wait for it to end"
                raise BlockingIOError(errno.EAGAIN, cause, self.name) from None
            except OSError as error:
                cause = f"its file system cannot lock it ({error.strerror})"
                raise OSError(error.errno, cause, self.name) from None
            if os.path.samestat(os.fstat(descriptor), (self._folder / _LOCK).stat()):
                stack.pop_all()
                return descriptor
        return None

    def _remove_drafts(self) -> None:
        (self._folder / "draft").unlink(missing_ok=True)
        for folder in self._folder.glob(".mgreduce-*"):
            shutil.rmtree(folder)

    def _unlock(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):  # The next run may be in the folder already.
            self._remove_drafts()
            (self._folder / _LOCK).unlink()
            self._folder.rmdir()
        os.close(descriptor)
