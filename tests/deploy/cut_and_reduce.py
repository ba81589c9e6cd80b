"""The client of test_hosts.py, a program because it runs in the scheduler's network namespace.

Usage: python -m tests.deploy.cut_and_reduce SCHEDULER COMMAND_THAT_CUTS_A_LINK...
"""

import json
import subprocess
import sys

import distributed

import mgreduce as mg
from mgreduce.clusters.run import run_on_cluster
from tests.cluster.processes import PATIENCE
from tests.cluster.samples import spread


def main(scheduler, *cut):
    with distributed.Client(scheduler, timeout=PATIENCE) as client:
        client.wait_for_workers(2, timeout=PATIENCE)
        x = spread(client)
        mg.count(x).compute()
        subprocess.run(cut, check=True)
        try:
            total = run_on_cluster(client, mg.sum(x))
        except ConnectionError as error:
            return {"error": str(error)}
        return {"sum": total, "workers": len(client.nthreads())}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
