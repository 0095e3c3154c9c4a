"""The live tasks that keep a job from its goal: unreachable, slow to start or stop, or unwell."""

from collections.abc import Iterator
from itertools import islice

from hasched.documents import Wait, WaitReason
from hasched.ha.tasks.lifecycle import LAUNCHING, RUNNING, UNREACHABLE, reason_name
from hasched.proto.records_pb2 import UNKNOWN_TO_MASTER, Attempt, Rank
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.lifecycle import shown_state
from hasched.scheduler.model.state import rank_key
from hasched.scheduler.model.task_ids import key_matches, rank_of
from hasched.scheduler.tasks import stop_delay
from hasched.scheduler.tasks.eligibility import Blocker, why_not_ignore, why_not_replace
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.views import words
from hasched.views.visibility import MayRead, if_visible
from hasched.views.why import task_groups
from hasched.views.why.preemption import preemptors
from hasched.views.why.readiness import is_held_by_ready_check, ready_advice, ready_check
from hasched.views.words import APPLY, MAX_LISTED, command

SLOW_LAUNCH_S = 20.0
# Counts come from the indexes. Only this many tasks are read, for ranks, hosts and times.
MAX_TASKS_READ = 1_000

_OUTLOOKS = {
    None: "{rank} is due to be replaced",
    "tied_to_volumes": "{rank} cannot move, since its volumes are there",
    "paused": "nothing is replaced while the cluster is paused",
    "unconfirmed": "{rank} is replaced only once the master that says so is confirmed to lead",
    "never_replaced": "{rank} is not replaced, since it may still be running "
    "and `replace_after` is never",
    "no_retry": "{rank} is not replaced, since it may still be running and it has no retry left",
}


class LiveTasks:
    """The live tasks of a service, or of one batch run."""

    def __init__(self, view: View, job: str, run: int, spec: Spec) -> None:
        self._view = view
        self._job = job
        self._run = run
        self._spec = spec
        self._index = index = view.state.index.jobs[job]
        self._counts = counts = index.of_run(run).live_states
        self._read: list[Attempt] = []
        if counts.total() > counts["running"]:
            self._read = self._unsettled(index)
        lost = [attempt for attempt in self._read if attempt.state == UNREACHABLE]
        self._awaited = [attempt for attempt in lost if view.state.rank_held_by(attempt)]
        self.given_up = len(lost) - len(self._awaited)

    def waits(self, may_read: MayRead) -> Iterator[Wait]:
        if count := self._counts["unreachable"] - self.given_up:
            yield self._unreachable(count)
        if count := self._counts["stopping"]:
            yield self._stopping(count, may_read)
        yield from self._lingering()
        if self._view.state.index.strays_of(self._job, self._run):
            yield self._strays()
        due = self._view.now - SLOW_LAUNCH_S
        launching = [a for a in self._read if a.state == LAUNCHING and not a.stop_reason]
        yield from task_groups.awaited_steps(self._view, launching)
        if slow := [
            a for a in launching if a.launched_at <= due and not task_groups.running_step(a)
        ]:
            yield self._launching(slow)

    def unready(self) -> Iterator[Wait]:
        index, attempts = self._index, self._view.state.attempts
        if (count := self._counts["running"] - index.ready) <= 0:
            return
        read = (attempts[task_id] for task_id in islice(index.unready, MAX_TASKS_READ))
        unwell = [attempt for attempt in read if attempt.state == RUNNING]
        if held := list(filter(is_held_by_ready_check, unwell)):
            unwell = [attempt for attempt in unwell if not is_held_by_ready_check(attempt)]
            yield self._held_by_ready_check(len(held) if unwell else count, held)
            if not unwell:
                return
            count -= len(held)
        has_failed = any(attempt.health == Attempt.FAILING for attempt in unwell)
        what = f"{'not passing' if has_failed else 'awaiting'} the health check"
        wait = self._wait_on("unready", count, what, unwell)
        if unwell and (spec := index.readable(unwell[0].version)) and spec.health:
            first, health = unwell[0], spec.health
            wait.detail += f": {health_check(spec, first)}"
            grace_left_s = first.started_at + health.grace - self._view.now
            if first.health == Attempt.FAILING:
                wait.detail += f" fails, and Mesos kills the task at {health.failures} in a row"
            elif grace_left_s > 0:
                wait.detail += f" has yet to pass, with {words.span(grace_left_s)} of grace left"
            else:
                wait.detail += " has had no result, though its grace is over"
            wait.next_step = f"{health_advice(spec)} Its output: {words.logs(first)}."
        yield wait

    def _held_by_ready_check(self, count: int, held: list[Attempt]) -> Wait:
        wait, first = self._wait_on("unready", count, "not passing the ready check", held), held[0]
        if (spec := self._index.readable(first.version)) and spec.ready:
            wait.detail += f": {ready_check(spec.ready, first)}"
            wait.next_step = f"{ready_advice(spec.ready)} Its output: {words.logs(first)}."
        return wait

    def _unsettled(self, index: JobIndex) -> list[Attempt]:
        state, live = self._view.state, index.live
        unsettled = state.index.unsettled
        few, many = (live, unsettled) if len(live) < len(unsettled) else (unsettled, live)
        ours = (task for task in few if task in many and key_matches(live[task], self._run))
        return [state.attempts[task_id] for task_id in islice(ours, MAX_TASKS_READ)]

    @property
    def unreachable_ranks(self) -> list[Rank]:
        return list(filter(None, map(self._view.state.rank_held_by, self._awaited)))

    def _wait_on(self, reason: WaitReason, count: int, what: str, attempts: list[Attempt]) -> Wait:
        detail = f"{words.are(count, 'task')} {what}"
        if attempts:
            hosts = words.listed(list(dict.fromkeys(attempt.host for attempt in attempts)), 3)
            some = "among them " if len(attempts) < count else ""
            detail += f" ({some}{words.ranks(attempt.rank for attempt in attempts)} on {hosts})"
        step, task_ids = f"See which: {command('status', self._job)}.", [a.id for a in attempts]
        return Wait(reason=reason, detail=detail, next_step=step, tasks=task_ids[:MAX_LISTED])

    def _unreachable(self, count: int) -> Wait:
        wait = self._wait_on("unreachable", count, "unreachable", self._awaited)
        if not self._awaited:
            return wait
        view, first = self._view, min(self._awaited, key=lambda a: a.unreachable_at)
        cause, step = "lost touch with the agent", f"Bring back the agent on {first.host}. "
        if first.reason == UNKNOWN_TO_MASTER:
            cause = "stopped knowing of the task"
            step = f"It has probably ended, if {words.AGENTS} shows {first.host} as active. "
        job, run = view.state.jobs[self._job], self._index.runs.get(self._run)
        rank = view.state.ranks[rank_key(self._job, self._run, first.rank)]
        blocker = why_not_replace(view, job, run, rank, first)
        ago = words.span(view.now - first.unreachable_at)
        wait.detail += f": Mesos {cause} {ago} ago, and {self._outlook(first.rank, blocker)}"
        wait.next_step = step
        if first.volume_id and first.reason != UNKNOWN_TO_MASTER:
            wait.next_step += (
                f"If the agent is gone for good, {command('abandon', first.id)} and "
                f"{command('volumes', 'purge', first.volume_id)}, which gives up the data."
            )
        elif blocker and blocker.reason == "unconfirmed":
            wait.next_step = (
                "Check that the replicas reach ZooKeeper, or most of the masters in --master; "
                f"see {command('doctor')}."
            )
        else:
            wait.next_step += f"If you know that the task is dead: {command('abandon', first.id)}."
        return wait

    def _outlook(self, number: int, blocker: Blocker | None) -> str:
        """What becomes of a rank whose task is unreachable."""
        if blocker and blocker.reason == "replace_after":
            left = words.span(blocker.until - self._view.now)
            return f"rank {number} is given up in {left} unless it comes back"
        return _OUTLOOKS[blocker.reason if blocker else None].format(rank=f"rank {number}")

    def _stopping(self, count: int, may_read: MayRead) -> Wait:
        stopping = [attempt for attempt in self._read if shown_state(attempt) == "stopping"]
        wait = self._wait_on("stopping", count, "stopping", stopping)
        if stopping:
            reasons = dict.fromkeys(reason_name(each.stop_reason) or "" for each in stopping)
            causes = {reason: reason.replace("_", " ") for reason in reasons}
            if others := [each.preempted_by for each in stopping if each.preempted_by]:
                causes["preempted"] = f"preempted by {preemptors(self._job, others, may_read)}"
                wait.preempted_by = if_visible(others[0], self._job, may_read)
            wait.detail += f": {', '.join(causes.values())}"
            wait.next_step = (
                "Wait: a task that ignores SIGTERM is killed when its `stop_grace` is over. "
                f"What it is doing: {words.logs(stopping[0])}."
            )
            left_s = max(stop_delay.ends_at(self._view, each) for each in stopping) - self._view.now
            if left_s > 0:
                wait.detail += f"; out of discovery, with {words.span(left_s)} of `stop_delay` left"
        return wait

    def _lingering(self) -> Iterator[Wait]:
        state = self._view.state
        tasks = self._index.lingering_in(self._run)
        read = (state.attempts[task_id] for task_id in tasks[:MAX_TASKS_READ])
        attempts = [
            attempt
            for attempt in read
            if (rank := state.rank(self._job, self._run, attempt.rank)) and not rank.holder
        ]
        if not attempts:
            return
        what = "recorded as over, but may be running, and must be known dead first"
        wait, first = self._wait_on("stopping", len(attempts), what, attempts), attempts[0]
        wait.next_step = f"Check that the agent on {first.host} is up: {words.AGENTS}."
        self._add_outlook(wait, first.id, first.rank, first.lingering_unreachable_at)
        yield wait

    def _strays(self) -> Wait:
        strays, tasks = (
            self._view.state.strays,
            self._view.state.index.strays_of(self._job, self._run),
        )
        wait = Wait(
            reason="stray",
            detail=f"Mesos runs {words.count(len(tasks), 'task')} of it with no record, "
            "and no rank is launched beside such a task",
            next_step=f"Keep them with {command('strays', 'adopt')}, "
            f"or end them with {command('strays', 'kill')}.",
            tasks=list(islice(tasks, MAX_LISTED)),
        )
        read = (strays[task_id] for task_id in islice(tasks, MAX_TASKS_READ))
        lost = next((stray for stray in read if stray.unreachable_at), None)
        if lost and (rank := rank_of(lost.id)):
            self._add_outlook(wait, lost.id, rank.rank, lost.unreachable_at)
        return wait

    def _add_outlook(self, wait: Wait, task_id: str, rank: int, unreachable_at: float) -> None:
        if unreachable_at:
            view, run = self._view, self._index.runs.get(self._run)
            job = view.state.jobs[self._job]
            blocker = why_not_ignore(view, job, run, task_id, unreachable_at)
            wait.detail += f"; {task_id} is unreachable, and {self._outlook(rank, blocker)}"
            abandon = command("abandon", task_id)
            wait.next_step = f"{wait.next_step} If you know that it is dead: {abandon}."

    def _launching(self, slow: list[Attempt]) -> Wait:
        wait = self._wait_on("launching", len(slow), "slow to start", slow)
        first, spec = min(slow, key=lambda attempt: attempt.launched_at), self._spec
        steps = [
            *([f"pulling {spec.container.image}"] if spec.container else []),
            *([f"fetching {words.count(len(spec.fetch), 'file')}"] if spec.fetch else []),
            *(["waiting for the executor to subscribe and report"] if spec.executor else []),
        ]
        cause = f"may be {' or '.join(steps)}" if steps else "has not reported it running"
        ago = words.span(self._view.now - first.launched_at)
        wait.detail += f": launched {ago} ago, and the agent {cause}"
        wait.next_step = (
            f"See how far it has got with {words.logs(first)}, "
            f"or place it again with {command('kill', first.id)}."
        )
        return wait


def health_check(spec: Spec, attempt: Attempt) -> str:
    """The check as it is made on this task."""
    if (health := spec.health) is None:
        return "its check"
    if health.command:
        return f"the command {health.command!r}"
    number = next((port.number for port in attempt.ports if port.name == health.port), health.port)
    port = f"port {health.port} (127.0.0.1:{number} on {attempt.host})"
    return f"GET {health.path} on {port}" if health.path else f"connecting to {port}"


def health_advice(spec: Spec) -> str:
    check = "Check that the command exits with 0"
    if spec.health and spec.health.port:
        check = f"Check that it listens on the port {spec.health.port!r}"
        check += ", on all addresses or on 127.0.0.1"
        check += ", and answers that path with 200 to 399" if spec.health.path else ""
    return f"{check}; if it starts slowly, raise `health.grace` and {APPLY}."
