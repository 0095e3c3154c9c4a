"""Requests about single tasks."""

from http import HTTPStatus
from typing import assert_never

from hasched import views
from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import LOST, OVER, UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Stray
from hasched.scheduler.commands.outcome import Outcome
from hasched.scheduler.context import Context
from hasched.scheduler.model import requests
from hasched.scheduler.model.lifecycle import shown_state
from hasched.scheduler.tasks.attempts import Attempts
from hasched.scheduler.tasks.executor_messages import ExecutorMessages


class TaskCommands:
    def __init__(self, context: Context, attempts: Attempts, messages: ExecutorMessages) -> None:
        self._state = context.state
        self._attempts = attempts
        self._messages = messages

    def carry_out(self, command: requests.TaskCommand) -> Outcome:
        if stray := self._state.strays.get(command.task_id):
            self._on_stray(command, stray)
            return HTTPStatus.OK, views.task_status(self._state.attempts[stray.id])
        attempt = views.find_attempt(self._state, command.task_id)
        match command:
            case requests.KillTask():
                self._attempts.stop(attempt, records.KILL_REQUESTED)
            case requests.AbandonTask():
                self._abandon(attempt)
            case requests.Send():
                return self._send(attempt, command)
            case _:
                assert_never(command)
        return HTTPStatus.OK, views.task_status(self._state.attempts[attempt.id])

    def _on_stray(self, command: requests.TaskCommand, stray: Stray) -> None:
        if isinstance(command, requests.KillTask):
            self._attempts.kill_stray(stray.id, records.KILL_REQUESTED)
        elif isinstance(command, requests.AbandonTask) and stray.unreachable_at:
            self._attempts.end(self._attempts.record_stray(stray), LOST, records.ABANDONED)
        else:
            raise Conflict(
                "this task is a stray that can be reached; "
                "`hasched strays adopt` keeps it, and `hasched kill` stops it"
            )

    def _abandon(self, attempt: Attempt) -> None:
        if attempt.lingering and attempt.lingering_unreachable_at:
            self._attempts.write_off(attempt, records.ABANDONED)
            return
        if attempt.state != UNREACHABLE:
            hint = "" if attempt.state in OVER else "; `hasched kill` stops it"
            state = shown_state(attempt)
            raise Conflict(f"only an unreachable task can be abandoned, and this is {state}{hint}")
        if attempt.reason == records.UNKNOWN_TO_MASTER:
            # The master may be wrong, and then nothing would ever report on the task again.
            attempt = edit(attempt)
            attempt.lingering = True
        self._attempts.end(attempt, LOST, records.ABANDONED)

    def _send(self, attempt: Attempt, command: requests.Send) -> Outcome:
        if not attempt.executor_id:
            raise Conflict(f"only a custom executor takes messages, and {attempt.job!r} has none")
        if attempt.state in OVER:
            raise Conflict(f"the task has ended ({shown_state(attempt)}), so it takes no messages")
        if attempt.miscounted and not command.plain:
            raise Conflict(
                "the count of this task's messages was lost with the store, so its executor could "
                f"take a new one for a repeat; `hasched kill {attempt.id}` starts its rank afresh"
            )
        message = self._messages.send(attempt, command.data, plain=command.plain)
        return HTTPStatus.ACCEPTED, views.message(self._state, message)
