"""Runs a drill: starts jobs, fails the leader, waits for the next, checks the tasks, cleans up."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeVar

from hasched.cli.drill import checks
from hasched.cli.drill.checks import ObservedTask
from hasched.cli.drill.fault import running_fault_command
from hasched.cli.options.client import Deadline
from hasched.cli.output import terminal, wording
from hasched.client import Client
from hasched.client.addresses import why_not_to_contact
from hasched.documents import ClusterStatus, ReplicaStatus, TaskStatus
from hasched.errors import Conflict, Denied, HaschedError, NotFound, Unavailable
from hasched.spec.names import DEFAULT_NAMESPACE

# Longer than any `takeover_after`. It counts from the end of the fault command.
TAKEOVER_TIMEOUT_S = 75.0
STEP_TIMEOUT_S = 120.0
TICK_TIMEOUT_S = 10.0
CLEANUP_TIMEOUT_S = 20.0
REACH_TIMEOUT_S = 2.0
TIMED_POLL_S = 0.01
POLL_S = 0.1

T = TypeVar("T")


@dataclass(frozen=True)
class Report:
    previous: str
    leader: str
    epoch: int
    takeover_seconds: float
    launch_seconds: float
    ran_once: bool
    untouched: bool
    evidence: Literal["output", "partial", "records"]
    evidence_gap: str | None
    problems: list[str]


class Drill:
    def __init__(self, client: Client, urls: Sequence[str], deadline: Deadline) -> None:
        self._client = client
        self._urls = urls
        self._deadline = deadline
        self._prefix = f"drill-{os.urandom(4).hex()}"
        self._jobs: list[str] = []
        self._outputs_read = 0
        self._evidence_gap: str | None = None

    def run(self, fault_command: str | None) -> Report:
        status = self._client.cluster()
        leader = _require_healthy_leader(status)
        self._client = self._client_via_standbys(status)
        with self._client:
            try:
                return self._run_steps(status, leader, fault_command)
            finally:
                self._clean_up()

    def _run_steps(self, old: ClusterStatus, leader: ReplicaStatus, command: str | None) -> Report:
        terminal.remark(f"Starting the jobs {self._prefix}-*.")
        long = self._start(checks.long_job(self._prefix))
        before = self._until(lambda: self._observe_if_running(long), f"{long} to run", job=long)
        short = self._start(checks.short_job(self._prefix))
        self._until(lambda: self._client.tasks(short), f"{short} to be launched", job=short)
        if self._client.cluster().epoch != old.epoch:
            raise HaschedError("the leader changed before the drill had done anything to it")

        terminal.remark(f"Failing {leader.name}, by {'your command' if command else 'handover'}.")
        began_at = time.monotonic()
        with self._fault(command, leader) as shell:
            new = self._await_successor(old, shell)
            takeover_s = time.monotonic() - began_at
            late = self._start(checks.late_job(self._prefix))
            self._until(lambda: self._client.tasks(late), "a launch", job=late, poll_s=TIMED_POLL_S)
            launch_s = time.monotonic() - began_at
            if shell:
                self._until(lambda: shell.poll() is not None, "the fault command to end")
                _require_success(shell)

        # After the command has ended, since it may also bring the old leader back.
        midway = self._observe(long)
        for job in (short, late):
            self._until(partial(self._has_ended, job), f"{job} to end", job=job)
        ranks = {short: checks.SHORT_RANKS, late: 1}
        repeats = [*checks.not_run_once([*self._observe(short), *self._observe(late)], ranks)]
        repeats += self._strays()
        interruptions = [
            *checks.interrupted(before, midway, self._observe_after_tick(long, midway))
        ]
        gap = self._evidence_gap
        return Report(
            previous=leader.name,
            leader=new.leader or "",
            epoch=new.epoch,
            takeover_seconds=round(takeover_s, 3),
            launch_seconds=round(launch_s, 3),
            ran_once=not repeats,
            untouched=not interruptions,
            evidence="output" if not gap else "partial" if self._outputs_read else "records",
            evidence_gap=gap,
            problems=[*repeats, *interruptions],
        )

    def _client_via_standbys(self, status: ClusterStatus) -> Client:
        """A client that tries the standbys first, so that a frozen leader cannot delay it."""
        standbys = []
        for replica in status.replicas:
            if replica.role == "standby" and not why_not_to_contact(replica.url, self._urls):
                with (
                    contextlib.suppress(HaschedError),
                    Client(replica.url, timeout=REACH_TIMEOUT_S) as direct,
                ):
                    theirs = direct.cluster()
                    if (theirs.name, theirs.framework_id) == (replica.name, status.framework_id):
                        standbys.append(replica.url)
        namespace = self._client.namespace or DEFAULT_NAMESPACE
        return Client([*standbys, *self._urls], timeout=CLEANUP_TIMEOUT_S, namespace=namespace)

    @contextlib.contextmanager
    def _fault(
        self, command: str | None, leader: ReplicaStatus
    ) -> Iterator[subprocess.Popen[bytes] | None]:
        if command is None:
            self._client.handover()
            yield None
        else:
            with running_fault_command(command, leader) as shell:
                yield shell

    def _await_successor(
        self, old: ClusterStatus, shell: subprocess.Popen[bytes] | None
    ) -> ClusterStatus:
        def successor() -> ClusterStatus | None:
            now = self._client.cluster()
            return now if now.epoch > old.epoch and now.leader not in (None, old.leader) else None

        what = f"the leader to change; {old.leader} has no successor"
        if shell:
            self._until(lambda: shell.poll() is not None or successor(), what, poll_s=TIMED_POLL_S)
            _require_success(shell)
        return self._until(successor, what, timeout_s=TAKEOVER_TIMEOUT_S, poll_s=TIMED_POLL_S)

    def _start(self, job: dict[str, object]) -> str:
        # Noted first, since a write that gets no answer may have taken effect.
        self._jobs.append(name := self._client.full_name(str(job["name"])))
        try:
            self._client.apply(job)
        except Denied:
            self._jobs.remove(name)
            raise
        return name

    def _observe_if_running(self, job: str) -> list[ObservedTask] | None:
        _require_healthy_leader(self._client.cluster())  # again, since a standby's view can lag
        tasks = self._client.tasks(job, state="running")
        if len(tasks) < checks.LONG_RANKS:
            if self._has_ended(job):
                raise HaschedError(f"the drill's tasks do not run here{self._cause(job)}")
            return None
        seen = [ObservedTask(task, self._output(task)) for task in tasks]
        return seen if all(each.output is None or each.lines("began") for each in seen) else None

    def _has_ended(self, job: str) -> bool:
        return self._client.job(job).state not in ("pending", "running")

    def _observe_after_tick(self, job: str, earlier: list[ObservedTask]) -> list[ObservedTask]:
        timeout, running = Deadline(TICK_TIMEOUT_S), {each.task.id: each for each in earlier}
        while True:
            seen = self._observe(job)
            awaited = [s for s in seen if s.task.state == "running" and s.task.id in running]
            if all(checks.has_ticked(running[each.task.id], each) for each in awaited):
                return seen
            if timeout.has_passed():
                return seen
            time.sleep(POLL_S)

    def _observe(self, job: str) -> list[ObservedTask]:
        return [ObservedTask(task, self._output(task)) for task in self._client.tasks(job)]

    def _output(self, task: TaskStatus) -> str | None:
        try:
            piece = self._client.output(task.id)
            text = piece.text
            while piece.text:
                piece = self._client.output(task.id, offset=piece.next_offset)
                text += piece.text
        except HaschedError as error:
            if task.started_at or not isinstance(error, NotFound):
                self._evidence_gap = str(error)
            return None
        self._outputs_read += 1
        return text

    def _strays(self) -> list[str]:
        ours = [stray for stray in self._client.strays() if stray.id.startswith(self._prefix)]
        return [f"Mesos runs {stray.id}, of which hasched has no record" for stray in ours]

    def _until(
        self,
        condition: Callable[[], T | None],
        what: str,
        *,
        job: str | None = None,
        timeout_s: float = STEP_TIMEOUT_S,
        poll_s: float = POLL_S,
    ) -> T:
        """Polls until `condition` returns something, and returns that. Raises on a timeout."""
        timeout = Deadline(timeout_s)
        while True:
            with contextlib.suppress(Unavailable):
                if found := condition():
                    return found
            for limit in (self._deadline, timeout):
                if limit.has_passed():
                    raise limit.missed(f"waiting for {what}{self._cause(job) if job else ''}")
            time.sleep(poll_s)

    def _cause(self, job: str) -> str:
        """Why the job is stuck. It is about to be deleted, so the operator cannot ask `why`."""
        with contextlib.suppress(HaschedError):
            causes = [wait.detail for wait in self._client.job(job).waiting or ()]
            causes += [f"{t.host}: {t.message}" for t in self._client.tasks(job) if t.message]
            return f": {causes[0]}" if causes else ""
        return ""

    def _clean_up(self) -> None:
        left, timeout = list(self._jobs), Deadline(CLEANUP_TIMEOUT_S)
        try:
            with contextlib.suppress(HaschedError):
                left = [job for job in left if _job_found(self._client.delete, job)]
                while left and not timeout.has_passed():
                    time.sleep(POLL_S)
                    left = [job for job in left if _job_found(self._client.job, job)]
        finally:
            for job in left:
                terminal.warn(f"{job} may be left; remove it with `hasched delete {job}`.")


def _require_healthy_leader(status: ClusterStatus) -> ReplicaStatus:
    leader = next((replica for replica in status.replicas if replica.role == "leader"), None)
    reasons = list(wording.cluster_alerts(status.model_copy(update={"strays": 0})))
    if not any(replica.role == "standby" and replica.reachable for replica in status.replicas):
        reasons.append("There is no standby to take over.")
    if reasons or leader is None:
        raise Conflict("\n".join(["this cluster is not fit for a drill.", *reasons]))
    return leader


def _require_success(shell: subprocess.Popen[bytes]) -> None:
    if code := shell.poll():
        raise HaschedError(f"the fault command exited with {code}, so the drill proves nothing")


def _job_found(call: Callable[[str], object], job: str) -> bool:
    try:
        call(job)
    except NotFound:
        return False
    return True
