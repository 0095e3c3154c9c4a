"""Gives strays a record: as the task of their rank, or as one that must die.

Adopting never leads to a kill. A stray that its job would not keep is refused, with the way out.
"""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import TypeVar

from hasched import documents
from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import LAUNCHING, RUNNING, UNREACHABLE
from hasched.ha.tasks.reconciliation import Reconciliation
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Attribute, Executor, Job, Rank, Run, Volume
from hasched.scheduler.commands.outcome import Outcome
from hasched.scheduler.context import Context
from hasched.scheduler.jobs.jobs import Jobs
from hasched.scheduler.model import requests
from hasched.scheduler.model.job_index import Edition
from hasched.scheduler.model.requests import ListedTask
from hasched.scheduler.model.state import key_of
from hasched.scheduler.model.task_ids import Place, place_of
from hasched.scheduler.placement.fitting import Fit, sharing_key
from hasched.scheduler.tasks.attempts import Attempts
from hasched.spec.job import Job as Spec

T = TypeVar("T")


class StrayCommands:
    def __init__(
        self, context: Context, attempts: Attempts, jobs: Jobs, reconciliation: Reconciliation
    ) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._jobs = jobs
        self._reconciliation = reconciliation

    def carry_out(self, command: requests.StrayCommand) -> Outcome:
        if isinstance(command, requests.KillStrays):
            return HTTPStatus.OK, self._each(command.hosts, self._kill)
        result = self._each(command.listed_tasks, self._adopt)
        adopted = (self._state.attempts[task_id] for task_id in result.done)
        result.held = sorted({attempt.job for attempt in adopted if attempt.run})
        return HTTPStatus.OK, result

    def _each(self, asked: Mapping[str, T], act: Callable[[str, T], None]) -> documents.StrayResult:
        context = self._context
        result = documents.StrayResult(done=[], refused={})
        for task_id, known in asked.items():
            before = context.savepoint()
            try:
                if self._state.attempts.get(task_id):
                    raise Conflict("it has a record, so it is no stray")
                if task_id not in context.strays:
                    raise Conflict("Mesos has not reported it as running")
                act(task_id, known)
                result.done.append(task_id)
            except Conflict as refusal:
                context.roll_back(before)
                result.refused[task_id] = str(refusal)
        return result

    def _kill(self, task_id: str, host: str) -> None:
        self._attempts.kill_stray(task_id, records.KILL_REQUESTED, host)

    def _adopt(self, task_id: str, seen: ListedTask | None) -> None:
        if self._state.strays[task_id].unreachable_at:
            raise Conflict(f"it is unreachable; if it is dead, `hasched abandon {task_id}`")
        if seen is None:
            raise Conflict("the master does not list it among the tasks that run")
        if (place := place_of(task_id)) is None or not seen.launch_digest:
            raise Conflict("hasched did not launch it")
        job = self._job_of(place)
        version = self._version_of(job, place, seen)
        spec = self._state.index.jobs[job.name].spec(version)
        rank = self._batch_rank(job, place, version) if job.batch else self._rank(place)
        attempt = self._attempts.record_stray(self._state.strays[task_id], seen.host)
        attempt.number, attempt.version, attempt.restarts = rank.attempts + 1, version, job.restarts
        attempt.needs_digest, attempt.agent_url = seen.needs_digest, seen.agent_url
        attempt.state = RUNNING if seen.is_running else LAUNCHING
        attempt.started_at = self._context.now if seen.is_running else 0
        attempt.health = Attempt.AWAITED if spec.health else Attempt.UNCHECKED
        attempt.ports.extend(Attempt.Port(name=n, number=p) for n, p in seen.ports.items())
        fit = Fit(self._context, job.name, spec)
        values = {**seen.attributes, "hostname": seen.host}
        attempt.attributes.extend(Attribute(name=n, value=values.get(n, "")) for n in fit.counted)
        if spec.volumes:
            self._adopt_volume(attempt, spec, fit, seen.volume_id)
        if spec.executor:
            self._adopt_executor(attempt, spec, seen.executor_id)
        self._take_over(edit(rank), attempt)
        self._reconciliation.ask(attempt.id, attempt.agent_id)  # for its health

    def _job_of(self, place: Place) -> Job:
        name, job = place.job, self._state.jobs.get(place.job)
        if job is None:
            raise Conflict(f"there is no job {name!r}; `hasched pause`, and apply its file first")
        if job.deleting or self._state.cluster.tearing_down:
            raise Conflict(f"the tasks of {name!r} are being stopped for good")
        if job.batch != bool(place.run):
            raise Conflict(f"it belongs to an earlier job {name!r}, which was of another kind")
        if job.stopped:
            raise Conflict(f"job {name!r} is stopped; `hasched start {name}` first")
        if not job.batch and place.rank >= job.instances:
            raise Conflict(f"job {name!r} has no such rank; `hasched scale` it up first")
        return job

    def _version_of(self, job: Job, place: Place, seen: ListedTask) -> int:
        specs = self._state.index.jobs[job.name].specs
        alike = [
            number
            for number, spec in specs.items()
            if isinstance(spec, Spec) and spec.launch_digest == seen.launch_digest
        ]
        if not alike:
            raise Conflict(
                f"it runs a version of {job.name!r} that the store lacks; apply that file first"
            )
        run = self._state.runs.get(key_of(job.name, place.run))
        if run and run.version not in alike:
            raise Conflict(f"the stored run {run.number} of {job.name!r} runs something else")
        return run.version if run else max(alike)

    def _rank(self, place: Place) -> Rank:
        return self._state.rank(*place) or Rank(job=place.job, run=place.run, index=place.rank)

    def _batch_rank(self, job: Job, place: Place, version: int) -> Rank:
        """The run is held, since others of its ranks may have run and left no trace."""
        run = self._state.runs.get(key_of(job.name, place.run))
        run = edit(run) if run else self._lost_run(job, place.run, version)
        name = f"run {run.number} of {job.name!r}"
        if run.ended_at or run.stop_reason:
            raise Conflict(f"{name} has ended, or been stopped")
        if place.rank >= run.size:
            raise Conflict(f"{name} has no such rank")
        if self._state.rank(*place) is None:
            if place.rank < run.opened or place.rank in run.adopted:
                raise Conflict(f"its rank in {name} has a result already")
            run.adopted.append(place.rank)
        if not run.held:
            self._jobs.reconsider(job.name)
        run.held = run.launched = True
        self._state.put_run(run)
        return self._rank(place)

    def _lost_run(self, job: Job, number: int, version: int) -> Run:
        spec = self._state.index.jobs[job.name].spec(version)
        job = edit(job)
        job.runs = max(job.runs, number)
        self._state.jobs.put(job.name, job)
        return Run(
            job=job.name,
            number=number,
            version=version,
            size=spec.instances,
            started_at=self._context.now,
            origin=0 if spec.after else number,
            gang=bool(spec.gang),
        )

    def _adopt_volume(self, attempt: Attempt, spec: Spec, fit: Fit, volume_id: str) -> None:
        other = self._state.index.volumes.of_rank(attempt.job, attempt.rank)
        if not volume_id or other not in (None, volume_id):
            raise Conflict(f"its rank has other volumes; see `hasched volumes {attempt.job}`")
        attempt.volume_id = volume_id
        if known := self._state.volumes.get(volume_id):
            if known.purged_at:
                raise Conflict("its volumes are to be destroyed")
            volume = edit(known)
        else:
            role, now = self._context.prerequisites.role_of(spec), self._context.now
            volume = Volume(id=volume_id, job=attempt.job, rank=attempt.rank, requested_at=now)
            volume.agent_id, volume.host, volume.role = attempt.agent_id, attempt.host, role
            volume.attributes.extend(attempt.attributes)
            fit.describe_volume(volume)
        volume.seen = volume.ready = True
        self._state.volumes.put(volume.id, volume)

    def _adopt_executor(self, attempt: Attempt, spec: Spec, executor_id: str) -> None:
        attempt.executor_id, attempt.miscounted = executor_id, True
        if self._state.executors.get(executor_id) is None:
            executor = Executor(
                id=executor_id,
                job=attempt.job,
                agent_id=attempt.agent_id,
                role=self._context.prerequisites.role_of(spec),
                generation=attempt.generation,
                shared_by=sharing_key(attempt.job, spec, Edition.of(attempt)),
            )
            self._state.executors.put(executor_id, executor)

    def _take_over(self, rank: Rank, attempt: Attempt) -> None:
        """A holder that the master does not know had ended before this one was launched."""
        holder = self._state.attempts.get(rank.holder)
        if holder and holder.state != UNREACHABLE:
            raise Conflict(f"its rank has the live task {holder.id}; kill one of the two")
        rank.holder = attempt.id
        rank.attempts += 1
        self._state.put_rank(rank)
        if holder:
            self._attempts.stop(holder, records.REPLACED)
        self._attempts.put(attempt)
        self._context.note("stray adopted", task=attempt.id, reason="requested")
