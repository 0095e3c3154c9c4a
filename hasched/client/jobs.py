"""The client's methods for jobs and their runs."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any, Literal

from hasched import documents
from hasched.client.connection import Connection, path_of
from hasched.client.transport import Request, idempotency_header
from hasched.errors import InvalidInput

if TYPE_CHECKING:
    from hasched.spec.job import Job


class JobCalls(Connection):
    def apply(
        self,
        job: "Job | Mapping[str, Any]",
        *,
        rerun: bool = False,
        if_version: int | None = None,
        idempotency_key: str | None = None,
    ) -> documents.AppliedJob:
        """Creates the job, or makes it match.

        A job that names no namespace goes into the client's. One that names another is refused.
        `rerun` starts one more run of a batch job that exists. With `if_version`, a job at any
        other version is left alone, and Conflict is raised.
        """
        spec = _as_job(job, self.namespace)
        headers = idempotency_header(idempotency_key)
        if if_version is not None:
            headers["If-Match"] = f'"{if_version}"'
        query = {"rerun": "true" if rerun else None}
        request = Request(
            "PUT", path_of("jobs", spec.full_name), query, spec.normal_form(), headers
        )
        return self._transport.send(request, documents.AppliedJob, self._timeout)

    def plan(self, job: "Job | Mapping[str, Any]", *, rerun: bool = False) -> documents.Plan:
        """What `apply` would do. It changes nothing."""
        spec, query = _as_job(job, self.namespace), {"rerun": "true" if rerun else None}
        request = Request(
            "POST", path_of("jobs", spec.full_name, "plan"), query, spec.normal_form()
        )
        return self._transport.send(request, documents.Plan, self._timeout)

    def job(self, name: str) -> documents.JobStatus:
        return self._get(self._job_path(name), documents.JobStatus)

    def jobs(
        self,
        *,
        q: str | None = None,
        state: documents.JobState | None = None,
        kind: Literal["service", "batch"] | None = None,
    ) -> list[documents.JobStatus]:
        """By name. `q` keeps those whose name holds that text.

        With the namespace "*", act on a job by its `full_name`: two may have the same `name`.
        """
        query = {"q": q, "state": state, "kind": kind, "namespace": self.namespace}
        pages = self._pages(path_of("jobs"), documents.JobPage, **query)
        return [job for page in pages for job in page.jobs]

    def versions(self, job: str) -> list[documents.VersionStatus]:
        """The versions of a job that are still kept, oldest first."""
        pages = self._pages(self._job_path(job, "versions"), documents.VersionPage)
        return [version for page in pages for version in page.versions]

    def why(self, job: str) -> documents.Explanation:
        """What a job waits for, how its tasks failed, and what to do next."""
        return self._get(self._job_path(job, "why"), documents.Explanation)

    def scale(
        self, job: str, instances: int, *, idempotency_key: str | None = None
    ) -> documents.JobStatus:
        """Sets a service's size until the next `apply`."""
        path = self._job_path(job, "scale")
        return self._post(path, documents.JobStatus, idempotency_key, instances=instances)

    def stop(
        self,
        job: str,
        *,
        run: int | None = None,
        rank: int | None = None,
        force: bool = False,
        idempotency_key: str | None = None,
    ) -> documents.JobStatus:
        """Stops the job, one of its runs, or one rank of a service.

        Without `force`, a ready rank is stopped only within the service's `max_unavailable`.
        """
        path = self._job_path(job, "stop")
        return self._post(
            path, documents.JobStatus, idempotency_key, run=run, rank=rank, force=force or None
        )

    def start(
        self, job: str, *, rank: int | None = None, idempotency_key: str | None = None
    ) -> documents.JobStatus:
        """Lets a stopped service or rank run again, or a stopped batch job have new runs."""
        path = self._job_path(job, "start")
        return self._post(path, documents.JobStatus, idempotency_key, rank=rank)

    def restart(self, job: str, *, idempotency_key: str | None = None) -> documents.JobStatus:
        """Replaces a service's tasks, within its `update` limits."""
        return self._post(self._job_path(job, "restart"), documents.JobStatus, idempotency_key)

    def promote(self, job: str, *, idempotency_key: str | None = None) -> documents.JobStatus:
        """Lets the canaries' version go on to the other ranks."""
        return self._post(self._job_path(job, "promote"), documents.JobStatus, idempotency_key)

    def rollback(
        self, job: str, *, to: int | None = None, idempotency_key: str | None = None
    ) -> documents.JobStatus:
        """Makes a new version from `to`, or from the stable one in a rollout, or the previous."""
        path = self._job_path(job, "rollback")
        return self._post(path, documents.JobStatus, idempotency_key, to=to)

    def delete(
        self,
        job: str,
        *,
        purge: bool = False,
        force: bool = False,
        idempotency_key: str | None = None,
    ) -> documents.JobStatus:
        """Begins to stop the job's tasks. The job is forgotten when they have ended.

        Its volumes are kept, unless `purge` destroys them and their data. Without `force`,
        Conflict is raised while another job names it in `needs` or `after`.
        """
        query = {"purge": "true" if purge else None, "force": "true" if force else None}
        headers = idempotency_header(idempotency_key)
        request = Request("DELETE", self._job_path(job), query, headers=headers)
        return self._transport.send(request, documents.JobStatus, self._timeout)

    def runs(self, job: str) -> list[documents.RunStatus]:
        """A batch job's runs, oldest first."""
        pages = self._pages(self._job_path(job, "runs"), documents.RunPage)
        return [run for page in pages for run in page.runs]

    def run(self, job: str, number: int) -> documents.RunStatus:
        """Looks a run up. `trigger` starts one."""
        return self._get(self._job_path(job, "runs", number), documents.RunStatus)

    def trigger(
        self,
        job: str,
        *,
        at: datetime | None = None,
        params: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> documents.RunStatus:
        """Starts one more run of a batch job. `at` is the past time that it is for, with a zone.

        `params` has a text for each parameter that is to differ from its default. Without `at`, a
        run after one with the same parameters that did not succeed is for the same time as that.
        """
        path, text = self._job_path(job, "trigger"), None if at is None else _rfc_3339(at)
        return self._post(
            path, documents.RunStatus, idempotency_key, at=text, params=_texts(params)
        )

    def retry(
        self, job: str, *, run: int | None = None, idempotency_key: str | None = None
    ) -> documents.RunStatus:
        """Opens the latest run again, or the one named, for the ranks that have not succeeded.

        It keeps its number, time and parameters, and gets the job's present version. The jobs
        after it go on once it has succeeded.
        """
        path = self._job_path(job, "retry")
        return self._post(path, documents.RunStatus, idempotency_key, run=run)

    def mark_succeeded(
        self,
        job: str,
        ranks: Iterable[int],
        *,
        run: int | None = None,
        idempotency_key: str | None = None,
    ) -> documents.RunStatus:
        """Takes these ranks of the held run, the latest or the one named as succeeded."""
        path = self._job_path(job, "mark-succeeded")
        return self._post(path, documents.RunStatus, idempotency_key, ranks=list(ranks), run=run)

    def backfill(
        self,
        job: str,
        first: date | str,
        last: date | str | None = None,
        *,
        parallelism: int = 1,
        rerun: Literal["none", "failed", "all"] = "none",
        params: Mapping[str, str] | None = None,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> documents.BackfillStatus:
        """Has the cluster give each time of the job's schedule from `first` to `last` one run.

        Each is a date, a datetime or its ISO text; with no zone, it is read in that of the job's
        chain. With no `last`, the range ends now. `rerun` says which times that have had a run get
        another. The job's `backfill` shows how far it has come.
        """
        ends = {"from": first, "to": last}
        return self._post(
            self._job_path(job, "backfill", *(["plan"] if dry_run else [])),
            documents.BackfillStatus,
            idempotency_key,
            **{key: end.isoformat() if isinstance(end, date) else end for key, end in ends.items()},
            parallelism=parallelism,
            rerun=rerun,
            params=_texts(params),
        )

    def cancel_backfill(
        self, job: str, *, idempotency_key: str | None = None
    ) -> documents.BackfillStatus:
        """No further time starts. The runs that are under way go on."""
        path = self._job_path(job, "backfill", "cancel")
        return self._post(path, documents.BackfillStatus, idempotency_key)


def _texts(params: Mapping[str, str] | None) -> dict[str, str] | None:
    for name, value in (params or {}).items():
        if not isinstance(value, str):
            raise InvalidInput(f"the parameter {name!r} must be a str, not {type(value).__name__}")
    return dict(params) if params else None


def _as_job(job: object, namespace: str | None) -> "Job":
    # Building the job model is slow, and a read-only program never needs it.
    from hasched.spec.job import Job, parse_job, placed_in

    if isinstance(job, Job):
        return placed_in(namespace, job)
    if isinstance(job, Mapping):
        return placed_in(namespace, parse_job(dict(job)))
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
