"""What each of a service's ranks should be running, and whether an attempt is that."""

from hasched.core.context import Context
from hasched.core.index.jobs import Edition
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Reason


def wanted_instances(job: Job) -> int:
    return 0 if job.stopped or job.deleting else job.instances


class Goal:
    def __init__(self, context: Context, job: Job) -> None:
        self._context = context
        self.job = job
        self.index = context.state.index.jobs[job.name]
        self.spec = self.index.spec(job.version)
        self.wanted = wanted_instances(job)
        self.canaries = min(self.spec.update.canary, self.wanted) if job.rollout.canary else 0

    @property
    def proven_at(self) -> float:
        """When every task that is ready now will have run for `min_ready`.

        A version that crashes sooner takes down as many tasks as `update` allows, and not all.
        """
        return self.index.last_started_at + self.spec.update.min_ready

    @property
    def updated(self) -> int:
        """The tasks that are ready, run what the present version does, and owe no restart."""
        job, index = self.job, self.index
        return sum(
            count
            for edition, count in index.ready_by_edition.items()
            if edition.restarts == job.restarts and index.runs_alike(edition.version, job.version)
        )

    @property
    def awaits_promotion(self) -> bool:
        return self.job.rollout.canary and self.updated >= self.canaries

    def version_for(self, rank: int) -> int:
        is_held_back = self.job.rollout.canary and rank >= self.canaries
        return self.job.rollout.stable_version if is_held_back else self.job.version

    def outdated_editions(self) -> list[Edition]:
        """As the last rank sees it, so while canaries are tried, not for their version."""
        return [e for e in self.index.wanted if self._why_outdated(e, self.wanted - 1)]

    def why_replace(self, attempt: Attempt) -> Reason.ValueType:
        if reason := self._why_outdated(Edition.of(attempt), attempt.rank):
            return reason
        context = self._context
        is_closed = context.closures.covers(attempt.agent_id, attempt.host, context.now)
        return records.DRAINED if is_closed and not attempt.volume_id else records.NO_REASON

    def _why_outdated(self, edition: Edition, rank: int) -> Reason.ValueType:
        version = self.version_for(rank)
        if version == self.job.version and not self.index.runs_alike(edition.version, version):
            return records.UPDATED
        if edition.restarts != self.job.restarts:
            return records.RESTARTED
        if self._context.prerequisites.have_moved(self.index.spec(version), edition.needs_digest):
            return records.DEPENDENCY_MOVED
        return records.NO_REASON
