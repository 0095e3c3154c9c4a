"""A history, sorted by task and by job, with each job's goals worked out from its client's side."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from chaos.history import (
    AgentLost,
    Answered,
    Asked,
    AttemptForgotten,
    AttemptStored,
    CallSent,
    ClusterSeen,
    History,
    RecordsLost,
    RunStored,
    Step,
    StoreRestored,
    TaskEnded,
    TaskStarted,
    UpdateSent,
    VersionStored,
)

RECONCILIATION = "REASON_RECONCILIATION"
ALIVE = ("TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_KILLING")
_NO_FAILURE = (*ALIVE, "TASK_FINISHED")
# What docs/jobs.md gives for a service that does not say.
_DEFAULT_LIMITS = {"max_unavailable": 1, "max_surge": 0, "min_ready": "10s"}


def seconds(duration: str) -> float:
    """Every duration in a workload is in seconds."""
    return float(duration.removesuffix("s"))


@dataclass
class Task:
    id: str
    starts: list[TaskStarted] = field(default_factory=list)
    end: TaskEnded | None = None
    calls: list[CallSent] = field(default_factory=list)
    updates: list[UpdateSent] = field(default_factory=list)
    stored: list[AttemptStored] = field(default_factory=list)
    forgotten: list[AttemptForgotten] = field(default_factory=list)
    restored_at: float = math.inf  # if a backup was restored after it had been placed
    agent_lost: bool = False
    lost_its_records: bool = False  # its agent lost its records after it had started

    @property
    def place(self) -> tuple[str, int, int]:
        """Its job, run and rank, which its ID spells out whether or not it ever started."""
        job, run, rank, _ = self.id.rsplit(".", 3)
        return job, int(run), int(rank)

    @property
    def decided_at(self) -> float:
        return min(fact.at for fact in (*self.stored, *self.calls, *self.starts, *self.updates))

    @property
    def ended_at(self) -> float:
        return self.end.at if self.end else math.inf

    @property
    def forgotten_at(self) -> float:
        return self.forgotten[0].at if self.forgotten else math.inf

    @property
    def is_missing_from_backup(self) -> bool:
        return self.restored_at < math.inf and all(r.at != self.restored_at for r in self.stored)

    @property
    def succeeded(self) -> bool:
        return self.end is not None and self.end.how == "succeeded"

    @property
    def was_drained(self) -> bool:
        return any(update.reason == "REASON_AGENT_DRAINING" for update in self.updates)

    @property
    def eviction(self) -> AttemptStored | None:
        """The first record that has it preempted."""
        return next((each for each in self.stored if each.stop_reason == "preempted"), None)

    def record(self, commit: int) -> AttemptStored | None:
        """As it stood after that commit."""
        record = next((each for each in reversed(self.stored) if each.commit <= commit), None)
        if record and any(record.commit <= each.commit <= commit for each in self.forgotten):
            return None
        return record

    def was_heard_ready(self, commit: int, *, checked: bool) -> bool:
        """Whether Mesos had reported it ready, and its record had no failure or stop since."""
        record = self.record(commit)
        if record is None or record.state != "running" or record.unwell or record.stop_reason:
            return False
        # Reconciliation can give a task's latest health along with an earlier state.
        said = [update for update in self.updates if update.at <= record.at]
        is_well = not checked or any(update.healthy for update in said)
        return is_well and any(update.state == "TASK_RUNNING" for update in said)

    @property
    def denials(self) -> list[UpdateSent]:
        return [u for u in self.updates if (u.state, u.reason) == ("TASK_GONE", RECONCILIATION)]

    @property
    def in_doubt_since(self) -> float:
        """When Mesos first could not say what had become of a task that may have started."""
        traced = False
        for update in self.updates:
            if update.state == "TASK_UNREACHABLE":
                return update.at
            if update.state == "TASK_UNKNOWN" and self.agent_lost:
                return update.at
            if update.state == "TASK_GONE" and update.reason == RECONCILIATION:
                if traced or update.at > self.restored_at:
                    return update.at
            elif update.state != "TASK_STAGING":
                traced = True
        return math.inf

    @property
    def may_have_failed(self) -> bool:
        """Whether Mesos gave any reason for using one of its rank's retries."""
        return self.in_doubt_since < math.inf or any(
            update.state not in (*_NO_FAILURE, "TASK_UNKNOWN")
            and update not in self.denials
            and (update.state, update.reason) != ("TASK_DROPPED", "REASON_INVALID_OFFERS")
            for update in self.updates
        )


@dataclass(frozen=True)
class Goal:
    """What a job is to be after one request. It may hold from `since`, and does from `by`."""

    spec: dict[str, Any]
    since: float
    by: float
    version: int = 1
    instances: int = 0
    runs: int = 0
    stopped_runs: int = 0  # runs up to this number were stopped, unless they had ended
    stopped: bool = False
    deleted: bool = False
    restarts: int = 0
    stopped_ranks: frozenset[int] = frozenset()
    lost_runs: int = 0  # how many it had when the store was lost; a stray can bring one back

    @property
    def is_batch(self) -> bool:
        return bool(self.spec["kind"] == "batch")

    @property
    def recurs(self) -> bool:
        """Whether it gets runs that were not asked for one by one."""
        return bool(self.spec.get("schedule") or self.spec.get("after") or "params" in self.spec)

    @property
    def limits(self) -> dict[str, Any]:
        return {**_DEFAULT_LIMITS, **self.spec.get("update", {})}

    @property
    def may_roll_back(self) -> bool:
        """If so, its revision is that of its latest version, and those have their own check."""
        return "rollback" in self.limits

    @property
    def revision(self) -> int:
        return int(self.spec["env"]["CHAOS_REVISION"])

    @property
    def wanted(self) -> int:
        return 0 if self.stopped or self.deleted else self.instances

    @staticmethod
    def first(spec: dict[str, Any], since: float, by: float) -> "Goal":
        goal = Goal(spec, since, by, instances=spec["instances"])
        return replace(goal, runs=int(goal.is_batch and not goal.recurs))

    def rejects(self, task: TaskStarted) -> bool:
        if self.is_batch:
            return self.deleted or task.run <= self.stopped_runs
        if task.rank in self.stopped_ranks:
            return True
        return task.rank >= self.wanted or (
            task.revision != self.revision and not self.may_roll_back
        )

    def after(self, step: Step) -> "Goal":
        match step.action:
            case "apply" if self.deleted:
                return Goal.first(step.spec, self.since, self.by)
            case "apply":
                version = self.version + (step.spec != self.spec)
                return replace(
                    self, spec=step.spec, instances=step.spec["instances"], version=version
                )
            case "scale":
                return replace(self, instances=step.instances)
            case "stop":
                return replace(self, stopped=True, stopped_runs=max(self.runs, self.lost_runs))
            case "start":
                return replace(self, stopped=False, stopped_ranks=frozenset())
            case "stop rank":
                return replace(self, stopped_ranks=self.stopped_ranks | {step.rank})
            case "start rank":
                return replace(self, stopped_ranks=self.stopped_ranks - {step.rank})
            case "trigger":
                return replace(self, runs=self.runs + 1)
            case "restart":
                return replace(self, restarts=self.restarts + 1)
            case "rollback":
                return replace(self, version=self.version + 1)
            case "delete" | "purge":
                return replace(self, deleted=True)
        return self


@dataclass(frozen=True)
class Request:
    """A request that was not refused. It may have taken effect from `since`, and had by `by`."""

    step: Step
    since: float
    by: float


class Evidence:
    def __init__(self, history: History) -> None:
        self.history = history
        self.tasks: dict[str, Task] = {}
        self.answers: defaultdict[str, list[Answered]] = defaultdict(list)
        self.goals: defaultdict[str, list[Goal]] = defaultdict(list)
        self.ranks: defaultdict[tuple[str, int, int], list[Task]] = defaultdict(list)
        self.asked_of_task: defaultdict[str, list[Asked]] = defaultdict(list)
        self.unanswered: list[Step] = []
        self.requests: defaultdict[str, list[Request]] = defaultdict(list)  # by action
        self.tasks_of: defaultdict[str, list[Task]] = defaultdict(list)
        self.versions: defaultdict[str, list[VersionStored]] = defaultdict(list)
        # By job and number, every record of a run.
        self.runs: defaultdict[str, dict[int, list[RunStored]]] = defaultdict(dict)
        self._sort_tasks()
        for version in history.of(VersionStored):
            self.versions[version.job].append(version)
        for run in history.of(RunStored):
            self.runs[run.job].setdefault(run.number, []).append(run)
        for answer in history.of(Answered):
            if answer.status is not None:
                self.answers[answer.key].append(answer)
        for fact in sorted([*history.of(Asked), *history.of(StoreRestored)], key=lambda f: f.at):
            if isinstance(fact, Asked):
                self._follow(fact)
            elif isinstance(fact, StoreRestored):
                self._apply_restore(fact)

    @cached_property
    def survivors(self) -> list[Task]:
        """The tasks that were running when the end of the run was seen, but for those excused."""
        excused = {task.id for task in (*self.disowned_in_shared_executors, *self.disowned_strays)}
        return [task for task in self._running_at_the_end if task.id not in excused]

    @cached_property
    def disowned_in_shared_executors(self) -> list[Task]:
        """Tasks that Mesos denies knowing, in an executor that other tasks still need."""
        running = [task for task in self._running_at_the_end if task.stored]
        needed = {t.stored[-1].executor_id for t in running if not t.stored[-1].stop_reason}
        return [
            task
            for task in running
            if task.stored[-1].stop_reason and task.stored[-1].executor_id in needed - {""}
            if any(call.kind == "kill" for call in task.calls)
            if task.updates[-1:] and task.updates[-1] in task.denials
        ]

    @cached_property
    def disowned_strays(self) -> list[Task]:
        """Strays that the master never recorded, as their launches crossed an agent's return."""
        return [
            task
            for task in self._running_at_the_end
            if task.is_missing_from_backup or (task.forgotten and task.denials)
            if (task.updates[-1:] and task.updates[-1] in task.denials)
            or any(denial.at > task.starts[0].at for denial in task.denials[-1:])
            if task.forgotten[-1:] and task.stored[-1].at <= task.forgotten[-1].at <= self._end
        ]

    @property
    def _running_at_the_end(self) -> list[Task]:
        return [t for t in self.tasks.values() if t.starts and (not t.end or t.end.at > self._end)]

    @cached_property
    def _end(self) -> float:
        """When the end of the run was seen. A teardown may follow."""
        return max((seen.at for seen in self.history.of(ClusterSeen)), default=math.inf)

    def was_asked(self, task: Task, action: str, before: float = math.inf) -> bool:
        return any(a.step.action == action and a.at <= before for a in self.asked_of_task[task.id])

    def asked(self, action: str, job: str = "") -> list[Request]:
        return [request for request in self.requests[action] if request.step.job == job]

    def is_on_request(self, job: str) -> bool:
        """Whether the job, or the first job of its chain, has `params` or is backfilled."""
        spec = self.goals[job][0].spec if self.goals.get(job) else {}
        is_first = "params" in spec or bool(self.asked("backfill", job))
        return is_first or any(map(self.is_on_request, spec.get("after", ())))

    def retries_of(self, job: str, run: int) -> list[Request]:
        """The requests that may have opened this run again."""
        backfills = self.requests["backfill"] if self.is_on_request(job) else ()
        named = [each for each in self.asked("retry", job) if each.step.run == run]
        return [*named, *(each for each in backfills if each.step.force)]

    def marks_of(self, job: str, run: int, rank: int) -> list[Request]:
        marks = self.asked("mark", job)
        return [each for each in marks if each.step.run == run and rank in each.step.ranks]

    def jobs_with(self, key: str) -> list[tuple[str, Goal]]:
        """The jobs whose spec has this key, with their first goals. No workload changes it."""
        return [
            (job, goals[0]) for job, goals in self.goals.items() if goals and goals[0].spec.get(key)
        ]

    def goal_of(self, start: TaskStarted) -> Goal:
        """The first goal with the revision that this task runs."""
        goals = self.goals[start.job]
        return next((goal for goal in goals if goal.revision == start.revision), goals[0])

    def goals_between(self, job: str, start: float, end: float) -> list[Goal]:
        """The job's goals that may have held at some moment of that time."""
        goals = self.goals[job]
        untils = [goal.by for goal in goals[1:]] + [math.inf]
        return [
            g for g, until in zip(goals, untils, strict=False) if g.since <= end and start <= until
        ]

    def _sort_tasks(self) -> None:
        def task(task_id: str) -> Task:
            return self.tasks.get(task_id) or self.tasks.setdefault(task_id, Task(task_id))

        history = self.history
        lost = {fact.agent_id for fact in history.of(AgentLost)}
        for start in history.of(TaskStarted):
            task(start.task_id).starts.append(start)
        for end in reversed(history.of(TaskEnded)):
            task(end.task_id).end = end
        for call in history.of(CallSent):
            task(call.task_id).calls.append(call)
            task(call.task_id).agent_lost |= call.agent_id in lost
        for update in history.of(UpdateSent):
            task(update.task_id).updates.append(update)
        for stored in history.of(AttemptStored):
            task(stored.task_id).stored.append(stored)
            task(stored.task_id).agent_lost |= stored.agent_id in lost
        for forgotten in history.of(AttemptForgotten):
            task(forgotten.task_id).forgotten.append(forgotten)
        for restore in history.of(StoreRestored):
            for each in self.tasks.values():
                if each.decided_at <= restore.at:
                    each.restored_at = restore.at
        for loss in history.of(RecordsLost):
            for each in self.tasks.values():
                if each.starts and each.starts[0].at <= loss.at:
                    each.lost_its_records |= any(
                        call.agent_id == loss.agent_id for call in each.calls
                    )
        for each in self.tasks.values():
            self.ranks[each.place].append(each)
            self.tasks_of[each.place[0]].append(each)

    def _follow(self, asked: Asked) -> None:
        step, answers = asked.step, self.answers[asked.step.key]
        if step.task_id:
            self.asked_of_task[step.task_id].append(asked)
        if not answers:
            self.unanswered.append(step)
        elif (answers[0].status or 0) >= 300:
            return
        by = answers[0].at if answers else math.inf
        self.requests[step.action].append(Request(step, asked.at, by))
        if step.task_id and answers:
            return
        if goals := self.goals[step.job]:
            goal = goals[-1].after(step)
            stopped = frozenset(rank for rank in goal.stopped_ranks if rank < goal.instances)
            goals.append(replace(goal, since=asked.at, by=by, stopped_ranks=stopped))
        elif step.action == "apply":
            goals.append(Goal.first(step.spec, asked.at, by))

    def _apply_restore(self, restore: StoreRestored) -> None:
        """No request is open while the backup is taken, or while it is restored."""
        for goals in filter(None, self.goals.values()):
            kept = [goal for goal in goals if goal.by <= restore.backed_up_at]
            goal = kept[-1] if kept else replace(goals[0], deleted=True)
            goals.append(replace(goal, since=restore.at, by=restore.at, lost_runs=goals[-1].runs))
