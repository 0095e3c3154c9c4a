"""Gives strays a record: as the task of their rank, or as one that must die.

Adopting never leads to a kill. A stray that its job would not keep is refused, with the way out.
"""

from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import LAUNCHING, RUNNING, UNREACHABLE
from hasched.ha.tasks.reconciliation import Reconciliation
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Stray, Volume
from hasched.scheduler.batch import runs
from hasched.scheduler.jobs import jobs
from hasched.scheduler.model import params, rank_blocks, requests
from hasched.scheduler.model.groups import counted_attributes
from hasched.scheduler.model.requests import StraysHandled
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.model.task_groups import split_member_id
from hasched.scheduler.model.task_ids import RankId, rank_of
from hasched.scheduler.placement.fitting import new_volume
from hasched.scheduler.tasks import attempts
from hasched.scheduler.tasks.executors import record_executor
from hasched.scheduler.tasks.strays import kill_stray, to_attempt
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec


def carry_out(
    txn: Transaction, reconciliation: Reconciliation, command: requests.StrayCommand
) -> StraysHandled:
    result = StraysHandled([], {}, set())
    named = command.hosts if isinstance(command, requests.KillStrays) else command.listed_tasks
    for task_id in sorted(named, key=lambda task_id: bool(split_member_id(task_id))):
        if (parts := split_member_id(task_id)) and parts[0] in result.done:
            result.done.append(task_id)  # the review of its main task takes it in
            continue
        before = txn.savepoint()
        try:
            if task_id in txn.state.attempts:
                raise Conflict("it has a record, so it is no stray")
            if (stray := txn.state.strays.get(task_id)) is None:
                raise Conflict("Mesos has not reported it as running")
            if isinstance(command, requests.KillStrays):
                kill_stray(txn, stray, records.KILL_REQUESTED, command.hosts[task_id])
            else:
                attempt = _adopt(txn, stray, command.listed_tasks[task_id])
                reconciliation.ask(attempt.id, attempt.agent_id)  # for its health
                result.held_jobs.update([attempt.job] if attempt.run else [])
            result.done.append(task_id)
        except Conflict as refusal:
            txn.roll_back(before)
            result.refused[task_id] = str(refusal)
    return result


def _adopt(txn: Transaction, stray: Stray, listed: requests.ListedTask | None) -> Attempt:
    if stray.unreachable_at:
        raise Conflict(f"it is unreachable; if it is dead, `hasched abandon {stray.id}`")
    if listed is None:
        raise Conflict("the master does not list it among the tasks that run")
    if parts := split_member_id(stray.id):
        raise Conflict(f"it is part of the task {parts[0]}, and is adopted with that")
    if (rank_id := rank_of(stray.id)) is None or not listed.launch_digest:
        raise Conflict("hasched did not launch it")
    job = _job_of(txn.state, rank_id)
    version = _version_of(txn.state, rank_id, listed.launch_digest)
    spec = txn.state.spec(job.name, version)
    if found := txn.view.prerequisites.violation(spec):
        raise Conflict(
            f"it runs version {version}, in which {found.detail}; kill it, or allow that"
        )
    if job.batch:
        _hold_run(txn, job, rank_id, version)
    rank = edit(txn.state.rank(*rank_id) or Rank(job=job.name, run=rank_id.run, index=rank_id.rank))
    attempt = to_attempt(txn, stray, listed.host)
    attempt.number, attempt.version, attempt.restarts = rank.attempts + 1, version, job.restarts
    attempt.preemptible = spec.preemptible
    attempt.needs_digest, attempt.agent_url = listed.needs_digest, listed.agent_url
    attempt.state, attempt.started_at = (RUNNING, txn.now) if listed.is_running else (LAUNCHING, 0)
    attempt.health = Attempt.AWAITED if spec.health else Attempt.UNCHECKED
    attempt.readiness = Attempt.AWAITED if spec.ready else Attempt.UNCHECKED
    attempt.ports.extend(Attempt.Port(name=n, number=p) for n, p in listed.ports.items())
    values = {**listed.attributes, "hostname": listed.host}
    for name in counted_attributes(spec):
        attempt.attributes.add(name=name, value=values.get(name, ""))
    if spec.volumes:
        _adopt_volume(txn, attempt, spec, listed.volume_id)
    if spec.executor:
        attempt.executor_id, attempt.miscounted = listed.executor_id, True
        if listed.executor_id not in txn.state.executors:
            record_executor(txn, attempt, spec)
    _take_over(txn, rank, attempt)
    return attempt


def _job_of(state: Records, rank: RankId) -> Job:
    name, job = rank.job, state.jobs.get(rank.job)
    if job is None:
        raise Conflict(f"there is no job {name!r}; `hasched pause`, and apply its file first")
    if job.deleting or state.cluster.tearing_down:
        raise Conflict(f"the tasks of {name!r} are being stopped for good")
    if job.batch != bool(rank.run):
        raise Conflict(f"it belongs to an earlier job {name!r}, which was of another kind")
    if job.stopped:
        raise Conflict(f"job {name!r} is stopped; `hasched start {name}` first")
    if not job.batch and rank.rank >= job.instances:
        raise Conflict(f"job {name!r} has no such rank; `hasched scale` it up first")
    if rank.rank in job.stopped_ranks:
        raise Conflict(f"its rank is stopped; `hasched start {name} --rank {rank.rank}` first")
    return job


def _version_of(state: Records, rank: RankId, launch_digest: str) -> int:
    name, index = rank.job, state.index.jobs[rank.job]
    alike = [
        n for n in index.specs if (s := index.readable(n)) and s.launch_digest == launch_digest
    ]
    if not alike:
        raise Conflict(f"it runs a version of {name!r} that the store lacks; apply that file first")
    if (run := index.runs.get(rank.run)) and run.version not in alike:
        raise Conflict(f"the stored run {run.number} of {name!r} runs something else")
    return run.version if run else max(alike)


def _hold_run(txn: Transaction, job: Job, rank: RankId, version: int) -> None:
    """The stray's run is held, since others of its ranks may have run and left no trace."""
    if (run := txn.state.runs.get(key_of(job.name, rank.run))) is None:
        if params.declared(txn.state, txn.state.spec(job.name, version)):
            raise Conflict(
                "the parameters of its run were lost with the run's record; let it end or kill "
                "it, and then trigger what is missing"
            )
        job = edit(job)
        job.runs = max(job.runs, rank.run)
        txn.state.put_job(job)
    run = edit(run or runs.new_run(txn.view, job, rank.run, version))
    name = f"run {run.number} of {job.name!r}"
    if run.ended_at or run.stop_reason:
        raise Conflict(f"{name} has ended, or been stopped")
    if rank.rank >= run.size:
        raise Conflict(f"{name} has no such rank")
    if txn.state.rank(*rank) is None:
        if run.listed:
            is_unopened = rank_blocks.take(txn.state, run, rank.rank)
        elif is_unopened := rank.rank >= run.opened and rank.rank not in run.adopted:
            run.adopted.append(rank.rank)
        if not is_unopened:
            raise Conflict(f"its rank in {name} has a result already")
    if not run.held:
        jobs.goal_changed(txn, job.name)
    run.held = run.launched = True
    txn.state.put_run(run)


def _adopt_volume(txn: Transaction, attempt: Attempt, spec: Spec, volume_id: str) -> None:
    other = txn.state.index.volumes.of_rank(attempt.job, attempt.rank)
    if not volume_id or other not in (None, volume_id):
        raise Conflict(f"its rank has other volumes; see `hasched volumes {attempt.job}`")
    attempt.volume_id = volume_id
    volume = edit(txn.state.volumes.get(volume_id) or new_volume(spec))
    if volume.purged_at:
        raise Conflict("its volumes are to be destroyed")
    if not volume.id:
        volume.id, volume.rank, volume.requested_at = volume_id, attempt.rank, txn.now
        volume.agent_id, volume.host = attempt.agent_id, attempt.host
        volume.role = txn.view.prerequisites.role_of(spec)
        volume.attributes.extend(attempt.attributes)
    volume.seen = volume.ready = True
    if volume.membership == Volume.AWAITED:
        volume.membership = Volume.JOINED
    txn.state.volumes.put(volume.id, volume)


def _take_over(txn: Transaction, rank: Rank, attempt: Attempt) -> None:
    """A holder that the master does not know had ended before this task was launched."""
    holder = txn.state.attempts.get(rank.holder)
    if holder and holder.state != UNREACHABLE:
        raise Conflict(f"its rank has the live task {holder.id}; kill one of the two")
    rank.holder, rank.attempts = attempt.id, attempt.number
    txn.state.put_rank(rank)
    if holder:
        attempts.stop(txn, holder, records.REPLACED)
    attempts.put(txn, attempt)
    txn.note("stray adopted", task=attempt.id, reason="requested")
