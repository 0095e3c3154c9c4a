"""Turns records into the documents that users see. Nothing here changes what is stored."""

from hasched.views.hosts import drain_status, find_volume, volume_status
from hasched.views.jobs import (
    find_job,
    find_run,
    job_of_volumes,
    job_state,
    job_status,
    run_status,
    version_status,
)
from hasched.views.task_search import TaskFilter, TaskSearch
from hasched.views.tasks import find_attempt, message, task_status
from hasched.views.why.waits import waits

__all__ = [
    "TaskFilter",
    "TaskSearch",
    "drain_status",
    "find_attempt",
    "find_job",
    "find_run",
    "find_volume",
    "job_of_volumes",
    "job_state",
    "job_status",
    "message",
    "run_status",
    "task_status",
    "version_status",
    "volume_status",
    "waits",
]
