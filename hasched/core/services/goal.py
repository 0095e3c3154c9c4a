"""What each of a service's ranks should be running, and whether an attempt is that."""

from functools import cached_property

from hasched.core.context import Context
from hasched.core.index.jobs import Edition
from hasched.core.placement.fitting import Fit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Reason
from hasched.spec.rollout import DEFAULT_MIN_READY_S, FIRST_MIN_READY_S


def wanted_instances(job: Job) -> int:
    return 0 if job.stopped or job.deleting else job.instances


class Goal:
    """Holds for one review of the service, or for one view of it."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context = context
        self.job = job
        self.fits: dict[int, Fit] = {}  # by version, for the search for room
        self.index = context.state.index.jobs[job.name]
        self.spec = self.index.spec(job.version)
        self.wanted = wanted_instances(job)
        self.canaries = min(self.spec.update.canary, self.wanted) if job.rollout.canary else 0

    def counts_from(self, attempt: Attempt) -> float:
        """When a ready task will have been ready for `min_ready`."""
        return self.index.min_ready_from[attempt.id] + self._min_ready_s(attempt)

    @cached_property
    def unproven(self) -> dict[str, float]:
        """The ready tasks that have yet to count, and when each will."""
        now, attempts = self._context.now, self._context.state.attempts
        min_ready_s = self.spec.update.min_ready
        horizon = now - (DEFAULT_MIN_READY_S if min_ready_s is None else min_ready_s)
        young = [task for task, since in self.index.min_ready_from.items() if since > horizon]
        times = ((task, self.counts_from(attempts[task])) for task in young)
        return {task: at for task, at in sorted(times) if at > now}

    @cached_property
    def surplus(self) -> list[str]:
        """The ready tasks of the ranks that a scale-down has taken away."""
        index = self.index
        if max(index.of_run(0).ranks, default=-1) < self.wanted:
            return []
        return [task for task in index.min_ready_from if index.live[task] >= self.wanted]

    @property
    def proven_at(self) -> float:
        """When every task that is ready now will count."""
        return max(self.unproven.values(), default=0)

    @property
    def proven(self) -> int:
        """The updated tasks that count, and that are to stay."""
        attempts = self._context.state.attempts
        others = {*self.unproven, *self.surplus}
        return self.updated - sum(self.is_up_to_date(attempts[task]) for task in others)

    @property
    def updated(self) -> int:
        """The tasks that are ready, run what the present version does, and owe no restart."""
        editions = self.index.ready_by_edition.items()
        return sum(count for edition, count in editions if self.is_up_to_date(edition))

    @property
    def awaits_promotion(self) -> bool:
        return self.job.rollout.canary and self.proven >= self.canaries

    def is_up_to_date(self, task: Attempt | Edition) -> bool:
        job = self.job
        return task.restarts == job.restarts and self.index.runs_alike(task.version, job.version)

    def version_for(self, rank: int) -> int:
        rollout = self.job.rollout
        if not rollout.canary or rank < self.canaries:
            return self.job.version
        data = self.index.spec(rollout.stable_version).data_per_rank
        return self.job.version if data and rank >= len(data) else rollout.stable_version

    def outdated_editions(self) -> list[Edition]:
        """As the last rank sees it, so while canaries are tried, not for their version."""
        return [e for e in self.index.wanted if self._why_outdated(e, self.wanted - 1)]

    def why_replace(self, attempt: Attempt) -> Reason.ValueType:
        if reason := self._why_outdated(Edition.of(attempt), attempt.rank):
            return reason
        context = self._context
        is_closed = context.closures.covers(attempt.agent_id, attempt.host, context.now)
        return records.DRAINED if is_closed and not attempt.volume_id else records.NO_REASON

    def _min_ready_s(self, attempt: Attempt) -> float:
        if (given_s := self.spec.update.min_ready) is not None:
            return given_s
        # A rank's first task takes no other's place, unless it tries out a new version.
        stable = self.job.rollout.stable_version
        is_first = attempt.number == 1
        if is_first and (not stable or self.index.runs_alike(attempt.version, stable)):
            return FIRST_MIN_READY_S
        # Or a rollout with a short deadline could never be in time.
        return min(DEFAULT_MIN_READY_S, self.spec.update.deadline / 2)

    def _why_outdated(self, edition: Edition, rank: int) -> Reason.ValueType:
        version = self.version_for(rank)
        if version == self.job.version and not self.index.runs_alike(edition.version, version):
            return records.UPDATED
        if edition.restarts != self.job.restarts:
            return records.RESTARTED
        if self._context.prerequisites.have_moved(self.index.spec(version), edition.needs_digest):
            return records.DEPENDENCY_MOVED
        return records.NO_REASON
