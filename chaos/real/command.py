"""The commands `list`, `run` and `soak`."""

import secrets
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from chaos.real import catalogue
from chaos.real.catalogue import Scenario
from chaos.real.reporting.report import leader_changes
from chaos.real.run import Outcome, Run
from chaos.real.soak import soak

_COLOURS = {"held": "green", "broken": "red", "unknown": "yellow"}
_MAX_VIOLATIONS_SHOWN = 10


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        default="chaos-runs",
        show_default=True,
        help="Each run gets a folder here, with its report, history and logs.",
    )(command)
    command = click.option(
        "--mesos-bin",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Use the mesos-master and mesos-agent in this folder, and not the stand-in.",
    )(command)
    return click.option(
        "--seed",
        type=click.IntRange(min=0),
        default=lambda: secrets.randbelow(1_000_000),
        help="Picks requests and faults. Timing still differs from run to run.  [default: any]",
    )(command)


@click.command("list")
def list_scenarios() -> None:
    """List the scenarios that `run` knows."""
    known = catalogue.built_in()
    width = max(map(len, known))
    for name, scenario in known.items():
        click.echo(f"{name:<{width}}  {scenario.summary}")


@click.command("run")
@click.argument("words", metavar="SCENARIO...", nargs=-1, required=True)
@_run_options
def run_scenarios(words: Sequence[str], seed: int, mesos_bin: Path | None, out: Path) -> None:
    """Run scenarios on real processes, and judge each.

    A SCENARIO is a name from `list`, "all", or a Python file of your own, such as:

    \b
      from chaos.real import Stage, scenario
    \b
      @scenario
      def crash_at_a_launch(stage: Stage) -> None:
          "The leader dies as its launch is on the way."
          with stage.holding("ACCEPT") as launch:
              stage.kill(launch.wait())
          stage.work(3)

    chaos/real/stage.py and faults.py have all that a scenario can do. The exit status is 0 only if
    all pass.
    """
    scenarios = [scenario for word in words for scenario in catalogue.find(word)]
    failed = [each.name for each in scenarios if not _passes(each, seed, mesos_bin, out)]
    if len(scenarios) > 1:
        names = f" Not passed: {', '.join(failed)}." if failed else ""
        click.echo(f"{len(scenarios) - len(failed)} of {len(scenarios)} passed.{names}")
    sys.exit(1 if failed else 0)


@click.command("soak")
@click.option("--minutes", type=float, required=True, help="How long the faults go on.")
@_run_options
def run_soak(minutes: float, seed: int, mesos_bin: Path | None, out: Path) -> None:
    """Draw faults at random on real processes, most of them changes of leader."""
    if not 0 < minutes <= 24 * 60:
        raise click.BadParameter("it must be above 0, and at most 1440.", param_hint="--minutes")
    sys.exit(0 if _passes(soak(minutes), seed, mesos_bin, out) else 1)


def _passes(scenario: Scenario, seed: int, mesos_bin: Path | None, out: Path) -> bool:
    # So that these stop the cluster in order, as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    click.echo(f"{click.style(scenario.name, bold=True)}, seed {seed}: {scenario.summary}")
    directory = out / f"{time.strftime('%Y%m%d-%H%M%S')}-{scenario.name}-{seed}"
    outcome = Run(scenario, directory, seed=seed, mesos_bin=mesos_bin, show=click.echo).carry_out()
    _show(outcome)
    return outcome.judgement.passed


def _show(outcome: Outcome) -> None:
    judgement = outcome.judgement
    click.echo()
    width = max(len(verdict.promise) for verdict in judgement.verdicts) + 2
    for verdict in judgement.verdicts:
        word = click.style(f"{verdict.outcome:<8}", fg=_COLOURS[verdict.outcome])
        counts = f"{verdict.examined:6} examined, {len(verdict.excused)} excused"
        click.echo(f"  {verdict.promise:<{width}}{word}{counts}")
        for violation in verdict.violations[:_MAX_VIOLATIONS_SHOWN]:
            click.echo(f"      {violation}")
        if (more := len(verdict.violations) - _MAX_VIOLATIONS_SHOWN) > 0:
            click.echo(f"      and {more} more, in the report")
    click.echo(f"\n  Leader changes: {leader_changes(outcome.history)}")
    click.echo(f"  Tries with an unknown outcome: {judgement.unknown_outcomes} (not failures)")
    for shortcoming in judgement.shortcomings:
        click.echo(f"  Cannot pass: {shortcoming}")
    word, colour = ("PASSED", "green") if judgement.passed else ("NOT PASSED", "red")
    click.echo(f"{click.style(word, fg=colour, bold=True)}  {outcome.report}\n")
