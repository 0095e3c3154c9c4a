"""`python -m chaos sim` and `python -m chaos planted`."""

import gc
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click

from chaos.history import EpochRaised, FaultLanded, History, TaskStarted
from chaos.sim.driver import planted as driver_planted
from chaos.sim.driver import seeds as driver_seeds
from chaos.sim.jobs.branches import BRANCHES, branches_taken
from chaos.sim.jobs.features import FEATURES
from chaos.sim.jobs.incidents import COSTLY, INCIDENTS
from chaos.sim.jobs.planted import BUGS, RANDOM, TARGETS
from chaos.sim.jobs.seeds import Script, random_script, simulate
from chaos.sim.migration import planted as migration_planted
from chaos.sim.migration import seeds as migration_seeds
from chaos.sim.patching import Bug
from chaos.sim.runs import Outcome

# Fewer seeds than this may miss a rare branch by chance.
SEEDS_FOR_EVERY_BRANCH = 1_000
MAX_FAILURES_SHOWN = 20
# Each planted bug is given every incident under this many seeds, and then as many random runs.
ROUNDS_FOR_A_BUG = 30
# One that names its feature or its incident is given only that.
SEEDS_FOR_A_TARGET = 200
SEEDS_FOR_A_DRIVER_BUG = 300

# Words of an excuse, and the name under which it is counted.
_JOB_LIMITS = {
    "abandoned": "tasks abandoned, as Mesos could not account for them",
    "ran unheard": "reruns after an agent lost its records",
    "twice said": "second starts within the stated window",
    "runs on in": "disowned tasks left in a shared executor",
    "version had failed": "rollouts restarted, as their version had failed",
    "runs on unseen": "disowned strays left running",
    "before its end was told": "evictions in vain, as freed room was counted twice",
    "behind the gang": "batch jobs kept off room that a waiting gang has claimed",
    "was written off": "quotas passed beside a task that Mesos had lost sight of",
}


@dataclass(frozen=True)
class Summary:
    seed: int
    failures: list[str]
    branches: list[str] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)


def _script(incident: str | None, feature: str | None = None) -> Script:
    return INCIDENTS[incident] if incident else partial(random_script, feature=feature)


def _collect_rarely() -> None:
    gc.freeze()
    gc.set_threshold(50_000)


@dataclass(frozen=True)
class Subject:
    """What the seeds are run on."""

    simulate: Callable[..., Outcome]  # takes a seed, and `trace`
    branches: Sequence[str]
    branches_taken: Callable[[History, Counter[str]], list[str]]
    limit_of: Callable[[str], str | None]  # the stated limit under which an excuse is counted


def _job_limit(excuse: str) -> str | None:
    return next((limit for words, limit in _JOB_LIMITS.items() if words in excuse), None)


def _driver_limit(excuse: str) -> str:
    return f"excused: {excuse.partition(':')[0]}"


_MIGRATION = Subject(
    migration_seeds.simulate, migration_seeds.BRANCHES, migration_seeds.branches_taken, _job_limit
)


def summarise(subject: Subject, seed: int) -> Summary:
    try:
        outcome = subject.simulate(seed)
    except Exception:
        return Summary(seed, [f"the simulator broke: {traceback.format_exc()}"])
    history, verdicts = outcome.history, outcome.judgement.verdicts
    totals = Counter(
        {
            "faults": len(history.of(FaultLanded)),
            "leader changes": len(history.of(EpochRaised)) - 1,
            "tasks started": len(history.of(TaskStarted)),
        }
    )
    totals.update({f"findings: {verdict.promise}": verdict.examined for verdict in verdicts})
    totals.update(filter(None, (subject.limit_of(text) for v in verdicts for text in v.excused)))
    return Summary(seed, outcome.failures, subject.branches_taken(history, outcome.logged), totals)


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=100, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--incident", type=click.Choice(list(INCIDENTS)), metavar="NAME", help="Run this script."
)
@click.option("--feature", type=click.Choice(list(FEATURES)), help="Give every seed just this one.")
@click.option(
    "--driver", is_flag=True, help="Run a framework on the driver, not the job scheduler."
)
@click.option("--migration", is_flag=True, help="Take over from a Marathon, which may come back.")
@click.option("--jobs", type=click.IntRange(1), help="Processes to use.  [default: one a core]")
@click.option("--trace", is_flag=True, help="Print the first seed's faults and logs, and stop.")
@click.option(
    "--history",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="With --trace, save the history here.",
)
def sim(
    seeds: int,
    first_seed: int,
    incident: str | None,
    feature: str | None,
    driver: bool,
    migration: bool,
    jobs: int | None,
    trace: bool,
    history: Path | None,
) -> None:
    """Run the production replicas on a virtual clock, under the faults that each seed picks."""
    if history and not trace:
        raise click.UsageError("--history saves the history of one seed, so it needs --trace.")
    if incident and feature:
        raise click.UsageError("An incident has its own workload, so it takes no --feature.")
    if driver and (incident or feature):
        raise click.UsageError("--incident and --feature are the job scheduler's, not --driver's.")
    if migration and (incident or feature or driver):
        raise click.UsageError("--migration has its own workload, and takes no other.")
    subject = _MIGRATION if migration else _subject(incident, feature, driver)
    choice = f" --incident {incident}" if incident else f" --feature {feature}" if feature else ""
    choice = " --migration" if migration else choice
    if history:
        _require_writable(history)
    if trace:
        outcome = subject.simulate(first_seed, trace=click.echo)
        if history:
            outcome.history.save(history)
        click.echo("\n".join(outcome.failures) or "Every promise held.")
        sys.exit(bool(outcome.failures))
    failed, branches, totals = 0, Counter[str](), Counter[str]()
    with ProcessPoolExecutor(
        min(jobs or os.cpu_count() or 1, seeds), initializer=_collect_rarely
    ) as pool:
        chosen = range(first_seed, first_seed + seeds)
        for done, summary in enumerate(
            pool.map(partial(summarise, subject), chosen, chunksize=5), 1
        ):
            branches.update(summary.branches)
            totals.update(summary.totals)
            failed += bool(summary.failures)
            if summary.failures and failed <= MAX_FAILURES_SHOWN:
                _show_failure(summary, " --driver" if driver else choice)
            if done % 500 == 0 and done < seeds:
                click.echo(f"{done:,} of {seeds:,} seeds, {failed} failed", err=True)
    missed = [name for name in subject.branches if not branches[name]]
    click.echo("Seeds that reached each rare branch:")
    for name in subject.branches:
        click.echo(f"{branches[name]:>9,}  {name}")
    click.echo("In all:")
    for name, count in totals.items():
        click.echo(f"{count:>9,}  {name}")
    if incomplete := bool(missed) and seeds >= SEEDS_FOR_EVERY_BRANCH and not choice:
        click.echo(f"FAILED: no seed reached: {', '.join(missed)}")
    click.echo(f"{seeds - failed:,} seeds passed, {failed:,} failed")
    sys.exit(bool(failed or incomplete))


def _subject(incident: str | None, feature: str | None, driver: bool) -> Subject:
    if driver:
        seeds = driver_seeds
        return Subject(seeds.simulate, seeds.BRANCHES, seeds.branches_taken, _driver_limit)
    run = partial(simulate, script=_script(incident, feature))
    return Subject(run, BRANCHES, branches_taken, _job_limit)


def _require_writable(history: Path) -> None:
    try:
        history.open("a").close()
    except OSError as error:
        raise click.UsageError(f"Cannot write --history {history}: {error.strerror}.") from None


def _show_failure(summary: Summary, choice: str) -> None:
    click.echo(f"Seed {summary.seed} FAILED")
    for failure in summary.failures[:5]:
        click.echo(f"  {failure}")
    click.echo(f"  Replay: python -m chaos sim --first-seed {summary.seed}{choice} --trace")


def catch(bug: Bug, feature: str | None = None, first_seed: int = 0) -> str | None:
    """A run that breaks a promise with the bug, and passes without it.

    `feature` narrows the search, for a bug that ordinary seeds take long to bring out.
    """
    target, rule = TARGETS.get(bug, (None, ""))
    names = (
        [feature or target]
        if target
        else [RANDOM, *(name for name in INCIDENTS if name not in COSTLY)]
    )
    for seed in range(
        first_seed, first_seed + (SEEDS_FOR_A_TARGET if target else ROUNDS_FOR_A_BUG)
    ):
        for name in names:
            script = INCIDENTS.get(name) or _script(None, None if name == RANDOM else name)
            with bug():
                violations = simulate(seed, script).judgement.violations
            violations = [text for text in violations if text.startswith(rule)]
            if violations and not simulate(seed, script).failures:
                return f"{name}, seed {seed}: {violations[0]}"
    return None


def catch_in_driver(bug: Bug, promise: str, first_seed: int = 0) -> str | None:
    return _catch_in(driver_seeds.simulate, "--driver", bug, promise, first_seed)


def catch_in_migration(bug: Bug, rule: str, first_seed: int = 0) -> str | None:
    return _catch_in(migration_seeds.simulate, "--migration", bug, rule, first_seed)


def _catch_in(
    run: Callable[[int], Outcome], flag: str, bug: Bug, promise: str, first_seed: int
) -> str | None:
    """A seed that breaks this promise with the bug, and passes without it."""
    for seed in range(first_seed, first_seed + SEEDS_FOR_A_DRIVER_BUG):
        with bug():
            violations = run(seed).judgement.violations
        violations = [text for text in violations if text.startswith(promise)]
        if violations and not run(seed).failures:
            return f"{flag}, seed {seed}: {violations[0]}"
    return None


@click.command()
@click.option("--driver", is_flag=True, help="Plant the driver's bugs, not the job scheduler's.")
def planted(driver: bool) -> None:
    """Plant each known kind of bug in turn, and check that the simulator catches it."""
    missed = 0
    searches = (
        {name: partial(catch_in_driver, *each) for name, each in driver_planted.BUGS.items()}
        if driver
        else {name: partial(catch, bug) for name, bug in BUGS.items()}
    )
    for name, each in {} if driver else migration_planted.BUGS.items():
        searches[name] = partial(catch_in_migration, *each)
    for name, search in searches.items():
        found = search()
        missed += found is None
        click.echo(f"{'caught' if found else 'MISSED'}  {name}")
        if found:
            click.echo(f"          by {found}")
    click.echo(f"{len(searches) - missed} of {len(searches)} planted bugs were caught")
    sys.exit(bool(missed))
