"""Waits on behalf of a command: shows progress meanwhile, and explains a bad outcome."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import click

from hasched.cli.causes import show_cause, show_failures
from hasched.cli.options.client import Deadline
from hasched.cli.output import terminal, wording
from hasched.errors import Conflict, HaschedError, Unavailable

if TYPE_CHECKING:
    from hasched.client.client import Client, Progress
    from hasched.documents import Follower, JobStatus, RunStatus, Wait

POLL_SECONDS = 0.2
# The bounds of the interval between lines of progress.
FIRST_INTERVAL_SECONDS = 1.0
LAST_INTERVAL_SECONDS = 30.0
# `Client.wait` is silent during an outage, so each call of it lasts only this long.
TURN_SECONDS = 10.0
# A program that crashes as it starts is "running" for a moment too.
STEADY_SECONDS = 2.0
# A larger service is not checked for steadiness: some of its tasks are always starting or ending.
MAX_TASKS_WATCHED = 1_000
# A sidecar may fail until its task is up. One that fails this often after that will not recover.
SIDECAR_TRIES = 2
OUTAGE = "no leader answers"

chain_wait_option = click.option(
    "--wait", is_flag=True, help="Exit 0 only once the run, and those after it, have succeeded."
)


def show_cluster_alerts(client: Client) -> None:
    """Warns, before a wait, of anything that would keep it from ending."""
    terminal.alert(wording.cluster_alerts(client.cluster()), stderr=True)


_COUNTDOWN = re.compile(r"\b[0-9.]+[hms]\b|\b[0-9]+[hm](?=[0-9])")


def wait_while(obstacle: Callable[[], str | None], deadline: Deadline) -> None:
    """Polls until `obstacle` returns None, through any outage. Shows its text meanwhile."""
    lines = ProgressLines(quiet_seconds=FIRST_INTERVAL_SECONDS)
    while True:
        try:
            situation = obstacle()
        except Unavailable:
            situation = OUTAGE
        if not situation:
            return
        if deadline.has_passed():
            raise deadline.missed(situation)
        if lines.is_due():
            lines.show(situation, key=_COUNTDOWN.sub("", situation))
        time.sleep(POLL_SECONDS)


def wait_through_outages(
    client: Client, job: str, run: int | None, deadline: Deadline, watch: Callable[[Progress], None]
) -> Progress:
    """Like `Client.wait`, but it reports an outage, and keeps waiting through it."""
    is_cut_off = False

    def on_progress(status: Progress) -> None:
        nonlocal is_cut_off
        is_cut_off = False
        watch(status)

    while True:
        remaining = deadline.remaining()
        turn = TURN_SECONDS if remaining is None else min(remaining, TURN_SECONDS)
        try:
            return client.wait(job, run=run, timeout=turn, on_progress=on_progress)
        except Unavailable:
            if not is_cut_off:
                terminal.remark(f"{job}: {OUTAGE}; still trying")
            is_cut_off = True
        except TimeoutError:
            pass
        if deadline.has_passed():
            raise TimeoutError


def wait_for_run(client: Client, job: str, number: int, deadline: Deadline) -> RunStatus:
    progress = _Progress(client, job)
    try:
        wait_through_outages(client, job, number, deadline, progress.update)
    except TimeoutError:
        raise progress.timed_out(number, deadline) from None
    progress.flush()
    run = client.run(job, number)
    if run.state == "failed":
        show_cause(client, job, number)
    return run


def wait_for_chain(
    client: Client, job: str, number: int, deadline: Deadline, shown: set[tuple[str, int | None]]
) -> bool:
    """Waits for a run and the runs that follow it. Returns whether all succeeded.

    `shown` holds the runs that have been reported already, and is added to.
    """
    shown.add((job, number))
    run = wait_for_run(client, job, number, deadline)
    while follower := _next_follower(client, run, deadline, shown):
        shown.add((follower.full_job, follower.run))
        if follower.run:
            wait_for_run(client, follower.full_job, follower.run, deadline)
        else:
            waits = (wait for wait in client.job(follower.full_job).waiting or () if wait.job)
            cause = next((f"; {wait.detail}" for wait in waits), "")
            terminal.remark(f"{follower.full_job}: no run to wait for{cause}")
    followers = client.run(job, number).followers or []
    return run.state == "succeeded" and all(f.state == "succeeded" for f in followers if f.run)


def finish_with_run(
    client: Client, run: RunStatus, deadline: Deadline, *, wait: bool, as_json: bool
) -> None:
    """Ends a command that has set a run going."""
    went_well = True
    if wait:
        show_cluster_alerts(client)
        went_well = wait_for_chain(client, run.full_job, run.number, deadline, set())
    if as_json:
        terminal.print_json(client.run(run.full_job, run.number) if wait else run)
    if not went_well:
        raise click.exceptions.Exit(1)


def _next_follower(
    client: Client, run: RunStatus, deadline: Deadline, shown: set[tuple[str, int | None]]
) -> Follower | None:
    follower = None

    def obstacle() -> str | None:
        nonlocal follower
        followers = client.run(run.full_job, run.number).followers or []
        follower = next(
            (f for f in followers if f.state == "waiting" or (f.full_job, f.run) not in shown), None
        )
        if follower is None or follower.state != "waiting":
            return None
        if fault := client.job(follower.full_job).fault:
            raise Conflict(f"the scheduler has set {follower.full_job} aside: {fault}")
        return (
            f"{follower.full_job} has yet to start its run; see `hasched why {follower.full_job}`"
        )

    wait_while(obstacle, deadline)
    return follower


def wait_for_service(client: Client, service: JobStatus, deadline: Deadline) -> bool:
    """Waits until the rollout of this version ends. Returns whether it succeeded."""
    name, progress = service.full_name, _Progress(client, service.full_name)
    try:
        status = _wait_until_steady(client, service, deadline, progress)
    except TimeoutError:
        raise progress.timed_out(None, deadline) from None
    except _Failed as failure:
        return _fail(client, name, str(failure))
    progress.flush()
    rollout = status.rollout.state if status.rollout else None
    if status.state == "stopped":
        terminal.remark(f"{name} stays stopped until `hasched start {name}`.")
    elif rollout == "overdue":
        return _fail(client, name, f"the rollout of version {status.version} is overdue")
    elif rollout == "awaiting_promotion":
        terminal.remark(
            f"{name}: the canaries are ready. Go on with `hasched promote {name}`, "
            f"or back with `hasched rollback {name}`."
        )
    return status.state != "stopped"


class _Failed(Exception):
    pass


def _wait_until_steady(
    client: Client, service: JobStatus, deadline: Deadline, progress: _Progress
) -> JobStatus:
    from hasched.documents import RunStatus

    name, latest = service.full_name, service

    def watch(status: Progress) -> None:
        nonlocal latest
        if isinstance(status, RunStatus):
            raise HaschedError(f"{name} has been replaced by a batch job")
        rollout, latest = status.rollout, status
        if rollout and (rollout.undoes or 0) >= service.version:
            why = "was overdue, and " if rollout.automatic else ""
            raise _Failed(f"version {rollout.undoes} {why}has been rolled back")
        progress.update(status)

    while True:
        wait_through_outages(client, name, None, deadline, watch)
        is_complete = not latest.rollout or latest.rollout.state == "complete"
        is_watched = latest.state == "running" and latest.counts.wanted <= MAX_TASKS_WATCHED
        if not (is_watched and is_complete):
            return latest
        if latest.spec.get("sidecars"):
            wait_while(partial(unsteady_sidecar, client, name, {}), deadline)
        if _stays_up(client, name):
            return latest
        progress.flush()
        progress.show_line(
            f"{name}: not steady; its tasks changed within {STEADY_SECONDS:g}s of starting"
        )
        if deadline.has_passed():
            raise TimeoutError


def unsteady_sidecar(client: Client, service: str, seen: dict[tuple[str, str], int]) -> str | None:
    """Names a sidecar that has yet to stay up. `seen` keeps each one's restarts at first sight."""
    now, unsteady = datetime.now(UTC), None
    for task in client.tasks(service, live=True):
        for sidecar in task.sidecars if task.state == "running" else ():
            which = f"the sidecar {sidecar.name!r} of rank {task.rank}"
            tries = sidecar.restarts - seen.setdefault((task.id, sidecar.name), sidecar.restarts)
            if sidecar.restart_at and tries >= SIDECAR_TRIES:
                raise _Failed(f"{which} keeps failing")
            is_young = (now - (sidecar.started_at or now)).total_seconds() < STEADY_SECONDS
            if sidecar.restart_at or (sidecar.state in ("launching", "running") and is_young):
                unsteady = unsteady or f"{service}: {which} has yet to stay up"
    return unsteady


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


def _fail(client: Client, service: str, verdict: str) -> bool:
    terminal.remark(f"{service}: {verdict}.")
    show_cause(client, service, None)
    return False


def first_wait_reason(client: Client, status: Progress | None) -> Wait | None:
    """The first reason why a service or a run is not at its goal."""
    from hasched.documents import JobStatus

    if isinstance(status, JobStatus):
        return next(iter(status.waiting or ()), None)
    if status and status.state in ("pending", "running"):
        # It is only an explanation, so a failure to get it must not end the wait.
        with suppress(HaschedError):
            waits = client.job(status.full_job).waiting or ()
            return next((wait for wait in waits if wait.run in (None, status.number)), None)
    return None


class ProgressLines:
    """Prints progress lines: only on a change, and further apart as the wait goes on."""

    def __init__(self, quiet_seconds: float = 0.0) -> None:
        self._shown: object = None
        self._began_at = time.monotonic()
        self._due_at = self._began_at + quiet_seconds if quiet_seconds else -math.inf

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def show(self, line: str, key: object = None) -> None:
        """Prints the line unless it repeats the last one. With `key`, that is compared instead."""
        now = time.monotonic()
        interval = max(FIRST_INTERVAL_SECONDS, (now - self._began_at) / 20)
        self._due_at = now + min(interval, LAST_INTERVAL_SECONDS)
        if (key := key or line) != self._shown:
            terminal.remark(line)
            self._shown = key


class _Progress:
    """Reports the progress of one service or run."""

    def __init__(self, client: Client, job: str) -> None:
        self._job = job
        self.status: Progress | None = None
        self._client = client
        self._latest = ""
        self._lines = ProgressLines()
        self._has_shown_crash = False

    def update(self, status: Progress) -> None:
        self.status, self._latest = status, wording.summary(status)
        if self._lines.is_due():
            self.flush()

    def flush(self) -> None:
        if wait := first_wait_reason(self._client, self.status):
            # A reason's detail may hold a countdown.
            self._lines.show(f"{self._latest}; {wait.detail}", (self._latest, wait.reason))
            # Retries can go on for a long time, so show the failures now.
            if wait.reason == "backoff" and not self._has_shown_crash:
                self._has_shown_crash = True
                show_failures(self._client, self._job, wait.run)
        else:
            self._lines.show(self._latest)

    def show_line(self, line: str) -> None:
        self._latest = line
        self._lines.show(line)

    def timed_out(self, run: int | None, deadline: Deadline) -> HaschedError:
        if self.status:
            show_cause(self._client, self._job, run)
        return deadline.missed(f"{self._latest or OUTAGE}; see `hasched why {self._job}`")
