"""Marathon's commands about an app's tasks: to kill some, and to end the delay of the next."""

from collections import defaultdict

from hasched.errors import InvalidInput, NotFound
from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import OVER, UNREACHABLE
from hasched.ha.tasks.owner import TaskOwner
from hasched.imports.marathon.field_types import refuse
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank
from hasched.scheduler.commands.app_commands import CarryOut
from hasched.scheduler.commands.task_commands import abandon
from hasched.scheduler.model import apps, requests
from hasched.scheduler.model.app_changes import PutApps
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks import attempts, volumes
from hasched.scheduler.transaction import Transaction
from hasched.spec.names import namespace_of
from hasched.spec.units import quote

# They are all stopped in one step.
MAX_TASKS_KILLED = 2_000


def carry_out(
    txn: Transaction, owner: TaskOwner, command: requests.AppTaskCommand, run: CarryOut
) -> requests.Result:
    if isinstance(command, requests.ResetAppDelay):
        return _reset_delay(txn, command)
    if command.scale and command.wipe:
        raise InvalidInput("scale and wipe cannot be used together")
    tasks = _chosen(txn.state, command)
    if command.scale:
        return _kill_and_scale(txn, command, tasks, run)
    for task in tasks:
        attempts.stop(txn, task, records.KILL_REQUESTED)
        if command.wipe and (volume := txn.state.volumes.get(task.volume_id)):
            volumes.purge(txn, volume, "requested")
        if command.wipe and task.state == UNREACHABLE:
            abandon(txn, owner, txn.state.attempts[task.id])
    return requests.Killed([task.id for task in tasks])


def _chosen(state: Records, command: requests.KillAppTasks) -> list[Attempt]:
    def is_meant(task: Attempt) -> bool:
        job = state.jobs.get(task.job)
        if job is None or job.deleting or not job.app.id or task.state in OVER:
            return False
        is_own = namespace_of(job.name) == command.namespace and job.app.pod == command.is_pod
        return (
            is_own and command.app_id in (None, job.app.id) and command.on_host in (None, task.host)
        )

    task_ids = command.task_ids or ()
    if command.app_id is not None:
        app = apps.find_app(state, command.namespace, command.app_id, is_pod=command.is_pod)
        if command.task_ids is None:
            task_ids = tuple(state.index.jobs[app.job.name].live)
    tasks = list(filter(is_meant, filter(None, map(state.attempts.get, sorted(set(task_ids))))))
    if command.app_id is not None and command.task_ids and not tasks:
        raise NotFound(f"Task {quote(command.task_ids[0])} does not exist")
    if len(tasks) > MAX_TASKS_KILLED:
        raise InvalidInput(f"one request kills at most {MAX_TASKS_KILLED:,} tasks")
    return tasks


def _kill_and_scale(
    txn: Transaction, command: requests.KillAppTasks, tasks: list[Attempt], run: CarryOut
) -> requests.Result:
    """As in Marathon, a task that is being killed already takes nothing off its app's size."""
    by_job: defaultdict[str, list[Attempt]] = defaultdict(list)
    for task in tasks:
        if not task.stop_reason:
            by_job[task.job].append(task)
    sizes = {name: max(0, txn.state.jobs[name].instances - len(by_job[name])) for name in by_job}
    given = ({"id": txn.state.jobs[name].app.id, "instances": sizes[name]} for name in by_job)
    change = PutApps(tuple(given), "patch")
    for name, victims in by_job.items():
        _move_to_highest_ranks(txn, txn.state.jobs[name], victims, sizes[name])
        for task in victims:
            attempts.stop(txn, txn.state.attempts[task.id], records.KILL_REQUESTED)
    return run(requests.Deploy(command.namespace, change, command.force, command.confined))


def _move_to_highest_ranks(txn: Transaction, job: Job, victims: list[Attempt], size: int) -> None:
    """A scale-down takes away the highest ranks, and their other tasks are to run on.

    So each of those changes ranks with a victim. A definition says nothing of ranks, but volumes
    belong to one. Where two cannot change, the lower rank gets a new task before the higher ends.
    """
    state, lower = txn.state, [task for task in victims if task.rank < size]
    if lower and state.spec(job.name, job.version).volumes:
        cause = (
            "an app with volumes shrinks from its highest rank; `hasched status` shows the ranks"
        )
        raise refuse("scale", cause, job.app.id)
    if (app := apps.app_of(state, job)) is None or app.version.definition.edited:
        return
    doomed = {task.id for task in victims}
    higher = filter(_is_settled, state.ranks_in(job.name, 0, range(size, job.instances)))
    staying = [rank for rank in higher if rank.holder not in doomed]
    leaving = list(filter(_is_settled, filter(None, map(state.rank_held_by, lower))))
    for low, high in zip(leaving, staying, strict=False):
        for rank, number in ((edit(low), high.index), (edit(high), low.index)):
            task = edit(state.attempts[rank.holder])
            rank.index = task.rank = number
            state.put_rank(rank)
            attempts.put(txn, task)


def _is_settled(rank: Rank) -> bool:
    return bool(rank.holder) and not rank.predecessor and not rank.quota_kept_for


def _reset_delay(txn: Transaction, command: requests.ResetAppDelay) -> Job:
    state, app = txn.state, apps.app_if_any(txn.state, command.namespace, command.app_id)
    if app is None or not Goal(txn.view, app.job).unlaunched:
        raise NotFound(f"Application {quote(command.app_id)} is not in the queue")
    name = app.job.name
    for rank in map(edit, state.ranks_in(name, 0, list(state.index.jobs[name].of_run(0).vacant))):
        if rank.not_before > txn.now:
            rank.not_before, rank.failures = 0, 1
            state.put_rank(rank)
            txn.review_rank(RankId(name, 0, rank.index))
    return app.job
