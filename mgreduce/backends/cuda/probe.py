"""What GPU this machine has. Nothing here creates a CUDA context."""

import ctypes
import functools
import importlib.util
import sys
import uuid
from typing import Any

OLDEST_ARCHITECTURE = (7, 5)


def _driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA release that the driver supports, or None without a driver."""
    try:
        driver = _driver()
    except OSError:
        return None
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) or not version.value:
        return None
    return version.value // 1000, version.value % 1000 // 10


def fitting_extra() -> str | None:
    """The extra of this package that suits the driver, if any does."""
    driver = driver_version()
    return None if driver is None or driver[0] < 12 else f"cuda{min(driver[0], 13)}"


@functools.cache
def gpu_problem() -> str | None:
    """Why no GPU can be used and what fixes it, in one line; None if one can."""
    driver = driver_version()
    if driver is None:
        return "no NVIDIA driver was found; use a machine with a GPU, or device 'cpu'"
    extra = fitting_extra()
    if extra is None:
        return f"the NVIDIA driver supports only CUDA {driver[0]}; install one for CUDA 12 or later"
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed; in mgreduce's checkout, run: pip install '.[{extra}]'"
    try:
        import cupy

        properties = cupy.cuda.runtime.getDeviceProperties(0)
    except (ImportError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        return f"CuPy finds no GPU ({cause}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    major, minor = properties["major"], properties["minor"]
    if (major, minor) < OLDEST_ARCHITECTURE:
        return f"the GPU is sm_{major}{minor}, and sm_75 or later is needed; use device 'cpu'"
    return None


def gpu_available() -> bool:
    return gpu_problem() is None


def is_gpu_worker(worker: Any) -> bool:
    """Whether a Dask worker is dask-cuda's. Any other leaves its host's GPUs alone unless asked."""
    modules = (type(plugin).__module__ for plugin in getattr(worker, "plugins", {}).values())
    return any(name.startswith("dask_cuda") for name in modules) and gpu_available()


def device_count() -> int:
    """How many GPUs this process can use."""
    if not gpu_available():
        return 0
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


def device_name(index: int = 0) -> str | None:
    return _properties(index)["name"].decode() if gpu_available() else None


def device_memory() -> int:
    """The first GPU's bytes. For a MIG slice they are its own, where NVML's may be the card's."""
    return int(_properties(0)["totalGlobalMem"])


def device_uuid() -> str | None:
    """The first GPU's. The driver's second version of the call tells MIG slices apart."""
    if not gpu_available():
        return None
    driver, device, found = _driver(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if error := driver.cuDeviceGet(ctypes.byref(device), 0) or driver.cuDeviceGetUuid_v2(
        found, device
    ):
        raise RuntimeError(f"the NVIDIA driver gave error {error} for the GPU's UUID")
    return str(uuid.UUID(bytes=found.raw))


def _properties(index: int) -> Any:
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(index)


if __name__ == "__main__":  # for the Makefile, before anything is installed
    print(fitting_extra() or "")
