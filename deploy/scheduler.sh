#!/bin/sh
# Run a TLS scheduler. Arguments go to `dask scheduler`.
set -eu
: "${DASK_CONFIG:?run certificates.sh, then the export line that it prints}"

# Fail work that has had no worker for this long, rather than wait for ever.
export DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT="${DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT:-5m}"

# The dashboard has no login, so it stays on loopback: reach it through an SSH tunnel.
exec dask scheduler --protocol tls --dashboard-address 127.0.0.1:8787 "$@"
