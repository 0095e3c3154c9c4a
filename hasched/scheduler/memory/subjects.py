"""What the scheduler's work queue holds: a job, a rank, or another of a job's records."""

from typing import Literal, NamedTuple

from hasched.scheduler.model.task_ids import RankId


class JobSubject(NamedTuple):
    job: str


class RecordSubject(NamedTuple):
    job: str
    kind: Literal["attempt", "messages", "volume", "executor"]
    id: str  # for "messages", that of their task


Subject = JobSubject | RankId | RecordSubject
