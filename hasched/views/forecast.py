"""The part of a dry run that says whom a job would evict, and whether it would wait for quota."""

from itertools import islice

from hasched import documents
from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Attempt, Job
from hasched.scheduler.batch.runs import is_queued
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Resources, thousandths
from hasched.scheduler.namespaces.quota import Need, is_bounded
from hasched.scheduler.placement.replacements import RoomCheck
from hasched.scheduler.preemption.claimants import Claimant, Wanted
from hasched.scheduler.preemption.forecast import Foresee
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.services.rolling import to_replace
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of, short_name
from hasched.views import words
from hasched.views.agent_list import AgentList
from hasched.views.visibility import MayRead, if_visible
from hasched.views.why import quotas
from hasched.views.why.preemption import victims_in_words

# Of a service's tasks that would be replaced, only this many are read.
MAX_REPLACEMENTS = 2_000


def add_forecast(
    outline: documents.Plan,
    view: View,
    foresee: Foresee,
    agent_list: AgentList | None,
    may_read: MayRead,
) -> None:
    state, job = view.state, view.state.jobs[outline.full_job]
    spec, may_evict = state.spec(job.name, job.version), bool(state.index.usage.preemptible_on)
    if job.stopped or not (may_evict or is_bounded(state, spec)):
        return
    run, wanted = _of_batch(view, job, spec) if job.batch else (0, _of_service(view, job, spec))
    if not wanted:
        return
    free = _free_room(view, agent_list, spec) if may_evict and agent_list else None
    forecast = foresee(Claimant(job.name, run, job.version), wanted, free)
    outline.victims = [_victim(task, job.name, may_read) for task in forecast.victims]
    outline.over_quota = forecast.over_quota
    if forecast.victims:
        victims = victims_in_words(job.name, forecast.victims, may_read)
        is_blocked = state.cluster.paused or view.prerequisites.first_missing(spec)
        when = "Once its tasks can be launched" if is_blocked else "As things stand"
        outline.notes.append(f"{when}, it would preempt {victims}.")
    if forecast.is_cut_short:
        more = " more" if forecast.victims else ""
        outline.notes.append(f"It may preempt{more}: it has too many tasks to foresee them all.")
    if may_evict and agent_list is None:
        outline.notes.append("Whether it would preempt is unknown: the master listed no agents.")
    if forecast.shortfall:
        who = "the gang" if spec.gang else "the next"
        outline.notes.append(
            f"{words.count(forecast.over_quota, 'task')} would wait for quota: by then, "
            f"{quotas.describe(spec, forecast.shortfall, who)}."
        )


def _of_batch(view: View, job: Job, spec: Spec) -> tuple[int, list[Wanted]]:
    """The newest run that could start tasks of this version now, and those tasks."""
    index = view.state.index.jobs[job.name]
    for run in map(index.runs.__getitem__, sorted(index.open_runs, reverse=True)):
        if run.version == job.version and not (
            run.stop_reason or run.held or is_queued(index, run)
        ):
            at_once = min(run.size - run.succeeded - run.failed, spec.parallelism or run.size)
            return run.number, [Wanted(Need.of(spec))] * (at_once - index.of_run(run.number).filled)
    return 0, []


def _of_service(view: View, job: Job, spec: Spec) -> list[Wanted]:
    """Its new tasks, and the replacements that need more than the old tasks free."""
    state, job = view.state, edit(job)
    job.rollout.canary = False  # to count those that follow `promote` too
    goal, room = Goal(view, job), RoomCheck(view)
    # A rank that is surging has two tasks, and gets one replacement.
    by_rank = {old.rank: old for old in islice(to_replace(view, goal), MAX_REPLACEMENTS)}
    olds = list(by_rank.values())
    surge, wanted = spec.update.max_surge, []
    for position, old in enumerate(olds):
        need = Need.of(spec, goal.index.readable(old.version))
        if volume := state.volumes.get(old.volume_id):
            wanted.append(Wanted(need, True, old, volume=volume))
        elif surge:  # it starts beside its old task, once an earlier one has ended
            wanted.append(Wanted(need, True, olds[position - surge] if position >= surge else None))
        elif need.total or need.protected or not room.has_room(old, job.version):
            wanted.append(Wanted(need, True, old))
    placed = len(state.index.volumes.of_job.of(job.name)) if spec.volumes else 0
    new = goal.wanted - max(placed, goal.placed)
    return [Wanted(Need.of(spec))] * new + wanted


def _free_room(view: View, agent_list: AgentList, spec: Spec) -> dict[str, Offer]:
    """What Mesos would offer to the job's role. Real offers come only while something waits."""
    role, free = view.prerequisites.role_of(spec), {}
    for agent_id, agent in agent_list.agents.items():
        if agent.state != "active":
            continue
        room = Resources({}, [])
        for owner in agent.free.keys() | agent.free_ports.keys():
            # What is reserved for a role is offered to the roles below it too.
            if not owner or f"{role}/".startswith(f"{owner}/"):
                scalars = {name: thousandths(n) for name, n in agent.free.get(owner, {}).items()}
                add = room.add_reserved if owner else room.add
                add(scalars, agent.free_ports.get(owner, ()))
        offer = Offer(agent_id, agent_id, agent.host, "", room, None, role, agent.attributes)
        offer.region, offer.has_gpus = agent.region, bool(agent.total.get("gpus"))
        if record := view.state.agents.get(agent_id):
            offer.avoided_until = record.avoided_until
        if last := view.offers.last_offer(agent_id):
            offer.window, offer.executor_ids = last.window, last.executor_ids
        free[agent_id] = offer
    return free


def _victim(task: Attempt, claimant: str, may_read: MayRead) -> documents.Victim:
    if not if_visible(task.job, claimant, may_read):
        return documents.Victim()
    return documents.Victim(
        task=task.id, job=short_name(task.job), namespace=namespace_of(task.job), host=task.host
    )
