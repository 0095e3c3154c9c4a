"""The changes that can be made to the records of a task's init steps and sidecars."""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import LOST, OVER, RUNNING, UNREACHABLE, TaskState, is_live
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Reason
from hasched.scheduler.model.task_groups import last_end, member_id_for
from hasched.scheduler.tasks import attempts
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec
from hasched.spec.sections.task_group import Member, Sidecar


def add_launch(txn: Transaction, attempt: Attempt, member: Member) -> Attempt:
    """Adds a member's next launch to `attempt`, which the caller stores.

    Of the member's earlier launches, it keeps the one that ended last, for its log and for `why`.
    """
    view, name = txn.view, member.name
    if view.subscription is None:
        raise RuntimeError("an offer outlived its stream")
    last = edit(last_end(attempt, name) or Attempt())
    for position, each in reversed(list(enumerate(attempt.members))):
        if each.member == name and each.id != last.id:
            del attempt.members[position]
    record = _add(attempt, member_id_for(attempt.id, name, txn.new_serial()), name, member, txn.now)
    record.number, record.failures = last.number + 1, last.failures
    record.master_id, record.stream = view.subscription.master_id, view.subscription.stream
    record.epoch = view.epoch
    return record


def adopt(txn: Transaction, attempt: Attempt, task_id: str, name: str) -> None:
    """Records a member that Mesos reports and the store lacks, as after a restore."""
    attempt, spec = edit(attempt), spec_of(txn, attempt)
    earlier = [each for each in attempt.members if each.member == name]
    for each in filter(is_live, earlier):
        each.stop_reason = each.stop_reason or records.REPLACED
    member = next((each for each in spec.members if each.name == name), None) if spec else None
    record = _add(attempt, task_id, name, member, txn.now)
    record.number = 1 + max((each.number for each in earlier), default=0)
    record.adopted = record.may_have_started = True
    if stray := txn.state.strays.get(task_id):
        record.master_id, record.unreachable_at = stray.master_id, stray.unreachable_at
        txn.state.strays.delete(task_id)
    record.state, record.started_at = UNREACHABLE if record.unreachable_at else RUNNING, txn.now
    attempts.put(txn, attempt)


def record_missing(txn: Transaction, attempt: Attempt) -> None:
    """An adopted task's sidecar may have been down, so that there was no stray of it."""
    spec, known = spec_of(txn, attempt), {member.member for member in attempt.members}
    if missing := [each for each in spec.sidecars if each.name not in known] if spec else []:
        attempt = edit(attempt)
        for sidecar in missing:
            task_id = member_id_for(attempt.id, sidecar.name, txn.new_serial())
            record = _add(attempt, task_id, sidecar.name, sidecar, txn.now)
            record.state, record.reason, record.ended_at = LOST, records.UNKNOWN_TO_MASTER, txn.now
        attempts.put(txn, attempt)


def with_member(attempt: Attempt, member: Attempt) -> Attempt:
    attempt = edit(attempt)
    next(each for each in attempt.members if each.id == member.id).CopyFrom(member)
    return attempt


def stop(txn: Transaction, attempt: Attempt, reason: Reason.ValueType, *, only_steps: bool) -> None:
    changed = edit(attempt)
    for member in changed.members:
        if member.state not in OVER and (member.init_step or not only_steps):
            member.stop_reason = member.stop_reason or reason
    if changed != attempt:
        attempts.put(txn, changed)


def end(
    txn: Transaction, attempt: Attempt, member: Attempt, state: TaskState, reason: Reason.ValueType
) -> None:
    """A sidecar is not meant to end, so whatever ends it by itself is a failure."""
    member.state, member.reason, member.ended_at = state, reason, txn.now
    spec, is_failure = spec_of(txn, attempt), member.stop_reason in (0, records.UNHEALTHY)
    if spec and is_failure and not member.init_step and reason != records.NEVER_STARTED:
        if 0 < member.started_at <= txn.now - attempts.STABLE_AFTER_S:
            member.failures = 0
        member.restart_at = txn.now + spec.backoff.delay_after(member.failures)
        member.failures += 1
        txn.note("sidecar failed", task=attempt.id, sidecar=member.member, message=member.message)
    attempts.put(txn, with_member(attempt, member))


def spec_of(txn: Transaction, attempt: Attempt) -> Spec | None:
    return txn.state.index.of_job(attempt.job).readable(attempt.version)


def _add(attempt: Attempt, task_id: str, name: str, member: Member | None, now: float) -> Attempt:
    is_sidecar = isinstance(member, Sidecar)
    return attempt.members.add(
        id=task_id,
        member=name,
        init_step=member is not None and not is_sidecar,
        job=attempt.job,
        version=attempt.version,
        agent_id=attempt.agent_id,
        generation=attempt.generation,
        health=Attempt.AWAITED if isinstance(member, Sidecar) and member.health else None,
        launched_at=now,
    )
