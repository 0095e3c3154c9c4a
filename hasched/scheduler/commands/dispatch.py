"""Carries out each request once, and stores its answer under its key in the same commit.

A repeat therefore gets the first answer, from any leader, and every answer has passed the fence.
A key is never deleted before its time is up. Memory stays bounded because new keys are refused
while too many are stored. A namespace is refused once it holds as much as is still free, so it
can take at most half of what the others leave.
"""

import traceback
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hasched.errors import Conflict, Denied, InvalidInput, NotFound
from hasched.ha.transaction import Note
from hasched.imports.marathon.field_types import Refused
from hasched.proto.records_pb2 import Receipt
from hasched.scheduler.commands import (
    app_commands,
    app_task_commands,
    backfill_commands,
    cluster_commands,
    job_commands,
    namespace_commands,
    run_commands,
    secret_commands,
    stray_commands,
    task_commands,
    webhook_commands,
)
from hasched.scheduler.jobs import jobs
from hasched.scheduler.jobs.expiry import Expiry
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.model import requests
from hasched.scheduler.model.requests import Answer, KeyReused, Request, Result, TryLater
from hasched.scheduler.model.tables import is_automatic, receipt_key
from hasched.scheduler.tasks.executor_messages import ExecutorMessages
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.units import format_duration


class Wording(Protocol):
    """How one API words results. The scheduler stores its answers, and does not read them."""

    def answer(self, view: View, command: requests.Command, result: Result) -> Answer: ...

    def refusal(self, error: Exception) -> Answer: ...

    def shorten(self, answer: Answer) -> Answer:
        """The form to store, without what is large and can be found elsewhere."""

    def restore(self, view: View, command: requests.Command, stored: Answer) -> Answer:
        """Puts back what `shorten` left out."""


class Submission(NamedTuple):
    request: Request
    wording: Wording


@dataclass(frozen=True)
class Commands:
    txn: Transaction
    tasks: JobTasks
    messages: ExecutorMessages
    expiry: Expiry

    def answer(self, request: Request, wording: Wording) -> Answer:
        txn, command, receipts = self.txn, request.command, self.txn.state.receipts
        key = receipt_key(request.key, request.confined_to)
        if receipt := receipts.get(key):
            if receipt.fingerprint == request.fingerprint:
                return wording.restore(txn.view, command, Answer(receipt.status, receipt.body))
            return wording.refusal(
                KeyReused("this Idempotency-Key has been used for another request")
            )
        if refusal := self._make_room_for_receipt(is_automatic(key), request.confined_to):
            return wording.refusal(refusal)
        answer, error = self._try(request, wording)
        if request.by:
            action, subject = requests.action_of(command), requests.subject_of(command)
            details = {"by": request.by, "action": action, **subject, "status": answer.status}
            txn.effects.notes.append(Note("request", details))
        if not isinstance(error, TryLater):
            status, body = wording.shorten(answer)
            receipt = Receipt(fingerprint=request.fingerprint, status=status, body=body)
            receipt.stored_at = txn.now
            receipts.put(key, receipt)
            self._trim_receipts(is_automatic(key))
        return answer

    def carry_out(self, command: requests.Command, by: str = "") -> Result:
        """Raises a refusal, such as Conflict, after which the caller undoes its changes."""
        txn = self.txn
        if isinstance(command, requests.TaskCommand):
            return task_commands.carry_out(txn, self.tasks, self.messages, command)
        if isinstance(command, requests.StrayCommand):
            return stray_commands.carry_out(txn, self.tasks.tracker.reconciliation, command)
        if isinstance(command, requests.ClusterCommand):
            return cluster_commands.carry_out(txn, self.tasks, command)
        if isinstance(command, requests.NamespaceCommand):
            return namespace_commands.carry_out(txn, command)
        if isinstance(command, requests.WebhookCommand):
            return webhook_commands.carry_out(txn, command, by)
        if isinstance(command, requests.SecretCommand):
            return secret_commands.carry_out(txn, command, by, self.carry_out)
        if isinstance(command, requests.Deploy):
            return app_commands.carry_out(txn, command, lambda each: self.carry_out(each, by))
        if isinstance(command, requests.AppTaskCommand):
            return app_task_commands.carry_out(
                txn, self.tasks, command, lambda each: self.carry_out(each, by)
            )
        result: Result
        if isinstance(command, requests.RunCommand):
            result = run_commands.carry_out(txn, self.tasks, command)
        elif isinstance(command, requests.BackfillCommand):
            result = backfill_commands.carry_out(txn, command)
        else:
            result = job_commands.carry_out(txn, self.expiry, command, by)
        # Any request gives a job that was set aside another chance.
        if txn.faults.pop(command.job, None):
            self.tasks.review_afresh(txn.state.index.of_job(command.job).live)
            jobs.goal_changed(txn, command.job)
        return result

    def _try(self, request: Request, wording: Wording) -> tuple[Answer, Exception | None]:
        txn, command = self.txn, request.command
        before, first_change = txn.savepoint(), len(txn.state.changes)
        try:
            self._keep_from_strays(request)
            result = self.carry_out(command, request.by)
            answer = wording.answer(txn.view, command, result)
        except Exception as error:
            is_refusal = isinstance(error, NotFound | Conflict | Denied | TryLater | Refused)
            if not is_refusal and type(error) is not InvalidInput:
                txn.note("request failed", alarming=True, trace=traceback.format_exc())
            txn.roll_back(before)
            return wording.refusal(error), error
        if request.by:
            changes = range(first_change, len(txn.state.changes))
            txn.effects.attributed.append((request, changes))
        return answer, None

    def _keep_from_strays(self, request: Request) -> None:
        """A stray has no record to say whose it is, and only this step knows what is one."""
        command, strays = request.command, self.txn.state.strays
        if (
            request.confined_to
            and isinstance(command, requests.TaskCommand)
            and command.task_id in strays
        ):
            raise Denied("this task is a stray, and acting on one needs the scope `admin`")

    def _make_room_for_receipt(self, automatic: bool, namespace: str | None) -> TryLater | None:
        """Deletes expired receipts. Returns the refusal if there is still no room."""
        self._trim_receipts(automatic)
        receipts = self.txn.state.receipts
        free = self.txn.view.limits.max_receipt_bytes - receipts.size_bytes[automatic]
        if receipts.bytes_of.get((automatic, namespace or ""), 0) < free:
            return None
        kept = format_duration(self._retention_s(automatic))
        advice = "try again soon" if automatic else "try again later, or without a key of your own"
        return TryLater(
            f"each Idempotency-Key is kept for {kept}, and there is no room for more; {advice}"
        )

    def _trim_receipts(self, automatic: bool) -> None:
        """The latest keys stay even when their time is up, as long as there is room."""
        receipts, limits = self.txn.state.receipts, self.txn.view.limits
        keys, until = receipts.sizes[automatic], self.txn.now - self._retention_s(automatic)
        for _ in range(limits.evictions_per_step):
            has_room = receipts.size_bytes[automatic] <= limits.receipt_bytes
            if has_room and len(keys) <= limits.receipts:
                return
            if receipts[oldest := next(iter(keys))].stored_at > until:
                return
            receipts.delete(oldest)

    def _retention_s(self, automatic: bool) -> float:
        limits = self.txn.view.limits
        return limits.auto_key_retention_s if automatic else limits.key_retention_s
