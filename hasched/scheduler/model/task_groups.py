"""Reads the records of a task's init steps and sidecars, which are the members of its task group.

The attempt's own Mesos task runs the job's command. Each launch of a member is another Mesos task,
with a record in `Attempt.members`, in the order of their launches.
"""

import re
from collections.abc import Iterator

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import FAILED, LAUNCHING, RUNNING, SUCCEEDED, is_live
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Event

_MEMBER_ID = re.compile(r"(.+\.[^._]+-[0-9]+-[0-9]+)_([^.]+)_[^._]+")
# A step is in the main task's own Mesos group, so its failure would have ended that task too.
_FORGOTTEN = (records.UNKNOWN_TO_MASTER, records.NEVER_STARTED)
# The name of a task that only starts a group's executor. It ends by itself, and has no record.
STARTER = "-"


def member_id_for(attempt_id: str, name: str, serial: str) -> str:
    """It names the member's task and rank even when no record does."""
    return f"{attempt_id}_{name}_{serial}"


def split_member_id(task_id: str) -> tuple[str, str] | None:
    """The attempt's ID and the member's name. None for any other Mesos task."""
    match = _MEMBER_ID.fullmatch(task_id)
    return (match[1], match[2]) if match else None


def executor_of(attempt: Attempt) -> str:
    """The ID of its executor. One that is started for the task alone has the task's ID."""
    return attempt.executor_id or attempt.foreign.executor_id or attempt.id


def main_of(attempt: Attempt) -> Attempt:
    """The record of the main task alone. It may have ended, while the attempt waits for members."""
    return attempt.main if attempt.HasField("main") else attempt


def latest_members(attempt: Attempt) -> dict[str, Attempt]:
    """By name: the launch that may be running, or else the last."""
    latest = {member.member: member for member in attempt.members}
    return latest | {m.member: m for m in attempt.members if is_live(m) and not m.stop_reason}


def last_end(attempt: Attempt, name: str) -> Attempt | None:
    ended = [m for m in attempt.members if m.member == name and m.ended_at]
    return max(ended, key=lambda member: member.ended_at, default=None)


def as_task(attempt: Attempt, member: Attempt) -> Attempt:
    """A member's record with its task's place and number, which say where its log is."""
    task = edit(member)
    task.run, task.rank, task.number = attempt.run, attempt.rank, attempt.number
    task.host, task.agent_url = attempt.host, attempt.agent_url
    if attempt.HasField("foreign"):
        task.foreign.executor_id = attempt.foreign.executor_id
    return task


def has_live_task(attempt: Attempt) -> bool:
    return is_live(attempt) or any(map(is_live, attempt.members))


def began_at(attempt: Attempt) -> float:
    """When its first program started, be that an init step or its command. 0 until then."""
    first = attempt.members[0] if attempt.members else attempt
    return (first.init_step and (first.started_at or first.ended_at)) or attempt.started_at


def pending_step(attempt: Attempt) -> Attempt | None:
    """The init step that the rest of the group waits for, if any."""
    steps = [member for member in attempt.members if member.init_step]
    if attempt.started_at or not steps or _is_done(steps[-1]):
        return None
    return next(step for step in steps if not _is_done(step))


def failed_step(attempt: Attempt) -> Attempt | None:
    return next((member for member in attempt.members if has_failed(member)), None)


def has_failed(step: Attempt) -> bool:
    """Whether an init step failed by itself, and not along with its group."""
    is_own = step.reason not in (records.TIMED_OUT, records.EXECUTOR_LOST, records.AGENT_LOST)
    return step.init_step and step.state == FAILED and is_own


def sidecars_down(attempt: Attempt) -> list[Attempt]:
    """The last launch of each sidecar that is to be started again."""
    if attempt.state not in (LAUNCHING, RUNNING) or attempt.stop_reason:
        return []
    if attempt.HasField("foreign"):
        return []  # a pod is one group, which Mesos ends as a whole when any of it fails
    up = {member.member for member in attempt.members if member.init_step or is_live(member)}
    return [last for name, last in latest_members(attempt).items() if name not in up]


def member_events(old: Attempt, new: Attempt) -> Iterator[Event]:
    """What a change to an attempt says of its members. Their planned stops are not events."""
    before = {member.id: member for member in old.members}
    for member in new.members:
        was, kind = before.get(member.id), Event.NO_KIND
        if was is None:
            kind = Event.SIDECAR_RESTARTED if member.state == LAUNCHING else kind
        elif member.ended_at and not was.ended_at:
            if member.init_step and member.state == SUCCEEDED:
                kind = Event.INIT_SUCCEEDED
            elif has_failed(member) or member.restart_at:
                kind = Event.INIT_FAILED if member.init_step else Event.SIDECAR_FAILED
        if kind:
            event = Event(kind=kind, task=new.id, host=new.host, member=member.member)
            if kind != Event.INIT_SUCCEEDED:
                event.reason = member.reason
                if member.HasField("exit_code"):
                    event.exit_code = member.exit_code
            yield event


def _is_done(step: Attempt) -> bool:
    return step.state == SUCCEEDED or (bool(step.ended_at) and step.reason in _FORGOTTEN)
