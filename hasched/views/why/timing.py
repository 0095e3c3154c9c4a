"""What `why` says about deadlines for starting, the end of a schedule, backoff and expiry."""

from collections.abc import Iterator

from hasched import documents
from hasched.proto.records_pb2 import Run
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.lookup import followers_of
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.sections.backoff import Backoff
from hasched.spec.units import format_duration
from hasched.views import words


def notes(
    view: View, spec: Spec, status: documents.JobStatus, waiting: list[documents.Wait]
) -> Iterator[str]:
    index, backoff = view.state.index.jobs[spec.full_name], spec.backoff
    if backoff != Backoff() and any(wait.reason == "backoff" for wait in waiting):
        yield (
            f"Its `backoff` begins at {format_duration(backoff.first)}, and is at most "
            f"{format_duration(backoff.max)}. Applying a changed file ends the wait."
        )
    unstarted = (index.runs[number] for number in sorted(index.open_runs))
    if run := next((run for run in unstarted if run.start_by and not run.stop_reason), None):
        if run.start_by > view.now:
            left = words.span(run.start_by - view.now)
            yield f"Run {run.number} is skipped unless it starts in {left} (`start_deadline`)."
        else:
            yield (
                f"Run {run.number} is past its `start_deadline`, so it is skipped unless one of "
                "its tasks turns out to have started."
            )
    if spec.schedule and (skipped := index.results.skipped) > 1:
        runs = words.command("runs", spec.full_name)
        yield f"{skipped} runs were skipped since one last started; {runs} has their reasons."
    if spec.schedule and not (status.next_run_at or status.stopped or status.deleting):
        yield "Its schedule has no further time (`until`)."
    if status.expires_at and (left_s := status.expires_at.timestamp() - view.now) > 0:
        yield f"Unless it runs again, it is deleted in {words.span(left_s)} (`expire_after`)."
    elif status.expires_at and (followers := followers_of(view.state, spec.full_name)):
        yield f"It does not expire while other jobs run after it: {words.listed([*followers])}."
    elif status.expires_at and spec.after:
        yield "It does not expire until the jobs before it have been idle for as long."


def why_too_late(index: JobIndex, run: Run) -> str:
    """Why a run that was skipped for its deadline had not started."""
    earlier = (each for each in index.runs.values() if each.number < run.number)
    if run.ended_at == run.started_at:
        cause = "no replica led, or the cluster was paused"
    elif ahead := next((r for r in earlier if _held_up(index, run, r)), None):
        cause = f"run {ahead.number} was still going"
    elif run.launched:
        cause = "its launch never reached an agent"
    else:
        cause = "it got no room, or lacked something that it needs"
    return f"it had not started by its `start_deadline`, as {cause}"


def _held_up(index: JobIndex, run: Run, earlier: Run) -> bool:
    schedule = (spec := index.readable(run.version)) and spec.schedule
    was_open = not earlier.ended_at or earlier.ended_at > run.ended_at
    return was_open and bool(schedule and schedule.overlap != "allow")
