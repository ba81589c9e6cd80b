"""Each statistic has one record, and no other code tests its name."""

import ast
from pathlib import Path

import mgreduce
from mgreduce.operators.statistics import STATISTICS

PACKAGE = Path(mgreduce.__file__).parent
# An operator's `finish` chooses among its own statistics, and the benchmarks among their cases.
EXEMPT = ("operators/moments.py", "operators/tally.py", "operators/weighted.py", "bench/")


def name_tests(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            parts = [part for side in sides for part in getattr(side, "elts", [side])]
            if any(isinstance(part, ast.Constant) and part.value in STATISTICS for part in parts):
                yield node.lineno


def test_nothing_compares_a_name():
    found = [
        f"{name}:{line}"
        for path in PACKAGE.rglob("*.py")
        if not (name := path.relative_to(PACKAGE).as_posix()).startswith(EXEMPT)
        for line in name_tests(ast.parse(path.read_text(encoding="utf-8")))
    ]
    assert found == []


def test_type_checkers_see_the_public_names():
    tree = ast.parse(Path(mgreduce.__file__).read_text(encoding="utf-8"))
    seen = {
        alias.asname: f"{node.module}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    assert seen == {name: f"mgreduce.{mgreduce._HOMES[name]}" for name in mgreduce.__all__}
