"""Several GPUs, with CuPy's devices, streams and events.

All work is done at once. Clocks record what a real GPU would have been sure to do first, and work
that counts on any more than that is refused.
"""

import threading
import weakref
from types import SimpleNamespace

import numpy as np

COUNT = 3

_lock = threading.RLock()
_addressed = weakref.WeakValueDictionary()  # each Memory whose address has been given out
_pinned = weakref.WeakSet()
_early_frees = []  # found by a destructor, which cannot raise


class DeviceError(AssertionError):
    """What would fail, or race, on real GPUs."""


class _Current(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


_current = _Current()


def get_device():
    return _current.device


def set_device(device):
    assert 0 <= device < COUNT
    _current.device = device


def require(device, what):
    if device != get_device():
        raise DeviceError(f"{what} of GPU {device} is used while GPU {get_device()} is current")


class Device:
    def __init__(self, device=None):
        self.id = get_device() if device is None else device
        self.attributes = {"MultiProcessorCount": 1}

    def __enter__(self):
        self._before = get_device()
        set_device(self.id)

    def __exit__(self, *error):
        set_device(self._before)


class _Queue:
    """A stream's work, numbered from 1."""

    def __init__(self, device):
        self.device, self.queued, self.finished = device, 0, 0
        self.awaited = {}  # how much of other queues' work its next work follows

    def follows(self, work):
        known = dict(self.awaited) | {self: self.queued}
        return all(at <= max(queue.finished, known.get(queue, 0)) for queue, at in work)


_DEFAULT_QUEUES = [_Queue(device) for device in range(COUNT)]


class Event:
    def __init__(self, disable_timing=False):
        self._device, self.work = get_device(), {}

    def record(self, stream=None):
        require(self._device, "an event")
        queue = (stream or get_current_stream()).queue
        with _lock:
            self.work = queue.awaited | {queue: queue.queued}

    @property
    def done(self):
        return all(at <= queue.finished for queue, at in self.work.items())

    def synchronize(self):
        with _lock:
            for queue, at in self.work.items():
                queue.finished = max(queue.finished, at)


class Stream:
    """As in CUDA, the null stream is that of whichever GPU is current when it is used."""

    def __init__(self, null=False, non_blocking=False):
        self._queue = None if null else _Queue(get_device())

    @property
    def ptr(self):
        return self

    @property
    def queue(self):
        queue = self._queue or _DEFAULT_QUEUES[get_device()]
        require(queue.device, "a stream")
        return queue

    def __enter__(self):
        self._before = get_current_stream()
        _current.streams[self.queue.device] = self

    def __exit__(self, *error):
        _current.streams[self._queue.device] = self._before

    def record(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        queue = self.queue
        with _lock:
            both = sorted([*queue.awaited.items(), *event.work.items()], key=lambda work: work[1])
            queue.awaited = {other: at for other, at in both if at > other.finished}

    def synchronize(self):
        self.record().synchronize()


_NULL = Stream(null=True)


def get_current_stream():
    return _current.streams.get(get_device(), _NULL)


class Memory:
    """An allocation. As in CuPy's pool, it is free for its stream's next work once dropped."""

    def __init__(self, values):
        self.values, self.queue = values, get_current_stream().queue
        self.device, self.uses = self.queue.device, {}
        submit(writes=[self])  # its last owner's work may be pending

    def pointer(self, view):
        self.bounds = np.lib.array_utils.byte_bounds(self.values)
        with _lock:
            _addressed[id(self)] = self
        return SimpleNamespace(ptr=view.ctypes.data, memory=self)

    def __del__(self):
        if not self.queue.follows(list(self.uses.items())):
            _early_frees.append(f"memory of GPU {self.device} was freed before a copy had read it")


class PinnedMemory:
    """Its pool gives it to the host's next user at once, whatever is queued."""

    def __init__(self, values):
        self.bounds, self.copies = np.lib.array_utils.byte_bounds(values), {}
        with _lock:
            _pinned.add(self)

    def __del__(self):
        if any(at > queue.finished for queue, at in self.copies.items()):
            _early_frees.append("pinned memory was freed before a copy had read it")


def note_copy_from(address, stream):
    with _lock:
        for memory in _pinned:
            if memory.bounds[0] <= address < memory.bounds[1]:
                memory.copies[stream.queue] = stream.queue.queued


def memories_at(addresses):
    with _lock:
        known = list(_addressed.values())
    return [m for m in known for at in addresses if m.bounds[0] <= at < m.bounds[1]]


def submit(*, reads=(), writes=(), peers=(), stream=None):
    """Queue a kernel or a copy. Only a copy may read `peers`, which are on any GPU."""
    check_frees()
    queue = (stream or get_current_stream()).queue
    for memory in (*reads, *writes):
        require(memory.device, "memory")
    with _lock:
        if not queue.follows(memory.written for memory in (*reads, *peers)):
            raise DeviceError("no event orders a read after the pending work on its source")
        if not queue.follows(work for memory in writes for work in memory.uses.items()):
            raise DeviceError("no event orders a change after the pending work that uses it")
        queue.queued += 1
        for memory in (*reads, *peers):
            memory.uses[queue] = queue.queued
        for memory in writes:
            memory.written, memory.uses = (queue, queue.queued), {queue: queue.queued}


def check_frees():
    if _early_frees:
        problem = _early_frees[0]
        _early_frees.clear()
        raise DeviceError(problem)
