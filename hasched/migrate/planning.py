"""Works out the new store's records, and what to say of them. A dry run does exactly this."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from hasched.documents.migration import MigratedApp, MigrationPlan, Obstacle
from hasched.errors import HaschedError, InvalidInput
from hasched.ha.mesos.text import text
from hasched.imports.marathon.conversion import convert
from hasched.imports.results import Imported
from hasched.migrate import hazards
from hasched.migrate.marathon import Reading
from hasched.migrate.mesos import Listing
from hasched.migrate.tasks import live_tasks
from hasched.proto import mesos_pb2 as mesos
from hasched.scheduler.migration import Migration, Problem, adopt, new_records
from hasched.scheduler.model.app_changes import PutGroup
from hasched.scheduler.model.apps import App, apps_in, parse_timestamp
from hasched.scheduler.model.requests import Deploy
from hasched.scheduler.model.state import State
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.spec.privileges import root_access

# The importer's notes on these are for a job file. A migrated app keeps its roles, volumes,
# service ports and proxies, and the plan has a line of its own for root.
_SETTLED = re.compile(
    r"(.*\.)?(role|acceptedResourceRoles|labels|user|ports|portDefinitions|portMappings"
    r"|volumes\[[0-9]+\])"
)
_NO_JOB = " (no job was printed)"


@dataclass
class Outcome:
    plan: MigrationPlan
    state: State  # not to be stored if the plan has an obstacle


def plan_migration(
    reading: Reading, listing: Listing, principal: str | None, now: float
) -> Outcome:
    """`principal` is that of our credential for Mesos."""
    if listing.framework is None:
        raise HaschedError(
            f"the master does not list Marathon's framework, {reading.framework_id}; check "
            "--master, and that its ACLs let this principal view the framework"
        )
    info = listing.framework.framework_info
    migration, imported = _migration(reading, info), _imported(reading)
    problems = [*hazards.of_marathon(reading), *hazards.of_framework(info, principal)]
    state, refusals = _jobs(reading, migration, imported, now)
    apps = apps_in(state, DEFAULT_NAMESPACE)
    definitions = {app.id: app.definition for app in apps if not app.is_pod}
    problems += [*refusals, *hazards.of_tasks(reading, listing, definitions)]
    if not refusals:
        jobs = {app.id: app.job.name for app in apps}
        problems += adopt(state, jobs, live_tasks(reading, listing), listing.agents, now)
    plan = MigrationPlan(
        marathon=reading.url,
        version=reading.info.version,
        read_at=datetime.fromtimestamp(reading.at, UTC),
        framework_id=migration.framework_id,
        principal=migration.principal or None,
        roles=list(migration.roles),
        user=migration.user,
        failover_timeout=info.failover_timeout,
        apps=list(_describe(state, apps, reading, imported)),
        obstacles=[Obstacle(app=app_id or None, detail=detail) for app_id, detail in problems],
        warnings=list(_warnings(reading, imported)),
    )
    return Outcome(plan, state)


def _migration(reading: Reading, info: mesos.FrameworkInfo) -> Migration:
    roles = [text(role) for role in info.roles or [info.role or "*"]]
    default = reading.info.marathon_config.mesos_role or "*"
    return Migration(
        framework_id=reading.framework_id,
        name=text(info.name),
        principal=text(info.principal),
        roles=sorted(roles, key=lambda role: role != default),
        user=text(info.user),
    )


def _imported(reading: Reading) -> dict[str, Imported]:
    """By ID, with each group that has a remark."""
    try:
        return {each.id: each for each in convert(reading.groups)}
    except InvalidInput:
        return {}  # there is no app, or else `_jobs` is refused too


def _jobs(
    reading: Reading, migration: Migration, imported: dict[str, Imported], now: float
) -> tuple[State, list[Problem]]:
    """If any app is refused, the state has no job."""
    deploy = Deploy(DEFAULT_NAMESPACE, PutGroup("/", reading.groups), adopting=True)
    try:
        return new_records(migration, [deploy], now), []
    except HaschedError as refusal:
        # That names only the first app.
        advice = "it cannot become a job, so change or delete it"
        problems = [
            Problem(each.id, f"{advice}: {loss.field}: {loss.advice.removesuffix(_NO_JOB)}")
            for each in imported.values()
            for loss in each.losses
            if _NO_JOB in loss.advice
        ]
        return new_records(migration, [], now), problems or [Problem("", str(refusal))]


def _describe(
    state: State, apps: list[App], reading: Reading, imported: dict[str, Imported]
) -> Iterator[MigratedApp]:
    tasks = Counter(attempt.job for attempt in state.attempts.values())
    volumes = Counter(volume.job for volume in state.volumes.values() for _ in volume.disks)
    configured = {app.id: app.version.definition.configured_at_ms for app in apps}
    outdated = Counter(
        task.app_id
        for task in reading.tasks
        if task.id in state.attempts and task.version
        if parse_timestamp(task.version) < configured.get(task.app_id, 0)
    )
    for app in apps:
        name, spec = app.job.name, state.spec(app.job.name, app.job.version)
        remarks = imported[app.id].remarks
        notes = [
            f"{each.field}: {each.advice}"
            for each in remarks
            if not each.is_loss and not _SETTLED.fullmatch(each.field)
        ]
        if number := outdated[app.id]:
            notes.append(f"an earlier version runs in {number} of its tasks, until the next update")
        as_image_says = spec.uses_docker and not spec.user
        yield MigratedApp(
            id=app.id,
            job=name,
            instances=app.job.instances,
            tasks=tasks[name],
            volumes=volumes[name],
            needs_root=bool(root_access(spec)) or as_image_says,
            secrets=sorted(spec.secret_names),
            losses=[f"{each.field}: {each.advice}" for each in remarks if each.is_loss],
            notes=notes,
        )


def _warnings(reading: Reading, imported: dict[str, Imported]) -> Iterator[str]:
    for each in imported.values():
        for loss in each.losses if each.job is None else ():
            if _NO_JOB not in loss.advice:
                yield f"{each.id}: {loss}"
    if prefix := reading.info.marathon_config.env_vars_prefix:
        yield f"new tasks get HOST, PORT0 and their like without Marathon's prefix {prefix}"
