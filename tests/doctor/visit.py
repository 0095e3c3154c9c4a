"""Runs `hasched doctor` in this process, and picks findings out of its report."""

import json

from click.testing import CliRunner

from hasched.cli import main


def run(*arguments, env=None):
    words = ["doctor", *map(str, arguments)]
    return CliRunner().invoke(main, words, env=env, catch_exceptions=False)


class Visit:
    def __init__(self, *arguments, env=None):
        result = run("--json", *arguments, env=env)
        self.text = result.output
        report = json.loads(result.stdout)
        self.checks, self.passed = report["checks"], report["passed"]
        assert result.exit_code == (1 if self.names("failed") else 0) == (not self.passed)
        assert all(c["advice"] for c in self.checks if c["result"] in ("failed", "warning"))

    def names(self, result):
        return {check["name"] for check in self.checks if check["result"] == result}

    def said(self, name, result):
        """The details of those findings, a line each."""
        found = [c for c in self.checks if (c["name"], c["result"]) == (name, result)]
        return "\n".join(check["detail"] for check in found)
