"""The API's documents in short phrases, so that every command says a thing in the same way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from hasched.spec.units import format_duration

if TYPE_CHECKING:
    from hasched.documents import (
        BackfillStatus,
        ClusterStatus,
        Counts,
        JobStatus,
        MemberStatus,
        RunStatus,
        TaskStatus,
        Wait,
    )

_USUAL_ORDER = {"cpus": 0, "mem": 1, "disk": 2}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def pairs(mapping: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in mapping.items())


def span(start: datetime, end: datetime | None = None) -> str:
    """The time from `start` to `end`, or to now; the longer, the rougher."""
    seconds = max(0, int(((end or datetime.now(UTC)) - start).total_seconds()))
    grain = 1 if seconds < 3_600 else 60 if seconds < 86_400 else 3_600
    return format_duration(seconds - seconds % grain)


def moment(time: datetime) -> str:
    now = datetime.now(UTC)
    distance = f"in {span(now, time)}" if time > now else f"{span(time)} ago"
    return f"{local_time(time)} ({distance})"


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def progress(counts: Counts, kind: str) -> str:
    """As in "2/6 succeeded, 3 running, 1 waiting"."""
    goal = "running" if kind == "service" else "succeeded"
    done = f"{getattr(counts, goal):,}/{counts.wanted:,} {goal}"
    return ", ".join([done, *counts.short_of_goal(kind)])


def summary(status: JobStatus | RunStatus) -> str:
    from hasched.documents import JobStatus

    if isinstance(status, JobStatus):
        details = progress(status.counts, status.kind)
        if status.state == "updating" and status.rollout:
            details += f"; {status.rollout.updated} updated"
        return f"{status.full_name}: {status.state} ({details})"
    details = run_reason(status) if status.state == "skipped" else progress(status.counts, "batch")
    return f"{status.full_job} run {status.number}: {status.state} ({details})"


def new_run(number: int, job: JobStatus) -> str:
    """A job's `run` is its latest, or the one that its latest is queued behind."""
    is_queued = job.run is not None and job.run < number
    return f"run {number} " + (f"queued behind run {job.run}" if is_queued else "started")


def backfill(status: BackfillStatus) -> str:
    """As in "running (12/31 succeeded, 1 failed, 4 running, 14 waiting)"."""
    rest = {
        "failed": status.failed,
        "running": status.running,
        "not run" if status.cancelled else "waiting": status.waiting,
    }
    total = len(status.succeeded) + sum(map(len, rest.values()))
    parts = [f"{len(times):,} {word}" for word, times in rest.items() if times]
    return (
        f"{status.state} ({', '.join([f'{len(status.succeeded):,}/{total:,} succeeded', *parts])})"
    )


def run_notes(run: RunStatus) -> str:
    failed = ", ".join(map(str, run.failed_ranks[:5])) + ", ..." * (run.counts.failed > 5)
    notes = (
        run_reason(run),
        run.failed_ranks and f"failed: rank{'s' * (run.counts.failed > 1)} {failed}",
        run.retried and f"retried {count(run.retried, 'time')}",
        run.marked and f"{run.marked:,} marked as succeeded",
        run.backfill and "backfill",
    )
    return "; ".join(str(note) for note in notes if note)


def params(values: Mapping[str, str | None]) -> str:
    """Long values are cut. --json has them whole."""
    return ", ".join(
        f"{name} (required)" if value is None else f"{name}={value[:40]}{'...' * (len(value) > 40)}"
        for name, value in values.items()
    )


def run_reason(run: RunStatus) -> str:
    return (run.reason or "").replace("_", " ")


def rollout(job: JobStatus) -> str:
    """As in "rolling, 1/3 updated, stable version 2"."""
    if (status := job.rollout) is None:
        return ""
    parts = [status.state.replace("_", " ")]
    if status.state != "complete":
        parts.append(f"{status.updated}/{job.counts.wanted} updated")
        if status.canaries:
            parts.append(f"{status.canaries} as canaries")
        if status.stable_version:
            parts.append(f"stable version {status.stable_version}")
        if status.deadline_at:
            parts.append(f"overdue at {moment(status.deadline_at)}")
    if status.undoes:
        parts.append(f"undoes {'the overdue ' if status.automatic else ''}version {status.undoes}")
    return ", ".join(parts)


def standing(job: JobStatus) -> Iterator[str]:
    """What has been done to a job that its state alone does not explain."""
    if job.stopped and not job.deleting:
        yield f"The job is stopped until `hasched start {job.full_name}`"
    if job.shown_state == "idle":
        yield (
            f"Run {job.run} was stopped; `hasched retry {job.full_name}` takes it up again, "
            f"and `hasched trigger {job.full_name}` starts another"
        )
    if job.rollout and job.rollout.automatic:
        yield f"Version {job.rollout.undoes} was overdue, and has been rolled back"
    if job.rollout and job.rollout.state == "overdue":
        back = (
            f"; `hasched rollback {job.full_name}` goes back" if job.rollout.stable_version else ""
        )
        yield f"The rollout of version {job.version} is overdue{back}"


def wait(reason: Wait) -> str:
    return f"{f'Run {reason.run} is waiting' if reason.run else 'Waiting'}: {reason.detail}."


def size(mebibytes: float) -> str:
    if mebibytes % 1024 or not mebibytes:
        return f"{mebibytes:.15g}MiB"
    return f"{mebibytes // 1024:.0f}GiB"


def amount(resource: str, number: float) -> str:
    return size(number) if resource in ("mem", "disk") and number else f"{number:.15g}"


def in_usual_order(resources: Iterable[str]) -> list[str]:
    return sorted(resources, key=lambda name: (_USUAL_ORDER.get(name, len(_USUAL_ORDER)), name))


def resources(job: JobStatus) -> dict[str, str]:
    return {
        name: size(amount) if name in ("mem", "disk") else str(amount)
        for name, amount in job.spec.get("resources", {}).items()
    }


def needed(job: JobStatus) -> list[str]:
    return [need if isinstance(need, str) else need["job"] for need in job.spec.get("needs", ())]


def logs_command(task: TaskStatus) -> str:
    """Names the attempt, since the rank may have had another by now."""
    run = f" --run {task.run}" if task.run else ""
    which = f"--rank {task.rank} --attempt {task.attempt}"
    which += f" --init {step.name}" if (step := failed_step(task)) else ""
    return f"hasched logs {task.full_job}{run} {which} --stderr"


def failed_step(task: TaskStatus) -> MemberStatus | None:
    steps = task.init if task.reason == "init_failed" else ()
    return next((step for step in steps if step.state == "failed"), None)


def members(task: TaskStatus) -> str:
    """The step that a live task waits for, and its sidecars that are down or have been."""
    if task.ended_at or task.stop_reason:
        return ""
    said = [f"init step {step.name} runs" for step in task.init if step.state == "running"]
    for sidecar in task.sidecars:
        if sidecar.restart_at:
            said.append(f"sidecar {sidecar.name} is down")
        elif sidecar.restarts:
            said.append(f"sidecar {sidecar.name} restarted {count(sidecar.restarts, 'time')}")
    return ", ".join(said)


def fate(task: TaskStatus) -> str:
    """Why a task ended, stops or is in doubt; nothing if all went well."""
    if task.state == "succeeded":
        return ""
    if by := task.preempted_by:
        return f"preempted by {f'a job in {by[1:]}' if by.startswith('@') else by}"
    if task.ready_problem:
        return f"ready check: {task.ready_problem}"
    if step := failed_step(task):
        code = f": exit code {step.exit_code}" if step.exit_code else ""
        return f"init step {step.name} failed{code}"
    if task.stop_reason:
        return task.stop_reason.replace("_", " ")
    if task.reason == "unhealthy":
        return "failed its health check"
    if task.exit_code:
        return f"exit code {task.exit_code}"
    return ": ".join(dict.fromkeys(filter(None, (task.reason, task.message))))


def cluster_alerts(cluster: ClusterStatus) -> Iterator[str]:
    """What keeps the cluster from scheduling, or needs an operator; the worst first."""
    if cluster.store_error:
        yield f"The store cannot be used: {cluster.store_error}"
    elif not cluster.zookeeper:
        yield f"{cluster.name} has lost ZooKeeper, so what it reports may be stale."
    if cluster.halted:
        yield f"Scheduling is halted: {cluster.halted}"
    if cluster.leader is None:
        yield "No replica leads. Tasks go on running, but nothing is scheduled."
    elif not cluster.subscribed and not cluster.halted:
        cause = f": {cluster.mesos_error}" if cluster.mesos_error else "."
        yield f"The leader is not subscribed to Mesos, so nothing is launched{cause}"
    if cluster.tearing_down and not cluster.halted:
        yield "The framework is being torn down: every task is stopped."
    if cluster.paused and not cluster.tearing_down:
        yield "The cluster is paused: nothing is launched until `hasched resume`."
    if cluster.strays:
        yield f"Mesos runs {count(cluster.strays, 'task')} with no record; see `hasched strays`."
