"""Run tempest's tests whose ids match a pattern, and print one JSON line for each outcome.

Usage: tempest_events.py PACKAGE PATTERN
"""
import json
import re
import sys
import unittest
from collections.abc import Iterator
from unittest import mock


def matching(suite: unittest.TestSuite, pattern: str) -> Iterator[unittest.TestCase]:
    for entry in suite:
        if isinstance(entry, unittest.TestSuite):
            yield from matching(entry, pattern)
        elif re.search(pattern, entry.id()):
            yield entry


class Events(unittest.TestResult):
    """A class that cannot be set up is reported once, under the name "setUpClass (CLASS)"."""

    def emit(self, test: unittest.TestCase, outcome: str, detail: str = "") -> None:
        name = test.id().partition("[")[0]
        print(json.dumps({"test": name, "outcome": outcome, "detail": detail}), flush=True)

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.emit(test, "passed")

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        self.emit(test, "skipped", reason)

    def addError(self, test: unittest.TestCase, err: tuple) -> None:
        super().addError(test, err)
        self.emit(test, "failed", self.errors[-1][1])

    addFailure = addError


def main(package: str, pattern: str) -> None:
    found = unittest.TestLoader().discover(package)
    # Tempest waits ten seconds before it deletes any subnet. That checks nothing.
    with mock.patch("tempest.lib.services.network.subnets_client.time"):
        unittest.TestSuite(matching(found, pattern)).run(Events())


if __name__ == "__main__":
    main(*sys.argv[1:])
