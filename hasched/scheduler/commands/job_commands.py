"""Requests about jobs."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Literal, assert_never

from hasched import documents, views
from hasched.errors import Conflict, InvalidJob, NotFound
from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Run
from hasched.scheduler.batch import corrections
from hasched.scheduler.batch.pipelines import current_spec
from hasched.scheduler.batch.runs import latest_run, outcome_of
from hasched.scheduler.commands import admission as dependents
from hasched.scheduler.commands.outcome import Outcome, VersionMismatch
from hasched.scheduler.context import Context
from hasched.scheduler.jobs.jobs import Jobs
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.model import requests
from hasched.scheduler.model.state import key_of
from hasched.scheduler.services import rollouts
from hasched.scheduler.tasks.volumes import Volumes
from hasched.spec.dependencies import find_cycle
from hasched.spec.job import Job as Spec
from hasched.spec.job import parse_job
from hasched.spec.privileges import exposed_secrets, root_access


class JobCommands:
    def __init__(self, context: Context, jobs: Jobs, tasks: JobTasks, volumes: Volumes) -> None:
        self._context = context
        self._state = context.state
        self._jobs = jobs
        self._tasks = tasks
        self._volumes = volumes

    def carry_out(self, command: requests.JobCommand) -> Outcome:
        match command:
            case requests.Apply():
                return self._apply(command)
            case requests.Scale(name, instances):
                return self._scale(self._service(name, "scaled"), instances)
            case requests.Stop(name, run):
                return self._stop(self._editable(name), run)
            case requests.Start(name):
                return self._start(self._editable(name))
            case requests.Restart(name):
                job = self._service(name, "restarted")
                rollouts.restart(self._context, job)
                return HTTPStatus.OK, self._store(job, "job restarting")
            case requests.Promote(name):
                return self._promote(self._service(name, "promoted"))
            case requests.RollBack(name, to):
                return self._roll_back(self._editable(name), to)
            case requests.Trigger(name, at):
                job = self._editable(name)
                started = self._start_run(job, at, self._repeated_by_trigger(job, at))
                self._store(job, "run triggered")
                return HTTPStatus.CREATED, views.run_status(self._state, started)
            case requests.Delete(name, purge, force):
                return self._delete(name, purge, force)
        assert_never(command)

    def _apply(self, command: requests.Apply) -> Outcome:
        spec, name = command.spec, command.job
        old = self._state.jobs.get(name)
        if command.if_version is not None and (not old or old.version != command.if_version):
            found = f"is at version {old.version}" if old else "does not exist"
            raise VersionMismatch(f"job {name!r} {found}; If-Match named {command.if_version}")
        job = self._editable(name) if old else self._new_job(name, batch=spec.kind == "batch")
        if job.batch != (spec.kind == "batch"):
            raise Conflict(f"job {name!r} cannot change its kind; delete it first")
        text, current = (
            rollouts.spec_json(spec),
            self._state.versions.get(key_of(name, job.version)),
        )
        change: Literal["created", "updated", "unchanged"] = "updated" if old else "created"
        if current is None or current.spec_json != text:
            self._prepare_for(job, spec)
            rollouts.add_version(self._context, job, text)
            if not job.batch:
                rollouts.begin(self._context, job)
        elif job.instances == spec.instances:
            change = "unchanged"
        job.instances = spec.instances
        if not old and self._jobs.expiry.revive(job, rerun=command.rerun):
            change = "unchanged"
        elif job.batch and command.rerun:
            self._rerun(job)
        elif job.batch and old:
            self._correct(job, failing=change == "updated")
        elif job.batch and not (spec.schedule or spec.after):
            self._start_run(job)
        applied = documents.AppliedJob(**dict(self._store(job, f"job {change}")), change=change)
        return HTTPStatus.OK if old else HTTPStatus.CREATED, applied

    def _new_job(self, name: str, *, batch: bool) -> Job:
        if not self._jobs.expiry.has_room():
            raise Conflict(
                f"a cluster holds at most {self._context.limits.jobs:,} jobs, and none is a "
                "finished one-off job that could expire; delete some first"
            )
        return Job(name=name, batch=batch, created_at=self._context.now)

    def _prepare_for(self, job: Job, spec: Spec) -> None:
        """Checks a spec against the rest of the cluster, and closes the old one's accounts."""
        self._refuse_unsafe(spec)
        self._refuse_cycle(spec)
        self._refuse_other_volumes(spec)
        old = self._state.index.of_job(job.name).specs.get(job.version)
        before = old.schedule if isinstance(old, Spec) else None
        if before:
            self._jobs.start_due_runs(job)
        if (after := spec.schedule) and (
            not before or (before.cron, before.timezone) != (after.cron, after.timezone)
        ):
            job.scheduled_through = max(job.scheduled_through, self._context.now)

    def _refuse_unsafe(self, spec: Spec) -> None:
        if not self._context.prerequisites.allow_root and (cause := root_access(spec)):
            raise Conflict(
                f"job {spec.name!r}: {cause}, and tasks may have root only if the replicas run "
                "with --allow-root"
            )
        if cause := exposed_secrets(spec):
            raise Conflict(f"job {spec.name!r}: {cause}")

    def _refuse_cycle(self, spec: Spec) -> None:
        def edges(name: str) -> Iterable[str]:
            job = self._state.jobs.get(name)
            stored = self._state.index.jobs[name].specs[job.version] if job else None
            each = spec if name == spec.name else stored
            return [*each.after, *(n.job for n in each.needs)] if isinstance(each, Spec) else []

        if cycle := find_cycle(spec.name, edges):
            raise Conflict(f"these jobs would wait for each other: {' -> '.join(cycle)}")

    def _refuse_other_volumes(self, spec: Spec) -> None:
        volume_id = next(iter(self._state.index.volumes.of_job.of(spec.name)), None)
        if volume_id is None or not spec.volumes:
            return
        volume = self._state.volumes[volume_id]
        sizes = {disk.path: disk.size for disk in volume.disks}
        role = self._context.prerequisites.role_of(spec)
        if sizes != {disk.path: disk.size for disk in spec.volumes} or role != volume.role:
            kept = ", ".join(f"{path} ({size:g} MiB)" for path, size in sizes.items())
            raise Conflict(
                f"job {spec.name!r} has the volumes {kept} in the role {volume.role!r}, which "
                f"cannot change; `hasched delete --purge {spec.name}` destroys them and their data"
            )

    def _scale(self, job: Job, instances: int) -> Outcome:
        spec = current_spec(self._state, job.name)
        if spec and spec.data_per_rank and instances > len(spec.data_per_rank):
            raise Conflict(
                f"job {job.name!r} has `data_per_rank` for {len(spec.data_per_rank):,} ranks, so "
                f"it cannot have {instances:,}; add items to its file, and apply that"
            )
        job.instances = instances
        return HTTPStatus.OK, self._store(job, "job scaled")

    def _stop(self, job: Job, run: int | None) -> Outcome:
        if run is None:
            self._jobs.start_due_runs(job)
            job.stopped = True
            self._jobs.runs.stop_all(job.name, records.JOB_STOPPED)
        else:
            self._jobs.runs.stop(views.find_run(self._state, job.name, run), records.RUN_STOPPED)
            self._jobs.reconsider(job.name)
        return HTTPStatus.OK, self._store(job, "job stopped")

    def _start(self, job: Job) -> Outcome:
        if job.stopped:
            self._jobs.start_due_runs(job)  # what came due while it was stopped is skipped
            job.stopped = False
            if job.rollout.progress_at:
                job.rollout.progress_at = self._context.now
        if self._jobs.runs.release_all(job.name):
            self._jobs.reconsider(job.name)
        return HTTPStatus.OK, self._store(job, "job started")

    def _promote(self, job: Job) -> Outcome:
        if not job.rollout.canary:
            raise Conflict(f"job {job.name!r} has no canaries waiting to be promoted")
        job.rollout.canary, job.rollout.overdue = False, False
        job.rollout.progress_at = self._context.now
        return HTTPStatus.OK, self._store(job, "canaries promoted")

    def _roll_back(self, job: Job, to: int | None) -> Outcome:
        index = self._state.index.jobs[job.name]
        kept = ", ".join(map(str, sorted(index.specs)))
        if not (to := to or rollouts.way_back(self._state, job)):
            cause = "has no earlier version that is known to work"
            if job.rollout.undoes:
                cause = f"has been rolled back to version {job.rollout.restores} already"
            raise Conflict(f"job {job.name!r} {cause}; `--to` names a version (kept: {kept})")
        if to == job.version:
            raise Conflict(f"job {job.name!r} is at version {to} already")
        if not isinstance(spec := index.specs.get(to), Spec):
            raise NotFound(f"job {job.name!r} has no usable version {to} (kept: {kept})")
        try:
            parse_job(spec.normal_form())
        except InvalidJob as error:
            problems = "; ".join(error.problems)
            raise Conflict(f"version {to} would be refused by `apply` now: {problems}") from None
        self._prepare_for(job, spec)
        rollouts.roll_back(self._context, job, to, automatic=False)
        if job.batch:
            self._correct(job, failing=True)
        return HTTPStatus.OK, self._store(job, "job rolled back")

    def _correct(self, job: Job, *, failing: bool) -> None:
        for run in corrections.stuck_runs(self._context, job, failing=failing):
            corrections.move(self._context, job, run)
            self._jobs.reconsider(job.name)

    def _rerun(self, job: Job) -> None:
        """It takes the place of a latest run that is stuck, or the work would be done twice."""
        latest = latest_run(self._state.index.jobs[job.name])
        stuck = corrections.stuck_runs(self._context, job, failing=False)
        if latest in stuck and latest and corrections.is_unstarted(latest):
            self._jobs.runs.stop(latest, records.SUPERSEDED)
        self._correct(job, failing=False)
        self._start_run(job, repeats=latest)

    def _repeated_by_trigger(self, job: Job, at: float | None) -> Run | None:
        """The latest run for that time. With no time, the latest run, if it went badly."""
        index = self._state.index.jobs[job.name]
        if at is not None:
            numbers = [number for number, run in index.runs.items() if run.scheduled_at == at]
            return index.runs[max(numbers)] if numbers else None
        run = latest_run(index)
        is_over = run and (run.ended_at or run.stop_reason)
        return run if run and is_over and not outcome_of(run).succeeded else None

    def _start_run(self, job: Job, at: float | None = None, repeats: Run | None = None) -> Run:
        if not job.batch:
            raise Conflict(f"{job.name!r} is a service, and only a batch job has runs")
        if at is not None and at > self._context.now:
            raise Conflict("a run can be triggered only for a time that has passed")
        if job.stopped:
            raise Conflict(f"job {job.name!r} is stopped; `hasched start {job.name}` allows runs")
        if self._state.cluster.tearing_down:
            raise Conflict("the framework has been told to tear down, so no run can start")
        if self._jobs.runs.obstacle(job):
            limit = self._context.limits.open_runs_per_job
            raise Conflict(f"job {job.name!r} has {limit} unfinished runs, which is the limit")
        if repeats is None:
            return self._jobs.runs.start(job, at or 0)
        # A chain's head is the origin of its own runs, so all that follows it runs afresh.
        origin = repeats.origin if self._state.spec_of(job).after else None
        return self._jobs.runs.start(job, repeats.scheduled_at, origin, causes=repeats.causes)

    def _delete(self, name: str, purge: bool, force: bool) -> Outcome:
        if not force and (job := self._state.jobs.get(name)):
            dependents.refuse_deletion(self._state, job)
        if has_expired := name in self._state.expired_jobs:
            self._state.expired_jobs.delete(name)
        volume_ids = list(self._state.index.volumes.of_job.of(name)) if purge else []
        for volume_id in volume_ids:
            self._volumes.purge(self._state.volumes[volume_id], "job_deleted")
        if (volume_ids or has_expired) and name not in self._state.jobs:
            return HTTPStatus.ACCEPTED, views.job_of_volumes(self._context, name)
        job = edit(views.find_job(self._state, name))
        job.deleting = True
        self._jobs.runs.stop_all(name, records.JOB_DELETED)
        return HTTPStatus.ACCEPTED, self._store(job, "deleting job")

    def _service(self, name: str, participle: str) -> Job:
        if (job := self._editable(name)).batch:
            raise Conflict(f"{name!r} is a batch job, and only a service can be {participle}")
        return job

    def _editable(self, name: str) -> Job:
        job = views.find_job(self._state, name)
        if job.deleting:
            raise Conflict(f"job {name!r} is being deleted; that ends when its tasks have stopped")
        return edit(job)

    def _store(self, job: Job, what: str) -> documents.JobStatus:
        changed = job != self._state.jobs.get(job.name)
        if changed:
            job.updated_at = self._context.now
            self._state.jobs.put(job.name, job)
            self._context.note(what, job=job.name, version=job.version, reason="requested")
        # Any request gives a job that was set aside another chance.
        if self._context.faults.pop(job.name, None):
            self._tasks.renew(list(self._state.index.jobs[job.name].live))
            changed = True
        if changed:
            self._jobs.reconsider(job.name)
        return views.job_status(self._context, job)
