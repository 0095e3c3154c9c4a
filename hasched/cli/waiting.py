"""Waits on behalf of a command: shows progress meanwhile, and explains a bad outcome."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from hasched.cli import terminal, wording
from hasched.cli.options import Deadline
from hasched.client.client import Client, Progress
from hasched.documents import JobStatus, RunStatus, TaskStatus, Wait
from hasched.errors import HaschedError, Unavailable

POLL_SECONDS = 0.2
PROGRESS_INTERVAL_SECONDS = 1.0
MAX_FAILURES_SHOWN = 5
# A program that crashes as it starts is "running" for a moment too.
STEADY_SECONDS = 2.0


def show_cluster_alerts(client: Client) -> None:
    """Says at the start of a wait what would make it endless."""
    terminal.alert(wording.cluster_alerts(client.cluster()), stderr=True)


def wait_while(obstacle: Callable[[], str | None], deadline: Deadline) -> None:
    """Polls, through any outage, until `obstacle` names none. A long wait shows what it names."""
    lines = _Lines(quiet_seconds=PROGRESS_INTERVAL_SECONDS)
    while True:
        try:
            situation = obstacle()
        except Unavailable:
            situation = "no leader answers"
        if not situation:
            return
        if deadline.has_passed():
            raise deadline.missed(situation)
        if lines.is_due():
            lines.show(situation)
        time.sleep(POLL_SECONDS)


def wait_for_run(client: Client, job: str, number: int, deadline: Deadline) -> RunStatus:
    progress = _Progress(client)
    try:
        client.wait(job, run=number, timeout=deadline.remaining(), on_progress=progress.offer)
    except TimeoutError:
        raise progress.timed_out(job, number, deadline) from None
    progress.flush()
    run = client.run(job, number)
    if run.state == "failed":
        show_failures(client, job, number)
    return run


def wait_for_service(client: Client, service: JobStatus, deadline: Deadline) -> bool:
    """Waits for the version in `service` to come to rest, and tells whether that went well."""
    name, progress = service.name, _Progress(client)
    try:
        status = _wait_until_steady(client, service, deadline, progress)
    except TimeoutError:
        raise progress.timed_out(name, None, deadline) from None
    except _RolledBack as rollback:
        return _fail(client, name, str(rollback), progress.status)
    progress.flush()
    rollout = status.rollout.state if status.rollout else None
    if status.state == "stopped":
        terminal.remark(f"{name} stays stopped until `hasched start {name}`.")
    elif rollout == "overdue":
        return _fail(client, name, f"the rollout of version {status.version} is overdue", status)
    elif rollout == "awaiting_promotion":
        terminal.remark(
            f"{name}: the canaries are ready. Go on with `hasched promote {name}`, "
            f"or back with `hasched rollback {name}`."
        )
    return status.state != "stopped"


class _RolledBack(Exception):
    pass


def _wait_until_steady(
    client: Client, service: JobStatus, deadline: Deadline, progress: "_Progress"
) -> JobStatus:
    name, latest = service.name, service

    def watch(status: Progress) -> None:
        nonlocal latest
        if isinstance(status, RunStatus):
            raise HaschedError(f"{name} has been replaced by a batch job")
        rollout, latest = status.rollout, status
        if rollout and (rollout.undoes or 0) >= service.version:
            why = "was overdue, and " if rollout.automatic else ""
            raise _RolledBack(f"version {rollout.undoes} {why}has been rolled back")
        progress.offer(status)

    while True:
        client.wait(name, timeout=deadline.remaining(), on_progress=watch)
        is_complete = not latest.rollout or latest.rollout.state == "complete"
        if latest.state != "running" or not is_complete or _stays_up(client, name):
            return latest
        progress.flush()
        progress.interject(
            f"{name}: not steady; its tasks changed within {STEADY_SECONDS:g}s of starting"
        )
        if deadline.has_passed():
            raise TimeoutError


def _stays_up(client: Client, service: str) -> bool:
    """Watches a service's tasks until the youngest has run for STEADY_SECONDS."""
    try:
        before = client.tasks(service, live=True)
        now = datetime.now(UTC)
        ages = [(now - (task.started_at or now)).total_seconds() for task in before]
        youngest = max(0.0, min([STEADY_SECONDS, *ages]))
        time.sleep(STEADY_SECONDS - youngest)
        still_running = {t.id for t in client.tasks(service, live=True) if t.state == "running"}
        # The state covers a task that ended before the first list was made.
        is_whole = client.job(service).state == "running"
    except Unavailable:
        return False
    return is_whole and still_running == {task.id for task in before if task.state == "running"}


def _fail(client: Client, service: str, verdict: str, last_seen: Progress | None) -> bool:
    terminal.remark(f"{service}: {verdict}.")
    if isinstance(last_seen, JobStatus):
        for wait in last_seen.waiting or ():
            terminal.remark(f"  {wait.detail}")
    show_failures(client, service, None)
    return False


def first_wait(client: Client, status: Progress | None) -> Wait | None:
    """The first reason why a service or a run is not at its goal."""
    if isinstance(status, JobStatus):
        return next(iter(status.waiting or ()), None)
    if status and status.state in ("pending", "running"):
        # It is only an explanation, so a failure to get it must not end the wait.
        with suppress(HaschedError):
            waits = client.job(status.job).waiting or ()
            return next((wait for wait in waits if wait.run in (None, status.number)), None)
    return None


def failures(tasks: list[TaskStatus]) -> list[TaskStatus]:
    """Each rank's last ended task, if that failed."""
    last_ended = {task.rank: task for task in tasks if task.ended_at}
    failed = [
        task
        for task in last_ended.values()
        if task.state in ("failed", "lost")
        or (task.state == "killed" and (task.run or not task.stop_reason))
    ]
    # A gang's members are killed because of the one that failed, so that one comes first.
    return sorted(failed, key=lambda task: task.state == "killed")


def show_failures(client: Client, job: str, run: int | None) -> None:
    failed = failures(client.tasks(job, run=run))
    for task in failed[:MAX_FAILURES_SHOWN]:
        cause = wording.fate(task)
        terminal.remark(
            f"  rank {task.rank} on {task.host}: ",
            terminal.state(task.state),
            cause and f", {cause}",
        )
    if len(failed) > MAX_FAILURES_SHOWN:
        terminal.remark(f"  and {len(failed) - MAX_FAILURES_SHOWN:,} more")
    if failed:
        terminal.remark(f"See `{wording.logs_command(failed[0])}`.")


class _Lines:
    """A line for each change, but few enough to read, on a terminal or in a CI log."""

    def __init__(self, quiet_seconds: float = 0.0) -> None:
        self._shown: object = None
        self._due_at = time.monotonic() + quiet_seconds if quiet_seconds else -math.inf

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def show(self, line: str, gist: object = None) -> None:
        """With a `gist`, only a change of that counts as news."""
        self._due_at = time.monotonic() + PROGRESS_INTERVAL_SECONDS
        if (gist := gist or line) != self._shown:
            terminal.remark(line)
            self._shown = gist


class _Progress:
    """The lines for a service or a run."""

    def __init__(self, client: Client) -> None:
        self.status: Progress | None = None
        self._client = client
        self._latest = ""
        self._lines = _Lines()

    def offer(self, status: Progress) -> None:
        self.status, self._latest = status, wording.summary(status)
        if self._lines.is_due():
            self.flush()

    def flush(self) -> None:
        if wait := first_wait(self._client, self.status):
            # A reason's detail may hold a countdown.
            self._lines.show(f"{self._latest}; {wait.detail}", (self._latest, wait.reason))
        else:
            self._lines.show(self._latest)

    def interject(self, line: str) -> None:
        self._latest = line
        self._lines.show(line)

    def timed_out(self, job: str, run: int | None, deadline: Deadline) -> HaschedError:
        # The time-out is the news, so a failure to explain it must not take its place.
        with suppress(HaschedError):
            show_failures(self._client, job, run)
        if wait := first_wait(self._client, self.status):
            return deadline.missed(f"{self._latest}; {wait.detail}; see `hasched why {job}`")
        return deadline.missed(f"{self._latest}; see `hasched status {job}`")
