"""What a batch job's runs have come to, for its state, its metrics and its history.

"Latest" goes by the time that a run is for, so that a backfill cannot hide how tonight's run went.
"""

from collections.abc import Collection
from typing import NamedTuple, Self

from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Run
from hasched.scheduler.model.lifecycle import run_state

# A user chose the first, and the second tells of another job's trouble.
_EXPECTED_SKIPS = (records.NO_REASON, records.JOB_STOPPED, records.UPSTREAM_FAILED)


class Results(NamedTuple):
    last: Run | None
    """The latest run that has a result. The skips of a stopped job do not count."""
    last_success: Run | None
    last_failure: Run | None
    """Of the runs that succeeded or failed: the latest or the last started, if that one failed."""
    skipped: int
    """How many runs were skipped for times later than that of any run which has started."""
    ended_at: float
    """When a run last ended, other than by a skip."""

    @classmethod
    def of(cls, runs: Collection[Run]) -> Self:
        in_order = sorted(runs, key=lambda run: (run.scheduled_at or run.started_at, run.number))
        results = [(run, result_of(run)) for run in in_order]
        ended = [run for run, result in results if result and run.skipped != records.JOB_STOPPED]
        succeeded = [run for run, result in results if result == "succeeded"]
        finished = [run for run, result in results if result in ("succeeded", "failed")]
        newest = [finished[-1], max(finished, key=lambda run: run.number)] if finished else []
        skipped = 0
        for run in reversed(in_order):
            if not run.skipped and not run.start_by and (run.launched or run.retry_count):
                break
            skipped += run.skipped not in _EXPECTED_SKIPS
        return cls(
            last=ended[-1] if ended else None,
            last_success=succeeded[-1] if succeeded else None,
            last_failure=next((run for run in newest if result_of(run) == "failed"), None),
            skipped=skipped,
            ended_at=max((run.ended_at for run in in_order if not run.skipped), default=0),
        )


def result_of(run: Run) -> str | None:
    """A run that a user has retried counts as failed until it has succeeded."""
    state = run_state(run)
    if run.retry_count and state != "succeeded":
        return "failed"
    return state if run.ended_at else None
