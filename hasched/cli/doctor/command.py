"""The `doctor` command, and its report."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from hasched.cli.options.client import given_urls, json_option, timeout_option, url_flag, url_option
from hasched.cli.options.config import config_option
from hasched.cli.options.store import access_options
from hasched.cli.output import terminal

if TYPE_CHECKING:
    from hasched.doctor.findings import Finding
    from hasched.documents import Check

DEFAULT_TIMEOUT_S = 30.0
_COLOURS = {"failed": "red", "warning": "yellow", "ok": "green"}
_RESULT_WIDTH = len("warning  ")


@click.command()
@config_option
@click.option("--zk", metavar="URL", help="Check this store, from this host.")
@click.option("--master", metavar="URL", help="Check these Mesos masters, from this host.")
@access_options
@json_option
@url_option
@timeout_option()
def doctor(
    config: Path | None, url: str | None, timeout: float | None, as_json: bool, **flags: str | None
) -> None:
    """Check ZooKeeper, Mesos and the replicas, and exit 1 if a check fails.

    It asks every replica what it finds. With --config, --zk or --master it checks from this host
    instead, and needs no replica: run it as the replica's user. Add --url for both.

    \b
    Examples:
      hasched doctor
      hasched doctor --config /etc/hasched/hasched.toml
    """
    from hasched.doctor.findings import merge

    context = click.get_current_context()
    timeout_s = timeout or DEFAULT_TIMEOUT_S
    # Only flags select the checks from this host, since variables are often set for other commands.
    typed = [
        "--" + key.replace("_", "-")
        for key in ("config", *flags)
        if context.get_parameter_source(key) is ParameterSource.COMMANDLINE
    ]
    from_here = not {"--config", "--zk", "--master"}.isdisjoint(typed)
    if typed and not from_here:
        raise click.UsageError(f"{typed[0]} needs --zk or --config; the replicas use their own.")
    found: list[tuple[str | None, Check]] = []
    if from_here:
        from hasched.cli.doctor.host import check_host

        found += [(None, check) for check in check_host(dict(flags), config, timeout_s)]
    if not from_here or url_flag(context):
        from hasched.cli.doctor.replicas import ask_replicas

        found += ask_replicas(given_urls(), timeout_s)
    findings = merge(found)
    passed = all(finding.result != "failed" for finding in findings)
    if as_json:
        terminal.print_json({"passed": passed, "checks": findings})
    else:
        _show(findings, passed)
    if not passed:
        raise click.exceptions.Exit(1)


def _show(findings: list[Finding], passed: bool) -> None:
    """Prints the report. If a check has failed, those that passed are only counted."""
    everyone = {name for finding in findings for name in finding.seen_by}
    worst = {finding.name: finding.result for finding in reversed(findings)}
    shown = [f for f in findings if f.result != "ok" or (passed and worst[f.name] == "ok")]
    width = max(len(finding.name) for finding in shown) + 2
    skips: dict[str, list[str]] = {}
    for finding in shown:
        partly = finding.seen_by and set(finding.seen_by) != everyone
        detail = finding.detail + (f" (seen by {', '.join(finding.seen_by)})" if partly else "")
        if finding.result == "skipped":
            skips.setdefault(detail, []).append(finding.name)
            continue
        terminal.say(_result(finding.result), finding.name.ljust(width), detail)
        if finding.advice:
            terminal.say(" " * (_RESULT_WIDTH + width), finding.advice)
    for why, names in skips.items():
        terminal.say(_result("skipped"), f"{', '.join(names)}  ".ljust(width), why)
    tally = Counter[str](worst.values())
    words = {"failed": "failed", "warning": "with a warning", "skipped": "skipped", "ok": "ok"}
    terminal.say()
    terminal.say(", ".join(f"{tally[r]} {word}" for r, word in words.items() if tally[r]), ".")


def _result(result: str) -> terminal.Styled:
    return terminal.Styled(result.ljust(_RESULT_WIDTH), _COLOURS.get(result), result == "failed")
