"""xarray's own tests of groups and resampling, under `mg.exact`."""

import mgreduce as mg
from tests.peers.harness import Known, Suite

KNOWN: list[Known] = []

SUITE = Suite(["xarray.tests.test_groupby"], mg.exact, KNOWN)
