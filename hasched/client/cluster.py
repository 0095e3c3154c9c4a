"""The client's methods for the cluster as a whole: its status, events, checks and backups."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from hasched import documents
from hasched.client.connection import PAGE_SIZE, Connection, path_of
from hasched.client.transport import READ_TIMEOUT_SECONDS
from hasched.documents.backups import BackupSummary
from hasched.documents.discovery import TargetGroups

JOBS_PER_REQUEST = 50  # so that the query stays short


class ClusterCalls(Connection):
    def cluster(self) -> documents.ClusterStatus:
        return self._get(path_of("cluster"), documents.ClusterStatus)

    def totals(self) -> documents.Totals:
        """Jobs and tasks by state, and the resources in use."""
        return self._get(path_of("cluster", "totals"), documents.Totals)

    def targets(self, jobs: Iterable[str] | None = None) -> list[documents.TargetGroup]:
        """Each port of each ready task in the namespace, or only of the services so named."""
        names = sorted([jobs] if isinstance(jobs, str) else jobs or ())
        starts = range(0, len(names), JOBS_PER_REQUEST)
        parts = [",".join(names[start : start + JOBS_PER_REQUEST]) for start in starts]
        answers = (
            self._get(path_of("discovery"), TargetGroups, namespace=self.namespace, jobs=part)
            for part in ([None] if jobs is None else parts)
        )
        return [group for answer in answers for group in answer.root]

    def epochs(self) -> list[documents.EpochStatus]:
        """The latest changes of leader, oldest first."""
        return self._get(path_of("cluster", "epochs"), documents.EpochPage).epochs

    def events(
        self, *, job: str | None = None, limit: int | None = None, after: int | str | None = None
    ) -> documents.EventPage:
        """Recent events, oldest first. To go on from them, pass the page's `cursor` as `after`."""
        path = path_of("events", "recent")
        return self._get(
            path, documents.EventPage, **self._selection(job), limit=limit, after=after
        )

    def follow_events(
        self,
        after: int | str | None = None,
        job: str | None = None,
        *,
        timeout: float | None = None,
    ) -> Iterator[documents.Event]:
        """Each event from now on, or after the one with that `cursor` or `id`.

        It goes on through any change of replica, with no gap or repeat, or raises EventsLost.
        After `timeout` seconds, at the next event or heartbeat, it raises TimeoutError.
        """
        # Imported late, to keep the client's start quick.
        from hasched.client.events import follow_events

        selection = self._selection(job)
        return follow_events(self._transport, self._timeout, selection, after=after, for_s=timeout)

    def audit(
        self, *, job: str | None = None, by: str | None = None, limit: int | None = None
    ) -> list[documents.Event]:
        """Who has changed what, oldest first: all that is kept, or the latest `limit` changes.

        `by` is a token's name. The record outlives deleted jobs.
        """
        events: list[documents.Event] = []
        query = {"by": by, **self._selection(job)}
        while limit is None or len(events) < limit:
            size = PAGE_SIZE if limit is None else min(PAGE_SIZE, limit - len(events))
            page = self._get(path_of("audit"), documents.AuditPage, limit=size, **query)
            events += page.events
            if page.next is None:
                break
            query["cursor"] = page.next
        return events[::-1]

    def handover(
        self, *, to: str | None = None, idempotency_key: str | None = None
    ) -> documents.Handover:
        """Makes a standby the leader, and returns when it leads."""
        return self._post(
            path_of("cluster", "handover"), documents.Handover, idempotency_key, to=to
        )

    def pause(self, *, idempotency_key: str | None = None) -> documents.Mode:
        """Until `resume`, nothing is launched or stopped automatically."""
        return self._post(path_of("cluster", "pause"), documents.Mode, idempotency_key)

    def resume(self, *, idempotency_key: str | None = None) -> documents.Mode:
        return self._post(path_of("cluster", "resume"), documents.Mode, idempotency_key)

    def reset_framework(self, *, idempotency_key: str | None = None) -> documents.Mode:
        """Takes a new framework ID after Mesos has removed the old one, and pauses the cluster."""
        return self._post(path_of("cluster", "reset-framework"), documents.Mode, idempotency_key)

    def teardown_framework(self, *, idempotency_key: str | None = None) -> documents.Mode:
        """Stops every task, then leaves Mesos. It is over when the cluster is `halted`."""
        return self._post(path_of("cluster", "teardown-framework"), documents.Mode, idempotency_key)

    def checks(self) -> documents.CheckPage:
        """What the answering replica finds when it tries ZooKeeper, Mesos and the others."""
        return self._get(path_of("cluster", "checks"), documents.CheckPage)

    def backup(self, path: str | os.PathLike[str]) -> BackupSummary:
        """Saves the state of the most up-to-date replica. It needs no leader or ZooKeeper.

        It asks the client's replicas, and the peers that they name, once each. If it fails, an
        earlier file at `path` stays as it was.
        """
        # These load the store's code, which no other method needs.
        from hasched.backup.description import summary
        from hasched.backup.file import require_place, write_backup
        from hasched.client.replica_backups import latest_backup

        require_place(Path(path))
        backup, doubts = latest_backup(self._transport, min(self._timeout, READ_TIMEOUT_SECONDS))
        write_backup(Path(path), backup)
        return summary(backup).model_copy(update={"doubts": doubts})
