"""Which tasks a job may evict, and which of them it should evict first.

| A preemptible task of | May be evicted if                                                      |
|-----------------------|------------------------------------------------------------------------|
| another namespace     | it is beyond its namespace's guarantee, and the claimant within theirs |
| the claimant's own    | its priority is lower; or equal, and the claimant needs the guarantee  |

No task is evicted for fairness alone, since that is where preemption loops. Nor is one that would
get its kill only after the claimant's `start_deadline`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.lifecycle import is_ready, stop_delay_s
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.usage import Amounts, add_to, cost_of
from hasched.scheduler.namespaces.fair_share import borrowed_share, dominant_share
from hasched.scheduler.namespaces.quota import is_within_guarantee, quota_of
from hasched.scheduler.services.budget import DisruptionBudget
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of


def priority_of(state: Records, job: str, run: int) -> int | None:
    """That with which its ranks would wait again. None if this release cannot read the job."""
    index = state.index.of_job(job)
    owner = index.runs.get(run) if run else state.jobs.get(job)
    spec = index.readable(owner.version) if owner else None
    return spec.priority if spec else None


def preemptible_priorities(state: Records) -> dict[str, list[int]]:
    """By namespace, those of its preemptible tasks, lowest first."""
    found: dict[str, set[int]] = {}
    for job, run in state.index.usage.preemptible_runs:
        if (priority := priority_of(state, job, run)) is not None:
            found.setdefault(namespace_of(job), set()).add(priority)
    return {namespace: sorted(priorities) for namespace, priorities in found.items()}


def outranks(state: Records, claimant: Spec, priority: int, other: int) -> bool:
    """Whether a job of that priority may evict a preemptible task of its own namespace."""
    if priority != other:
        return priority > other
    guarantee = quota_of(state, claimant.namespace).guarantee
    return not claimant.preemptible and not guarantee.keys().isdisjoint(claimant.resources)


@dataclass(slots=True, eq=False)
class Victim:
    """One task, or all that is live of a gang."""

    tasks: list[Attempt]
    spec: Spec
    level: int  # how many priorities of its namespace's preemptible tasks are lower
    cost: Amounts
    size: float
    is_serving: bool  # a service's ready task
    is_own: bool  # of the claimant's namespace
    age_s: float

    @property
    def job(self) -> str:
        return self.tasks[0].job


class Harm(NamedTuple):
    """What evicting some tasks costs, the gravest first."""

    budgets_broken: int
    takes_own: bool
    level: int
    size: float
    tasks: int
    share_below_zero: float  # so the namespace that has borrowed most goes first
    is_healthy: bool
    age_s: float


class Victims:
    """Those of one claimant. It follows the namespaces' use as some are taken."""

    def __init__(self, view: View, spec: Spec, run: int, capacity: Amounts) -> None:
        self._view, self._state = view, view.state
        priority = priority_of(view.state, spec.full_name, run)
        self._spec, self._priority = spec, spec.priority if priority is None else priority
        waiting = view.state.index.of_job(spec.full_name).runs.get(run)
        self._start_by = waiting.start_by if waiting else 0
        self._capacity = capacity
        self._priorities = preemptible_priorities(view.state)
        self._by_task: dict[str, Victim | None] = {}
        self._kinds: dict[tuple[str, int, int], tuple[Spec, int, Amounts, float] | None] = {}
        self._budgets: dict[str, int] = {}
        self._on_agent: dict[str, list[Victim]] = {}
        self._use: dict[str, Amounts] = {}
        self._shares: dict[str, float] = {}
        self._spent: Counter[str] = Counter()  # of each service's budget
        self.taken: dict[Victim, None] = {}

    def use_of(self, namespace: str) -> Amounts:
        if namespace not in self._use:
            self._use[namespace] = self._state.index.totals.of(namespace).expected()
        return self._use[namespace]

    def count(self, namespace: str, amounts: Amounts, times: int) -> None:
        add_to(use := self.use_of(namespace).copy(), amounts, times)
        self._use[namespace] = use
        self._shares.pop(namespace, None)

    def on(self, agent_id: str) -> list[Victim]:
        """The candidates there. One of another namespace must also pass `may_take`."""
        if agent_id not in self._on_agent:
            # Sorted, since an index's order changes with a dry run, and must not decide a tie.
            tasks = sorted(self._state.index.usage.preemptible_on.of(agent_id), reverse=True)
            found = map(self._victim, filter(self._is_sure_to_hold_room, tasks))
            self._on_agent[agent_id] = list(filter(None, dict.fromkeys(found)))
        return [each for each in self._on_agent[agent_id] if each not in self.taken]

    def own(self) -> Iterable[Victim]:
        """The candidates in the claimant's namespace: the lowest priority, then the newest."""
        state, namespace = self._state, self._spec.namespace
        usage = state.index.usage
        runs = [(job, run) for job, run in usage.preemptible_runs if namespace_of(job) == namespace]
        runs.sort(key=lambda key: (priority_of(state, *key) or 0, key))
        for job in dict.fromkeys(job for job, _ in runs):
            for task_id in reversed(state.index.jobs[job].live):
                agent_id = state.attempts[task_id].agent_id
                if task_id in usage.preemptible_on.of(agent_id):
                    victim = self._victim(task_id)
                    if victim and victim not in self.taken:
                        yield victim

    def may_take(self, victim: Victim, besides: Sequence[Victim] = ()) -> bool:
        if victim.is_own:
            return True
        use = self.use_of(namespace := victim.spec.namespace)
        for other in besides:
            if other.spec.namespace == namespace:
                add_to(use := use.copy(), other.cost, -1)
        return not is_within_guarantee(quota_of(self._state, namespace), use, victim.cost)

    def take(self, victim: Victim) -> None:
        self.taken[victim] = None
        self.count(victim.spec.namespace, victim.cost, -1)
        if victim.is_serving:
            self._spent[victim.job] += 1

    def harm_of(self, victim: Victim) -> Harm:
        return Harm(
            victim.is_serving and self._budget(victim.job) <= self._spent[victim.job],
            victim.is_own,
            victim.level,
            round(victim.size, 9),
            len(victim.tasks),
            -self._share_of(victim),
            victim.is_serving or victim.spec.kind == "batch",
            victim.age_s,
        )

    def harm(self, victims: list[Victim]) -> Harm:
        if len(victims) == 1:
            return self.harm_of(victims[0])
        serving = Counter(each.job for each in victims if each.is_serving)
        left = {job: max(0, self._budget(job) - self._spent[job]) for job in serving}
        return Harm(
            sum(max(0, tasks - left[job]) for job, tasks in serving.items()),
            any(each.is_own for each in victims),
            max(each.level for each in victims),
            round(sum(each.size for each in victims), 9),
            sum(len(each.tasks) for each in victims),
            -min(map(self._share_of, victims)),
            any(each.is_serving or each.spec.kind == "batch" for each in victims),
            sum(each.age_s for each in victims),
        )

    def _share_of(self, victim: Victim) -> float:
        if (namespace := victim.spec.namespace) not in self._shares:
            quota, use = quota_of(self._state, namespace), self.use_of(namespace)
            self._shares[namespace] = borrowed_share(quota, use, self._capacity)
        return self._shares[namespace]

    def _budget(self, job: str) -> int:
        """Kept if other victims will do. If it were binding, a borrower could keep what it took."""
        if job not in self._budgets:
            goal = Goal(self._view, self._state.jobs[job])
            self._budgets[job] = DisruptionBudget(self._view, goal).replacements
        return self._budgets[job]

    def _is_sure_to_hold_room(self, task_id: str) -> bool:
        """Mesos may have dropped an unconfirmed launch, and offered its room for a later one."""
        task = self._state.attempts[task_id]
        beside = () if task.may_have_started else self._state.attempts_on(task.agent_id)
        return all(other.launched_at <= task.launched_at for other in beside)

    def _victim(self, task_id: str) -> Victim | None:
        if task_id not in self._by_task:
            task = self._state.attempts[task_id]
            key = task.job, task.run, task.version
            if key not in self._kinds:
                self._kinds[key] = self._kind(*key)
            kind = None if self._would_end_too_late(task) else self._kinds[key]
            victim = self._new_victim(task, *kind) if kind else None
            for each in victim.tasks if victim else [task]:
                self._by_task[each.id] = victim
        return self._by_task[task_id]

    def _would_end_too_late(self, task: Attempt) -> bool:
        """Only its `stop_delay` is sure to pass, since it may need none of its grace."""
        if not self._start_by:
            return False
        spec = self._state.current_spec(task.job) if is_ready(task) else None
        return self._view.now + (stop_delay_s(spec) if spec else 0) >= self._start_by

    def _kind(self, job: str, run: int, version: int) -> tuple[Spec, int, Amounts, float] | None:
        """What a run's tasks have in common, or None if the claimant may not evict them."""
        state = self._state
        spec, priority = state.index.jobs[job].readable(version), priority_of(state, job, run)
        if spec is None or priority is None or job in self._view.faults:
            return None
        is_own = spec.namespace == self._spec.namespace
        is_spared = is_own and not outranks(state, self._spec, self._priority, priority)
        if is_spared or job == self._spec.full_name:
            return None
        cost, level = cost_of(spec), self._priorities[spec.namespace].index(priority)
        return spec, level, cost, dominant_share(cost, self._capacity)

    def _new_victim(
        self, task: Attempt, spec: Spec, level: int, cost: Amounts, size: float
    ) -> Victim:
        state, tasks = self._state, [task]
        if spec.gang:
            numbers = state.index.jobs[task.job].of_run(task.run).ranks
            ranks = state.ranks_in(task.job, task.run, numbers)
            members = (state.attempts[rank.holder] for rank in ranks if rank.holder)
            tasks = [each for each in members if not each.stop_reason] or tasks
            cost = {name: amount * len(tasks) for name, amount in cost.items()}
        is_serving = not task.run and is_ready(task)
        is_own = spec.namespace == self._spec.namespace
        age_s = self._view.now - tasks[0].launched_at
        return Victim(tasks, spec, level, cost, size * len(tasks), is_serving, is_own, age_s)
