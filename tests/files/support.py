import contextlib
import hashlib
import http.server
import pickle
import threading
import time
import urllib.parse
import warnings

import numpy as np
import pytest

from mgreduce import files
from mgreduce.files import stored
from mgreduce.files.locate import locate
from mgreduce.files.model import Options


def load(path, var=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        array = files.open(path, var, **options)
    values = array.compute(scheduler="synchronous")
    assert (values.shape, values.dtype) == (array.shape, array.dtype)
    return values


def reader_of(path, var=None):
    """What a task reads an array with, as a worker gets it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "lazy_array", lambda reader, *_, **__: reader)
        return pickle.loads(pickle.dumps(files.open(path, var)))


def dataset(path, **options):
    return files.read_dataset(locate(path), Options(**options))


def skipped(path):
    return {name: v.skip for name, v in dataset(path).variables.items() if v.skip}


def assert_same(actual, expected):
    """The same type, shape, mask and bits, in either byte order."""
    expected = np.asanyarray(expected)
    native = expected.dtype.newbyteorder("=")
    assert (actual.dtype.newbyteorder("="), actual.shape) == (native, expected.shape)
    assert np.ma.getmaskarray(actual).tolist() == np.ma.getmaskarray(expected).tolist()
    ours, theirs = (np.ma.compressed(array).astype(native) for array in (actual, expected))
    assert ours.tobytes() == theirs.tobytes()


def refusal(path, var=None, **options):
    with pytest.raises(ValueError, match=r".") as caught:
        load(path, var, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Connections are kept, as real servers keep them.
    disable_nagle_algorithm = True
    server: "Server"

    def log_message(self, *args):
        pass

    def do_GET(self):
        with self.server.counted() as number:
            time.sleep(self.server.delay)
            if number > self.server.never_held:
                self.server.is_answering.wait()
        self.answer()

    def answer(self):
        path = self.server.folder / urllib.parse.urlsplit(self.path).path.lstrip("/")
        fault = self.server.faults.pop(0) if self.server.faults else None
        status = fault if isinstance(fault, int) else 200 if path.is_file() else 404
        data = path.read_bytes() if status == 200 else b""
        headers = self.server.describe(data) if status == 200 else {}
        if status == 200 and self.server.ranges and "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            part = (
                slice(int(first), int(last or len(data)) + 1) if first else slice(-int(last), None)
            )
            status, data = 206, data[part]
        self.send_response(status)
        for header in {**headers, "Content-Length": len(data)}.items():
            self.send_header(*header)
        self.end_headers()
        self.close_connection = fault == "drop"
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if fault == "drop" else data)

    do_HEAD = do_GET


class Server(http.server.ThreadingHTTPServer):
    """Serves a folder. Each request takes one of `faults`: a status, "drop" or None.

    It answers after `delay`, and but for the first `never_held` requests, once `is_answering`.
    `peak` is the most requests that waited at once.
    """

    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.ranges, self.faults = folder, True, []
        self.delay, self.never_held, self.is_answering = 0, 0, threading.Event()
        self.is_answering.set()
        self.waiting, self.peak, self.requests, self._lock = 0, 0, 0, threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.describe = lambda data: {"ETag": f'"{hashlib.sha256(data).hexdigest()}"'}

    @contextlib.contextmanager
    def counted(self):
        with self._lock:
            self.waiting, self.requests = self.waiting + 1, self.requests + 1
            self.peak = max(self.peak, self.waiting)
            number = self.requests
        yield number
        with self._lock:
            self.waiting -= 1

    def handle_error(self, request, address):
        pass  # Clients hang up on answers that they do not need.


@contextlib.contextmanager
def serving(folder):
    pytest.importorskip("aiohttp")
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_answering.set()
            server.shutdown()
