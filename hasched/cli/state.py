"""The `state` commands: backup, restore, dump and verify."""

from __future__ import annotations

import functools
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from hasched.cli.options.client import Callback, connect, json_option
from hasched.cli.options.store import with_store
from hasched.cli.output import terminal
from hasched.errors import HaschedError, InvalidInput
from hasched.spec.units import parse_duration

if TYPE_CHECKING:
    from hasched.backup.commands import StoreLocation
    from hasched.documents.backups import BackupSummary, Restored

DEFAULT_TIMEOUT = "30s"

_RUNBOOK = "docs/runbooks/zookeeper-data-lost.md"
_STOP_OTHERS = "Stop ALL replicas that use another path: two stores would fight over one framework."
_FILE = click.Path(path_type=Path, readable=False)


def _seconds(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("it must be more than 0")
    return seconds


def _with_location(
    *, unless: str | None = None, creates: bool = False
) -> Callable[[Callback], Callback]:
    """Adds the store's flags and --timeout, and passes `location`.

    That is None if nothing names a store, or if the parameter `unless` is given. The store's
    variables and config file then go unread, so a fault in them cannot block a recovery.
    """

    def decorate(callback: Callback) -> Callback:
        own = inspect.signature(callback).parameters.keys() - {"location"}

        @with_store(required=unless is None, creates=creates)
        @functools.wraps(callback)
        def located(address: Any, access: Any, timeout: float, **parameters: Any) -> None:
            from hasched.backup.commands import StoreLocation

            callback(location=address and StoreLocation(address, access, timeout), **parameters)

        @click.option(
            "--timeout",
            metavar="DURATION",
            type=_seconds,
            default=DEFAULT_TIMEOUT,
            help=f"Give up after this long with no answer.  [default: {DEFAULT_TIMEOUT}]",
        )
        @functools.wraps(located)
        def chosen(**parameters: Any) -> None:
            context = click.get_current_context()
            if unless is None or not (other := _given(context, unless)):
                located(**parameters)
            elif context.get_parameter_source("zk") is ParameterSource.COMMANDLINE:
                raise InvalidInput(f"give --zk or {other}, not both")
            else:
                callback(location=None, **{name: parameters[name] for name in own})

        return chosen

    return decorate


def _given(context: click.Context, name: str) -> str | None:
    """What to call the parameter, if it is there. --url may also come before `state`."""
    if context.params[name] is None and context.find_root().params.get(name) is None:
        return None
    return "--url" if name == "url" else "a FILE"


@click.group()
def state() -> None:
    """Back up, restore, dump or verify the store.

    \b
    Example:
      hasched state backup --zk zk://zk1:2181/hasched hasched.backup
    """


@state.command()
@click.argument("file", type=_FILE)
@click.option("--url", metavar="URL[,URL...]", help="Read these replicas' memory, not the store.")
@_with_location(unless="url")
@json_option
def backup(location: StoreLocation | None, file: Path, url: str | None, as_json: bool) -> None:
    """Save all state to FILE, while the cluster runs.

    With --url it comes from the replica that is furthest on, and ZooKeeper may be gone. Otherwise
    it comes from the store that --zk, HASCHED_ZK or the config file names; if none does, from the
    replicas in HASCHED_URL.

    \b
    Examples:
      hasched state backup --zk zk://zk1:2181/hasched hasched.backup
      hasched state backup --url https://a:8470,https://b:8470 last.backup
    """
    import asyncio

    from hasched.backup.commands import read_store
    from hasched.backup.description import summary
    from hasched.backup.file import require_place, write_backup

    if str(file) == "-":
        raise InvalidInput("a backup is checked on disk, so it cannot go to standard output")
    require_place(file)
    if location is None:
        with connect(click.get_current_context().params["timeout"]) as client:
            saved = client.backup(file)
    else:
        taken = asyncio.run(read_store(location))
        write_backup(file, taken)
        saved = summary(taken)
    if as_json:
        terminal.print_json(saved)
        return
    terminal.say(f"Saved {_contents(saved)} to {file}.")
    _describe(saved)
    if saved.latest:
        terminal.say("It is the latest possible: the last leader held it when the store was lost.")
    for reason in saved.doubts:
        terminal.say(f"It may not be the latest: {reason}.")


@state.command()
@click.argument("file", type=_FILE)
@click.option(
    "--outdated",
    is_flag=True,
    help="The cluster has worked since the backup, although that was the latest possible.",
)
@_with_location(creates=True)
@json_option
def restore(
    location: StoreLocation, file: Path, outdated: bool, may_create: bool, as_json: bool
) -> None:
    """Make a new store out of FILE. The path must be empty: do not run `init`.

    The job scheduler's store comes back paused. A framework's does not.

    Give it the replicas' --zk-auth-file or --zk-sasl-file. If it is interrupted, run it again.
    Stop all replicas that use a store under another path before you start any on this one.

    \b
    Example:
      hasched state restore --zk zk://zk1:2181/hasched --zk-auth-file zk-auth hasched.backup
    """
    import asyncio

    from hasched.backup.commands import restore_store
    from hasched.backup.file import read_backup
    from hasched.ha.log.acls import OpenStoreRefused

    saved = read_backup(file)
    if not may_create:
        raise OpenStoreRefused(location.access)
    restored = asyncio.run(restore_store(location, saved, outdated=outdated))
    if as_json:
        terminal.print_json(restored)
    elif _is_of_framework(restored.backup):
        _report_framework_restore(restored)
    else:
        _report_restore(restored)


@state.command()
@click.argument("file", type=_FILE, required=False)
@_with_location(unless="file")
def dump(location: StoreLocation | None, file: Path | None) -> None:
    """Print a backup, or else the store, as lines of JSON: a summary, then each record.

    \b
    Examples:
      hasched state dump hasched.backup | jq 'select(.table == "jobs").record'
      hasched state dump --zk zk://zk1:2181/hasched
    """
    import asyncio

    from hasched.backup import description
    from hasched.backup.commands import read_store
    from hasched.backup.file import read_backup

    whole = read_backup(file) if file else asyncio.run(read_store(_required(location)))
    sys.stdout.writelines(json.dumps(line) + "\n" for line in description.dump(whole))
    sys.stdout.flush()  # here, where click deals with a closed pipe


@state.command()
@click.argument("file", type=_FILE, required=False)
@_with_location(unless="file")
@json_option
def verify(location: StoreLocation | None, file: Path | None, as_json: bool) -> None:
    """Check a backup, or else the store, and list any damage. It changes nothing.

    \b
    Examples:
      hasched state verify hasched.backup
      hasched state verify --zk zk://zk1:2181/hasched
    """
    import asyncio

    from hasched.backup.commands import verify_file, verify_store
    from hasched.cli.output.wording import count

    verdict = verify_file(file) if file else asyncio.run(verify_store(_required(location)))
    what = f"backup {file}" if file else f"store at {_required(location).address}"
    if as_json:
        terminal.print_json(verdict)
    else:
        for warning in verdict.warnings:
            terminal.warn(warning)
        for finding in verdict.damage:
            terminal.say(finding)
        if verdict.summary and not verdict.damage:
            terminal.say(f"The {what} is sound. It holds {_contents(verdict.summary)}.")
            _describe(verdict.summary)
    if verdict.damage:
        advice = "take a new backup, or use an older one" if file else f"see {_RUNBOOK}"
        findings = count(len(verdict.damage), "finding")
        raise HaschedError(f"the {what} is damaged: {findings}; {advice}")


def _required(location: StoreLocation | None) -> StoreLocation:
    if location is None:
        raise InvalidInput("give a FILE, or --zk (or HASCHED_ZK, or `zk` in the --config file)")
    return location


def _is_of_framework(summary: BackupSummary) -> bool:
    return bool(summary.records.get("frameworks"))


def _contents(summary: BackupSummary) -> str:
    from hasched.cli.output.wording import count

    if _is_of_framework(summary):
        tasks, keys = summary.records["tasks"], summary.records["items"]
        return f"a framework's {count(tasks, 'task')} and {count(keys, 'state key')}"
    jobs, tasks = summary.records["jobs"], summary.records["attempts"]
    shared = ((summary.records.get(f"{noun}s"), noun) for noun in ("namespace", "secret"))
    first = "".join(f"{count(number, noun)}, " for number, noun in shared if number)
    return f"{first}{count(jobs, 'job')} and {count(tasks, 'task')}"


def _describe(summary: BackupSummary) -> None:
    from hasched.cli.output.wording import moment

    terminal.fields(
        {
            "Source": summary.source,
            "Taken": moment(summary.taken_at),
            "Last event": moment(summary.last_event_at) if summary.last_event_at else None,
            "Position": f"entry {summary.position} of store {summary.store_id}",
            "Framework ID": summary.framework_id,
            "Format": str(summary.format) if summary.format > 1 else None,
            "Secrets' keys": ", ".join(summary.secret_key_ids) or None,
        }
    )


def _report_framework_restore(restored: Restored) -> None:
    say = terminal.say
    say(f"Restored {_contents(restored.backup)} to {restored.store}.")
    _describe(restored.backup)
    for warning in restored.warnings:
        terminal.warn(warning)
    say()
    say("`driver.state` is as it was at the backup. Tasks that still run will be found again.")
    say("The outcome of a task that has ended since is lost, so the framework may run it again.")
    _list_steps(
        [
            _STOP_OTHERS,
            "Start the framework with `zk=` set to this store. It goes on at once, with no pause.",
        ]
    )


def _report_restore(restored: Restored) -> None:
    say = terminal.say
    say(f"Restored {_contents(restored.backup)} to {restored.store}. The cluster is paused.")
    _describe(restored.backup)
    for warning in restored.warnings:
        terminal.warn(warning)
    say()
    if restored.latest:
        say("The backup was the latest possible, so it is taken that nothing has run since.")
        say("If the cluster has worked since, restore it with --outdated under another path.")
    elif restored.backup.latest:
        say("As --outdated says, the cluster has worked since the backup.")
    else:
        say("The cluster may have worked since the backup.")
    if restored.held_jobs:
        say("These jobs' open runs are held, since their ranks may have run already:")
        for job in restored.held_jobs:
            say(f"  {job}")
    else:
        say("No job is held.")
    steps = [
        _STOP_OTHERS,
        "Start the replicas on this store. Those that are waiting for it take it up by themselves.",
    ]
    if not restored.latest:
        steps.append("Apply job files that have changed. Then adopt or kill each of the strays.")
    if restored.held_jobs:
        steps.append("Let each held run go on, or give it up: `hasched why JOB` says how.")
    steps.append("Run `hasched resume`.")
    _list_steps(steps)
    say(f"{_RUNBOOK} has the commands.")


def _list_steps(steps: list[str]) -> None:
    terminal.heading("Next")
    for number, step in enumerate(steps, start=1):
        terminal.say(f"{number}. {step}")
