"""The promises of preemption: who may be evicted, how, and how often.

An eviction is judged as of the commit that stored it, since a scheduler knows only what it has
been told, and by the mildest definitions and files that the users' requests allow for that moment.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from chaos.history import (
    ClaimStored,
    ClusterSeen,
    DemandHeld,
    HostListed,
    JobSeen,
    OffersHeld,
    RunStored,
    VolumeStored,
)
from chaos.judge.evidence import Evidence, Task, seconds
from chaos.judge.justifications import drains, most_elapsed_s, tries_of
from chaos.judge.services import ROLLING
from chaos.judge.sharing.accounts import (
    Amounts,
    Spec,
    claimant_of,
    claims_at,
    cost_of,
    definitions,
    is_live,
    is_wanted,
    namespace_of,
    outranks,
    spec_of,
    tasks_in,
    total,
    use_of,
)
from chaos.judge.verdict import Finding

# Steady demand must end in this long with no eviction, and evict no rank more often than this.
QUIET_S = 4.0
MOST_EVICTIONS_OF_A_RANK = 3
# A claim that comes to nothing lapses after 10 s, and its job then evicts nothing for 15 s.
CLAIM_HOLDS_S = 25.0
DEFAULT_GRACE = "10s"
# A real task notes its end a moment before it exits.
LEEWAY_S = 0.1


@dataclass(frozen=True)
class _Eviction:
    """All that one commit evicts for one job."""

    claimant: str
    commit: int
    at: float
    victims: list[Task]

    def __str__(self) -> str:
        return f"{self.claimant} evicted {[task.id for task in self.victims]}"


def _evictions(evidence: Evidence) -> list[_Eviction]:
    found: dict[tuple[int, str], _Eviction] = {}
    for task in evidence.tasks.values():
        if record := task.eviction:
            new = _Eviction(record.preempted_by, record.commit, record.at, [])
            found.setdefault((record.commit, record.preempted_by), new).victims.append(task)
    return [found[key] for key in sorted(found)]


def _files(evidence: Evidence, job: str, at: float) -> list[Spec]:
    """Any of a job's files so far may be the one that a rank waits to run."""
    return [goal.spec for goal in evidence.goals[job] if goal.since <= at]


def other_work_is_never_evicted(evidence: Evidence) -> Iterator[Finding]:
    for eviction in _evictions(evidence):
        for task in eviction.victims:
            problem = _why_not_a_victim(evidence, eviction, task)
            yield Finding(problem and f"{task.id} was evicted for {eviction.claimant}, {problem}")


def _why_not_a_victim(evidence: Evidence, eviction: _Eviction, task: Task) -> str:
    job, at, spec = task.place[0], eviction.at, spec_of(evidence, task)
    namespace, files = namespace_of(job), _files(evidence, eviction.claimant, at)
    allowed = definitions(evidence, namespace, at, at)
    if not spec.get("preemptible"):
        return "though it is not preemptible"
    if not _tasks_wanted(evidence, eviction):
        return "which had no task to start"
    if namespace == namespace_of(eviction.claimant):
        pairs = [(one, other) for one in files for other in _files(evidence, job, at)]
        is_outranked = any(outranks(*pair, each) for pair in pairs for each in allowed)
        return "" if is_outranked and job != eviction.claimant else "which does not outrank it"
    use = _most_used_before_the_last(evidence, eviction, namespace)
    if all(each.guarantees(use, cost_of(spec)) for each in allowed):
        return f"though {namespace} used no more than its guarantee: {dict(use)}"
    return "" if _is_entitled(evidence, eviction, files) else "which is beyond its own guarantee"


def _most_used_before_the_last(evidence: Evidence, eviction: _Eviction, namespace: str) -> Amounts:
    """The most that the namespace can have counted for when the last of its victims was chosen."""
    commit, costs, taken = eviction.commit, list[Amounts](), dict[object, Amounts]()
    for task in tasks_in(evidence, namespace):
        spec, evicted = spec_of(evidence, task), task.eviction
        if task in eviction.victims:
            unit = task.place[:2] if spec.get("gang") else task.id
            taken[unit] = taken.get(unit, Counter()) + cost_of(spec)
        elif evicted and evicted.commit < commit:
            continue
        elif _keeps_a_place(evidence, task, commit):
            files = _files(evidence, task.place[0], eviction.at)
            costs.append(_largest([cost_of(each) for each in files]))
        elif is_live(task, commit):
            costs.append(cost_of(spec))
    # A volume counts from when it is asked for, which is before its rank has a task.
    volumes = {v.label: v.job for v in evidence.history.of(VolumeStored) if v.at <= eviction.at}
    for job, count in Counter(volumes.values()).items():
        files = _files(evidence, job, eviction.at)
        if namespace_of(job) == namespace and "volumes" in files[-1]:
            tasks = evidence.tasks_of[job]
            placed = {task.place for task in tasks if _keeps_a_place(evidence, task, commit)}
            unused = min(count, max(each["instances"] for each in files)) - len(placed)
            costs += [_largest([cost_of(each) for each in files])] * unused
    for claim in claims_at(evidence, commit).values():
        if namespace_of(job := claimant_of(claim)) == namespace:
            files = _files(evidence, job, eviction.at)
            costs.append(_largest([cost_of(each, len(claim.hosts)) for each in files]))
    return total(costs) + _largest(list(taken.values()))


def _keeps_a_place(evidence: Evidence, task: Task, commit: int) -> bool:
    """Whether its rank still has its place in the quota, for its volume or its replacement."""
    placed = [t for t in evidence.ranks[task.place] if t.stored and t.stored[0].commit <= commit]
    if not placed or task is not max(placed, key=lambda each: each.stored[0].commit):
        return False
    is_replaced = any(r.stop_reason in ROLLING and r.commit <= commit for r in task.stored)
    return is_replaced or "volumes" in spec_of(evidence, task)


def _largest(costs: list[Amounts]) -> Amounts:
    return Counter({name: max(cost[name] for cost in costs) for name in total(costs)})


def _is_entitled(evidence: Evidence, eviction: _Eviction, files: list[Spec]) -> bool:
    """Whether the claimant's namespace would be within its guarantee with one more of its tasks."""
    job, commit = eviction.claimant, eviction.commit
    tasks = tasks_in(evidence, namespace := namespace_of(job))
    staying = [task for task in tasks if is_wanted(task, commit - 1) and is_wanted(task, commit)]
    # The new task may take the place of one of these.
    replaceable = [task for task in staying if task.place[0] == job and _may_move(task, commit)]
    replaceable.sort(key=lambda task: cost_of(spec_of(evidence, task))["cpus"])
    staying = [task for task in staying if task.place not in [t.place for t in replaceable[-1:]]]
    use = use_of((task, cost_of(spec_of(evidence, task))) for task in staying)
    needs = [cost_of(spec, spec["instances"] if spec.get("gang") else 1) for spec in files]
    allowed = definitions(evidence, namespace, eviction.at, eviction.at)
    return any(each.guarantees(use + need, need) for need in needs for each in allowed)


def _may_move(task: Task, commit: int) -> bool:
    record = task.record(commit)
    return not task.place[1] or (record is not None and record.state == "unreachable")


def no_more_is_evicted_than_will_do(evidence: Evidence) -> Iterator[Finding]:
    """A borrower goes only where the claimant needs its room and then fits, and a gang whole."""
    for eviction in _evictions(evidence):
        job, commit = eviction.claimant, eviction.commit
        claims = [c for c in claims_at(evidence, commit).values() if claimant_of(c) == job]
        slots = Counter(host for claim in claims for host in claim.hosts)
        # A host can come back as a new agent. A slot on the old one takes none of its room.
        emptied = {task.stored[0].agent_id for task in eviction.victims}
        for claim in claims:
            kept = zip(claim.hosts, claim.agent_ids, strict=False)
            slots -= Counter(host for host, agent_id in kept if agent_id not in emptied)
        # The step that makes a claim may already use a part of it.
        placed = (task.stored[0] for task in evidence.tasks_of[job] if task.stored)
        slots.update(record.host for record in placed if record.commit == commit)
        size = max(cost_of(spec)["cpus"] for spec in _files(evidence, job, eviction.at))
        freed: dict[str, list[int]] = {}
        for task in eviction.victims:
            if (spec := spec_of(evidence, task)).get("gang"):
                members = next(m for m in tries_of(evidence, *task.place[:2]) if task in m)
                spared = [member.id for member in members if is_wanted(member, commit)]
                yield Finding(f"{eviction}, and spared {spared} of that gang" if spared else "")
            elif namespace_of(task.place[0]) != namespace_of(job):
                freed.setdefault(task.stored[0].host, []).append(cost_of(spec)["cpus"])
        for host, cpus in freed.items():
            is_needless = sum(cpus) - max(cpus) >= slots[host] * size
            yield Finding(f"{eviction}, to claim {slots[host]} on {host}" if is_needless else "")
        for listed in evidence.history.of(HostListed):
            if any(task.stored[0].host == listed.host for task in eviction.victims):
                yield _would_fit(evidence, eviction, listed, slots[listed.host])


def _would_fit(evidence: Evidence, eviction: _Eviction, host: HostListed, tasks: int) -> Finding:
    job, at, commit = eviction.claimant, eviction.at, eviction.commit
    there = [task for task in evidence.tasks.values() if task.starts and task.stored]
    there = [t for t in there if t.stored[0].host == host.host and t.place[0] != job]
    staying = [t for t in there if t.starts[0].at <= at < t.ended_at and is_wanted(t, commit)]
    # A master that has lost track of a task offers its room again.
    staying = [task for task in staying if not task.denials and task.in_doubt_since == math.inf]
    needed = tasks * min(spec["resources"]["cpus"] for spec in _files(evidence, job, at))
    needed += sum(spec_of(evidence, task)["resources"]["cpus"] for task in staying)
    if round(needed, 3) <= host.cpus:
        return Finding()
    problem = f"{eviction}, though its {tasks} on {host.host} would not fit"
    unheard = (t for t in there if t.ended_at <= at and is_live(t, commit))
    if any(not is_wanted(task, commit) for task in unheard):
        return Finding(excused=f"{problem}: a task's room was offered before its end was told")
    running = (task for task in there if task.starts[0].at <= at < task.ended_at)
    if sum(spec_of(evidence, task)["resources"]["cpus"] for task in running) > host.cpus:
        return Finding(excused=f"{problem}: delayed launches had overfilled the agent")
    return Finding(problem)


def evictions_are_gentle(evidence: Evidence) -> Iterator[Finding]:
    victims = [task for task in evidence.tasks.values() if task.eviction]
    for task in victims:
        files = _files(evidence, task.place[0], math.inf)
        grace_s = min(seconds(spec.get("stop_grace", DEFAULT_GRACE)) for spec in files)
        kills = [call for call in task.calls if call.kind == "kill"]
        is_cut_short = any(call.grace_s is not None and call.grace_s < grace_s for call in kills)
        if kills and task.starts and task.end and task.end.how == "signalled":
            needs_s = min(grace_s, float(spec_of(evidence, task)["env"]["CHAOS_STOP_SECONDS"]))
            had_s = task.end.at - kills[0].at
            is_cut_short |= had_s < needs_s - LEEWAY_S and not (task.denials or task.was_drained)
        yield Finding(f"{task.id} was denied its grace of {grace_s:g} s" if is_cut_short else "")
    shown = {seen.job: seen.runs for seen in evidence.history.of(JobSeen)}
    for job, run in sorted({task.place[:2] for task in victims if task.place[1]}):
        if len(shown.get(job, ())) >= run:
            failed, most = shown[job][run - 1][2], _ranks_out_of_retries(evidence, job, run)
            yield Finding(f"{job} run {run} lost a retry to an eviction" if failed > most else "")


def _ranks_out_of_retries(evidence: Evidence, job: str, run: int) -> int:
    goal = evidence.goals[job][0]
    retries = goal.spec.get("retries", 0)

    def may_count(task: Task) -> bool:
        return task.may_have_failed and not task.eviction

    if goal.spec.get("gang"):
        failures = sum(any(map(may_count, members)) for members in tries_of(evidence, job, run))
        return goal.instances if failures > retries else 0
    ranks = (evidence.ranks[job, run, rank] for rank in range(goal.instances))
    return sum(sum(map(may_count, tasks)) > retries for tasks in ranks)


def no_claim_evicts_twice(evidence: Evidence) -> Iterator[Finding]:
    """Each eviction makes room for one task at least, or for a gang, under any leader."""
    evictions = _evictions(evidence)
    for eviction in evictions:
        job, at = eviction.claimant, eviction.at
        since = max(g.by for g in evidence.goals[job] if g.since <= at)
        recent = [
            each
            for each in evictions
            if each.claimant == job and since < each.at and each.commit <= eviction.commit
            if most_elapsed_s(evidence, each.at, at) < CLAIM_HOLDS_S
        ] or [eviction]
        wanted, goal = _tasks_wanted(evidence, eviction), evidence.goals[job][0]
        most = _room_used(evidence, job, recent[0].at, at) + wanted
        most += goal.instances * _runs_given_up(evidence, job, recent[0].at, at)
        most //= goal.instances if goal.spec.get("gang") else 1
        claims = [c for c in claims_at(evidence, eviction.commit).values() if claimant_of(c) == job]
        if len(recent) > max(most, 1) + _returns(evidence, job, recent[0].at, at):
            yield Finding(f"{eviction}, after {recent[-2]}, with no more tasks to start")
        elif (slots := max((len(claim.hosts) for claim in claims), default=0)) > wanted:
            yield Finding(f"{eviction}, and claimed room for {slots} tasks, of {wanted}")
        else:
            yield Finding()


def _room_used(evidence: Evidence, job: str, since: float, until: float) -> int:
    """For how many tasks, and ranks' volumes."""
    tasks = [task.decided_at for task in evidence.tasks_of[job]]
    volumes = {v.label: v.at for v in reversed(evidence.history.of(VolumeStored)) if v.job == job}
    times = [*tasks, *volumes.values()] if "volumes" in evidence.goals[job][0].spec else tasks
    return sum(since <= at <= until for at in times)


def _runs_given_up(evidence: Evidence, job: str, since: float, until: float) -> int:
    """A run that misses its deadline leaves its claim unused, and the next run claims its own."""
    claims = (claim for claim in evidence.history.of(ClaimStored) if claimant_of(claim) == job)
    claimed = {int(claim.key.split("/")[1]) for claim in claims}
    ends = (records[-1] for number, records in evidence.runs[job].items() if number in claimed)
    return sum(run.skipped == "start_deadline" and since <= run.at <= until for run in ends)


def _returns(evidence: Evidence, job: str, since: float, until: float) -> int:
    """An unreachable task that comes back, or ends, no longer needs the room that was claimed."""
    return sum(
        before.state == "unreachable" != record.state and since <= record.at <= until
        for task in evidence.tasks_of[job]
        for before, record in zip(task.stored, task.stored[1:], strict=False)
    )


def _tasks_wanted(evidence: Evidence, eviction: _Eviction) -> int:
    """The most tasks that the claimant can have been waiting to start."""
    job, at, commit = eviction.claimant, eviction.at, eviction.commit
    goals = evidence.goals_between(job, at, at)
    if not any(goal.wanted for goal in goals):
        return 0
    settled = {
        task.place[1:]
        for task in evidence.tasks_of[job]
        if all(_is_settled(evidence, task, each, at) for each in (commit - 1, commit))
    }
    if not goals[-1].is_batch:
        return sum((0, rank) not in settled for rank in range(max(g.wanted for g in goals)))
    runs = [run for run, records in evidence.runs[job].items() if _may_be_open(records, at)]
    return sum((run, rank) not in settled for run in runs for rank in range(goals[-1].instances))


def _may_be_open(records: list[RunStored], at: float) -> bool:
    """A retry opens a run that had ended."""
    before = [record for record in records if record.at < at][-1:]
    now = [record for record in records if record.at == at]
    return bool(now and not before) or any(not record.ended for record in (*before, *now))


def _is_settled(evidence: Evidence, task: Task, commit: int, at: float) -> bool:
    """Whether it filled its rank, and nothing called for its replacement."""
    record, job = task.record(commit), task.place[0]
    if record is None or record.stop_reason:
        return False
    if task.place[1]:
        is_done = record.state == "succeeded" and not spec_of(evidence, task).get("gang")
        return is_done or record.state in ("launching", "running")
    goals, spec = evidence.goals_between(job, task.decided_at, at), spec_of(evidence, task)
    return (
        record.state in ("launching", "running")
        and all(goal.spec["env"] == spec["env"] for goal in goals)
        and goals[0].restarts == goals[-1].restarts
        and not (goals[0].may_roll_back or "needs" in spec)
        and not any(begin <= at for begin, _ in drains(evidence, record.host, surely=False))
    )


def evictions_stop(evidence: Evidence) -> Iterator[Finding]:
    for held in evidence.history.of(DemandHeld):
        evictions = [each for each in _evictions(evidence) if held.since <= each.at <= held.at]
        # A task that ends by itself frees room, which is lent until the next one wants it.
        ends = (task.end for task in evidence.tasks.values() if task.end and not task.eviction)
        since = max(
            (end.at for end in ends if end.at <= held.at and end.how != "signalled"), default=0
        )
        times = Counter(t.place for each in evictions if each.at > since for t in each.victims)
        if evictions and evictions[-1].at > held.at - QUIET_S:
            steady_s = evictions[-1].at - held.since
            yield Finding(f"after {steady_s:.0f} s of steady demand, {evictions[-1]}")
        elif times and max(times.values()) > MOST_EVICTIONS_OF_A_RANK:
            ((rank, count),) = times.most_common(1)
            yield Finding(f"under steady demand, the rank {rank} was evicted {count} times")
        else:
            yield Finding()


def no_claim_or_offer_is_left(evidence: Evidence) -> Iterator[Finding]:
    for seen in evidence.history.of(OffersHeld):
        yield Finding(f"offers of {seen.hosts} are held, at rest" if seen.hosts else "")
    if evidence.history.of(ClusterSeen) and (evidence.asked("define") or _evictions(evidence)):
        left = list(claims_at(evidence, math.inf))
        yield Finding(f"the run ended with the claims {left}" if left else "")
