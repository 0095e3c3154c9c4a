"""Turns what the scheduler knows into the documents that users see. It changes nothing."""

from hasched.views.hosts import drain_status, volume_status
from hasched.views.jobs import job_status, run_status
from hasched.views.tasks import message, task_status
from hasched.views.why.waits import waits

__all__ = [
    "drain_status",
    "job_status",
    "message",
    "run_status",
    "task_status",
    "volume_status",
    "waits",
]
