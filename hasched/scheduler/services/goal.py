"""What each of a service's ranks should be running, and whether an attempt is that."""

from functools import cached_property

from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Reason
from hasched.scheduler.memory.launch_queue import NO_ROOM_AFTER_S
from hasched.scheduler.model.job_index import Revision
from hasched.scheduler.view import View
from hasched.spec.sections.rollout import DEFAULT_MIN_READY_S, FIRST_MIN_READY_S


def wanted_instances(job: Job) -> int:
    return 0 if job.stopped or job.deleting else job.instances


def stopped_ranks(job: Job) -> list[int]:
    """The wanted ranks that have been stopped one by one. They count as unavailable."""
    return [rank for rank in job.stopped_ranks if rank < wanted_instances(job)]


class Goal:
    """Valid for one review of the service, or for one reading of it.

    A ready task is young until it has been ready for `min_ready`, and available after that.
    """

    def __init__(self, view: View, job: Job) -> None:
        self._view = view
        self.job = job
        self.index = view.state.index.jobs[job.name]
        self.spec = self.index.spec(job.version)
        self.wanted = wanted_instances(job)
        self.stopped = stopped_ranks(job)
        self.to_run = self.wanted - len(self.stopped)  # how many ranks are to have a task
        self.canaries = min(self.spec.update.canary, self.wanted) if job.rollout.canary else 0

    def available_at(self, attempt: Attempt) -> float:
        """When a ready task will have been ready for `min_ready`."""
        return self.index.min_ready_from[attempt.id] + self._min_ready_s(attempt)

    @cached_property
    def young(self) -> dict[str, float]:
        """The young tasks, and when each will be available."""
        now, attempts = self._view.now, self._view.state.attempts
        min_ready_s = self.spec.update.min_ready
        horizon = now - (DEFAULT_MIN_READY_S if min_ready_s is None else min_ready_s)
        recent = [task for task, since in self.index.min_ready_from.items() if since > horizon]
        times = ((task, self.available_at(attempts[task])) for task in recent)
        return {task: at for task, at in sorted(times) if at > now}

    @cached_property
    def surplus(self) -> list[str]:
        """The ready tasks of the ranks that a scale-down has taken away."""
        index = self.index
        if max(index.of_run(0).ranks, default=-1) < self.wanted:
            return []
        return [task for task in index.min_ready_from if index.live[task] >= self.wanted]

    @property
    def placed(self) -> int:
        """How many ranks have a task. A surging rank counts while it has only its old one."""
        surging = self._view.state.ranks_in(self.job.name, 0, self.index.surging)
        return self.index.of_run(0).filled + sum(not rank.holder for rank in surging)

    @property
    def unlaunched(self) -> int:
        """How many of the wanted ranks wait for a task. A surging one may still have its old."""
        service = self.index.of_run(0)
        filled = (rank for rank in service.ranks if rank not in service.vacant)
        return self.to_run - sum(r < self.wanted and r not in self.stopped for r in filled)

    @property
    def available(self) -> int:
        """How many updated tasks are available, and are to stay."""
        attempts = self._view.state.attempts
        others = {*self.young, *self.surplus}
        return self.updated - sum(self.is_up_to_date(attempts[task]) for task in others)

    @property
    def updated(self) -> int:
        """The tasks that are ready, run what the present version does, and owe no restart."""
        revisions = self.index.ready_by_revision.items()
        return sum(count for revision, count in revisions if self.is_up_to_date(revision))

    @property
    def awaits_promotion(self) -> bool:
        if not self.job.rollout.canary or self.available >= self.canaries:
            return self.job.rollout.canary
        # A canary may owe a restart that must wait for the very ranks that promotion would mend.
        ready = map(self._view.state.attempts.__getitem__, self.index.min_ready_from)
        proven = (task for task in ready if task.id not in self.young and task.rank < self.canaries)
        runs_new = (self.index.runs_alike(task.version, self.job.version) for task in proven)
        return self.job.rollout.overdue and sum(runs_new) >= self.canaries

    @property
    def awaits_stopped_ranks(self) -> bool:
        """Whether the rollout can get no further until a stopped rank is started."""
        update = self.spec.update
        if not self.stopped or self.job.rollout.has_failed:
            return False
        is_spent = len(self.stopped) >= update.max_unavailable and not update.max_surge
        return is_spent or not self.to_run or self.stopped[0] < self.canaries

    def is_up_to_date(self, task: Attempt | Revision) -> bool:
        job = self.job
        return task.restarts == job.restarts and self.index.runs_alike(task.version, job.version)

    def version_for(self, rank: int) -> int:
        rollout = self.job.rollout
        if not rollout.canary or rank < self.canaries:
            return self.job.version
        return rollout.stable_version if self._has_stable_data(rank) else self.job.version

    @property
    def is_on_trial(self) -> bool:
        """Whether the present version has yet to show that it works, where another did."""
        rollout, index = self.job.rollout, self.index
        is_trusted = rollout.most_ready and not rollout.has_failed and not rollout.overdue
        if not rollout.progress_at or rollout.undoes or is_trusted:
            return False
        is_usable = index.readable(rollout.stable_version) is not None
        return is_usable and not index.runs_alike(rollout.stable_version, self.job.version)

    def runs_stable(self, attempt: Attempt) -> bool:
        return self.index.runs_alike(attempt.version, self.job.rollout.stable_version)

    def falls_back(self, rank: Rank) -> bool:
        """Whether the rank lost a good task, or is new, while the present version is on trial.

        Otherwise each dead host would hand one more rank to a version that does not work.
        """
        rollout = self.job.rollout
        if not self.is_on_trial or rank.predecessor or not self._has_stable_data(rank.index):
            return False
        if not rank.attempts:
            return rollout.has_failed and rank.index > 0
        if rank.failures > 1 and not rollout.has_failed:
            return False  # the stable version keeps failing here, and this one may be the cure
        holder = self._view.state.attempts.get(rank.holder)
        lost_at = holder.unreachable_at * self.runs_stable(holder) if holder else rank.lost_at
        return lost_at > rollout.began_at

    def to_launch(self, rank: Rank) -> tuple[int, bool]:
        """The version for the rank's next task, and whether time alone may change that."""
        view, stable = self._view, self.job.rollout.stable_version
        version = self.version_for(rank.index)
        if not self.falls_back(rank):
            return version, False
        if view.prerequisites.first_missing(self.index.spec(stable)):
            return version, True
        # Either may be the one that fits nowhere, so a rank with no room asks for each in turn.
        since = view.waiting.queued_since.get(rank.job, {}).get(rank.index, view.now)
        is_its_turn = int((view.now - since + 0.001) / NO_ROOM_AFTER_S) % 2
        is_ruled_out = self.job.rollout.has_failed or view.prerequisites.first_missing(self.spec)
        return version if is_its_turn and not is_ruled_out else stable, True

    def is_allowed(self, version: int) -> bool:
        """Whether the job's namespace still allows that version."""
        return not self._view.prerequisites.violation(self.index.spec(version))

    def outdated_revisions(self) -> list[Revision]:
        """Judged for the last rank, so the stable version is not outdated until `promote`."""
        return [each for each in self.index.wanted if self._why_outdated(each, self.wanted - 1)]

    def why_replace(self, attempt: Attempt) -> Reason.ValueType:
        if reason := self._why_outdated(Revision.of(attempt), attempt.rank):
            return reason
        view = self._view
        is_closed = view.closed_agents.must_be_left(attempt.agent_id, attempt.host, view.now)
        return records.DRAINED if is_closed and not attempt.volume_id else records.NO_REASON

    def _has_stable_data(self, rank: int) -> bool:
        data = self.index.spec(self.job.rollout.stable_version).data_per_rank
        return not data or rank < len(data)

    def _min_ready_s(self, attempt: Attempt) -> float:
        if (given_s := self.spec.update.min_ready) is not None:
            return given_s
        # A rank's first task takes no other's place, unless it tries out a new version.
        if attempt.number == 1 and not self._is_new(attempt.version):
            return FIRST_MIN_READY_S
        # Or a rollout with a short deadline could never be in time.
        return min(DEFAULT_MIN_READY_S, self.spec.update.deadline / 2)

    def _is_new(self, version: int) -> bool:
        """Whether it differs from the stable version or, with none, from an older one that runs."""
        index, stable = self.index, self.job.rollout.stable_version
        older = (each.version for each in index.ready_by_revision if each.version < version)
        return not all(
            index.runs_alike(version, other) for other in ([stable] if stable else older)
        )

    def _why_outdated(self, revision: Revision, rank: int) -> Reason.ValueType:
        version = self.version_for(rank)
        if version == self.job.version and not self.index.runs_alike(revision.version, version):
            return records.UPDATED
        if revision.restarts != self.job.restarts:
            return records.RESTARTED
        if self._view.prerequisites.have_moved(self.index.spec(version), revision.needs_digest):
            return records.DEPENDENCY_MOVED
        return records.NO_REASON
