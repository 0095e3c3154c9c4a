"""A few words on what is wrong with a job, cheap enough for every row of a list."""

from hasched.documents import JobStatus
from hasched.ha.tasks.lifecycle import SUCCEEDED, reason_name
from hasched.proto.records_pb2 import EXITED, Attempt
from hasched.scheduler.context import Context
from hasched.scheduler.model.lifecycle import is_failure
from hasched.spec.job import Job as Spec
from hasched.views.why.launch_blockers import obstacle


def hint(context: Context, status: JobStatus) -> str | None:
    if status.stopped or status.deleting or status.fault:
        return None
    counts, index = status.counts, context.state.index.jobs[status.name]
    if context.strays.in_place(status.name, status.run or 0):
        return "has strays"
    if index.held_runs():
        return "held"
    is_short = counts.ready < counts.wanted if status.kind == "service" else counts.waiting > 0
    if not (is_short or counts.failed or counts.unreachable or status.state == "updating"):
        return None
    spec = index.specs[index.runs[status.run].version if status.run else status.version]
    if counts.waiting and isinstance(spec, Spec) and (wait := obstacle(context, spec)):
        return f"needs {wait.job}" if wait.job else wait.reason.replace("_", " ")
    if counts.unreachable:
        return "agent unreachable"
    last_id = next(reversed(index.lingering or index.ended), None)
    if last_id and (failure := _failure(context, status, context.state.attempts[last_id])):
        return failure
    if index.lingers_in(status.run or 0) and counts.waiting:
        return "awaits an old task's end"
    if status.name in context.moves.searches:
        return "awaits room"
    if status.rollout and status.rollout.state == "awaiting_promotion":
        return "awaits promotion"
    if status.kind == "service" and counts.ready < counts.running:
        return "awaits its health check"
    is_started = counts.launching + counts.running > 0
    if counts.waiting and not (is_started and isinstance(spec, Spec) and spec.parallelism):
        return "awaits room"
    return None


def _failure(context: Context, status: JobStatus, last: Attempt) -> str | None:
    is_present = last.run == status.run if status.run else last.version == status.version
    if not is_present or not is_failure(last):
        return None
    is_exit = last.reason == EXITED and (last.exit_code or last.state == SUCCEEDED)
    cause = f"exit code {last.exit_code}" if is_exit else reason_name(last.reason) or "failed"
    rank = context.state.rank(last.job, last.run, last.rank)
    times = f", {rank.failures} times" if rank and rank.failures > 1 else ""
    return f"failed: {cause.replace('_', ' ')}{times}"
