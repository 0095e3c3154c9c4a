"""Works out what each app should be after a change through Marathon's API. It only reads."""

import json
import math
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, assert_never

from hasched.errors import Conflict, NotFound
from hasched.imports.marathon import definitions
from hasched.imports.marathon.definitions import Definition, checked_id, with_instances
from hasched.imports.marathon.field_types import refuse, well_typed
from hasched.imports.marathon.files import MAX_DEPTH, absolute_id
from hasched.proto.records_pb2 import Job
from hasched.scheduler.model import app_changes as changes
from hasched.scheduler.model import apps
from hasched.scheduler.model.app_index import groups_around
from hasched.scheduler.model.apps import App
from hasched.scheduler.model.state import Records
from hasched.spec.job import MAX_JOB_BYTES
from hasched.spec.units import quote
from hasched.spec.values import MAX_INSTANCES

MAX_APPS_LISTED = 2_000

_GROUP_FIELDS = ("id", "apps", "pods", "groups", "dependencies", "enforceRole", "version")
_NO_EMPTY_GROUP = "a group exists only while it holds an app or a pod; create it with one"

GroupDependencies = dict[str, list[str]]


@dataclass
class AppGoal:
    id: str
    is_pod: bool
    definition: Definition | None = field(repr=False)  # None deletes the app
    groups: GroupDependencies = field(default_factory=dict)
    restores: App | None = None  # the earlier version whose job it gets back
    restarts: bool = False
    is_partial: bool = False  # so the rest is to stay as it is
    sets_size: bool = True  # so a job that `hasched stop` has stopped is started
    given: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def keeping(cls, app: App, **other: Any) -> "AppGoal":
        same = cls(app.id, app.is_pod, app.definition, app.group_dependencies)
        return replace(replace(same, is_partial=True, sets_size=False), **other)

    @classmethod
    def restoring(cls, app: App) -> "AppGoal":
        return cls(app.id, app.is_pod, app.definition, app.group_dependencies, restores=app)

    @classmethod
    def deleting(cls, app: App) -> "AppGoal":
        return cls(app.id, app.is_pod, None)


@dataclass
class Planner:
    state: Records
    namespace: str
    adopting: bool  # the definitions are a real Marathon's own, so they are taken as they are
    _listed: int = 0

    def goals(self, change: changes.Change) -> list[AppGoal]:
        state, namespace = self.state, self.namespace
        match change:
            case changes.PutApps(given):
                return [self._put(each, change) for each in given]
            case changes.DeleteApp(app_id, is_pod):
                return [AppGoal.deleting(apps.find_app(state, namespace, app_id, is_pod=is_pod))]
            case changes.RestartApp(app_id):
                return [AppGoal.keeping(apps.find_app(state, namespace, app_id), restarts=True)]
            case changes.PutGroup():
                return self._put_group(change)
            case changes.DeleteGroup(group_id):
                return list(map(AppGoal.deleting, apps.find_group(state, namespace, group_id)))
            case changes.RollBackDeployment(deployment_id):
                return list(map(self._reverse, self.jobs_of(deployment_id)))
            case changes.CancelDeployment():
                return []
        assert_never(change)

    def jobs_of(self, deployment_id: str) -> list[Job]:
        """Raises NotFound unless the deployment is under way, in this namespace."""
        index = self.state.index.apps
        names, own = index.of_deployment.of(deployment_id), index.of_namespace.of(self.namespace)
        if deployment_id not in index.deploying or next(iter(names)) not in own:
            raise NotFound(f"DeploymentPlan {quote(deployment_id)} does not exist")
        return [self.state.jobs[name] for name in sorted(names)]

    def _put(self, given: Mapping[str, Any], change: changes.PutApps) -> AppGoal:
        app_id, is_pod = checked_id(given.get("id")), change.is_pod
        present = apps.app_if_any(self.state, self.namespace, app_id)
        if change.mode == "patch":
            present = apps.find_app(self.state, self.namespace, app_id, is_pod=is_pod)
        if present and change.mode == "create":
            kind = "A pod" if present.is_pod else "An app"
            raise Conflict(f"{kind} with id [{app_id}] already exists.")
        if present is None or present.is_pod != is_pod or change.mode == "replace":
            return self._whole(given, app_id, is_pod, self._dependencies_around(app_id))
        fields = self._fields(given, app_id, is_pod)
        if given.get("version") is not None:
            if len(fields) > 1:
                raise refuse(
                    "version", "it rolls the app back, so only 'id' can go with it", app_id
                )
            return AppGoal.restoring(apps.find_version(self.state, present, given["version"]))
        merged = definitions.merged(present.definition, fields)
        definition = definitions.with_defaults(merged, is_pod=is_pod)
        sets_size = "instances" in fields or "scaling" in fields
        return AppGoal.keeping(present, definition=definition, sets_size=sets_size)

    def _whole(
        self, given: Mapping[str, Any], app_id: str, is_pod: bool, groups: GroupDependencies
    ) -> AppGoal:
        definition = definitions.with_defaults(self._fields(given, app_id, is_pod), is_pod=is_pod)
        return AppGoal(app_id, is_pod, definition, groups, given=given)

    def _fields(self, given: Mapping[str, Any], app_id: str, is_pod: bool) -> Definition:
        fields = {"id": app_id} | definitions.without_status(given) | {"id": app_id}
        if not self.adopting:
            self._listed += 1
            if self._listed > MAX_APPS_LISTED:
                raise refuse("apps", f"one request lists at most {MAX_APPS_LISTED:,}")
            check_size(json.dumps(fields, separators=(",", ":")), app_id)
            fields = well_typed(fields, app_id, is_pod=is_pod)
            fields.get("labels", {}).pop(apps.EDITED_LABEL, None)
        return fields

    def _dependencies_around(self, member_id: str) -> GroupDependencies:
        """Each app keeps those of its groups, so any app of the nearest group has them."""
        around, state = groups_around(member_id), self.state
        for group_id in reversed(around):
            for name in state.index.apps.of_group.of((self.namespace, group_id)):
                if app := apps.app_of(state, state.jobs[name]):
                    return {g: ids for g, ids in app.group_dependencies.items() if g in around}
        return {}

    def _reverse(self, job: Job) -> AppGoal:
        deployment, index = job.app.deployment, self.state.index
        way_out = "cancel it with ?force=true, and put the apps as they should be"
        if len(index.apps.of_deployment.of(deployment.id)) < deployment.size:
            raise Conflict(f"an app of this deployment is gone, and cannot be put back; {way_out}")
        if not deployment.previous_version:
            return AppGoal(job.app.id, job.app.pod, None)
        if not (kept := self.state.versions.get(f"{job.name}/{deployment.previous_version}")):
            raise Conflict(f"the earlier version of {job.app.id} is no longer kept; {way_out}")
        goal = AppGoal.restoring(earlier := App(job, kept))
        goal.definition = with_instances(earlier.definition, deployment.previous_instances)
        return goal

    # Groups

    def _put_group(self, change: changes.PutGroup) -> list[AppGoal]:
        state, namespace = self.state, self.namespace
        update = {key: value for key, value in change.update.items() if value is not None}
        group_id = group_id_of(change)
        if change.must_be_new and group_id != "/" and apps.has_group(state, namespace, group_id):
            raise Conflict(f"Group {group_id} is already created. Use PUT to change this group.")
        for key in () if self.adopting else ("scaleBy", "version"):
            if key in update and any(update[other] for other in update.keys() - {"id", key}):
                raise refuse(key, "only 'id' can go with it", group_id)
        if "scaleBy" in update:
            members = apps.find_group(state, namespace, group_id)
            return [_scaled(app, update["scaleBy"]) for app in members if not app.is_pod]
        if "version" in update and not self.adopting:
            at_ms = apps.parse_timestamp(update["version"])
            members = apps.find_group(state, namespace, group_id)
            then = [(app, apps.version_at(state, app, at_ms)) for app in members]
            if not any(was and was.at_ms == at_ms for _, was in then):
                raise refuse("version", "the group has no such version", group_id)
            return [AppGoal.restoring(was) if was else AppGoal.deleting(app) for app, was in then]
        return list(self._walk(group_id, update, self._dependencies_around(group_id)))

    def _walk(
        self, group_id: str, update: Mapping[str, Any], around: GroupDependencies
    ) -> Iterator[AppGoal]:
        """A list of apps or groups replaces the group's own."""
        self._check_group(group_id, update)
        members = apps.apps_in(self.state, self.namespace, group_id)
        if (needed := update.get("dependencies")) is None:
            needed = members[0].group_dependencies.get(group_id) if members else None
        groups = {g: ids for g, ids in (around | {group_id: needed or []}).items() if ids}
        goals: list[AppGoal] = []
        for key, is_pod in (("apps", False), ("pods", True)):
            listed = _members(update, key, group_id)
            goals += (self._whole(each, i, is_pod, groups) for i, each in (listed or {}).items())
            for app in members:
                if app.is_pod != is_pod or posixpath.dirname(app.id) != group_id:
                    continue
                # Marathon ignores a group's `pods`, so a client may send an empty list.
                if listed is None or (is_pod and app.id not in listed):
                    goals.append(AppGoal.keeping(app, groups=groups))
                elif app.id not in listed:
                    goals.append(AppGoal.deleting(app))
        listed = _members(update, "groups", group_id)
        depth = group_id.rstrip("/").count("/") + 1
        inner = {app.id: path[0] for app in members if (path := groups_around(app.id)[depth:])}
        for inner_id, each in (
            {i: {} for i in inner.values()} if listed is None else listed
        ).items():
            goals += self._walk(inner_id, each, groups)
        if listed is not None:
            gone = (app for app in members if app.id in inner and inner[app.id] not in listed)
            goals += map(AppGoal.deleting, gone)
        if not goals and group_id != "/" and not self.adopting:
            raise refuse("apps", _NO_EMPTY_GROUP, group_id)
        yield from goals

    def _check_group(self, group_id: str, update: Mapping[str, Any]) -> None:
        if group_id.count("/") > MAX_DEPTH:
            raise refuse("groups", f"they are nested more than {MAX_DEPTH} deep")
        if self.adopting:
            return
        for key, value in update.items():
            if key not in _GROUP_FIELDS and value is not None:
                raise refuse(key[:200], "a group has no such field here", group_id)
        if update.get("enforceRole"):
            raise refuse("enforceRole", "a group has no role; set each app's 'role'", group_id)
        well_typed({"dependencies": update.get("dependencies")}, group_id)


def check_size(definition_json: str, app_id: str) -> None:
    if len(definition_json) > MAX_JOB_BYTES:
        raise refuse("", f"a definition has at most {MAX_JOB_BYTES:,} bytes as JSON", app_id)


def group_id_of(change: changes.PutGroup) -> str:
    written = change.update.get("id") or "."
    if isinstance(written, str) and absolute_id(written, change.group_id) == "/":
        return "/"
    return checked_id(written, change.group_id)


def _members(update: Mapping[str, Any], key: str, group_id: str) -> dict[str, Any] | None:
    """By absolute ID. None if the list is left out."""
    if (listed := update.get(key)) is None:
        return None
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise refuse(key, "expected a list of objects", group_id)
    members: dict[str, Any] = {}
    for number, each in enumerate(listed):
        member_id = checked_id(each.get("id"), group_id)
        if posixpath.dirname(member_id) != group_id:
            raise refuse(f"{key}[{number}].id", f"{member_id} is not a child of this", group_id)
        if members.setdefault(member_id, each) is not each:
            raise refuse(f"{key}[{number}].id", f"{member_id} is listed twice", group_id)
    return members


def _scaled(app: App, factor: object) -> AppGoal:
    if type(factor) not in (int, float) or not 0 <= factor <= MAX_INSTANCES:  # type: ignore[operator]
        raise refuse("scaleBy", f"expected a number from 0 to {MAX_INSTANCES:,}")
    size = math.ceil(app.job.instances * float(str(factor)))
    return AppGoal.keeping(app, definition=with_instances(app.definition, size))
