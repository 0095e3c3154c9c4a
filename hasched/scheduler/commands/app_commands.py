"""Carries out a change through Marathon's API, as commands about jobs.

It all happens in one step. So two partial updates cannot lose each other's fields, and a refusal
of one app undoes the rest of its group.
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.imports.marathon import definitions
from hasched.imports.marathon.apps import SOURCES as APP_SOURCES
from hasched.imports.marathon.conversion import convert_definition
from hasched.imports.marathon.definitions import Definition, instances_of, with_instances
from hasched.imports.marathon.field_types import Problem, Refused, refuse
from hasched.imports.marathon.files import absolute_id
from hasched.imports.marathon.pods import SOURCES as POD_SOURCES
from hasched.imports.names import job_name
from hasched.imports.results import Imported, Keys
from hasched.imports.task import uses_docker
from hasched.proto.records_pb2 import Deployment, Job, Version
from hasched.scheduler.commands.app_goals import AppGoal, Planner, check_size
from hasched.scheduler.commands.stored_format import require_format_2
from hasched.scheduler.model import apps, permissions, requests
from hasched.scheduler.model.app_changes import (
    CancelDeployment,
    Deployed,
    Locked,
    RollBackDeployment,
)
from hasched.scheduler.model.app_index import groups_around
from hasched.scheduler.model.apps import App
from hasched.scheduler.services import deployments
from hasched.scheduler.transaction import Transaction
from hasched.spec.dependencies import MAX_DEPENDENCIES
from hasched.spec.field_errors import InvalidJobFields
from hasched.spec.job import Job as Spec
from hasched.spec.job import parse_job
from hasched.spec.names import DEFAULT_NAMESPACE

# Each takes some milliseconds of one step.
MAX_APPS_CHANGED = 200

CarryOut = Callable[[requests.Command], requests.Result]


def carry_out(txn: Transaction, command: requests.Deploy, run: CarryOut) -> Deployed:
    planner = Planner(txn.state, command.namespace, command.adopting)
    if isinstance(command.change, CancelDeployment):
        planner.jobs_of(deployment_id := command.change.deployment_id)
        _cancel(txn, deployment_id)
        return Deployed(deployment_id, int(txn.now * 1000), [])
    goals: dict[str, AppGoal] = {}
    for goal in planner.goals(command.change):
        if goals.setdefault(goal.id, goal) is not goal:
            raise refuse("id", "the request names it twice", goal.id)
    return _Deployer(txn, command, run, goals).deploy()


def _cancel(txn: Transaction, deployment_id: str) -> None:
    """The apps are no longer locked. Their jobs go on towards their goals."""
    for name in sorted(txn.state.index.apps.deploying.of(deployment_id)):
        deployments.end(txn, txn.state.jobs[name], cancelled=True)


def _field_in(refusal: str, goal: AppGoal) -> str:
    """The field behind the first key of a job that the refusal quotes."""
    sources = POD_SOURCES if goal.is_pod else APP_SOURCES
    keys = re.findall(r"'([a-z_]+)", refusal.partition(": ")[2])
    return next((sources[key] for key in keys if key in sources), "")


@dataclass
class _Deployer:
    txn: Transaction
    command: requests.Deploy
    run: CarryOut
    goals: dict[str, AppGoal]  # by ID

    def deploy(self) -> Deployed:
        txn, command = self.txn, self.command
        before = {i: apps.app_if_any(txn.state, command.namespace, i) for i in self.goals}
        self._assign_service_ports(before)
        changing = [goal for goal in self.goals.values() if self._changes(goal, before[goal.id])]
        changing.sort(key=lambda goal: goal.definition is None)
        if sum(bool(g.definition) for g in changing) > MAX_APPS_CHANGED and not command.adopting:
            raise refuse(
                "apps", f"one request changes at most {MAX_APPS_CHANGED}; send it in parts"
            )
        self._unlock(changing)
        # Versions are told apart by their times, whatever the clocks of the leaders say.
        latest = (app.at_ms + 1 for goal in changing if (app := before[goal.id]))
        deployment = Deployment(id=self._new_id(), size=len(changing))
        deployment.at_ms = max([int(txn.now * 1000), *latest])
        changed = [self._change(goal, before[goal.id], edit(deployment)) for goal in changing]
        for job in changed:
            self._check_deletion(job) if job.deleting else self._check_place(job.app.id)
        return Deployed(deployment.id, deployment.at_ms, changed)

    def _new_id(self) -> str:
        """It has the shape of a UUID."""
        digits = hashlib.blake2b(self.txn.new_serial().encode(), digest_size=16).hexdigest()
        return "-".join(digits[a:b] for a, b in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))

    def _name(self, app_id: str) -> str:
        return apps.job_name_of(self.command.namespace, app_id)

    def _assign_service_ports(self, before: dict[str, App | None]) -> None:
        wanted = [goal for goal in self.goals.values() if goal.definition]
        asked = [n for goal in wanted for n in definitions.service_ports(goal.definition or {})]
        if 0 not in asked:
            return
        taken = {*self.txn.state.index.apps.on_service_port, *asked}
        for goal in wanted:
            had = list(app.job.app.service_ports) if (app := before[goal.id]) else []
            definitions.assign_service_ports(goal.definition or {}, had, taken)
            taken.update(definitions.service_ports(goal.definition or {}))

    def _changes(self, goal: AppGoal, app: App | None) -> bool:
        if goal.definition is None or app is None:
            return (goal.definition is None) != (app is None)
        is_resized = instances_of(goal.definition) != app.job.instances
        is_started = app.job.stopped and goal.sets_size
        return is_resized or is_started or goal.restarts or self._reconfigures(goal, app)

    def _reconfigures(self, goal: AppGoal, app: App) -> bool:
        """Whether more than its size changes."""
        if goal.restores:
            is_edited = app.version.definition.edited or goal.restores.version.definition.edited
            if is_edited and goal.restores.version.spec_json != app.version.spec_json:
                return True
        elif app.version.definition.edited and not goal.is_partial:
            return True
        spec = self.txn.state.current_spec(app.job.name)
        needed = filter(None, map(self.txn.state.jobs.get, spec.needed if spec else ()))
        return (
            with_instances(goal.definition or {}, app.job.instances) != app.definition
            or goal.groups != app.group_dependencies
            or not all(self._will_exist(job.app.id) for job in needed if job.app.id in self.goals)
        )

    def _unlock(self, changing: list[AppGoal]) -> None:
        state = self.txn.state
        jobs = filter(None, (state.jobs.get(self._name(goal.id)) for goal in changing))
        ids = sorted({job.app.deployment.id for job in jobs} & state.index.apps.deploying.keys())
        if isinstance(self.command.change, RollBackDeployment):
            ids = [self.command.change.deployment_id]
        elif ids and not self.command.force:
            raise Locked(ids)
        for deployment_id in ids:
            _cancel(self.txn, deployment_id)

    def _change(self, goal: AppGoal, app: App | None, deployment: Deployment) -> Job:
        state, name = self.txn.state, self._name(goal.id)
        if app:
            deployment.previous_version = app.job.version
            deployment.previous_instances = app.job.instances
        if goal.definition is None:
            # Marathon destroys an app's volumes with it.
            self.run(requests.Delete(name, purge=True, force=True))
            deployment.action = Deployment.STOP
        else:
            deployment.action = self._put(goal, goal.definition, app, deployment.at_ms)
        job = edit(state.jobs[name])
        if goal.definition is not None:
            if app is None and goal.restores is None:
                job.app.first_version = job.version
            job.app.id, job.app.pod = goal.id, goal.is_pod
            job.app.service_ports[:] = definitions.service_ports(goal.definition)
        if not self.command.adopting:
            job.app.deployment.CopyFrom(deployment)
        state.put_job(job)
        self.txn.review_job(name)
        return job

    def _put(
        self, goal: AppGoal, definition: Definition, app: App | None, at_ms: int
    ) -> Deployment.Action.ValueType:
        txn, name = self.txn, self._name(goal.id)
        require_format_2(txn, "an app of Marathon's API")
        self._take_name(goal, app)
        is_scaling = app is not None and not self._reconfigures(goal, app)
        kept = self._record(goal, definition, app if is_scaling else None, at_ms)
        try:
            if goal.restores:
                spec = self._restored(goal.restores, definition)
            elif app and is_scaling:
                spec = self._resized(goal, definition, app)
            else:
                spec = self._converted(goal, definition, app, kept.configured_at_ms)
            self.run(requests.Apply(name, spec, confined=self.command.confined, definition=kept))
        except (Conflict, InvalidJobFields) as error:
            # To Marathon's clients, a conflict is a lock that is worth waiting for.
            raise refuse(_field_in(str(error), goal), str(error), goal.id) from None
        job = txn.state.jobs[name]
        if job.stopped and (goal.sets_size or app is None):
            self.run(requests.Start(name))
        if app is None:
            return Deployment.START
        if goal.restarts:
            self.run(requests.Restart(name))
        runs_alike = txn.state.index.jobs[name].runs_alike(app.job.version, job.version)
        return Deployment.SCALE if runs_alike and not goal.restarts else Deployment.RESTART

    def _take_name(self, goal: AppGoal, app: App | None) -> None:
        """An app that is still being deleted gives way to a new one."""
        if (job := self.txn.state.jobs.get(self._name(goal.id))) is None:
            return
        if job.app.id != goal.id:
            raise Conflict(
                f"{goal.id} would be the job {job.name!r}, and another job has that name"
            )
        if app and app.is_pod != goal.is_pod:
            raise Conflict(
                f"{'A pod' if app.is_pod else 'An app'} with id [{app.id}] already exists."
            )
        is_unasked = goal.is_partial and not self.command.force
        if app and app.version.definition.edited and is_unasked and self._reconfigures(goal, app):
            raise Conflict(
                f"the job {job.name!r} was edited with `hasched apply`, and this update would "
                "undo that; send the whole app with ?partialUpdate=false, or use ?force=true"
            )
        if job.deleting:
            job = edit(job)
            job.deleting = False
            self.txn.state.put_job(job)

    def _record(
        self, goal: AppGoal, definition: Definition, scaled: App | None, at_ms: int
    ) -> Version.Definition:
        kept = Version.Definition(at_ms=at_ms, scaled_at_ms=at_ms, configured_at_ms=at_ms)
        kept.json = json.dumps(definition, separators=(",", ":"))
        kept.groups_json = json.dumps(goal.groups, separators=(",", ":")) if goal.groups else ""
        check_size(kept.json + kept.groups_json, goal.id)
        if source := goal.restores or scaled:
            kept.edited = source.version.definition.edited
        if scaled and not goal.restarts:
            kept.configured_at_ms = scaled.version.definition.configured_at_ms
        if self.command.adopting and (version := goal.given.get("version")):
            times = goal.given.get("versionInfo") or {}
            kept.at_ms = apps.parse_timestamp(version)
            kept.scaled_at_ms = apps.parse_timestamp(times.get("lastScalingAt", version))
            kept.configured_at_ms = apps.parse_timestamp(times.get("lastConfigChangeAt", version))
        return kept

    # From a definition to a job's spec

    def _converted(
        self, goal: AppGoal, definition: Definition, app: App | None, at_ms: int
    ) -> Spec:
        """Tasks get the time as MARATHON_APP_VERSION, unless that alone would replace them.

        So a file that only spells the app in another way, as after a migration, restarts nothing.
        """
        state, needs = self.txn.state, list(dict.fromkeys(self._needs(goal, definition)))

        def spec_at(version: object) -> Spec:
            keys = self._keys(goal, definition | {"version": version}, app)
            return parse_job(keys | {"needs": needs})

        present = app and state.current_spec(app.job.name)
        if present and present.labels == definition.get("labels", {}):
            spec = spec_at(present.env.get("MARATHON_APP_VERSION"))
            if permissions.with_defaults(state, spec).launch_form == present.launch_form:
                return spec
        return spec_at(apps.timestamp(at_ms))

    def _resized(self, goal: AppGoal, definition: Definition, app: App) -> Spec:
        """The job as it is, but for the keys that follow from its size."""
        form: dict[str, Any] = json.loads(app.version.spec_json)
        if not app.version.definition.edited:
            before = self._import(goal, json.loads(app.version.definition.json)).job or {}
            after = self._keys(goal, definition, app)
            form |= {k: after.get(k) for k in {*before, *after} if before.get(k) != after.get(k)}
        left_to_namespace = dict.fromkeys(app.job.defaulted)
        return parse_job(form | left_to_namespace | {"instances": instances_of(definition)})

    def _restored(self, earlier: App, definition: Definition) -> Spec:
        """Tasks that still run that version are left alone."""
        state, form = self.txn.state, json.loads(earlier.version.spec_json)
        spec = parse_job(form | {"instances": instances_of(definition)})
        for name in spec.needed:
            if not (job := state.jobs.get(name)) or (job.deleting and job.app.id not in self.goals):
                raise refuse(
                    "dependencies", f"that version needs {name}, which is gone", earlier.id
                )
        return spec

    def _keys(self, goal: AppGoal, definition: Definition, app: App | None) -> Keys:
        """Refuses what does not carry over, unless the app was taken over with that very loss."""
        imported = self._import(goal, definition)
        losses = imported.losses
        if losses and imported.job and (app or self.command.adopting):
            known = self._import(goal, app.definition).losses if app else losses
            losses = [loss for loss in losses if loss not in known]
        if losses or imported.job is None:
            raise Refused([Problem(loss.field, loss.advice) for loss in losses], goal.id)
        return self._with_marathons_user(imported.job)

    def _with_marathons_user(self, keys: Keys) -> Keys:
        """After a migration, so that new tasks can use old ones' files. An image has its own."""
        user = self.txn.state.cluster.migration.user
        if user and self.command.namespace == DEFAULT_NAMESPACE and not uses_docker(keys):
            return {"user": user} | keys
        return keys

    def _import(self, goal: AppGoal, definition: Definition) -> Imported:
        return convert_definition(definition, self.command.namespace, is_pod=goal.is_pod)

    def _needs(self, goal: AppGoal, definition: Definition) -> Iterator[str]:
        """As in Marathon, a dependency on something that does not exist holds nothing back."""
        for owner, listed in {goal.id: definition.get("dependencies", ()), **goal.groups}.items():
            if len(listed) > MAX_DEPENDENCIES:
                raise refuse("dependencies", f"there are at most {MAX_DEPENDENCIES}", owner)
            for written in listed:
                # Marathon's releases disagree on where a relative ID starts.
                ids = (
                    absolute_id(written, base) for base in (owner, posixpath.dirname(owner), "/")
                )
                found = (self._members(each) for each in ids)
                yield from map(job_name, next((f for f in found if f and goal.id not in f), ()))

    def _members(self, member_id: str) -> list[str]:
        """The IDs that will be at or under this one."""
        present = apps.apps_in(self.txn.state, self.command.namespace, member_id)
        under = (each for each in self.goals if each.startswith(f"{member_id}/"))
        return sorted(filter(self._will_exist, {member_id, *under, *(app.id for app in present)}))

    def _will_exist(self, app_id: str) -> bool:
        if goal := self.goals.get(app_id):
            return goal.definition is not None
        return apps.app_if_any(self.txn.state, self.command.namespace, app_id) is not None

    # Checks of the outcome

    def _check_place(self, app_id: str) -> None:
        state, namespace = self.txn.state, self.command.namespace
        clashes = [
            each for each in groups_around(app_id) if apps.app_if_any(state, namespace, each)
        ]
        if clashes or apps.has_group(state, namespace, app_id):
            raise refuse("id", f"{[*clashes, app_id][0]} cannot be both an app and a group", app_id)

    def _check_deletion(self, job: Job) -> None:
        """Even with `force`, since no task of the other job could ever start again."""
        state = self.txn.state
        for other in filter(None, map(state.jobs.get, state.index.dependents_of(job.name))):
            spec = state.current_spec(other.name)
            if spec and job.name in spec.needed and not other.deleting:
                who = other.app.id or f"the job {other.name!r}"
                raise Conflict(f"{who} depends on {job.app.id}; change or delete that first")
