"""One method for each thing that the API can do. Retrying is left to the transport."""

import base64
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

from hasched import documents
from hasched.client.addresses import replica_urls
from hasched.client.transport import Document, Request, Transport, idempotency_header
from hasched.errors import Conflict, InvalidInput, Unavailable
from hasched.spec.job import Job, parse_job
from hasched.spec.units import format_duration

PAGE_SIZE = 1_000
FIRST_POLL_SECONDS = 0.05
LAST_POLL_SECONDS = 0.5

_Page = TypeVar(
    "_Page",
    documents.JobPage,
    documents.RunPage,
    documents.TaskPage,
    documents.MessagePage,
    documents.VolumePage,
    documents.DrainPage,
    documents.StrayPage,
)
Progress = documents.JobStatus | documents.RunStatus


class Client:
    """A connection to a cluster that carries on through the loss of any replica.

    `urls` are the replicas' addresses: a sequence, or text with commas between them. The default
    is HASCHED_URL, and then http://127.0.0.1:8470. Each request is tried for `timeout` seconds,
    and then raises Unavailable.

    A write takes effect once, however often it is tried. To keep that promise across your own
    retries or restarts, pass the same `idempotency_key` again.
    """

    def __init__(self, urls: str | Sequence[str] | None = None, *, timeout: float = 30.0) -> None:
        _require_seconds(timeout)
        if not timeout > 0:
            raise InvalidInput("the timeout must be more than 0 seconds")
        self._transport = Transport(replica_urls(urls))
        self._timeout = timeout

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Jobs

    def apply(
        self,
        job: Job | Mapping[str, Any],
        *,
        rerun: bool = False,
        if_version: int | None = None,
        idempotency_key: str | None = None,
    ) -> documents.AppliedJob:
        """Creates the job, or makes it match.

        `rerun` starts one more run of a batch job that exists. With `if_version`, a job at any
        other version is left alone, and Conflict is raised.
        """
        spec = _as_job(job)
        headers = idempotency_header(idempotency_key)
        if if_version is not None:
            headers["If-Match"] = f'"{if_version}"'
        query = {"rerun": "true" if rerun else None}
        request = Request("PUT", _path("jobs", spec.name), query, spec.normal_form(), headers)
        return self._transport.send(request, documents.AppliedJob, self._timeout)

    def job(self, name: str) -> documents.JobStatus:
        return self._get(_path("jobs", name), documents.JobStatus)

    def jobs(self) -> list[documents.JobStatus]:
        return [job for page in self._pages(_path("jobs"), documents.JobPage) for job in page.jobs]

    def scale(
        self, job: str, instances: int, *, idempotency_key: str | None = None
    ) -> documents.JobStatus:
        """Sets a service's size until the next `apply`."""
        path = _path("jobs", job, "scale")
        return self._post(path, documents.JobStatus, idempotency_key, instances=instances)

    def stop(
        self, job: str, *, run: int | None = None, idempotency_key: str | None = None
    ) -> documents.JobStatus:
        """Stops the job, or only one of its runs. A stopped run is over for good."""
        return self._post(_path("jobs", job, "stop"), documents.JobStatus, idempotency_key, run=run)

    def start(self, job: str, *, idempotency_key: str | None = None) -> documents.JobStatus:
        """Lets a stopped service run again, or a stopped batch job have new runs."""
        return self._post(_path("jobs", job, "start"), documents.JobStatus, idempotency_key)

    def restart(self, job: str, *, idempotency_key: str | None = None) -> documents.JobStatus:
        """Replaces a service's tasks, within its `update` limits."""
        return self._post(_path("jobs", job, "restart"), documents.JobStatus, idempotency_key)

    def promote(self, job: str, *, idempotency_key: str | None = None) -> documents.JobStatus:
        """Lets the canaries' version go on to the other ranks."""
        return self._post(_path("jobs", job, "promote"), documents.JobStatus, idempotency_key)

    def rollback(
        self, job: str, *, to: int | None = None, idempotency_key: str | None = None
    ) -> documents.JobStatus:
        """Makes a new version from `to`, or from the stable one in a rollout, or the previous."""
        path = _path("jobs", job, "rollback")
        return self._post(path, documents.JobStatus, idempotency_key, to=to)

    def delete(
        self, job: str, *, purge: bool = False, idempotency_key: str | None = None
    ) -> documents.JobStatus:
        """Begins to stop the job's tasks. The job is forgotten when they have ended.

        Its volumes are kept, unless `purge` destroys them and their data.
        """
        query, headers = {"purge": "true" if purge else None}, idempotency_header(idempotency_key)
        request = Request("DELETE", _path("jobs", job), query, headers=headers)
        return self._transport.send(request, documents.JobStatus, self._timeout)

    def wait(
        self,
        job: str,
        *,
        run: int | None = None,
        timeout: float | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Progress:
        """Waits until a batch run has ended, or a service has come to rest.

        Returns the run's RunStatus or the service's JobStatus: look at its `state`. The run is the
        latest that was not skipped, or the first to come, unless `run` names one.

        A service rests when it is running with its rollout complete and no old task left, or
        stopped, or when its `rollout` is overdue or awaits promotion.

        `on_progress` is called with each status fetched. Once the cluster has answered, an outage
        does not end the wait. Raises TimeoutError after `timeout` seconds, and Conflict if the
        scheduler has set the job aside.
        """
        if timeout is not None:
            _require_seconds(timeout)
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        status: Progress | None = None
        for poll in itertools.count(1):
            try:
                status = self._progress(job, run, deadline)
            except Unavailable:
                if status is None:
                    raise
            else:
                # Runs that start meanwhile are not the one waited for.
                run = status.number if isinstance(status, documents.RunStatus) else None
                if on_progress:
                    on_progress(status)
                if _is_settled(status):
                    return status
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                break
            time.sleep(min(poll * FIRST_POLL_SECONDS, LAST_POLL_SECONDS, remaining))
        waited = format_duration(max(timeout or 0, 0))
        raise TimeoutError(f"{job} is still {status and status.state} after {waited}")

    def _progress(self, name: str, run: int | None, deadline: float) -> Progress:
        def get(answer: type[Document], *steps: str | int) -> Document:
            # The last look, at the deadline, still needs time for its answer.
            timeout = min(self._timeout, max(deadline - time.monotonic(), 1.0))
            return self._transport.send(Request("GET", _path("jobs", *steps)), answer, timeout)

        job = get(documents.JobStatus, name)
        number = job.run if run is None else run
        status = job if number is None else get(documents.RunStatus, name, "runs", number)
        if job.fault and not _is_settled(status):
            raise Conflict(f"the scheduler has set {name} aside: {job.fault}")
        return status

    # Runs

    def runs(self, job: str) -> list[documents.RunStatus]:
        """A batch job's runs, oldest first."""
        pages = self._pages(_path("jobs", job, "runs"), documents.RunPage)
        return [run for page in pages for run in page.runs]

    def run(self, job: str, number: int) -> documents.RunStatus:
        """Looks a run up. `trigger` starts one."""
        return self._get(_path("jobs", job, "runs", number), documents.RunStatus)

    def trigger(
        self, job: str, *, at: datetime | None = None, idempotency_key: str | None = None
    ) -> documents.RunStatus:
        """Starts one more run of a batch job. `at` is the past time that it is for, with a zone."""
        path, text = _path("jobs", job, "trigger"), None if at is None else _rfc_3339(at)
        return self._post(path, documents.RunStatus, idempotency_key, at=text)

    # Tasks

    def tasks(
        self, job: str, *, run: int | None = None, rank: int | None = None, live: bool = False
    ) -> list[documents.TaskStatus]:
        """A job's tasks by run, rank and attempt. Those that ended long ago may be forgotten."""
        path = _path("jobs", job, "tasks")
        only_live = "true" if live else None
        pages = self._pages(path, documents.TaskPage, run=run, rank=rank, live=only_live)
        return [task for page in pages for task in page.tasks]

    def task(self, task_id: str) -> documents.TaskStatus:
        return self._get(_path("tasks", task_id), documents.TaskStatus)

    def kill(self, task_id: str, *, idempotency_key: str | None = None) -> documents.TaskStatus:
        """Stops a task. Its rank is placed again, with no retry used."""
        return self._post(_path("tasks", task_id, "kill"), documents.TaskStatus, idempotency_key)

    def abandon(self, task_id: str, *, idempotency_key: str | None = None) -> documents.TaskStatus:
        """Declares a task of unknown fate lost, although it may still be running."""
        return self._post(_path("tasks", task_id, "abandon"), documents.TaskStatus, idempotency_key)

    def output(
        self, task_id: str, *, stream: Literal["stdout", "stderr"] = "stdout", offset: int = 0
    ) -> documents.Output:
        """A piece of what a task has printed. Pass its `next_offset` to get the next."""
        path = _path("tasks", task_id, "output")
        return self._get(path, documents.Output, stream=stream, offset=offset)

    def send(
        self,
        task_id: str,
        data: str | bytes,
        *,
        plain: bool = False,
        idempotency_key: str | None = None,
    ) -> documents.Message:
        """Stores a message for a task's custom executor, and waits while it has a backlog.

        A `plain` one is for an executor that does not use hasched's library. Mesos may drop it.
        """
        if not isinstance(data, str | bytes):
            raise InvalidInput(f"a message is str or bytes, not a {type(data).__name__}")
        return self._post(
            _path("tasks", task_id, "messages"),
            documents.Message,
            idempotency_key,
            text=data if isinstance(data, str) else None,
            data_base64=base64.b64encode(data).decode() if isinstance(data, bytes) else None,
            plain=plain or None,
        )

    def messages(
        self, task_id: str, *, after: int = 0, direction: documents.Direction | None = None
    ) -> list[documents.Message]:
        """A task's messages, oldest first. To follow them, pass the last one's `id` as `after`."""
        path = _path("tasks", task_id, "messages")
        pages = self._pages(path, documents.MessagePage, after=after or None, direction=direction)
        return [message for page in pages for message in page.messages]

    def strays(self) -> list[documents.Stray]:
        """Live tasks of this framework that hasched has no record of."""
        pages = self._pages(_path("strays"), documents.StrayPage)
        return [stray for page in pages for stray in page.strays]

    # Volumes and hosts

    def volumes(self, job: str | None = None) -> list[documents.VolumeStatus]:
        """All persistent volumes, or those of one job, which may have been deleted."""
        pages = self._pages(_path("volumes"), documents.VolumePage, job=job)
        return [volume for page in pages for volume in page.volumes]

    def purge_volume(
        self, volume_id: str, *, idempotency_key: str | None = None
    ) -> documents.VolumeStatus:
        """Destroys a volume that no task uses, and its data."""
        path = _path("volumes", volume_id, "purge")
        return self._post(path, documents.VolumeStatus, idempotency_key)

    def drain(self, host: str, *, idempotency_key: str | None = None) -> documents.DrainStatus:
        """Moves services off a host, and starts nothing new there. Tasks with volumes stay."""
        path = _path("cluster", "drain")
        return self._post(path, documents.DrainStatus, idempotency_key, host=host)

    def undrain(self, host: str, *, idempotency_key: str | None = None) -> documents.DrainStatus:
        path = _path("cluster", "undrain")
        return self._post(path, documents.DrainStatus, idempotency_key, host=host)

    def drains(self) -> list[documents.DrainStatus]:
        """The drained hosts, and what is left on each."""
        pages = self._pages(_path("cluster", "drains"), documents.DrainPage)
        return [drain for page in pages for drain in page.drains]

    # The cluster

    def cluster(self) -> documents.ClusterStatus:
        return self._get(_path("cluster"), documents.ClusterStatus)

    def handover(
        self, *, to: str | None = None, idempotency_key: str | None = None
    ) -> documents.Handover:
        """Makes a standby the leader, and returns when it leads."""
        return self._post(_path("cluster", "handover"), documents.Handover, idempotency_key, to=to)

    def pause(self, *, idempotency_key: str | None = None) -> documents.Mode:
        """Until `resume`, nothing is launched or stopped automatically."""
        return self._post(_path("cluster", "pause"), documents.Mode, idempotency_key)

    def resume(self, *, idempotency_key: str | None = None) -> documents.Mode:
        return self._post(_path("cluster", "resume"), documents.Mode, idempotency_key)

    def reset_framework(self, *, idempotency_key: str | None = None) -> documents.Mode:
        """Takes a new framework ID after Mesos has removed the old one, and pauses the cluster."""
        return self._post(_path("cluster", "reset-framework"), documents.Mode, idempotency_key)

    def teardown_framework(self, *, idempotency_key: str | None = None) -> documents.Mode:
        """Stops every task, then leaves Mesos. It is over when the cluster is `halted`."""
        return self._post(_path("cluster", "teardown-framework"), documents.Mode, idempotency_key)

    def _get(self, path: str, answer: type[Document], **query: str | int | None) -> Document:
        return self._transport.send(Request("GET", path, query), answer, self._timeout)

    def _post(
        self, path: str, answer: type[Document], key: str | None, **fields: object
    ) -> Document:
        body = {name: value for name, value in fields.items() if value is not None}
        request = Request("POST", path, body=body or None, headers=idempotency_header(key))
        return self._transport.send(request, answer, self._timeout)

    def _pages(self, path: str, answer: type[_Page], **query: str | int | None) -> Iterator[_Page]:
        page = self._get(path, answer, limit=PAGE_SIZE, **query)
        yield page
        while page.next is not None:
            page = self._get(path, answer, limit=PAGE_SIZE, cursor=page.next, **query)
            yield page


def _as_job(job: object) -> Job:
    if isinstance(job, Job):
        return job
    if isinstance(job, Mapping):
        return parse_job(dict(job))
    if isinstance(job, str | os.PathLike):
        raise InvalidInput("apply takes a job, not a file's name; read the file with load_jobs")
    advice = "; call it once for each job" if isinstance(job, list | tuple) else ""
    raise InvalidInput(f"apply takes one Job or mapping, not a {type(job).__name__}{advice}")


def _rfc_3339(time: object) -> str:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidInput(f"`at` is a datetime with a time zone, not {time!r}")
    try:
        return time.astimezone(UTC).isoformat()
    except OverflowError:
        raise InvalidInput(f"at: the year {time.year} is out of range") from None


def _require_seconds(timeout: object) -> None:
    if not isinstance(timeout, int | float) or math.isnan(timeout):
        raise InvalidInput(f"the timeout is a number of seconds, such as 60, not {timeout!r}")


def _path(*steps: str | int) -> str:
    if misfits := [step for step in steps if not isinstance(step, str | int)]:
        raise InvalidInput(
            "expected a job's `name`, a run's `number` or a task's `id`, "
            f"not a {type(misfits[0]).__name__}"
        )
    for step in map(str, steps):
        # Escaping cannot keep these from reaching another route.
        if step in ("", ".", "..") or "/" in step or not step.isprintable():
            raise InvalidInput(f"{step!r} is not a job's name or a task's ID")
    return "/v1/" + "/".join(quote(str(step), safe="") for step in steps)


def _is_settled(status: Progress) -> bool:
    if isinstance(status, documents.RunStatus) or status.kind == "batch":
        return status.state in ("succeeded", "failed", "stopped", "skipped")
    rollout = status.rollout.state if status.rollout else "complete"
    if status.state == "stopped" or rollout in ("awaiting_promotion", "overdue"):
        return True
    counts = status.counts
    has_leftovers = counts.stopping or counts.launching + counts.running > counts.wanted
    # With no rank wanted, there is nothing for a rollout to prove.
    is_complete = rollout == "complete" or not counts.wanted
    return status.state == "running" and is_complete and not has_leftovers
