"""Carries out users' requests. Each only changes a goal; the reviews do the rest.

A request's answer is stored under its key in the same commit as its effect. A repeat therefore
gets the first answer, from any leader, and every answer has passed the fence.
"""

import traceback
from http import HTTPStatus

from hasched import documents
from hasched.errors import Conflict, NotFound
from hasched.ha.transaction import Note
from hasched.scheduler.commands.cluster_commands import ClusterCommands
from hasched.scheduler.commands.job_commands import JobCommands
from hasched.scheduler.commands.outcome import Outcome, VersionMismatch
from hasched.scheduler.commands.stray_commands import StrayCommands
from hasched.scheduler.commands.task_commands import TaskCommands
from hasched.scheduler.context import Context
from hasched.scheduler.model import requests
from hasched.scheduler.model.effects import Write
from hasched.scheduler.model.requests import Answer, Request
from hasched.scheduler.receipts import Receipts
from hasched.scheduler.tasks.executor_messages import Backlogged

_STATUSES = {
    NotFound: HTTPStatus.NOT_FOUND,
    VersionMismatch: HTTPStatus.PRECONDITION_FAILED,
    Conflict: HTTPStatus.CONFLICT,
    Backlogged: HTTPStatus.TOO_MANY_REQUESTS,
}


class Commands:
    def __init__(
        self,
        context: Context,
        jobs: JobCommands,
        tasks: TaskCommands,
        strays: StrayCommands,
        cluster: ClusterCommands,
    ) -> None:
        self._context = context
        self._state = context.state
        self._receipts = Receipts(context)
        self._jobs = jobs
        self._tasks = tasks
        self._strays = strays
        self._cluster = cluster

    def answer(self, request: Request) -> Answer:
        if receipt := self._state.receipts.get(request.key):
            if receipt.fingerprint == request.fingerprint:
                return self._receipts.replay(request, receipt)
            detail = "this Idempotency-Key has been used for another request"
            return _encode(_problem(HTTPStatus.UNPROCESSABLE_ENTITY, detail))
        if refusal := self._receipts.refusal(request.key):
            return _encode(_problem(HTTPStatus.TOO_MANY_REQUESTS, refusal))
        answer = _encode(self._attribute(request))
        if answer.status != HTTPStatus.TOO_MANY_REQUESTS:  # which asks for the same request again
            self._receipts.store(request, answer)
        return answer

    def _attribute(self, request: Request) -> Outcome:
        context, command, start = self._context, request.command, len(self._state.changes)
        context.by = request.by
        status, _ = outcome = self._try(command)
        context.by = ""
        if request.by:
            action, subject = requests.action_of(command), requests.subject_of(command)
            details = {"by": request.by, "action": action, **subject, "status": int(status)}
            context.effects.notes.append(Note("request", details))
            if status < HTTPStatus.BAD_REQUEST:
                context.effects.writes.append(Write(request, start, len(self._state.changes)))
        return outcome

    def _try(self, command: requests.Command) -> Outcome:
        before = self._context.savepoint()
        try:
            if isinstance(command, requests.JobCommand):
                return self._jobs.carry_out(command)
            if isinstance(command, requests.TaskCommand):
                return self._tasks.carry_out(command)
            if isinstance(command, requests.StrayCommand):
                return self._strays.carry_out(command)
            return self._cluster.carry_out(command)
        except (NotFound, Conflict, Backlogged) as error:
            outcome = _problem(_STATUSES[type(error)], str(error))
        except Exception as error:
            self._context.note("request failed", alarming=True, trace=traceback.format_exc())
            detail = f"nothing was changed, because of {type(error).__name__}: {error}"
            outcome = _problem(HTTPStatus.INTERNAL_SERVER_ERROR, detail)
        self._context.roll_back(before)
        return outcome


def _problem(status: HTTPStatus, detail: str) -> Outcome:
    return status, documents.Problem(title=status.phrase, status=status, detail=detail)


def _encode(outcome: Outcome) -> Answer:
    return Answer(outcome[0], outcome[1].model_dump_json().encode())
