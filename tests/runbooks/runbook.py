"""Runs a runbook's command blocks, and checks that a drill runs all of them."""

import functools
import re
import time
from collections import defaultdict
from contextlib import suppress

import pytest

from tests.runbooks.pages import page, undrilled

# By page: for each of its drills, the headings that it leaves to another.
DRILLS = defaultdict(list)


class Runbook:
    def __init__(self, name, shell):
        self.page = page(name)
        self.unrun = set(self.page.blocks)
        self._shell = shell

    def run(self, heading, *, failing=(), shows=(), **variables):
        """Pastes the block under `heading`, and returns what it printed.

        Exactly the commands that contain a text of `failing` must fail. Each text of `shows` must
        be both in the output and on the page, so that the page describes real output.
        """
        for name in variables:
            assert name in self.page.quotations, f"the page does not ask for {name}"
        self._shell.set(**variables)
        output, failed = self._shell.paste(self.page.blocks[heading])
        self.unrun.discard(heading)
        print(f"--- {self.page.name}.md: {heading}\n{output}")
        assert not [line for line in failed if not any(text in line for text in failing)]
        assert not [text for text in failing if not any(text in line for line in failed)]
        for text in shows:
            assert text in output
            assert text in self.page.prose
        return output

    def await_success(self, heading, **expectations):
        """Repeats a read-only block until it passes, since `doctor` caches its probes for 2 s."""
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            with suppress(AssertionError):
                return self.run(heading, **expectations)
        return self.run(heading, **expectations)

    def follow(self, name):
        """Opens another runbook in the same shell. This page must link to it."""
        assert f"]({name}.md" in self.page.text
        return Runbook(name, self._shell)


def checks(result, output):
    """The names of the checks to which `doctor` gave that result."""
    return re.findall(rf"^{result} +(\S+)", output, re.M)


def drill(name, *, leaving=(), in_make_test=False):
    """The test's `runbook` is that page. It must run every block but those it is `leaving`."""

    def decorate(test):
        DRILLS[name].append(set(leaving))

        @pytest.mark.parametrize("runbook", [name], indirect=True)
        @functools.wraps(test)
        def drilled(*instance, runbook, site, **fixtures):
            site.is_sound = False
            test(*instance, runbook=runbook, site=site, **fixtures)
            assert runbook.unrun == {*leaving, *undrilled(name)}
            site.settle()
            site.is_sound = True

        return drilled if in_make_test else pytest.mark.long(drilled)

    return decorate
