"""Finds Marathon's apps and pods among the jobs. "App" means either, unless `is_pod` is asked.

An app is a service whose versions each keep a definition. A group is the apps under one path.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from hasched.errors import NotFound
from hasched.imports.marathon.definitions import Definition, service_ports, with_instances
from hasched.imports.marathon.field_types import refuse
from hasched.imports.names import job_name
from hasched.proto.records_pb2 import Job, Version
from hasched.scheduler.model.state import Records, State, key_of
from hasched.spec.job import Job as Spec
from hasched.spec.names import full_name, namespace_of
from hasched.spec.units import quote

# The label that an app shows while its job differs from its definition.
EDITED_LABEL = "HASCHED_EDITED"

_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True)
class App:
    """One version of an app, which is the present one unless `versions_of` gave it."""

    job: Job
    version: Version

    @property
    def id(self) -> str:
        return self.job.app.id

    @property
    def is_pod(self) -> bool:
        return self.job.app.pod

    @property
    def namespace(self) -> str:
        return namespace_of(self.job.name)

    @property
    def at_ms(self) -> int:
        return self.version.definition.at_ms

    @cached_property
    def definition(self) -> Definition:
        """The present version has the job's size, which `hasched scale` may have changed."""
        stored: Definition = json.loads(self.version.definition.json)
        is_present = self.version.number == self.job.version
        return with_instances(stored, self.job.instances) if is_present else stored

    @property
    def group_dependencies(self) -> dict[str, list[str]]:
        """By the ID of each group around it that has any."""
        found: dict[str, list[str]] = json.loads(self.version.definition.groups_json or "{}")
        return found


def job_name_of(namespace: str, app_id: str) -> str:
    return full_name(namespace, job_name(app_id))


def app_of(state: Records, job: Job) -> App | None:
    """None for a job that was not made through Marathon's API. The job may be being deleted."""
    return App(job, state.versions[key_of(job.name, job.version)]) if job.app.id else None


def app_if_any(state: Records, namespace: str, app_id: str) -> App | None:
    job = state.jobs.get(job_name_of(namespace, app_id))
    return app_of(state, job) if job and job.app.id == app_id and not job.deleting else None


def find_app(state: Records, namespace: str, app_id: str, *, is_pod: bool = False) -> App:
    if (app := app_if_any(state, namespace, app_id)) and app.is_pod == is_pod:
        return app
    raise NotFound(f"{'Pod' if is_pod else 'App'} {quote(app_id)} does not exist")


def apps_in(state: Records, namespace: str, group_id: str = "/") -> list[App]:
    """The apps and pods at any depth, by ID."""
    jobs = (state.jobs[name] for name in state.index.apps.of_group.of((namespace, group_id)))
    return sorted(filter(None, (app_of(state, job) for job in jobs)), key=lambda app: app.id)


def has_group(state: Records, namespace: str, group_id: str) -> bool:
    return group_id == "/" or (namespace, group_id) in state.index.apps.of_group


def check_group(state: Records, namespace: str, group_id: str) -> None:
    if not has_group(state, namespace, group_id):
        raise NotFound(f"Group {quote(group_id)} does not exist")


def find_group(state: Records, namespace: str, group_id: str) -> list[App]:
    check_group(state, namespace, group_id)
    return apps_in(state, namespace, group_id)


def versions_of(state: Records, app: App) -> list[App]:
    """Those that are kept, newest first."""
    numbers = (n for n in state.index.jobs[app.job.name].specs if n >= app.job.app.first_version)
    keys = (key_of(app.job.name, number) for number in sorted(numbers, reverse=True))
    return [App(app.job, state.versions[key]) for key in keys]


def find_version(state: Records, app: App, version: object) -> App:
    at_ms = parse_timestamp(version)
    for each in versions_of(state, app):
        if each.at_ms == at_ms:
            return each
    kind = "Pod" if app.is_pod else "App"
    raise NotFound(f"{kind} {quote(app.id)} does not exist in version {timestamp(at_ms)}")


def version_at(state: Records, app: App, at_ms: int) -> App | None:
    """None if the app is younger than that. Raises NotFound if that version is no longer kept."""
    versions = versions_of(state, app)
    later = [each for each in versions if each.at_ms > at_ms]
    wanted = later[-1].version.number - 1 if later else app.job.version
    # A migrated app is older than its job, and may be older than its first version too.
    if wanted < app.job.app.first_version and later[-1].at_ms >= int(app.job.created_at * 1000):
        return None
    for each in versions:
        if each.version.number == wanted:
            return each
    raise NotFound(f"what {quote(app.id)} was at {timestamp(at_ms)} is no longer kept")


def timestamp(at_ms: int) -> str:
    return (_EPOCH + at_ms * _MILLISECOND).isoformat(timespec="milliseconds")[:-6] + "Z"


def parse_timestamp(text: object) -> int:
    try:
        time = datetime.fromisoformat(str(text))
        if 1970 < time.year < 9999:
            return (time - _EPOCH) // _MILLISECOND
    except (ValueError, TypeError):  # the latter if it has no zone
        pass
    raise refuse("version", "expected a time such as 2024-03-01T02:30:00.000Z")


def carry_definition(state: State, job: Job, source: int, instances: int, now: float) -> None:
    """Gives an app's definition to the version that a native apply or rollback has just added.

    `source` is the version that it was made from. Changes `job`, which the caller stores.
    """
    if not job.app.id:
        return
    index, key = state.index.jobs[job.name], key_of(job.name, job.version)
    source = source if source >= job.app.first_version else job.version - 1
    previous = state.versions[key_of(job.name, job.version - 1)].definition
    version = Version.FromString(state.versions.rows[key])
    kept = version.definition
    kept.CopyFrom(state.versions[key_of(job.name, source)].definition)
    kept.edited |= _but_size(index.readable(source)) != _but_size(index.readable(job.version))
    kept.at_ms = kept.scaled_at_ms = max(int(now * 1000), previous.at_ms + 1)
    is_alike = index.runs_alike(job.version - 1, job.version)
    kept.configured_at_ms = previous.configured_at_ms if is_alike else kept.at_ms
    definition = with_instances(json.loads(kept.json), instances)
    kept.json = json.dumps(definition, separators=(",", ":"))
    job.app.service_ports[:] = service_ports(definition)
    state.versions.amend(key, version)


def _but_size(spec: Spec | None) -> object:
    return spec and spec.normal_form() | {"instances": 0}
