"""Ends an app's part in a deployment of Marathon's API, once its tasks are as they should be.

That is stored, or a task that fails later would bring the deployment back.
"""

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Job
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.transaction import Transaction


def review(txn: Transaction, job: Job) -> None:
    """A deletion ends with the job's record."""
    deployment = job.app.deployment
    if deployment.id and not deployment.ended and not job.deleting and _has_arrived(txn, job):
        end(txn, job)


def end(txn: Transaction, job: Job, *, cancelled: bool = False) -> None:
    job = edit(job)
    job.app.deployment.ended, job.app.deployment.cancelled = True, cancelled
    txn.state.put_job(job)


def _has_arrived(txn: Transaction, job: Job) -> bool:
    goal = Goal(txn.view, job)
    if goal.to_run and job.rollout.progress_at:
        return False
    wanted_tasks = sum(map(len, goal.index.wanted.values()))
    is_stopping = goal.index.of_run(0).live_states["stopping"]
    return goal.updated == wanted_tasks == goal.to_run and not is_stopping
