"""The review of one job: starting its runs, opening its ranks, rolling it, and forgetting it."""

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Job, Rank
from hasched.scheduler.batch import cron, gangs, pipelines
from hasched.scheduler.batch.runs import Runs
from hasched.scheduler.context import Context
from hasched.scheduler.jobs.expiry import Expiry
from hasched.scheduler.jobs.history import History
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.subjects import JobSubject, RankSubject, ranks_of
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.services import rollouts
from hasched.scheduler.services.goal import Goal, wanted_instances
from hasched.scheduler.services.rolling import Rolling
from hasched.scheduler.tasks.attempts import Attempts
from hasched.spec.job import Job as Spec

# A purged job stays until its volumes are gone, but does not wait long for an agent that is away.
WAIT_FOR_PURGE_S = 60.0


class Jobs:
    def __init__(self, context: Context, attempts: Attempts, launch_queue: LaunchQueue) -> None:
        self._context = context
        self._state = context.state
        self._launch_queue = launch_queue
        self._rolling = Rolling(context, attempts)
        self.runs = Runs(context)
        self.history = History(context)
        self.expiry = Expiry(context, self.history)
        # For each service, the ranks below this are known to have a record.
        self._opened: dict[str, int] = {}

    def reconsider(self, name: str) -> None:
        """Has the job and all of its ranks reviewed, because its goal may have changed."""
        self._opened.pop(name, None)
        self._launch_queue.withdraw_job(name)
        self._rolling.reset(name)
        self._context.work_queue.add(JobSubject(name))
        self._context.work_queue.sweep(ranks_of(self._state.index, name))

    def reconsider_all(self) -> None:
        """Ranks that wait come first, so that a new leader launches before it has seen the rest."""
        index, work_queue = self._state.index, self._context.work_queue
        names = list(index.jobs)
        work_queue.sweep(rank for name in names for rank in ranks_of(index, name, only_vacant=True))
        self.review_all()
        ranks = (rank for name in names for rank in ranks_of(index, name))
        work_queue.sweep_last(ranks, self._context.after_head_start)

    def reconsider_secrets(self) -> None:
        for name, index in self._state.index.jobs.items():
            if any(isinstance(spec, Spec) and spec.secrets for spec in index.specs.values()):
                self.reconsider(name)

    def review_all(self) -> None:
        jobs = map(JobSubject, list(self._state.index.jobs))
        self._context.work_queue.sweep_last(jobs, self._context.after_head_start)

    def review_those_on(self, agent_id: str) -> None:
        for task_id in self._state.index.on_agent.of(agent_id):
            attempt = self._state.attempts[task_id]
            self._context.work_queue.add(RankSubject(attempt.job, attempt.run, attempt.rank))
            self._context.work_queue.add(JobSubject(attempt.job))

    def review(self, name: str) -> None:
        job, index = self._state.jobs.get(name), self._state.index.of_job(name)
        if name in self._state.index.dependents and self._context.prerequisites.has_news(name):
            for dependent in self._state.index.dependents_of(name):
                self.reconsider(dependent)
        if job is None:
            self.history.forget(name)
            return
        job = self._context.prerequisites.note_needs_met(job)
        if job.batch:
            self._review_runs(job, index)
        elif self._state.cluster.tearing_down:
            self._opened.pop(name, None)  # its ranks lose their records
        elif wanted_instances(job):
            self._review_service(Goal(self._context, job))
        if job.deleting and not index.open_runs and not index.of_run(0).ranks:
            self._opened.pop(name, None)
            if not self._awaits_purge(name):
                self.history.forget(name)
        else:
            self.history.trim(job, index)

    def start_due_runs(self, job: Job) -> None:
        """Changes `job`, which the caller stores."""
        spec = self._state.index.jobs[job.name].specs[job.version]
        if not isinstance(spec, Spec) or job.deleting:
            return
        if spec.schedule and cron.tick(self._context, self.runs, job, spec.schedule):
            self.reconsider(job.name)
        if job.outcomes:
            pipelines.follow(self._state, self.runs, job, spec)

    def _review_runs(self, job: Job, index: JobIndex) -> None:
        for number in sorted(index.open_runs):
            self.runs.advance(index, index.runs[number])
            if index.runs[number].gang:
                gangs.review(self._context, self._launch_queue, index, index.runs[number])
        self.start_due_runs(changed := edit(job))
        if changed != job:
            self._state.jobs.put(job.name, changed)

    def _review_service(self, goal: Goal) -> None:
        self._open_ranks(goal.job.name, goal)
        if rollouts.review(self._context, goal):
            self.reconsider(goal.job.name)
        else:
            self._rolling.review(goal)

    def _open_ranks(self, name: str, goal: Goal) -> None:
        service = goal.index.of_run(0)
        room = self._context.limits.vacant_ranks_per_run - len(service.vacant)
        number = self._opened.get(name, 0)
        while number < goal.wanted and room > 0:
            if number not in service.ranks:
                self._state.put_rank(Rank(job=name, run=0, index=number))
                self._context.work_queue.add(RankSubject(name, 0, number))
                room -= 1
            number += 1
        self._opened[name] = number

    def _awaits_purge(self, name: str) -> bool:
        releasing = self._state.index.volumes.releasing.of(name)
        if (volume_id := next(iter(releasing), None)) is None:
            return False
        until = self._state.volumes[volume_id].purged_at + WAIT_FOR_PURGE_S
        if until > self._context.now:
            self._context.work_queue.add_at(until, JobSubject(name))
        return until > self._context.now
