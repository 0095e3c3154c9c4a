"""The review of one job: it starts runs, opens ranks, moves a rollout on, and ends a deletion."""

from collections.abc import Iterable, Iterator

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Job, Rank
from hasched.scheduler.batch import backfills, cron, gangs, pipelines, runs, start_deadline
from hasched.scheduler.jobs import expiry, history
from hasched.scheduler.memory.prerequisites import WatchedPrerequisites
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.services import deployments, rolling, rollouts
from hasched.scheduler.services.goal import Goal, wanted_instances
from hasched.scheduler.tasks import members
from hasched.scheduler.transaction import Transaction

# A purged job stays until its volumes are gone, but does not wait long for an agent that is away.
WAIT_FOR_PURGE_S = 60.0


def review(txn: Transaction, prerequisites: WatchedPrerequisites, name: str) -> None:
    state, index = txn.state, txn.state.index.of_job(name)
    if name in state.index.dependents and prerequisites.has_changed(name):
        for dependent in state.index.dependents_of(name):
            goal_changed(txn, dependent)
    if (job := state.jobs.get(name)) is None:
        history.forget(txn, name)
        return
    if (spec := index.readable(job.version)) and (spec.needs or job.needs_met):
        job = edit(job)
        job.needs_met[:] = prerequisites.needs_met(job, spec)
        state.put_job(job)
    if not job.batch:
        members.review(txn, job)
    if job.batch:
        _review_runs(txn, job, index)
    elif state.cluster.tearing_down:
        txn.ranks_opened.pop(name, None)  # its ranks lose their records
    elif wanted_instances(job):
        _review_service(txn, Goal(txn.view, job))
    if job.app.id:
        deployments.review(txn, state.jobs[name])
    if job.deleting and not index.open_runs and not index.of_run(0).ranks:
        _finish_deleting(txn, name)
    else:
        history.trim(txn, job, index)
        if spec and spec.expire_after and not job.deleting:
            expiry.expire_if_due(txn, state.jobs[name], spec.expire_after)


def goal_changed(txn: Transaction, name: str) -> None:
    """Drops what waits under the job's old goal, and has the job and all its ranks reviewed."""
    txn.ranks_opened.pop(name, None)
    txn.launch_queue.withdraw_job(name)
    txn.launch_queue.reset_rollout(name)
    txn.review_job(name)
    txn.work_queue.sweep(_ranks_of(txn.state, [name]))


def secrets_changed(txn: Transaction, names: Iterable[str]) -> None:
    named_by = txn.state.index.secrets.named_by
    for job in sorted({job for name in names for job, _ in named_by.of(name)}):
        goal_changed(txn, job)


def review_everything(txn: Transaction) -> None:
    """Ranks that wait come first, so that a new leader launches before it has seen the rest."""
    names = list(txn.state.index.jobs)
    txn.work_queue.sweep(_ranks_of(txn.state, names, only_vacant=True))
    review_all_jobs(txn)
    txn.work_queue.sweep_last(_ranks_of(txn.state, names), txn.sweep_start_at)


def review_all_jobs(txn: Transaction) -> None:
    txn.work_queue.sweep_last(map(JobSubject, list(txn.state.index.jobs)), txn.sweep_start_at)


def review_those_on(txn: Transaction, agent_id: str) -> None:
    for attempt in txn.state.attempts_on(agent_id):
        txn.review_rank(RankId(attempt.job, attempt.run, attempt.rank))


def start_due_runs(txn: Transaction, job: Job) -> None:
    """Changes `job`, which the caller stores."""
    if (spec := txn.state.index.jobs[job.name].readable(job.version)) and not job.deleting:
        if spec.schedule and cron.tick(txn, job, spec.schedule):
            goal_changed(txn, job.name)
        if job.outcomes:
            pipelines.follow(txn, job, spec)
        if job.backfills:
            backfills.review(txn, job, spec)


def _review_runs(txn: Transaction, job: Job, index: JobIndex) -> None:
    before = len(index.open_runs)
    for number in [run.number for run in runs.in_line(index)]:
        if start_deadline.review(txn, index, index.runs[number]):
            goal_changed(txn, job.name)
            continue
        runs.advance(txn, index, index.runs[number])
        if index.runs[number].gang:
            gangs.review(txn, index, index.runs[number])
    start_due_runs(txn, changed := edit(job))
    if len(index.open_runs) < before or changed.runs != job.runs:  # so old runs may be dropped
        for backfill in changed.backfills:
            backfills.note_mended(txn.state, job.name, backfill)
    if changed != job:
        txn.state.put_job(changed)


def _review_service(txn: Transaction, goal: Goal) -> None:
    name, service, opened = goal.job.name, goal.index.of_run(0), txn.ranks_opened
    # A surplus rank that was surging has no holder, and waits for these very ranks.
    surplus = sum(rank >= goal.wanted for rank in goal.index.surging)
    most = txn.view.limits.vacant_ranks_per_run - len(service.vacant) + surplus
    if members.has_peers(goal.job, goal.spec):  # they wait for each other
        most = goal.wanted
    number = opened.get(name, 0)
    while number < goal.wanted and most > 0:
        if number not in service.ranks and number not in goal.stopped:
            txn.state.put_rank(Rank(job=name, run=0, index=number))
            txn.work_queue.add(RankId(name, 0, number))
            most -= 1
        number += 1
    opened[name] = number
    if rollouts.review(txn, goal):
        goal_changed(txn, name)
    else:
        rolling.RollingUpdate(txn, goal).review()


def _finish_deleting(txn: Transaction, name: str) -> None:
    txn.ranks_opened.pop(name, None)
    volume_id = next(iter(txn.state.index.volumes.releasing.of(name)), None)
    until = txn.state.volumes[volume_id].purged_at + WAIT_FOR_PURGE_S if volume_id else 0
    if txn.is_due_or_wait(until, JobSubject(name)):
        history.forget(txn, name)


def _ranks_of(state: Records, names: list[str], *, only_vacant: bool = False) -> Iterator[RankId]:
    for name in names:
        for number, run in list(state.index.of_job(name).by_run.items()):
            for rank in list(run.vacant if only_vacant else run.ranks):
                yield RankId(name, number, rank)
