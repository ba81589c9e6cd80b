#!/bin/sh
# Run a TLS scheduler. Arguments go to `dask scheduler`.
set -eu
: "${DASK_CONFIG:?run certificates.sh, then the export line that it prints}"

# Fail work that has had no worker for this long, rather than wait for ever.
export DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT="${DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT:-5m}"

# Dask imports from its scratch folder, whose usual place another user may have made first.
TMPDIR=${TMPDIR:-/tmp}/mgreduce-$(id -u)
export TMPDIR
(umask 077 && mkdir -p "$TMPDIR")
chmod 700 "$TMPDIR" # Fails if the folder is another user's.

# Dask's pages show logs, errors and task names, with no login, to every user of this host.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='["distributed.http.health", "distributed.http.statics"]'
exec dask scheduler --protocol tls --no-dashboard --dashboard-address 127.0.0.1:8787 "$@"
