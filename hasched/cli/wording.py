"""The API's documents in short phrases, so that every command says a thing in the same way."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from hasched.documents import ClusterStatus, Counts, JobStatus, RunStatus, TaskStatus
from hasched.spec.units import format_duration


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
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z} ({span(time)} ago)"


def progress(counts: Counts, kind: str) -> str:
    """As in "2/6 succeeded, 3 running, 1 waiting"."""
    goal = "running" if kind == "service" else "succeeded"
    numbers = counts.model_dump()
    rest = ("failed", "running", "launching", "stopping", "unreachable", "waiting")
    others = [f"{numbers[name]} {name}" for name in rest if name != goal and numbers[name]]
    return ", ".join([f"{numbers[goal]}/{counts.wanted} {goal}", *others])


def job_state(job: JobStatus) -> str:
    """The state, unless something matters more."""
    if job.fault or job.deleting:
        return "fault" if job.fault else "deleting"
    only_its_run_is_stopped = job.kind == "batch" and job.state == "stopped" and not job.stopped
    return "idle" if only_its_run_is_stopped else job.state


def resources(job: JobStatus) -> dict[str, str]:
    def size(mebibytes: float) -> str:
        return (
            f"{mebibytes}MiB"
            if mebibytes % 1024 or not mebibytes
            else f"{mebibytes // 1024:.0f}GiB"
        )

    return {
        name: size(amount) if name in ("mem", "disk") else str(amount)
        for name, amount in job.spec.get("resources", {}).items()
    }


def waiting_ranks(job: JobStatus, status: JobStatus | RunStatus, cluster: ClusterStatus) -> str:
    """What the ranks of a service or a run may be waiting for; nothing if none waits."""
    if not (waiting := status.counts.waiting):
        return ""
    subject = f"{count(waiting, 'rank')} {'waits' if waiting == 1 else 'wait'}"
    if job.fault:
        return f"{subject} because the job is set aside"
    if cluster.halted:
        return f"{subject} because scheduling is halted"
    if cluster.paused:
        return f"{subject} for `hasched resume`"
    if not cluster.subscribed:
        return f"{subject} for a leader that is subscribed to Mesos"
    needs = [f"{name} {amount}" for name, amount in resources(job).items()]
    if ports := job.spec.get("ports"):
        needs.append(f"ports {pairs(ports)}")
    # The API gives only the latest version's spec.
    known = status.version == job.version and needs
    offer = f"with {', '.join(needs)}" if known else f"that fits version {status.version}"
    limit = job.spec.get("parallelism")
    turn = (
        f", for a turn under parallelism {limit}" if limit and status.version == job.version else ""
    )
    return f"{subject} for an offer {offer}{turn}, or for a retry's back-off"


def fate(task: TaskStatus) -> str:
    """Why a task ended, stops or is in doubt; nothing if all went well."""
    if task.state == "succeeded":
        return ""
    if task.stop_reason:
        return task.stop_reason.replace("_", " ")
    if task.exit_code:
        return f"exit code {task.exit_code}"
    return ": ".join(dict.fromkeys(filter(None, (task.reason, task.message))))


def cluster_alerts(cluster: ClusterStatus) -> Iterator[str]:
    """What keeps the cluster from scheduling, or needs an operator; the worst first."""
    if not cluster.zookeeper:
        yield f"{cluster.name} has lost ZooKeeper, so what it reports may be stale."
    if cluster.halted:
        yield f"Scheduling is halted: {cluster.halted}"
    if cluster.leader is None:
        yield "No replica leads. Tasks go on running, but nothing is scheduled."
    elif not cluster.subscribed and not cluster.halted:
        cause = f": {cluster.mesos_error}" if cluster.mesos_error else "."
        yield f"The leader is not subscribed to Mesos, so nothing is launched{cause}"
    if cluster.paused:
        yield "The cluster is paused: nothing is launched until `hasched resume`."
    if cluster.strays:
        yield f"Mesos runs {count(cluster.strays, 'task')} with no record; see `hasched strays`."
