"""`hasched migrate`, which makes a store out of another scheduler's framework, apps and tasks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hasched.cli.options.client import json_option
from hasched.cli.options.store import with_store
from hasched.cli.output import terminal
from hasched.errors import InvalidInput
from hasched.spec.units import format_duration, parse_duration

if TYPE_CHECKING:
    from hasched.backup.commands import StoreLocation
    from hasched.documents.migration import MigratedApp, MigrationPlan
    from hasched.ha.mesos.http import HttpMasters
    from hasched.ha.zookeeper.access import ZooKeeperAccess
    from hasched.ha.zookeeper.address import ZooKeeperAddress
    from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
    from hasched.migrate.marathon import Marathon
    from hasched.migrate.steps import Takeover

ZOOKEEPER_TIMEOUT_S = 30.0

_RUNBOOK = "docs/runbooks/migrate-from-marathon.md"
_FILE = click.Path(path_type=Path, readable=False)
_START_AGAIN = (
    "\nIf Marathon is stopped, start it again: its tasks are untouched. Then repeat this."
)


def _replica_option(key: str, **options: Any) -> Callable[[Callable[..., None]], Any]:
    """A flag of `serve`, with the same variable and the same key in the --config file."""
    flag = "--" + key.replace("_", "-")
    return click.option(flag, envvar=f"HASCHED_{key.upper()}", default=None, **options)


@click.group()
def migrate() -> None:
    """Take over from another scheduler, with no task restarted.

    \b
    Example:
      hasched migrate marathon http://marathon:8080 --config hasched.toml --dry-run
    """


@migrate.command()
@click.argument("url")
@click.option("--dry-run", is_flag=True, help="Say what would carry over, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option(
    "--timeout",
    metavar="DURATION",
    type=parse_duration,
    help="Give up if Marathon still runs after this long.",
)
@click.option(
    "--marathon-credentials-file", metavar="FILE", type=_FILE, help="USER:PASSWORD, or a token."
)
@click.option("--marathon-ca", metavar="FILE", type=_FILE, help="What signs its certificate.")
@_replica_option("master", metavar="URL", help="zk://..., or a list of http(s)://...  [required]")
@_replica_option("mesos_credentials_file", metavar="FILE", help="Marathon's principal and secret.")
@_replica_option("mesos_ca", metavar="FILE", help="What signs Mesos's certificates.")
@_replica_option("allow_root", is_flag=True, help="The replicas will let tasks run as root.")
@with_store(creates=True)
@json_option
def marathon(
    url: str,
    dry_run: bool,
    yes: bool,
    timeout: float | None,
    marathon_credentials_file: Path | None,
    marathon_ca: Path | None,
    address: ZooKeeperAddress,
    access: ZooKeeperAccess,
    may_create: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Make a store that holds the framework ID, apps and live tasks of the Marathon at URL.

    It reads Marathon, tells you to stop it, waits until Mesos shows it gone, and makes the store.
    Then run `hasched serve`. The path must be empty: do not run `init`. Give it the replicas'
    settings. If it is interrupted, run it again, even if Marathon is stopped by then.

    \b
    Example:
      hasched migrate marathon http://marathon:8080 --config hasched.toml --dry-run
      hasched migrate marathon http://marathon:8080 --config hasched.toml
    """
    import asyncio

    from hasched.api.settings import parse_setting, read_config
    from hasched.backup.commands import StoreLocation
    from hasched.ha.log.acls import OpenStoreRefused
    from hasched.migrate.marathon import Marathon

    config = read_config(click.get_current_context().params["config"])
    settings = {
        key: parse_setting(key, config.get(key) if given in (None, "") else given)
        for key, given in flags.items()
    }
    if settings["master"] is None:
        raise InvalidInput("--master is required (or HASCHED_MASTER, or `master` in --config)")
    if not (may_create or dry_run):
        raise OpenStoreRefused(access)
    source = Marathon(url, marathon_credentials_file, marathon_ca)
    location = StoreLocation(address, access, ZOOKEEPER_TIMEOUT_S)
    report = _Report(address, as_json, bool(settings["allow_root"]))

    async def run() -> None:
        async with AsyncExitStack() as stack:
            takeover = await _connect(source, location, settings, stack)
            await _migrate(takeover, report, dry_run=dry_run, yes=yes, timeout_s=timeout)

    asyncio.run(run())


async def _connect(
    source: Marathon, location: StoreLocation, settings: dict[str, Any], stack: AsyncExitStack
) -> Takeover:
    from hasched.migrate.mesos import Master
    from hasched.migrate.steps import Takeover

    zk = await stack.enter_async_context(location.connect())
    return Takeover(source, Master(await _masters(location, zk, settings, stack)), location, zk)


async def _masters(
    location: StoreLocation, zk: KazooZooKeeper, settings: dict[str, Any], stack: AsyncExitStack
) -> HttpMasters:
    from functools import partial

    from hasched.ha.mesos.access import MesosAccess
    from hasched.ha.mesos.http import ElectedMasters, ListedMasters
    from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
    from hasched.ha.zookeeper.retrying import until_answered

    access = MesosAccess.load(settings["mesos_credentials_file"], settings["mesos_ca"])
    if isinstance(found := settings["master"], tuple):
        return ListedMasters(list(found), access)
    if found.hosts != location.address.hosts:  # another ensemble must not learn our password
        zk = await stack.enter_async_context(KazooZooKeeper(found.hosts))
        await until_answered(partial(zk.exists, found.path), found, location.timeout_s)
    return ElectedMasters(zk, found.path, access)


async def _migrate(
    takeover: Takeover, report: _Report, *, dry_run: bool, yes: bool, timeout_s: float | None
) -> None:
    from hasched.migrate.steps import require_no_obstacle

    if await takeover.is_done():
        report.done_earlier()
        return
    reading, is_running = await takeover.read()
    first = (await takeover.plan(reading)).plan
    report.plan(first, is_saved=not is_running, is_final=dry_run or bool(first.obstacles))
    require_no_obstacle(first, "" if is_running else _START_AGAIN)
    if dry_run:
        terminal.remark("Nothing stands in the way. This was a dry run, so nothing was changed.")
        return
    terminal.confirm("Take this over?", yes)
    if is_running:
        await takeover.save(reading)
        report.stop_marathon(first)
    outcome = await takeover.await_stop(reading, timeout_s, terminal.remark)
    report.changes(first, outcome.plan)
    require_no_obstacle(outcome.plan, _START_AGAIN)
    await takeover.write(outcome)
    report.done(outcome.plan)


class _Report:
    """With --json, standard output has one document: the last plan, and if a store is made."""

    def __init__(self, address: ZooKeeperAddress, as_json: bool, allow_root: bool) -> None:
        self._address = address
        self._as_json = as_json
        self._allow_root = allow_root
        self._say = terminal.remark if as_json else terminal.say

    def plan(self, plan: MigrationPlan, *, is_saved: bool, is_final: bool) -> None:
        from hasched.cli.output.wording import moment

        if not self._as_json:
            terminal.fields(
                {
                    "Marathon": f"{plan.version} at {plan.marathon}",
                    "Framework ID": plan.framework_id,
                    "Principal": plan.principal,
                    "Roles": ", ".join(plan.roles),
                    "Default user": plan.user,
                    "Failover timeout": format_duration(max(plan.failover_timeout, 0)),
                }
            )
            _list_apps(plan.apps)
        elif is_final:
            terminal.print_json({"migrated": False, "plan": plan})
        for warning in (*plan.warnings, *self._needs(plan)):
            terminal.warn(warning)
        if is_saved:
            terminal.warn(
                f"Marathon does not answer, so this is what it held at {moment(plan.read_at)}. If "
                "an app was changed after the migration was interrupted, start Marathon again first"
            )

    def stop_marathon(self, plan: MigrationPlan) -> None:
        self._say()
        self._say("Now stop Marathon on EVERY host, and disable it. Its tasks keep running.")
        self._say(f"{_deadline(plan)} Never tear the framework down.")

    def changes(self, first: MigrationPlan, last: MigrationPlan) -> None:
        if self._as_json and last.obstacles:
            terminal.print_json({"migrated": False, "plan": last})
        elif not self._as_json and (changed := [a for a in last.apps if a not in first.apps]):
            terminal.heading("Changed meanwhile")
            _list_apps(changed)

    def done(self, plan: MigrationPlan) -> None:
        from hasched.cli.output.wording import count

        if self._as_json:
            terminal.print_json({"migrated": True, "plan": plan})
        tasks, volumes = sum(a.tasks for a in plan.apps), sum(a.volumes for a in plan.apps)
        self._say()
        self._say(
            f"Made a store at {self._address}, with {count(len(plan.apps), 'app')}, "
            f"{count(tasks, 'task')} and {count(volumes, 'volume')}."
        )
        self._say(f"Now start the replicas on it, with `hasched serve`. {_deadline(plan)}")
        for warning in self._needs(plan):
            terminal.warn(warning)
        self._say(f"{_RUNBOOK} has the rest, and the way back.")

    def done_earlier(self) -> None:
        if self._as_json:
            terminal.print_json({"migrated": True, "plan": None})
        self._say(f"The migration is done already: its store is at {self._address}.")
        self._say("Start the replicas on it, unless Marathon has run since.")

    def _needs(self, plan: MigrationPlan) -> list[str]:
        """What the replicas must have before they can replace a task."""
        from hasched.migrate.hazards import some

        needs = []
        if not self._allow_root and (apps := [app.id for app in plan.apps if app.needs_root]):
            needs.append(
                f"start the replicas with --allow-root, for {some(apps)}. Without it, a new task "
                "that needs root waits, and one from a Docker image runs as nobody"
            )
        if secrets := sorted({name for app in plan.apps for name in app.secrets}):
            needs.append(
                f"Marathon does not give out secrets. Set {some(secrets)} with `hasched secret "
                "set`; until then, new tasks that need them wait"
            )
        return needs


def _deadline(plan: MigrationPlan) -> str:
    return (
        f"Mesos kills every task after {format_duration(plan.failover_timeout)} with no scheduler."
    )


def _list_apps(apps: list[MigratedApp]) -> None:
    if not apps:
        return
    terminal.say()
    terminal.table(
        ["APP", "JOB", "TASKS", "VOLUMES", "CARRIES OVER"],
        (
            [
                a.id,
                a.job,
                f"{a.tasks}/{a.instances}",
                str(a.volumes),
                "in part" if a.losses else "whole",
            ]
            for a in apps
        ),
    )
    for app in apps:
        for verdict, remarks in (("not carried over", app.losses), ("note", app.notes)):
            for remark in remarks:
                terminal.say(f"{app.id}: {verdict}: {remark}")
