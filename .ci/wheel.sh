#!/usr/bin/env bash
# The wheel is pure Python, ships the kernels, and reduces a file away from the checkout.
set -euo pipefail
python=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$work" .
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --target "$work" "$work"/*-py3-none-any.whl
diff --recursive kernels "$work/mgreduce/kernels"
test -f "$work/mgreduce/py.typed"

cd "$work"
"$python" -c '
import numpy, pathlib
from mgreduce.backends.cuda.source import KERNELS
assert KERNELS.samefile(pathlib.Path("mgreduce/kernels")), KERNELS
numpy.save("values.npy", [1e17, 3, -1e17, 5])'
"$python" -m mgreduce reduce values.npy --stat sum --json | grep --fixed-strings '"sum": 8.0'
