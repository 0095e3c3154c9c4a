"""Commands about single tasks."""

from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import LOST, OVER, UNREACHABLE, unreachable_since
from hasched.ha.tasks.owner import TaskOwner, write_off
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Message, Stray
from hasched.scheduler.model import requests
from hasched.scheduler.model.lifecycle import shown_state
from hasched.scheduler.model.lookup import find_attempt
from hasched.scheduler.tasks import attempts
from hasched.scheduler.tasks.executor_messages import ExecutorMessages
from hasched.scheduler.tasks.strays import kill_stray, to_attempt
from hasched.scheduler.transaction import Transaction


def carry_out(
    txn: Transaction, owner: TaskOwner, messages: ExecutorMessages, command: requests.TaskCommand
) -> Attempt | Message:
    state, task_id = txn.state, command.task_id
    if stray := state.strays.get(task_id):
        _on_stray(txn, command, stray)
    elif isinstance(command, requests.KillTask):
        attempts.stop(txn, find_attempt(state, task_id), records.KILL_REQUESTED)
    elif isinstance(command, requests.AbandonTask):
        abandon(txn, owner, find_attempt(state, task_id))
    else:
        return _send(messages, find_attempt(state, task_id), command)
    return state.attempts[task_id]


def _on_stray(txn: Transaction, command: requests.TaskCommand, stray: Stray) -> None:
    if isinstance(command, requests.KillTask):
        kill_stray(txn, stray, records.KILL_REQUESTED)
    elif isinstance(command, requests.AbandonTask) and stray.unreachable_at:
        attempts.end(txn, to_attempt(txn, stray), LOST, records.ABANDONED)
    else:
        raise Conflict(
            "this task is a stray that can be reached; "
            "`hasched strays adopt` keeps it, and `hasched kill` stops it"
        )


def abandon(txn: Transaction, owner: TaskOwner, attempt: Attempt) -> None:
    if not unreachable_since(attempt):
        hint = "" if attempt.state in OVER else "; `hasched kill` stops it"
        state = shown_state(attempt)
        raise Conflict(f"only an unreachable task can be abandoned, and this is {state}{hint}")
    if attempt.state == UNREACHABLE and attempt.reason == records.UNKNOWN_TO_MASTER:
        # The master may be wrong, and then nothing would ever report on the task again.
        attempt = edit(attempt)
        attempt.lingering = True
        attempts.end(txn, attempt, LOST, records.ABANDONED)
    else:
        write_off(owner, attempt, records.ABANDONED)


def _send(messages: ExecutorMessages, attempt: Attempt, command: requests.Send) -> Message:
    if not attempt.executor_id:
        raise Conflict(f"only a custom executor takes messages, and {attempt.job!r} has none")
    if attempt.state in OVER:
        raise Conflict(f"the task has ended ({shown_state(attempt)}), so it takes no messages")
    if attempt.miscounted and not command.plain:
        raise Conflict(
            "the count of this task's messages was lost with the store, so its executor could "
            f"take a new one for a repeat; `hasched kill {attempt.id}` starts its rank afresh"
        )
    return messages.send(attempt, command.data, plain=command.plain)
