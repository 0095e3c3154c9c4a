"""Indexes of the records: by job, by run, by agent, and so on.

Each entry follows from one record alone, so records may arrive in any order, as they do from a
snapshot. Standbys keep these too, which is why a takeover has nothing to build. A dict stands
where a set would do, because its order is the same in every process.
"""

import json
from collections.abc import Collection

from hasched.errors import InvalidJob
from hasched.ha.tasks.lifecycle import LAUNCHING, OVER, RUNNING, UNREACHABLE
from hasched.proto.records_pb2 import (
    Attempt,
    Claim,
    Executor,
    Job,
    Message,
    Rank,
    Run,
    Stray,
    Version,
    Volume,
)
from hasched.scheduler.model.app_index import AppIndex
from hasched.scheduler.model.groups import Groups, PlacementCounts, add, include
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.secrets import SecretIndex
from hasched.scheduler.model.task_groups import has_live_task, sidecars_down
from hasched.scheduler.model.task_ids import claim_key, rank_of, sort_key
from hasched.scheduler.model.usage import Totals, Usage, UsageIndex
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of
from hasched.spec.sections.base import STORED

# So that empty messages also run into the limits.
MESSAGE_OVERHEAD_BYTES = 512


class Index:
    def __init__(self) -> None:
        self.jobs: dict[str, JobIndex] = {}
        self.job_counts: dict[str, int] = {}  # by namespace
        self.apps = AppIndex()
        self.volumes = VolumeIndex()
        self.messages = MessageIndex()
        self.secrets = SecretIndex()
        self.usage = UsageIndex()
        self.totals = Totals(self._usage_of)
        # For the history: when each ended attempt ended, and each batch job's first run.
        self.attempt_ended_at: dict[str, float] = {}
        self.first_run_ended_at: dict[str, float] = {}
        # Attempts that are live, or lingering, and not simply running.
        self.unsettled: dict[str, None] = {}
        # Attempts that are simply running, and have a `ready` check.
        self.with_ready_check: dict[str, None] = {}
        # Likewise those whose health the leader checks, since Marathon did.
        self.with_leader_check: dict[str, None] = {}
        # The attempt of each pod's container that Marathon launched, by its task ID.
        self.foreign_members: dict[str, str] = {}
        # How many live attempts there are, by job, version and whether they are reachable.
        self.live_counts: dict[tuple[str, int, bool], int] = {}
        # Live attempts, by where they are and by what they use.
        self.on_agent: Groups[str, str] = Groups()
        self.on_executor: Groups[str, str] = Groups()
        self.on_volume: Groups[str, str] = Groups()
        # Attempts with init steps or sidecars, while any of their Mesos tasks may be running.
        self.task_groups: dict[str, None] = {}
        self.sidecars_down_on: Groups[str, str] = Groups()  # those attempts, by agent ID
        self.agents_of_host: dict[str, dict[str, int]] = {}
        # The jobs and versions that name a job in `needs` or `after`.
        self.dependents: Groups[str, tuple[str, int]] = Groups()
        # By agent ID and `shared_by`, the executors that take more tasks.
        self.open_executors: Groups[tuple[str, str], str] = Groups()
        self.strays_on_agent: Groups[str, str] = Groups()
        self._strays: Groups[tuple[str, int, int | None], str] = Groups()

    def strays_of(self, job: str, run: int, rank: int | None = None) -> Collection[str]:
        """The IDs of the strays of one rank, or of any rank of the run."""
        return self._strays.of((job, run, rank))

    def of_job(self, name: str) -> JobIndex:
        return self.jobs.get(name) or JobIndex()

    def live_tasks(self, job: str, version: int) -> int:
        counts = self.live_counts
        return counts.get((job, version, True), 0) + counts.get((job, version, False), 0)

    def dependents_of(self, name: str) -> list[str]:
        """The jobs that name this one in `needs` or `after`, in any version that is kept."""
        return list(dict.fromkeys(job for job, _ in self.dependents.of(name)))

    def job_changed(self, old: Job | None, new: Job | None) -> None:
        self.apps.job_changed(old, new)
        if old is None and new is not None:
            add(self.job_counts, namespace_of(new.name), 1)
        elif new is None and old is not None:
            add(self.job_counts, namespace_of(old.name), -1)

    def version_changed(self, old: Version | None, new: Version | None) -> None:
        if old is not None:
            self._index_dependencies(old, self.jobs[old.job].specs.pop(old.number), False)
            self._drop_if_empty(old.job, 0)
        if new is not None:
            spec: Spec | InvalidJob
            try:
                spec = Spec.model_validate(json.loads(new.spec_json), context=STORED)
            except InvalidJob as error:
                spec = error
            self._open(new.job).specs[new.number] = spec
            self._index_dependencies(new, spec, True)
        if version := new or old:
            self._usage_changed(version.job)

    def run_changed(self, old: Run | None, new: Run | None) -> None:
        if old is not None and old.number == 1:
            self.first_run_ended_at.pop(old.job, None)
        if new is not None and new.number == 1 and new.ended_at:
            self.first_run_ended_at[new.job] = new.ended_at
        if new is not None:
            job, number = self._open(new.job), new.number
            job.runs[number] = new
            job.runs_changed()
            include(job.open_runs, number, not new.ended_at)
            include(job.skipped_runs, number, bool(new.skipped))
        elif old is not None:
            job = self.jobs[old.job]
            del job.runs[old.number]
            job.runs_changed()
            job.open_runs.pop(old.number, None)
            job.skipped_runs.pop(old.number, None)
            self._drop_if_empty(old.job, old.number)

    def rank_changed(self, old: Rank | None, new: Rank | None) -> None:
        if old is not None and old.quota_kept_for:
            self.usage.count_rank(old, False)
            self._usage_changed(old.job)
        if new is not None:
            job, run_number, number = self._open(new.job), new.run, new.index
            run = job.by_run[run_number]
            run.ranks[number] = None
            include(run.vacant, number, not new.holder)
            if not run_number:
                include(job.surging, number, bool(new.predecessor))
                if new.quota_kept_for:
                    self.usage.count_rank(new, True)
                    self._usage_changed(new.job)
        elif old is not None:
            job, number = self.jobs[old.job], old.index
            run = job.by_run[old.run]
            del run.ranks[number]
            run.vacant.pop(number, None)
            job.surging.pop(number, None)
            if not run.ranks:
                self._drop_if_empty(old.job, old.run)

    def attempt_changed(self, old: Attempt | None, new: Attempt | None) -> None:
        for attempt, present in ((old, False), (new, True)):
            if attempt is not None and attempt.adopted and attempt.HasField("foreign"):
                self._index_foreign(attempt, present)
            if attempt is not None and attempt.members and has_live_task(attempt):
                include(self.task_groups, attempt.id, present)
                if sidecars_down(attempt):
                    self.sidecars_down_on.include(attempt.agent_id, attempt.id, present)
        was_live = old is not None and old.state not in OVER
        is_live = new is not None and new.state not in OVER
        if old is not None and new is not None and was_live and _has_only_started(old, new):
            del self.unsettled[new.id]
            self.jobs[new.job].count_start(new.run)
            return
        is_renumbered = old is not None and new is not None and old.rank != new.rank
        if old is not None:
            self._count(old, False, moved=not is_live or is_renumbered)
        if new is not None:
            self._count(new, True, moved=not was_live or is_renumbered)
        if old is not None and not is_live:
            self._drop_if_empty(old.job, old.run)

    def volume_changed(self, old: Volume | None, new: Volume | None) -> None:
        for volume, present in ((old, False), (new, True)):
            if volume is not None:
                self.volumes.count(volume, present)
                self.usage.count_volume(volume, present)
                self._usage_changed(volume.job)

    def claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        for claim, present in ((old, False), (new, True)):
            if claim is not None:
                key = claim_key(claim.job, claim.run, claim.version)
                self.usage.count_claim(key, claim, present)
                self._usage_changed(claim.job)

    def executor_changed(self, old: Executor | None, new: Executor | None) -> None:
        for executor, present in ((old, False), (new, True)):
            if executor is not None and executor.shared_by and not executor.closed_at:
                key = (executor.agent_id, executor.shared_by)
                self.open_executors.include(key, executor.id, present)

    def stray_changed(self, old: Stray | None, new: Stray | None) -> None:
        for stray, present in ((old, False), (new, True)):
            if stray is not None:
                self.strays_on_agent.include(stray.agent_id, stray.id, present)
                if rank := rank_of(stray.id):
                    self._strays.include(rank, stray.id, present)
                    self._strays.include((rank.job, rank.run, None), stray.id, present)

    def _count(self, attempt: Attempt, present: bool, *, moved: bool) -> None:
        """`moved` is false when only its state changes, and it stays among the live."""
        name, task_id, state = attempt.job, attempt.id, attempt.state
        job = self._open(name)
        is_over, step = state in OVER, 1 if present else -1
        if is_over or moved:
            kept = job.live if not is_over else job.lingering if attempt.lingering else job.ended
            if present:
                kept[task_id] = sort_key(attempt.run, attempt.rank)
            else:
                del kept[task_id]
        if is_over:
            if attempt.lingering:
                include(self.unsettled, task_id, present)
            elif present:
                self.attempt_ended_at[task_id] = attempt.ended_at
            else:
                del self.attempt_ended_at[task_id]
            return
        if moved:
            self._locate(attempt, task_id, present)
            add(job.placements.per_agent, attempt.agent_id, step)
        stop_reason = attempt.stop_reason
        if state != RUNNING or stop_reason:
            include(self.unsettled, task_id, present)
        elif attempt.readiness:
            include(self.with_ready_check, task_id, present)
        if stop_reason or attempt.preemptible or attempt.volume_id:
            self.usage.count_task(attempt, present)
        if moved or stop_reason:
            self.totals.changed[name] = None
            if not job.live:
                self._usage_changed(name)
        add(self.live_counts, (name, attempt.version, state != UNREACHABLE), step)
        self.messages.undelivered_bytes += attempt.undelivered_bytes * step
        job.count_live(attempt, task_id, present)

    def _index_foreign(self, attempt: Attempt, present: bool) -> None:
        if attempt.foreign.leader_checks and attempt.state == RUNNING and not attempt.stop_reason:
            include(self.with_leader_check, attempt.id, present)
        for member in attempt.members:
            if present:
                self.foreign_members[member.id] = attempt.id
            else:
                del self.foreign_members[member.id]

    def _usage_changed(self, job: str) -> None:
        self.totals.changed[job] = None
        if not self._uses_anything(job):
            self.totals.emptied(job)

    def _uses_anything(self, job: str) -> bool:
        return (job in self.jobs and bool(self.jobs[job].live)) or self.usage.concerns(job)

    def _usage_of(self, job: str) -> Usage | None:
        if not self._uses_anything(job):
            return None
        index = self.of_job(job)
        return self.usage.of_job(job, index, {v: self.live_tasks(job, v) for v in index.specs})

    def _locate(self, attempt: Attempt, task_id: str, present: bool) -> None:
        agent_id, host = attempt.agent_id, attempt.host
        self.on_agent.include(agent_id, task_id, present)
        agents = self.agents_of_host.setdefault(host, {})
        add(agents, agent_id, 1 if present else -1)
        if not agents:
            del self.agents_of_host[host]
        if attempt.executor_id:
            self.on_executor.include(attempt.executor_id, task_id, present)
        if attempt.volume_id:
            self.on_volume.include(attempt.volume_id, task_id, present)

    def _index_dependencies(self, version: Version, spec: Spec | InvalidJob, present: bool) -> None:
        if isinstance(spec, Spec):
            for name in (*spec.predecessors, *spec.needed):
                self.dependents.include(name, (version.job, version.number), present)
            self.secrets.count_version(version.job, version.number, spec, present)

    def _open(self, name: str) -> JobIndex:
        return self.jobs.get(name) or self.jobs.setdefault(name, JobIndex())

    def _drop_if_empty(self, name: str, run_number: int) -> None:
        job = self.jobs[name]
        if (run := job.by_run.get(run_number)) and not (run.ranks or run.live_states):
            del job.by_run[run_number]
        if not (job.specs or job.runs or job.by_run or job.lingering or job.ended):
            del self.jobs[name]


def _has_only_started(old: Attempt, new: Attempt) -> bool:
    """Nearly every batch task makes this change, which leaves it in all the same groups."""
    return (
        new.state == RUNNING
        and old.state == LAUNCHING
        and bool(new.run)
        and not (old.stop_reason or new.stop_reason or new.executor_id)
        and len(old.attributes) == len(new.attributes)
    )


class VolumeIndex:
    """Volumes outlive their job, so they are kept apart from its index."""

    def __init__(self) -> None:
        # The volumes that should exist. A rank has one at most, except partway through a snapshot.
        self._of_rank: Groups[tuple[str, int], str] = Groups()
        self.of_job: Groups[str, str] = Groups()
        self.placements: dict[str, PlacementCounts] = {}
        self.on_agent: Groups[str, str] = Groups()
        self.partly_unlabelled: Groups[str, str] = Groups()  # by agent ID
        # The volumes that have been purged.
        self.releasing: Groups[str, str] = Groups()  # by job
        self.denied: dict[str, None] = {}
        # Those of either kind that Mesos has yet to confirm.
        self.unsettled: dict[str, None] = {}

    def of_rank(self, job: str, rank: int) -> str | None:
        return next(iter(self._of_rank.of((job, rank))), None)

    def count(self, volume: Volume, present: bool) -> None:
        if volume.purged_at or not volume.ready:
            include(self.unsettled, volume.id, present)
        if volume.denied:
            include(self.denied, volume.id, present)
        elif volume.purged_at:
            self.releasing.include(volume.job, volume.id, present)
        else:
            self._of_rank.include((volume.job, volume.rank), volume.id, present)
            self.of_job.include(volume.job, volume.id, present)
            self.on_agent.include(volume.agent_id, volume.id, present)
            if volume.unlabelled:
                self.partly_unlabelled.include(volume.agent_id, volume.id, present)
            placements = self.placements.setdefault(volume.job, PlacementCounts())
            placements.count(volume.agent_id, volume.attributes, 1 if present else -1)
            if not placements.per_agent:
                del self.placements[volume.job]


def stored_bytes(data: bytes) -> int:
    return len(data) + MESSAGE_OVERHEAD_BYTES


class MessageIndex:
    def __init__(self) -> None:
        self.numbers: Groups[str, int] = Groups()
        self.outgoing: dict[tuple[str, int], int] = {}  # each number, by task ID and sequence
        self.bytes = 0
        self.undelivered_bytes = 0  # of live attempts

    def changed(self, old: Message | None, new: Message | None) -> None:
        if old is not None:
            self.numbers.include(old.task_id, old.number, False)
            self.bytes -= stored_bytes(old.data)
            if old.to_executor and old.sequence:
                del self.outgoing[old.task_id, old.sequence]
        if new is not None:
            self.numbers.include(new.task_id, new.number, True)
            self.bytes += stored_bytes(new.data)
            if new.to_executor and new.sequence:
                self.outgoing[new.task_id, new.sequence] = new.number
