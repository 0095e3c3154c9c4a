"""Carries out users' requests. Each only changes a goal; the reviews do the rest.

A request's answer is stored under its key in the same commit as its effect. A repeat therefore
gets the first answer, from any leader, and every answer has passed the fence.
"""

import json
import traceback
from http import HTTPStatus
from typing import Literal, assert_never

from pydantic import BaseModel

from hasched import documents
from hasched.core import requests, views
from hasched.core.attempts import Attempts
from hasched.core.context import Context
from hasched.core.jobs import Jobs
from hasched.core.lifecycle import LOST, OVER, UNREACHABLE, shown_state
from hasched.core.pursuit import Pursuit
from hasched.core.requests import Answer, Request
from hasched.core.state import key_of
from hasched.core.table import edit
from hasched.errors import Conflict, NotFound
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Reason, Receipt, Run, Version

Outcome = tuple[HTTPStatus, BaseModel]


class _VersionMismatch(Conflict):
    pass


class Commands:
    def __init__(self, context: Context, attempts: Attempts, jobs: Jobs, pursuit: Pursuit) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._jobs = jobs
        self._pursuit = pursuit

    def answer(self, request: Request) -> Answer:
        if receipt := self._state.receipts.get(request.key):
            if receipt.fingerprint == request.fingerprint:
                return Answer(receipt.status, receipt.body)
            detail = "this Idempotency-Key has been used for another request"
            return _encode(_problem(HTTPStatus.UNPROCESSABLE_ENTITY, detail))
        answer = _encode(self._try(request.command))
        receipt = Receipt(fingerprint=request.fingerprint, status=answer.status, body=answer.body)
        self._state.receipts.put(request.key, receipt)
        return answer

    def _try(self, command: requests.Command) -> Outcome:
        savepoint = self._state.savepoint()
        try:
            return self._carry_out(command)
        except NotFound as error:
            outcome = _problem(HTTPStatus.NOT_FOUND, str(error))
        except _VersionMismatch as error:
            outcome = _problem(HTTPStatus.PRECONDITION_FAILED, str(error))
        except Conflict as error:
            outcome = _problem(HTTPStatus.CONFLICT, str(error))
        except Exception as error:
            self._context.note("request failed", alarming=True, trace=traceback.format_exc())
            detail = f"nothing was changed, because of {type(error).__name__}: {error}"
            outcome = _problem(HTTPStatus.INTERNAL_SERVER_ERROR, detail)
        self._state.roll_back(savepoint)
        return outcome

    def _carry_out(self, command: requests.Command) -> Outcome:
        match command:
            case requests.Apply():
                return self._apply(command)
            case requests.Scale(name, instances):
                return self._scale(self._editable(name), instances)
            case requests.Stop(name, run):
                return self._stop(self._editable(name), run)
            case requests.Start(name):
                job = self._editable(name)
                job.stopped = False
                return HTTPStatus.OK, self._store(job, "job started")
            case requests.Trigger(name):
                job = self._editable(name)
                run_record = self._open_run(job)
                self._store(job, "run triggered")
                return HTTPStatus.CREATED, views.run_status(self._state, run_record)
            case requests.Delete(name):
                job = edit(views.find_job(self._state, name))
                job.deleting = True
                self._stop_runs(job, records.JOB_DELETED)
                return HTTPStatus.ACCEPTED, self._store(job, "deleting job")
            case requests.KillTask(task_id):
                return self._kill(task_id)
            case requests.AbandonTask(task_id):
                return self._abandon(task_id)
            case requests.SetPaused(paused):
                return self._set_paused(paused)
            case requests.ResetFramework(framework_id):
                return self._reset_framework(framework_id)
            case requests.HandOver():
                return self._hand_over(command)
        assert_never(command)

    def _apply(self, command: requests.Apply) -> Outcome:
        spec, name = command.spec, command.job
        old = self._state.jobs.get(name)
        if command.if_version is not None and (not old or old.version != command.if_version):
            found = f"is at version {old.version}" if old else "does not exist"
            raise _VersionMismatch(f"job {name!r} {found}; If-Match named {command.if_version}")
        job = self._editable(name) if old else self._new_job(name, batch=spec.kind == "batch")
        if job.batch != (spec.kind == "batch"):
            raise Conflict(f"job {name!r} cannot change its kind; delete it first")
        text = json.dumps(spec.normal_form(), separators=(",", ":"), ensure_ascii=False)
        current = self._state.versions.get(key_of(name, job.version))
        if current is None or current.spec_json != text:
            job.version += 1
            version = Version(job=name, number=job.version, spec_json=text)
            self._state.versions.put(key_of(name, job.version), version)
        job.instances = spec.instances
        change: Literal["created", "updated", "unchanged"]
        change = "created" if not old else "unchanged" if job == old else "updated"
        if job.batch and (not old or command.rerun):
            self._open_run(job)
        applied = documents.AppliedJob(**dict(self._store(job, f"job {change}")), change=change)
        return HTTPStatus.OK if old else HTTPStatus.CREATED, applied

    def _new_job(self, name: str, *, batch: bool) -> Job:
        if len(self._state.jobs) >= (limit := self._context.limits.jobs):
            raise Conflict(f"a cluster holds at most {limit:,} jobs; delete some first")
        return Job(name=name, batch=batch, created_at=self._context.now)

    def _scale(self, job: Job, instances: int) -> Outcome:
        if job.batch:
            raise Conflict(f"{job.name!r} is a batch job, and only a service can be scaled")
        job.instances = instances
        return HTTPStatus.OK, self._store(job, "job scaled")

    def _stop(self, job: Job, run: int | None) -> Outcome:
        if run is None:
            job.stopped = True
            self._stop_runs(job, records.JOB_STOPPED)
        else:
            self._stop_run(views.find_run(self._state, job.name, run), records.RUN_STOPPED)
            self._jobs.reconsider(job.name)
        return HTTPStatus.OK, self._store(job, "job stopped")

    def _open_run(self, job: Job) -> Run:
        if not job.batch:
            raise Conflict(f"{job.name!r} is a service, and only a batch job has runs")
        if job.stopped:
            raise Conflict(f"job {job.name!r} is stopped; `hasched start {job.name}` allows runs")
        limit = self._context.limits.open_runs_per_job
        if len(self._state.index.jobs[job.name].open_runs) >= limit:
            raise Conflict(f"job {job.name!r} has {limit} unfinished runs, which is the limit")
        job.runs += 1
        run = Run(
            job=job.name,
            number=job.runs,
            version=job.version,
            size=job.instances,
            started_at=self._context.now,
        )
        self._state.put_run(run)
        return run

    def _stop_runs(self, job: Job, reason: Reason.ValueType) -> None:
        index = self._state.index.jobs[job.name]
        for number in list(index.open_runs):
            self._stop_run(index.runs[number], reason)

    def _stop_run(self, run: Run, reason: Reason.ValueType) -> None:
        if not run.ended_at and not run.stop_reason:
            run = edit(run)
            run.stop_reason = reason
            self._state.put_run(run)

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
            self._context.note(what, job=job.name, version=job.version)
        # Any request gives a job that was set aside another chance.
        if self._context.faults.pop(job.name, None):
            self._pursuit.renew(list(self._state.index.jobs[job.name].live))
            changed = True
        if changed:
            self._jobs.reconsider(job.name)
        return views.job_status(self._context, job)

    def _kill(self, task_id: str) -> Outcome:
        self._attempts.stop(views.find_attempt(self._state, task_id), records.KILL_REQUESTED)
        return HTTPStatus.OK, views.task_status(self._state.attempts[task_id])

    def _abandon(self, task_id: str) -> Outcome:
        attempt = views.find_attempt(self._state, task_id)
        if attempt.state != UNREACHABLE:
            hint = "" if attempt.state in OVER else "; `hasched kill` stops it"
            state = shown_state(attempt)
            raise Conflict(f"only an unreachable task can be abandoned, and this is {state}{hint}")
        if attempt.reason == records.UNKNOWN_TO_MASTER:
            # The master may be wrong, and then nothing would ever report on the task again.
            attempt = edit(attempt)
            attempt.lingering = True
        self._attempts.end(attempt, LOST, records.ABANDONED)
        return HTTPStatus.OK, views.task_status(self._state.attempts[task_id])

    def _set_paused(self, paused: bool) -> Outcome:
        cluster = edit(self._state.cluster)
        if cluster.paused != paused:
            cluster.paused = paused
            self._state.put_cluster(cluster)
            self._context.note("paused" if paused else "resumed")
            self._jobs.reconsider_all()
            self._pursuit.renew(list(self._state.index.unsettled))
        return HTTPStatus.OK, documents.Mode(paused=paused, framework_id=self._context.framework_id)

    def _reset_framework(self, framework_id: str) -> Outcome:
        cluster = edit(self._state.cluster)
        if not cluster.halted:
            raise Conflict("Mesos has not removed the framework; a new ID would orphan its tasks")
        cluster.halted = False
        cluster.paused = True
        cluster.generation += 1
        cluster.framework_id = framework_id
        self._state.put_cluster(cluster)
        self._context.note("framework reset", alarming=True, framework_id=framework_id)
        self._jobs.reconsider_all()
        return HTTPStatus.OK, documents.Mode(paused=True, framework_id=framework_id)

    def _hand_over(self, command: requests.HandOver) -> Outcome:
        if command.to not in (None, command.leader, *command.standbys):
            known = ", ".join(command.standbys) or "none"
            raise NotFound(f"there is no standby named {command.to!r} (standbys: {known})")
        if command.to is None and not command.standbys:
            raise Conflict("there is no standby to hand over to")
        name = command.leader
        return HTTPStatus.OK, documents.Handover(
            previous=name, leader=name, epoch=self._context.epoch
        )


def _problem(status: HTTPStatus, detail: str) -> Outcome:
    return status, documents.Problem(title=status.phrase, status=status, detail=detail)


def _encode(outcome: Outcome) -> Answer:
    return Answer(outcome[0], outcome[1].model_dump_json().encode())
