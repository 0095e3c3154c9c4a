"""The promise that, once demand is steady, no task waits for room to which it has a right.

It has a right to free room within its quota, to that of lower priorities in its namespace, and,
within its guarantee, to what other namespaces have borrowed. The judge tries every set of victims.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from chaos.history import DemandHeld, VolumesSeen
from chaos.judge.evidence import Evidence, Goal, Task
from chaos.judge.justifications import drains
from chaos.judge.room import suitable_hosts
from chaos.judge.sharing.accounts import (
    Amounts,
    Definition,
    Spec,
    cost_of,
    definitions,
    namespace_of,
    outranks,
    spec_of,
    total,
)
from chaos.judge.verdict import Finding


@dataclass(frozen=True)
class _Running:
    """One task, or a whole gang."""

    job: str
    spec: Spec
    hosts: list[str]

    @property
    def cost(self) -> Amounts:
        return cost_of(self.spec, len(self.hosts))


def guarantees_are_met(evidence: Evidence) -> Iterator[Finding]:
    for held in evidence.history.of(DemandHeld):
        yield from rights_at(evidence, held.at)


def rights_at(evidence: Evidence, at: float) -> Iterator[Finding]:
    """One finding for each job that has work to do."""
    cluster = _Cluster(evidence, at)
    for job in [job for job, goals in evidence.goals.items() if goals]:
        for goal in evidence.goals_between(job, at, at)[:1]:  # not one asked for just then
            if goal.wanted and _waits_only_for_room(goal.spec, cluster.definition(job)):
                owed = cluster.what_is_owed(job, goal)
                gang = cluster.gang_ahead_of(job, goal) if owed else None
                yield Finding(excused=f"{owed}, behind the gang {gang}") if gang else Finding(owed)


def _waits_only_for_room(spec: Spec, definition: Definition) -> bool:
    """Jobs with rules of their own are left to `Converges`."""
    has_rules = spec.keys() & {"needs", "constraints", "executor", "schedule", "after", "timeout"}
    return not has_rules and all(
        spec[key] in definition.spec.get(f"{key}s", [spec[key]])
        for key in spec.keys() & {"user", "role"}
    )


class _Cluster:
    def __init__(self, evidence: Evidence, at: float) -> None:
        self._evidence, self._at = evidence, at
        tasks = evidence.tasks.values()
        self._tasks = [t for t in tasks if t.starts and t.starts[0].at <= at < t.ended_at]
        units: dict[object, _Running] = {}
        for task in self._tasks:
            spec = spec_of(evidence, task)
            key = task.place[:2] if spec.get("gang") else task.id
            units.setdefault(key, _Running(task.place[0], spec, [])).hosts.append(_host(task))
        # A volume keeps its room while its rank has no task.
        busy = {task.place for task in self._tasks}
        for seen in [seen for seen in evidence.history.of(VolumesSeen) if seen.at <= at][-1:]:
            for label, host in seen.hosts.items():
                job, rank, _ = label.split(".", 2)
                if (
                    "volumes" in (spec := evidence.goals[job][0].spec)
                    and (job, 0, int(rank)) not in busy
                ):
                    units[label] = _Running(job, spec, [host])
        self._running = list(units.values())

    def definition(self, job: str) -> Definition:
        return definitions(self._evidence, namespace_of(job), self._at, self._at)[0]

    def what_is_owed(self, job: str, goal: Goal) -> str:
        own = [task for task in self._tasks if task.place[0] == job]
        if self._has_a_waiting_rank(job, goal, own):
            tasks = goal.instances if goal.spec.get("gang") else 1
            if (victims := self._victims_for(job, goal, tasks, None)) is not None:
                return f"job {job} waits, though it would fit{_without(victims)}"
        elif not goal.is_batch and not goal.may_roll_back:
            for old in (task for task in own if task.starts[0].revision != goal.revision):
                replaced = _Running(job, spec_of(self._evidence, old), [_host(old)])
                if (victims := self._victims_for(job, goal, 1, replaced)) is not None:
                    return f"{old.id} is outdated, though the next would fit{_without(victims)}"
        return ""

    def gang_ahead_of(self, job: str, goal: Goal) -> str | None:
        """A waiting gang keeps batch jobs off some agents, unless they have the better right."""
        namespace, need = (
            namespace_of(job),
            cost_of(goal.spec, goal.instances if goal.spec.get("gang") else 1),
        )
        use = total(each.cost for each in self._running if namespace_of(each.job) == namespace)
        for other, gang in self._evidence.jobs_with("gang") if goal.is_batch else ():
            if namespace_of(other) == namespace:
                has_right = goal.spec.get("priority", 0) > gang.spec.get("priority", 0)
            else:
                has_right = self.definition(job).guarantees(use + need, need)
            members = [task for task in self._tasks if task.place[0] == other]
            if other != job and not has_right and self._has_a_waiting_rank(other, gang, members):
                return other
        return None

    def _has_a_waiting_rank(self, job: str, goal: Goal, running: list[Task]) -> bool:
        evidence, filled = self._evidence, {task.place[1:] for task in running}
        if not goal.is_batch:
            return any((0, rank) not in filled for rank in range(goal.wanted))
        for run, records in evidence.runs[job].items():
            if run <= goal.stopped_runs or any(r.ended and r.at <= self._at for r in records):
                continue
            busy = sum(number == run for number, _ in filled)
            if busy < (
                1 if goal.spec.get("gang") else goal.spec.get("parallelism", goal.instances)
            ):
                vacant = (rank for rank in range(goal.instances) if (run, rank) not in filled)
                vacant = (rank for rank in vacant if not evidence.marks_of(job, run, rank))
                if any(self._is_unfinished(evidence.ranks[job, run, r], goal) for r in vacant):
                    return True
        return False

    def _is_unfinished(self, tries: list[Task], goal: Goal) -> bool:
        tries = [task for task in tries if task.decided_at <= self._at]
        failures = sum(task.may_have_failed and not task.eviction for task in tries)
        return not any(t.succeeded for t in tries) and failures <= goal.spec.get("retries", 0)

    def _victims_for(
        self, job: str, goal: Goal, tasks: int, replaced: _Running | None
    ) -> list[_Running] | None:
        """Any that it may evict, and without which that many tasks could start."""
        namespace, definition = namespace_of(job), self.definition(job)
        need, running = cost_of(goal.spec, tasks), self._running.copy()
        if replaced:
            running.remove(replaced)
        own = [each for each in running if namespace_of(each.job) == namespace]
        protected = total(each.cost for each in own if not each.spec.get("preemptible"))
        if not goal.spec.get("preemptible") and definition.passed(
            "guarantee", protected + need, need
        ):
            return None
        alike: dict[object, list[_Running]] = {}
        for each in running:
            may_go = each not in own or outranks(goal.spec, each.spec, definition)
            if each.spec.get("preemptible") and each.job != job and may_go:
                key = namespace_of(each.job), *each.cost.items(), *sorted(each.hosts)
                alike.setdefault(key, []).append(each)
        room = self._room(goal, running if goal.limits["max_unavailable"] else self._running)
        if not _fits(room, [each for same in alike.values() for each in same], goal.spec, tasks):
            return None
        use, least = total(each.cost for each in own) + need, need + protected
        if definition.passed("limit", least, need):
            return None
        # Without a guarantee to win back, only its own namespace's tasks are worth trying.
        groups = [g for g in alike.values() if g[0] in own or definition.guarantees(least, need)]
        for counts in product(*(range(len(group) + 1) for group in groups)):
            victims = [each for g, n in zip(groups, counts, strict=True) for each in g[:n]]
            if _fits(room, victims, goal.spec, tasks):
                others = [each for each in victims if namespace_of(each.job) != namespace]
                left = use - total(e.cost for e in victims if namespace_of(e.job) == namespace)
                may_reclaim = not others or definition.guarantees(left, need)
                is_allowed = may_reclaim and not definition.passed("limit", left, need)
                if is_allowed and self._are_borrowed(others):
                    return victims
        return None

    def _room(self, goal: Goal, running: list[_Running]) -> Amounts:
        """The free cpus of each open host. No workload runs short of anything else."""
        room = Counter[str]()
        for host in suitable_hosts(self._evidence, goal):
            closed = drains(self._evidence, host.host, surely=False)
            if not any(begin <= self._at <= end for begin, end in closed):
                used = (cost_of(e.spec, e.hosts.count(host.host))["cpus"] for e in running)
                room[host.host] = round(host.cpus * 1000) - sum(used)
        return room

    def _are_borrowed(self, victims: list[_Running]) -> bool:
        """Whether their namespaces would be left with all of their guarantees in use."""
        for victim in victims:
            name, definition = namespace_of(victim.job), self.definition(victim.job)
            left = total(each.cost for each in self._running if namespace_of(each.job) == name)
            left -= total(each.cost for each in victims if namespace_of(each.job) == name)
            if definition.guarantees(left + Counter(victim.cost.keys()), victim.cost):
                return False
        return True


def _fits(room: Amounts, victims: list[_Running], spec: Spec, tasks: int) -> bool:
    free = dict(room)
    for victim in victims:
        for host in filter(free.__contains__, victim.hosts):
            free[host] += round(victim.spec["resources"]["cpus"] * 1000)
    return bool(
        sum(cpus // round(spec["resources"]["cpus"] * 1000) for cpus in free.values()) >= tasks
    )


def _host(task: Task) -> str:
    return task.starts[0].host or task.stored[0].host


def _without(victims: list[_Running]) -> str:
    return f" without {[(each.job, *each.hosts) for each in victims]}" if victims else " as it is"
