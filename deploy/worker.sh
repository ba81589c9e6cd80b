#!/bin/sh
# Run a worker for each GPU of this host, or one CPU worker on all its cores if it has none.
# Arguments go to `dask cuda worker` or `dask worker`: first of all, tls://SCHEDULER:8786.
set -eu
: "${DASK_CONFIG:?run certificates.sh, then the export line that it prints}"

# Dask imports from its scratch folder, whose usual place another user may have made first.
TMPDIR=${TMPDIR:-/tmp}/mgreduce-$(id -u)
export TMPDIR
(umask 077 && mkdir -p "$TMPDIR")
chmod 700 "$TMPDIR" # Fails if the folder is another user's.

if nvidia-smi --list-gpus >/dev/null 2>&1 && [ -n "${CUDA_VISIBLE_DEVICES-all}" ]; then
    # Without the preload, a spilled chunk cannot return to a full GPU before mgreduce's first call.
    set -- cuda worker --preload mgreduce.execute.spilling "$@"
else
    set -- worker "$@"
fi
# A worker serves HTTP even with --no-dashboard, and on every interface unless told otherwise.
export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='["distributed.http.health"]'
exec dask "$@" --no-dashboard --dashboard-address 127.0.0.1:0 --death-timeout 120
