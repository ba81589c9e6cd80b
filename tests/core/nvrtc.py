"""Compile with NVRTC as CuPy does, with no GPU."""

import ctypes
import functools
import importlib.metadata

from mgreduce.backends.cuda.runtime import OPTIONS
from mgreduce.operators.dtypes import kind_of, parts_of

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
    """The optimiser may narrow a step on those to float32, which must be seen."""
    return any(kind_of(each) in "fc" and each.itemsize < 8 * parts_of(each) for each in dtypes)


def compile_source(source, target, compiler=None, optimize=True):
    """The PTX and the compiler's log. A target such as sm_90 also builds machine code.

    The optimiser takes nine tenths of the time. From CUDA 13 it can be left out.
    """
    compiler = compiler or installed()[0]
    nvrtc, program = _library(compiler), ctypes.c_void_p()
    quick = [] if optimize or compiler.endswith("cu12") else ["--Ofast-compile=max"]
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
