"""The documents for tasks and their messages."""

import base64
from typing import Literal, cast

from hasched import documents
from hasched.ha.tasks.lifecycle import reason_name
from hasched.proto.records_pb2 import Attempt, Message
from hasched.scheduler.model.lifecycle import is_ready, shown_state
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_groups import (
    last_end,
    latest_members,
    pending_step,
    sidecars_down,
)
from hasched.scheduler.tasks.executor_messages import is_pending
from hasched.spec.names import namespace_of, short_name
from hasched.views.visibility import MayRead, if_visible, no_other
from hasched.views.words import moment, moment_if_any

_HEALTHY = {Attempt.PASSING: True, Attempt.FAILING: False}


def task_status(attempt: Attempt, may_read: MayRead = no_other) -> documents.TaskStatus:
    members = latest_members(attempt).values()
    return documents.TaskStatus(
        id=attempt.id,
        job=short_name(attempt.job),
        namespace=namespace_of(attempt.job),
        run=attempt.run or None,
        rank=attempt.rank,
        attempt=attempt.number,
        version=attempt.version,
        state=cast(documents.TaskState, shown_state(attempt)),
        host=attempt.host,
        agent_id=attempt.agent_id,
        ports={port.name: port.number for port in attempt.ports},
        address=attempt.address or None,
        address_ports={port.name: port.inside for port in attempt.ports if port.inside},
        reason=reason_name(attempt.reason),
        stop_reason=reason_name(attempt.stop_reason),
        message=attempt.message or None,
        exit_code=attempt.exit_code if attempt.HasField("exit_code") else None,
        launched_at=moment(attempt.launched_at),
        started_at=moment_if_any(attempt.started_at),
        ended_at=moment_if_any(attempt.ended_at),
        healthy=_HEALTHY.get(attempt.health),
        ready=is_ready(attempt),
        ready_problem=ready_problem(attempt),
        executor_id=attempt.executor_id or None,
        volume_id=attempt.volume_id or None,
        init=[_member(attempt, each) for each in members if each.init_step],
        sidecars=[_member(attempt, each) for each in members if not each.init_step],
        preemptible=attempt.preemptible,
        preempted_by=if_visible(attempt.preempted_by, attempt.job, may_read),
    )


def ready_problem(attempt: Attempt) -> str | None:
    if (
        attempt.readiness in (Attempt.AWAITED, Attempt.FAILING)
        and shown_state(attempt) == "running"
    ):
        return attempt.readiness_problem or "no result"
    return None


def _member(attempt: Attempt, member: Attempt) -> documents.MemberStatus:
    ended, is_down = last_end(attempt, member.member), member in sidecars_down(attempt)
    return documents.MemberStatus(
        **dict(_run(attempt, member)),
        name=member.member,
        restarts=max(0, member.number - 1),
        restart_at=moment(member.restart_at or member.ended_at) if is_down else None,
        last_failure=_run(attempt, ended) if ended and ended.restart_at else None,
    )


def _run(attempt: Attempt, member: Attempt) -> documents.MemberRun:
    state, step = shown_state(member), pending_step(attempt)
    is_held_back = step is not None and step.id != member.id and state == "running"
    return documents.MemberRun(
        id=member.id,
        state=cast(documents.TaskState, "launching" if is_held_back else state),
        healthy=_HEALTHY.get(member.health),
        reason=reason_name(member.reason),
        message=member.message or None,
        exit_code=member.exit_code if member.HasField("exit_code") else None,
        started_at=None if is_held_back else moment_if_any(member.started_at),
        ended_at=moment_if_any(member.ended_at),
    )


def message(state: Records, record: Message) -> documents.Message:
    shown: Literal["pending", "delivered", "unconfirmed"]
    if not record.to_executor or 0 < record.sequence <= state.attempts[record.task_id].delivered:
        shown = "delivered"
    else:
        shown = "pending" if is_pending(state, record) else "unconfirmed"
    return documents.Message(
        id=record.number,
        task=record.task_id,
        direction="to_executor" if record.to_executor else "from_executor",
        state=shown,
        reliable=bool(record.sequence),
        text=as_text(record.data),
        data_base64=base64.b64encode(record.data).decode(),
        stored_at=moment(record.stored_at),
    )


def as_text(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None
