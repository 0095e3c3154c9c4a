"""The end of a healed run: wait until the jobs settle, restart every replica, and read the jobs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from chaos.history import ClusterSeen, JobSeen, ReplicaBroke, Step
from chaos.real.clients import Clients
from chaos.real.cluster import TIMEOUT_S, Cluster
from chaos.real.task_log import TaskLog
from hasched.errors import HaschedError
from hasched.local.loopback import document_at
from hasched.local.processes import wait_for
from hasched.spec.names import full_name

# An operator gives an agent this long to come back, unless they know that it never will.
_ABANDON_AFTER_S = 30.0
_QUIET_S = 0.5
_ENDED = ("succeeded", "failed", "stopped")
_RUNS_KEPT = 100

Document = dict[str, Any]


class _Unanswered(Exception):
    pass


class Ending:
    def __init__(self, cluster: Cluster, clients: Clients, task_log: TaskLog) -> None:
        self._cluster = cluster
        self._clients = clients
        self._task_log = task_log
        self._healed_at = time.time()
        self._abandoned: set[str] = set()
        self._url = ""

    def settle(self) -> None:
        """If the jobs never settle, the final reading shows the judge what is missing."""
        self._clients.finish(TIMEOUT_S)
        jobs = self._wait_until_settled()
        self._note_faults(jobs)
        if all(map(self._is_settled, jobs)):
            # Only now, since a new leader could mend what the old one would have left for ever.
            for replica in self._cluster.replicas:
                replica.kill()
            self._cluster.start_replicas()
            jobs = self._wait_until_settled(may_abandon=False)
            self._note_faults(jobs)
        self._record(jobs)

    def _wait_until_settled(self, *, may_abandon: bool = True) -> list[Document]:
        deadline = time.monotonic() + TIMEOUT_S
        jobs = None
        while time.monotonic() < deadline:
            lines = self._task_log.lines
            time.sleep(_QUIET_S)
            with suppress(_Unanswered):
                jobs = self._read_jobs()
                if all(map(self._is_settled, jobs)) and self._task_log.lines == lines:
                    break
                if may_abandon:
                    self._abandon_unreachable(jobs)
        if jobs is None:
            raise HaschedError("After healing, no leader listed the jobs.")
        return jobs

    def _read_jobs(self) -> list[Document]:
        self._url = self._cluster.leader().url
        jobs = list(self._listing("/v1/jobs", "jobs", "namespace=*"))
        for job in jobs:
            job["name"] = full_name(job["namespace"], job["name"])
            # A job shows its latest run itself, which spares most jobs a request.
            job["runs"] = [{**job, "number": 1}] if job["run"] else []
            if job["run"] and (job["run"] > 1 or job["state"] == "stopped"):
                job["runs"] = list(self._listing(f"/v1/jobs/{job['name']}/runs", "runs"))
        return jobs

    def _is_settled(self, job: Document) -> bool:
        counts, live = job["counts"], len(self._task_log.live_tasks(job["name"]))
        if job["deleting"] or counts["launching"] or counts["stopping"] or counts["unreachable"]:
            return False
        if job["kind"] == "batch":
            return not live and all(run["state"] in _ENDED for run in job["runs"])
        return job["state"] in ("running", "stopped") and live == counts["wanted"]

    def _abandon_unreachable(self, jobs: list[Document]) -> None:
        overdue = time.time() > self._healed_at + _ABANDON_AFTER_S
        for job in jobs:
            if not any(part["counts"]["unreachable"] for part in (job, *job["runs"])):
                continue
            for task in self._listing(f"/v1/jobs/{job['name']}/tasks", "tasks", "live=true"):
                may_abandon_it = overdue or task["agent_id"] in self._task_log.lost_agents
                if (
                    task["state"] == "unreachable"
                    and may_abandon_it
                    and task["id"] not in self._abandoned
                ):
                    self._abandoned.add(task["id"])
                    key = f"operator-{len(self._abandoned)}"
                    step = Step(key, "abandon", job["name"], task_id=task["id"])
                    self._clients.send(step).join(TIMEOUT_S)

    def _listing(self, path: str, name: str, query: str = "") -> Iterator[Document]:
        cursor: str | None = ""
        while cursor is not None:
            if not (page := document_at(f"{self._url}{path}?{query}&cursor={quote(cursor)}")):
                raise _Unanswered
            yield from page[name]
            cursor = page["next"]

    def _note_faults(self, jobs: list[Document]) -> None:
        for job in jobs:
            if job["fault"]:
                cause = f"it set job {job['name']} aside: {job['fault']}"
                self._cluster.history.add(ReplicaBroke(time.time(), "the leader", cause))

    def _record(self, jobs: list[Document]) -> None:
        cluster, now = self._cluster, time.time()
        for job in jobs:
            wanted = job["counts"]["wanted"]
            seen = JobSeen(now, job["name"], job["version"], job["state"], wanted, _runs(job))
            cluster.history.add(seen)
        views: list[Document] = []

        def agreed() -> bool:
            """A busy machine can bring on a takeover between two of the questions."""
            views[:] = [replica.status() for replica in cluster.replicas]
            leading = [view for view in views if view.get("role") == "leader"]
            return len(leading) == 1 and all(
                view.get("epoch") == leading[0]["epoch"] for view in views
            )

        with suppress(HaschedError):
            wait_for(agreed, "the replicas to agree on a leader", TIMEOUT_S)
        leaders = [view for view in views if view.get("role") == "leader"]
        strays = sum(view["strays"] for view in leaders)
        names = [view["name"] for view in leaders]
        cluster.history.add(ClusterSeen(time.time(), names, cluster.mesos.frameworks(), strays))


def _runs(job: Document) -> list[list[Any]]:
    shown = {
        run["number"]: [run["state"], run["counts"]["succeeded"], run["counts"]["failed"]]
        for run in job["runs"]
    }
    if len(shown) < _RUNS_KEPT:
        return list(shown.values())
    # Older runs were dropped, which only an ended run can be. They claim no rank either way.
    return [shown.get(number, ["succeeded", 0, 0]) for number in range(1, job["run"] + 1)]
