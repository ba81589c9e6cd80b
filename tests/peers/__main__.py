"""python -m tests.peers SUITE [--unchanged] [pytest's options]

Runs the tests that a peer installs, on our code. A suite is a file here that defines `SUITE`.
"""

import argparse
import importlib
import sys
from pathlib import Path

from tests.peers.harness import run

suites = {path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"harness"}
parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
parser.add_argument("suite", choices=sorted(suites))
parser.add_argument("--unchanged", action="store_true", help="run the peer's own code instead")
given, options = parser.parse_known_args()
suite = importlib.import_module(f"tests.peers.{given.suite}").SUITE
sys.exit(not run(suite, options, given.unchanged))
