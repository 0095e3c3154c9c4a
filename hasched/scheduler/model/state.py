"""The job scheduler's tables, and the indexes that follow them."""

import json
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from hasched.ha.log.table import Table
from hasched.ha.log.tables import FIRST_DRIVER_TABLE, Tables
from hasched.proto.records_pb2 import (
    Agent,
    Attempt,
    Cluster,
    Drain,
    Epoch,
    Executor,
    ExpiredJob,
    Job,
    Message,
    Rank,
    Run,
    Version,
    Volume,
)
from hasched.proto.store_pb2 import Batch, Change
from hasched.scheduler.model.index import Index
from hasched.scheduler.model.receipt_table import ReceiptTable
from hasched.scheduler.model.stray_table import StrayTable
from hasched.scheduler.model.tables import EventLog
from hasched.spec.job import Job as Spec


def key_of(owner: str, number: int) -> str:
    """The key of a version, a run or a message."""
    return f"{owner}/{number}"


def rank_key(job: str, run: int, index: int) -> str:
    return f"{job}/{run}/{index}"


class State(Tables):
    def __init__(self) -> None:
        super().__init__()
        self.index = index = Index()
        # For the events: each uncommitted change to a watched table, as the journal's length
        # after it, the old record and the new. `Table.amend` makes none.
        self.changes: list[tuple[int, Any, Any]] = []
        watched = self._watched
        self.jobs = Table(2, Job, self.journal, watched())
        self.versions = Table(3, Version, self.journal, watched(index.version_changed))
        self.runs = Table(4, Run, self.journal, watched(index.run_changed))
        self.ranks = Table(5, Rank, self.journal, index.rank_changed)
        self.attempts = Table(6, Attempt, self.journal, watched(index.attempt_changed))
        self.receipts = ReceiptTable(7, self.journal)
        self.messages = Table(8, Message, self.journal, index.messages.changed)
        self.executors = Table(9, Executor, self.journal, index.executor_changed)
        self.volumes = Table(10, Volume, self.journal, watched(index.volumes.changed))
        self.drains = Table(11, Drain, self.journal, watched())
        self.events = EventLog(12, self.journal)
        # Copies of the rarer events, where no flood of tasks' events can push them out.
        self.milestones = EventLog(13, self.journal)
        self.epochs = Table(14, Epoch, self.journal)
        self.expired_jobs = Table(15, ExpiredJob, self.journal)
        self.strays = StrayTable(16, self.journal)
        self.agents = Table(17, Agent, self.journal)
        self.committed_event_id = 0

    @property
    def holds_work(self) -> bool:
        return bool(self.jobs)

    def other_owner(self) -> str | None:
        return (
            "a framework that uses hasched.ha"
            if FIRST_DRIVER_TABLE in self.unknown_tables
            else None
        )

    @property
    def receipt_bytes(self) -> int:
        return sum(self.receipts.size_bytes.values())

    def put_run(self, run: Run) -> None:
        self.runs.put(key_of(run.job, run.number), run)

    def put_rank(self, rank: Rank) -> None:
        self.ranks.put(rank_key(rank.job, rank.run, rank.index), rank)

    def delete_rank(self, rank: Rank) -> None:
        self.ranks.delete(rank_key(rank.job, rank.run, rank.index))

    def rank(self, job: str, run: int, index: int) -> Rank | None:
        return self.ranks.get(rank_key(job, run, index))

    def rank_held_by(self, attempt: Attempt) -> Rank | None:
        """Its rank, if it is the holder or the holder's predecessor."""
        rank = self.rank(attempt.job, attempt.run, attempt.rank)
        return rank if rank is not None and attempt.id in (rank.holder, rank.predecessor) else None

    def spec_of(self, job: Job) -> Spec:
        """That of its present version."""
        return self.index.jobs[job.name].spec(job.version)

    def flaw_of(self, change: Change) -> str | None:
        """A spec that is JSON is no flaw, whatever it says: it troubles only its own job."""
        if flaw := super().flaw_of(change):
            return flaw
        if change.table == self.versions.number and change.HasField("record"):
            try:
                json.loads(Version.FromString(change.record).spec_json)
            except (ValueError, RecursionError):
                return f"holds a spec that is not JSON: versions {change.key!r}"
        return None

    def apply(self, batch: Batch) -> None:
        super().apply(batch)
        self.changes.clear()
        self.committed_event_id = self.events.last_id

    def mark_committed(self) -> None:
        super().mark_committed()
        self.changes.clear()
        self.committed_event_id = self.events.last_id

    def roll_back(self, savepoint: int = 0) -> None:
        kept = bisect_right(self.changes, savepoint, key=lambda change: change[0])
        super().roll_back(savepoint)
        del self.changes[kept:]

    def _watched(
        self, reindex: Callable[[Any, Any], None] = lambda old, new: None
    ) -> Callable[[Any, Any], None]:
        journal, note = self.journal, self.changes.append

        def changed(old: object, new: object) -> None:
            note((len(journal), old, new))
            reindex(old, new)

        return changed

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        self.changes.append((len(self.journal), old, new))
        super()._cluster_changed(old, new)
