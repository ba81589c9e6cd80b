"""Compile with NVRTC as CuPy does, with no GPU."""

import ctypes
import functools
import importlib.metadata

from mgreduce.backends.cuda.runtime import OPTIONS


@functools.cache
def _library():
    names = ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")
    found = [each for name in names for each in importlib.metadata.distributions(name=name)]
    files = {file.name: str(file.locate()) for file in found[0].files}
    ctypes.CDLL(next(files[name] for name in files if name.startswith("libnvrtc-builtins.so")))
    return ctypes.CDLL(next(files[name] for name in files if name.startswith("libnvrtc.so")))


def _text(program, what):
    size = ctypes.c_size_t()
    getattr(_library(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(_library(), f"nvrtcGet{what}")(program, text)
    return text.raw.rstrip(b"\0")


def compile_source(source, target, *extra):
    """The PTX and the compiler's log. A target such as sm_90 also builds machine code."""
    nvrtc, program = _library(), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    options = [each.encode() for each in (*OPTIONS, "-ftz=true", f"-arch={target}", *extra)]
    try:
        array = (ctypes.c_char_p * len(options))(*options)
        failed = nvrtc.nvrtcCompileProgram(program, len(options), array)
        log = _text(program, "ProgramLog").decode()
        assert not failed, log
        return _text(program, "PTX").decode(), log
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
