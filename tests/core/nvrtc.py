"""Compile with NVRTC as CuPy does, with no GPU."""

import ctypes
import functools
import importlib.metadata

import numpy as np

from mgreduce.backends.cuda.runtime import OPTIONS

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")


@functools.cache
def installed():
    """NVRTC's distributions, newest first."""
    names = ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")
    return [name for name in names if any(importlib.metadata.distributions(name=name))]


@functools.cache
def _library(name):
    files = {file.name: str(file.locate()) for file in importlib.metadata.files(name)}
    ctypes.CDLL(next(files[file] for file in files if file.startswith("libnvrtc-builtins.so")))
    return ctypes.CDLL(next(files[file] for file in files if file.startswith("libnvrtc.so")))


def _text(nvrtc, program, what):
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.raw.rstrip(b"\0")


def has_narrow_floats(*dtypes):
    """The optimiser may narrow a step on those to float32, so tests of them must run it."""
    return any(np.dtype(each).char in "efFE" for each in dtypes if each is not None)


def compile_source(source, target, compiler=None, optimize=True):
    """The PTX and the compiler's log. A target such as sm_90 also builds machine code.

    The optimiser takes nine tenths of the time. From CUDA 12.9 it can be left out.
    """
    nvrtc, program = _library(compiler or installed()[0]), ctypes.c_void_p()
    quick = ["-Xptxas=-O1" if optimize else "--Ofast-compile=max"]  # The first leaves PTX as it is.
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    options = [each.encode() for each in (*OPTIONS, *ADDED_BY_CUPY, *quick, f"-arch={target}")]
    try:
        array = (ctypes.c_char_p * len(options))(*options)
        failed = nvrtc.nvrtcCompileProgram(program, len(options), array)
        log = _text(nvrtc, program, "ProgramLog").decode()
        assert not failed, log
        return _text(nvrtc, program, "PTX").decode(), log
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
