"""What each namespace uses, and its quota.

Use is worked out from the records of tasks, volumes and claims, and is never stored. So it cannot
drift from them. A change only marks its job, which is counted again when a total is next read.
Amounts are thousandths, by resource.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Claim, Namespace, Rank, Volume
from hasched.scheduler.model.groups import Groups, Nested, add
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.resources import thousandths
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of

Amounts = dict[str, int]

# A task that is stopped for one of these reasons leaves its room to others.
_LEAVES_ROOM = frozenset(
    {
        records.PREEMPTED,
        records.JOB_STOPPED,
        records.JOB_DELETED,
        records.RUN_STOPPED,
        records.SCALED_DOWN,
        records.RANK_STOPPED,
        records.GANG_ENDED,
    }
)


def amounts_of(stored: Iterable[Volume.Amount]) -> Amounts:
    return {amount.name: amount.thousandths for amount in stored}


def add_to(total: Amounts, amounts: Mapping[str, int], times: int = 1) -> None:
    for name, amount in amounts.items():
        if result := total.get(name, 0) + amount * times:
            total[name] = result
        else:
            total.pop(name, None)


def beyond(amounts: Mapping[str, int], covered: Mapping[str, int]) -> Amounts:
    return {
        name: n - covered.get(name, 0) for name, n in amounts.items() if n > covered.get(name, 0)
    }


def cost_of(spec: Spec | None) -> Amounts:
    """What one task counts for. Each counts its executor, even if shared, and its init steps."""
    if spec is None:
        return {}
    cost = {name: thousandths(amount) for name, amount in spec.task_resources.items()}
    add_to(cost, {name: thousandths(n) for name, n in spec.init_resources.items()})
    if spec.executor:
        add_to(cost, {name: thousandths(n) for name, n in spec.executor.resources.items()})
    if spec.volumes:
        add_to(cost, {"disk": sum(thousandths(volume.size) for volume in spec.volumes)})
    return cost


def cost_of_volume(volume: Volume) -> Amounts:
    cost = amounts_of(volume.reserved)
    add_to(cost, amounts_of(volume.unlabelled))
    add_to(cost, {"disk": volume.growing_by})
    if volume.unlabelled_disks:
        add_to(cost, {"disk": sum(thousandths(disk.size) for disk in volume.disks)})
    return cost


def new_tasks_of(claim: Claim) -> int:
    """How many of a claim's tasks add to its namespace's use."""
    return sum(slot.tasks - slot.replacements for slot in claim.slots)


class Quota(NamedTuple):
    guarantee: Amounts
    limit: Amounts
    weight: float


NO_QUOTA = Quota({}, {}, 1.0)


@dataclass(slots=True)
class Usage:
    used: Amounts = field(default_factory=dict)  # by volumes, and by tasks until they have ended
    protected: Amounts = field(default_factory=dict)  # the part that is not preemptible
    leaving: Amounts = field(default_factory=dict)  # the part that is being stopped for good
    # Beyond that: what is kept for tasks that will start, by claims and for replacements.
    kept: Amounts = field(default_factory=dict)
    kept_protected: Amounts = field(default_factory=dict)

    def expected(self) -> Amounts:
        """The use once the tasks that are leaving have ended, and those with room kept started."""
        expected = self.used.copy()
        if self.kept or self.leaving:
            add_to(expected, self.kept)
            add_to(expected, self.leaving, -1)
        return expected

    def add(self, other: "Usage", times: int) -> None:
        add_to(self.used, other.used, times)
        add_to(self.protected, other.protected, times)
        if other.leaving or other.kept or other.kept_protected:
            add_to(self.leaving, other.leaving, times)
            add_to(self.kept, other.kept, times)
            add_to(self.kept_protected, other.kept_protected, times)


class UsageIndex:
    def __init__(self) -> None:
        self.quotas: dict[str, Quota] = {}  # by namespace, if it has a record
        # By agent ID: the tasks that can be evicted, those that are leaving, and the claims' slots.
        self.preemptible_on: Groups[str, str] = Groups()
        self.leaving_on: Groups[str, str] = Groups()
        self.claims_on: Nested[str, int] = Nested()
        self.preemptible_runs: dict[tuple[str, int], int] = {}  # how many, by job and run
        # The rest is by job. First the live tasks that do not simply count: by ID, each version.
        self._given_up: Nested[str, int] = Nested()
        self._leaving: Nested[str, int] = Nested()
        self._on_volumes: Nested[str, tuple[int, str]] = Nested()  # with the volume's ID
        self._volumes: Nested[str, Amounts] = Nested()
        self._claimed: Nested[str, tuple[int, int]] = Nested()  # the version, and how many tasks
        # By rank: the versions of its next task and, until that has ended, of its last.
        self.replacing: Nested[int, tuple[int, int]] = Nested()
        self._replaced: Nested[int, str] = Nested()  # the ID of that last task

    def namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if new is not None:
            self.quotas[new.name] = Quota(
                amounts_of(new.guarantee), amounts_of(new.limit), new.weight
            )
        elif old is not None:
            del self.quotas[old.name]

    def count_task(self, task: Attempt, present: bool) -> None:
        """For a live task that is preemptible, has a volume, or is to be stopped."""
        job, task_id = task.job, task.id
        if task.state == UNREACHABLE and task.stop_reason:
            self._given_up.set(job, task_id, task.version if present else None)
            return
        if task.volume_id:
            self._on_volumes.set(job, task_id, (task.version, task.volume_id) if present else None)
        elif task.stop_reason in _LEAVES_ROOM:
            self._leaving.set(job, task_id, task.version if present else None)
            self.leaving_on.include(task.agent_id, task_id, present)
        elif task.preemptible and not task.stop_reason and task.state != UNREACHABLE:
            self.preemptible_on.include(task.agent_id, task_id, present)
            add(self.preemptible_runs, (job, task.run), 1 if present else -1)

    def count_volume(self, volume: Volume, present: bool) -> None:
        if not (volume.purged_at or volume.denied):
            self._volumes.set(volume.job, volume.id, cost_of_volume(volume) if present else None)

    def count_rank(self, rank: Rank, present: bool) -> None:
        versions = rank.quota_kept_for, rank.quota_kept_from if rank.holder else 0
        self.replacing.set(rank.job, rank.index, versions if present else None)
        self._replaced.set(rank.job, rank.index, rank.holder if present else None)

    def count_claim(self, key: str, claim: Claim, present: bool) -> None:
        self._claimed.set(claim.job, key, (claim.version, new_tasks_of(claim)) if present else None)
        for slot in claim.slots:
            self.claims_on.set(slot.agent_id, key, slot.tasks if present else None)

    def new_tasks_claimed(self, job: str, key: str) -> int:
        return self._claimed.of(job).get(key, (0, 0))[1]

    def concerns(self, job: str) -> bool:
        """Whether a job that has no live task uses anything."""
        return job in self._volumes or job in self._claimed or job in self.replacing

    def of_job(self, job: str, index: JobIndex, live_tasks: Mapping[int, int]) -> Usage:
        """`live_tasks` counts them by version."""
        usage, volumes = Usage(), self._volumes.of(job)

        def count(into: Amounts, protected: Amounts | None, version: int, times: int) -> None:
            if times and (spec := index.readable(version)):
                add_to(into, cost := cost_of(spec), times)
                if protected is not None and not spec.preemptible:
                    add_to(protected, cost, times)

        for version, tasks in live_tasks.items():
            count(usage.used, usage.protected, version, tasks)
        if not (job in self._given_up or job in self._leaving or self.concerns(job)):
            return usage  # as for most jobs, most of the time
        for version in self._given_up.of(job).values():
            count(usage.used, usage.protected, version, -1)
        for version in self._leaving.of(job).values():
            count(usage.leaving, None, version, 1)
        # A task runs in its volume's room, so the larger of the two counts.
        on_volume = {volume: version for version, volume in self._on_volumes.of(job).values()}
        for volume_id, cost in volumes.items():
            rest = beyond(cost, cost_of(index.readable(on_volume.get(volume_id, 0))))
            add_to(usage.used, rest)
            add_to(usage.protected, rest)
        for version, tasks in self._claimed.of(job).values():
            count(usage.kept, usage.kept_protected, version, tasks)
        for rank, (version, last) in self.replacing.of(job).items():
            is_counted = self._replaced.of(job)[rank] not in self._given_up.of(job)
            new, old = index.readable(version), index.readable(last) if is_counted else None
            add_to(usage.kept, beyond(cost_of(new), cost_of(old)))
            if new and not new.preemptible:
                covered = cost_of(old) if old and not old.preemptible else {}
                add_to(usage.kept_protected, beyond(cost_of(new), covered))
        return usage


class Totals:
    """Each namespace's `Usage`, as the sum of its jobs'."""

    def __init__(self, count: Callable[[str], Usage | None]) -> None:
        self._count = count
        self.changed: dict[str, None] = {}  # jobs
        self._of_jobs: dict[str, Usage] = {}
        self._of_namespaces: dict[str, Usage] = {}

    def emptied(self, job: str) -> None:
        """So that a replica which never reads a total does not pile up the names of idle jobs."""
        if job not in self._of_jobs:
            self.changed.pop(job, None)

    def of(self, namespace: str) -> Usage:
        return self.by_namespace().get(namespace) or Usage()

    def by_job(self) -> Mapping[str, Usage]:
        self.by_namespace()
        return self._of_jobs

    def by_namespace(self) -> Mapping[str, Usage]:
        while self.changed:
            job, _ = self.changed.popitem()
            old, new = self._of_jobs.pop(job, None), self._count(job)
            if (total := self._of_namespaces.get(namespace := namespace_of(job))) is None:
                total = self._of_namespaces[namespace] = Usage()
            if old:
                total.add(old, -1)
            if new:
                total.add(new, 1)
                self._of_jobs[job] = new
        return self._of_namespaces
