"""Waits on behalf of a command: shows progress meanwhile, and explains a bad outcome."""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime

from hasched.cli import terminal, wording
from hasched.cli.options import Deadline
from hasched.client.client import Client, Progress
from hasched.documents import JobStatus, RunStatus
from hasched.errors import HaschedError, Unavailable

PROGRESS_INTERVAL_SECONDS = 1.0
MAX_FAILURES_SHOWN = 5
# A program that crashes as it starts is "running" for a moment too.
STEADY_SECONDS = 2.0


def show_cluster_alerts(client: Client) -> None:
    """Says at the start of a wait what would make it endless."""
    terminal.alert(wording.cluster_alerts(client.cluster()), stderr=True)


def wait_until_settled(client: Client, job: str, run: int | None, deadline: Deadline) -> bool:
    """Waits for a service to be running or a run to end, and tells whether that went well."""
    lines = _ProgressLines()
    try:
        status = _wait_until_steady(client, job, run, deadline, lines)
    except TimeoutError:
        show_failures(client, job, run)
        raise deadline.missed(
            f"{lines.latest}; {explain_wait(client, job, lines.status)}"
        ) from None
    lines.flush()
    if status.state == "failed":
        show_failures(client, job, run)
    if status.state == "stopped" and isinstance(status, JobStatus):
        terminal.remark(f"{job} stays stopped until `hasched start {job}`.")
    return status.state in ("running", "succeeded")


def explain_wait(client: Client, job: str, last_seen: Progress | None) -> str:
    """The end of a time-out's message: what ranks waited for, and where to look."""
    cause = ""
    if last_seen and last_seen.counts.waiting:
        # The time-out is the news, so a failure to explain it must not take its place.
        with suppress(HaschedError):
            cause = wording.waiting_ranks(client.job(job), last_seen, client.cluster())
    return "; ".join(filter(None, (cause, f"see `hasched status {job}`")))


def _wait_until_steady(
    client: Client, job: str, run: int | None, deadline: Deadline, lines: "_ProgressLines"
) -> Progress:
    while True:
        status = client.wait(job, run=run, timeout=deadline.remaining(), on_progress=lines.offer)
        if status.state != "running" or _stays_up(client, job):
            return status
        lines.latest = (
            f"{job}: not steady; its tasks changed within {STEADY_SECONDS:g}s of starting"
        )
        lines.flush()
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


def show_failures(client: Client, job: str, run: int | None) -> None:
    """Names the ranks whose last ended task failed."""
    last_ended = {task.rank: task for task in client.tasks(job, run=run) if task.ended_at}
    failed = [
        task
        for task in last_ended.values()
        if task.state in ("failed", "lost") or (run and task.state == "killed")
    ]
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
        terminal.remark(f"See `hasched logs {job} --rank {failed[0].rank} --stderr`.")


def summary(status: Progress) -> str:
    if isinstance(status, RunStatus):
        subject, kind = f"{status.job} run {status.number}", "batch"
    else:
        subject, kind = status.name, status.kind
    return f"{subject}: {status.state} ({wording.progress(status.counts, kind)})"


class _ProgressLines:
    """A line for each change, but few enough to read, on a terminal or in a CI log."""

    def __init__(self) -> None:
        self.status: Progress | None = None
        self.latest = ""
        self._shown = ""
        self._shown_at = -math.inf

    def offer(self, status: Progress) -> None:
        self.status, self.latest = status, summary(status)
        if time.monotonic() - self._shown_at >= PROGRESS_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self.latest != self._shown:
            terminal.remark(self.latest)
            self._shown, self._shown_at = self.latest, time.monotonic()
