"""Starts, skips, advances and ends the runs of batch jobs."""

from collections.abc import Iterable

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import reason_name
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Rank, Reason, Run
from hasched.scheduler.context import Context
from hasched.scheduler.memory.subjects import JobSubject, RankSubject
from hasched.scheduler.model.job_index import JobIndex
from hasched.spec.job import Job as Spec


def is_queued(index: JobIndex, run: Run) -> bool:
    """Unless a schedule allows overlap, its job's runs go one at a time, however they began."""
    spec = index.specs[run.version]
    schedule = spec.schedule if isinstance(spec, Spec) else None
    return bool(schedule and schedule.overlap != "allow") and run.number > min(index.open_runs)


def latest_run(index: JobIndex) -> Run | None:
    """The runs that the job's own schedule or a `stop` skipped do not count."""
    # From the end, as this runs for every job in a list, and each keeps hundreds of runs.
    newest_first = (index.runs[number] for number in sorted(index.runs, reverse=True))
    counted = (records.NO_REASON, records.UPSTREAM_FAILED)
    return next((run for run in newest_first if run.skipped in counted), None)


def outcome_of(run: Run) -> Job.Outcome:
    return Job.Outcome(
        job=run.job,
        run=run.number,
        succeeded=not run.skipped and run.succeeded == run.size,
        scheduled_at=run.scheduled_at,
        origin=run.origin,
    )


class Runs:
    """A `job` that is passed in is an unstored copy, whose count of runs may be raised."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = context.state

    def obstacle(self, job: Job) -> Reason.ValueType:
        """Why no run can start now, if none can."""
        if job.stopped or job.deleting or self._state.cluster.tearing_down:
            return records.JOB_STOPPED
        open_runs = len(self._state.index.jobs[job.name].open_runs)
        is_full = open_runs >= self._context.limits.open_runs_per_job
        return records.TOO_MANY_RUNS if is_full else records.NO_REASON

    def start(
        self,
        job: Job,
        scheduled_at: float = 0,
        origin: int | None = None,
        skipped: Reason.ValueType = records.NO_REASON,
        causes: Iterable[Job.Outcome] = (),
    ) -> Run:
        """With `skipped`, or an obstacle, it records a run that ends at once."""
        spec, skipped = self._state.spec_of(job), skipped or self.obstacle(job)
        job.runs += 1
        run = Run(
            job=job.name,
            number=job.runs,
            version=job.version,
            size=0 if skipped else job.instances,
            started_at=self._context.now,
            scheduled_at=scheduled_at,
            origin=(0 if spec.after else job.runs) if origin is None else origin,
            skipped=skipped,
            gang=bool(spec.gang),
            causes=causes,
        )
        if skipped:
            self._end(run)
        else:
            self._state.put_run(run)
        self._context.work_queue.add(JobSubject(job.name))
        return run

    def stop(self, run: Run, reason: Reason.ValueType) -> None:
        """The caller has its job reconsidered."""
        if not run.ended_at and not run.stop_reason:
            run = edit(run)
            run.stop_reason = reason
            self._state.put_run(run)

    def stop_all(self, name: str, reason: Reason.ValueType) -> None:
        index = self._state.index.jobs[name]
        for number in list(index.open_runs):
            self.stop(index.runs[number], reason)

    def release_all(self, name: str) -> bool:
        """Lets held runs go on. If there were any, the caller has the job reconsidered."""
        held = [edit(run) for run in self._state.index.jobs[name].held_runs()]
        for run in held:
            run.held = False
            self._state.put_run(run)
            self._context.note("run released", job=name, run=run.number, reason="requested")
        return bool(held)

    def advance(self, index: JobIndex, run: Run) -> None:
        ranks = index.of_run(run.number)
        if run.stop_reason or run.opened == run.size:
            if not ranks.ranks:
                self._end(edit(run))
            return
        if is_queued(index, run):
            return
        room = run.size - run.opened
        if not run.gang:
            room = min(
                room,
                (index.spec(run.version).parallelism or run.size) - len(ranks.ranks),
                self._context.limits.vacant_ranks_per_run - len(ranks.vacant),
            )
        if room > 0:
            self._open_ranks(edit(run), room)

    def _open_ranks(self, run: Run, room: int) -> None:
        adopted = set(run.adopted)
        while run.opened < run.size and (room or run.opened in adopted):
            if run.opened in adopted:
                adopted.remove(run.opened)
                self._context.work_queue.add(JobSubject(run.job))  # the run may be over
            else:
                self._state.put_rank(Rank(job=run.job, run=run.number, index=run.opened))
                self._context.work_queue.add(RankSubject(run.job, run.number, run.opened))
                room -= 1
            run.opened += 1
        run.adopted[:] = sorted(adopted)
        self._state.put_run(run)

    def _end(self, run: Run) -> None:
        context = self._context
        run.ended_at = context.now
        self._state.put_run(run)
        if run.skipped:
            context.note(
                "run skipped", job=run.job, run=run.number, reason=reason_name(run.skipped)
            )
        else:
            context.note(
                "run ended",
                job=run.job,
                run=run.number,
                succeeded=run.succeeded,
                failed=run.failed,
                reason=reason_name(run.stop_reason),
            )
        self.tell_followers(run)

    def tell_followers(self, run: Run) -> None:
        for name in self._state.index.dependents_of(run.job):
            self._tell(name, run)

    def _tell(self, name: str, run: Run) -> None:
        """In the commit that ends the run, so that a follower hears of it exactly once."""
        follower = self._state.jobs.get(name)
        spec = self._state.index.jobs[name].specs[follower.version] if follower else None
        if follower is None or not isinstance(spec, Spec) or run.job not in spec.after:
            return
        follower = edit(follower)
        follower.outcomes.append(outcome_of(run))
        if len(follower.outcomes) > self._context.limits.outcomes_per_job:
            self._context.note("too many unmatched runs; forgot one", alarming=True, job=name)
            del follower.outcomes[0]
        self._state.jobs.put(name, follower)
        self._context.work_queue.add(JobSubject(name))
