"""Run a peer's installed tests on our code, and account for each one that fails."""

import contextlib
import functools
import importlib.util
import pkgutil
import re
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

import mgreduce as mg
from mgreduce.rerouting.report import Report

DOCS = Path(__file__).parents[2] / "docs"


class Known(NamedTuple):
    """Failures that have one reason. The patterns are searched for in a test's id and its error."""

    tests: str
    error: str
    # "PAGE.md: words on that page"; "internals: ..." for a test of the peer's own workings; or
    # "peer: ..." for one that fails with `--unchanged` too.
    reason: str

    def is_documented(self):
        page, _, words = self.reason.partition(": ")
        return page in ("internals", "peer") or words in " ".join((DOCS / page).read_text().split())


class Suite(NamedTuple):
    tests: list[str]  # modules, each perhaps with "::Class" or "::function"
    within: Callable  # a context manager that yields a Report: `mg.exact`, or a `swapped`
    known: list[Known]
    options: tuple[str, ...] = ()  # pytest's
    least_share: float = 0  # that must pass, of the tests that reach our code


@contextlib.contextmanager
def swapped(owners, names):
    """Our functions under these names, with no translation and nothing to fall back on."""
    report = Report()

    def counted(name):
        ours = getattr(mg, name)

        @functools.wraps(ours)
        def function(*args, **kwargs):
            report.exact[name] += 1
            return ours(*args, **kwargs)

        return function

    functions = {name: counted(name) for name in names.split()}
    with contextlib.ExitStack() as stack:
        for owner in map(pkgutil.resolve_name, owners.split()):
            for name in functions.keys() & set(dir(owner)):
                stack.enter_context(mock.patch.object(owner, name, functions[name]))
        yield report


class Ledger:
    """A pytest plugin that counts the tests by outcome, and their failures by reason."""

    def __init__(self, known, calls):
        self.known, self.calls = known, calls
        self.outcomes, self.reasons, self.unlisted = Counter(), Counter(), []

    def _calls_so_far(self):
        return self.calls.exact.total() + self.calls.inexact.total()

    def pytest_runtest_logstart(self):
        self.before, self.reports = self._calls_so_far(), []

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        if failed := [report for report in self.reports if report.failed]:
            self._account_for(nodeid, failed[0])
        elif any(report.skipped for report in self.reports):
            self.outcomes["skipped"] += 1
        else:
            self.outcomes["passed" if self._calls_so_far() > self.before else "apart"] += 1

    def _account_for(self, test, report):
        self.outcomes["failed"] += 1
        crash = getattr(report.longrepr, "reprcrash", None)
        error = " ".join((crash.message if crash else report.longreprtext).split())
        for known in self.known:
            if re.search(known.tests, test) and re.search(known.error, error):
                self.reasons[known.reason] += 1
                return
        self.unlisted.append(f"{test.rpartition('/')[2]}: {error[:200]}")

    @property
    def share(self):
        return self.outcomes["passed"] / max(self.outcomes["passed"] + self.outcomes["failed"], 1)

    def __str__(self):
        counts, declined = self.outcomes, Counter()
        for call, times in self.calls.inexact.items():
            declined[f"{call.name}: {call.reason}"] += times
        lines = [f"{self.calls.exact.total()} calls were ours, and {declined.total()} were not"]
        lines += [f"{times:7} {reason}" for reason, times in declined.most_common()]
        lines.append(
            f"{counts['passed']} tests passed ({self.share:.1%}) and {counts['failed']} failed; "
            f"{counts['apart']} more passed without our code, and {counts['skipped']} were skipped"
        )
        lines += [f"{times:7} {reason}" for reason, times in self.reasons.most_common()]
        return "\n".join(lines + [f"UNLISTED {failure}" for failure in self.unlisted])


def run(suite, options, unchanged=False):
    """Whether the suite passes. With `unchanged`, it runs on the peer's own code."""
    if missing := [known.reason for known in suite.known if not known.is_documented()]:
        raise SystemExit(f"the docs do not say: {missing}")
    paths = [_path(test) for test in suite.tests]
    root = str(Path(paths[0]).parents[suite.tests[0].count(".")])
    quiet = ["-q", "--tb=no", "-rN", "--disable-warnings", "-p", "no:cacheprovider"]
    apart = ["-c", "/dev/null", "--rootdir", root, "--confcutdir", root]
    within = contextlib.nullcontext(Report()) if unchanged else suite.within()
    # Around the collection too, since tests take the peer's functions as parameters.
    with warnings.catch_warnings(action="ignore", category=mg.InexactWarning), within as calls:
        ledger = Ledger(suite.known, calls)
        status = pytest.main([*paths, *quiet, *apart, *suite.options, *options], [ledger])
    print(ledger)
    ran = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    return ran and not ledger.unlisted and (unchanged or ledger.share >= suite.least_share)


def _path(test):
    module, colons, rest = test.partition("::")
    return importlib.util.find_spec(module).origin + colons + rest
