# Each target sets up its own virtual environment, with the CUDA extra that fits the driver.

PYTHON ?= python3
PYTEST_ARGS ?= -n auto --maxprocesses 8 --dist loadscope --no-loadscope-reorder

CUDA := $(shell $(PYTHON) -I mgreduce/backends/cuda/probe.py)
comma := ,
EXTRA := $(if $(CUDA),$(comma)$(CUDA))
# Tests compile the kernels with NVRTC, which the CUDA extras bring and which needs no GPU.
NVRTC := $(if $(CUDA),,nvidia-cuda-nvrtc)
PIP = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check

# Many tests start Python, which would compile every import anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint clean

demo: .venv-demo/installed
	.venv-demo/bin/mgreduce demo

test: .venv-test/installed
	@command -v g++ >/dev/null || { echo "The kernel emulator needs g++; install it." >&2; exit 1; }
	.venv-test/bin/python -m pytest $(PYTEST_ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

clean:
	rm -rf .venv-demo .venv-test .cache

.venv-demo/installed: PACKAGES = -e '.[files$(EXTRA)]'
.venv-test/installed: PACKAGES = -e '.[test$(EXTRA)]' $(NVRTC)
# uv saves most of a minute. It does not read pip's settings, so pip takes over if it fails.
.venv-test/installed: FASTER = $(PIP) uv && $(@D)/bin/uv pip install --quiet --python $(@D) $(PACKAGES) ||
.venv-%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or later is needed; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(FASTER) $(PIP) $(PACKAGES)
	touch $@
