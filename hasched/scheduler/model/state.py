"""All stored records, in memory. Every replica holds one of these.

A standby only ever calls `apply`. A leader changes the tables, and then either stores
`uncommitted()` and calls `mark_committed`, or calls `roll_back`.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

from hasched.ha.log.table import Journal, Table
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
from hasched.scheduler.model.event_log import EventLog
from hasched.scheduler.model.index import Index
from hasched.scheduler.model.receipt_table import ReceiptTable
from hasched.scheduler.model.stray_table import StrayTable
from hasched.spec.job import Job as Spec


def key_of(owner: str, number: int) -> str:
    """The key of a version, a run or a message."""
    return f"{owner}/{number}"


def rank_key(job: str, run: int, index: int) -> str:
    return f"{job}/{run}/{index}"


class State:
    def __init__(self) -> None:
        self.index = index = Index()
        self.cluster = Cluster()
        self._journal: Journal = []
        # For the events: each uncommitted change to a watched table, as the journal's length
        # after it, the old record and the new. `Table.amend` makes none.
        self.changes: list[tuple[int, Any, Any]] = []
        watched = self._watched
        # The numbers are stored, so they never change.
        self.clusters = Table(1, Cluster, self._journal, watched(self._cluster_changed))
        self.jobs = Table(2, Job, self._journal, watched())
        self.versions = Table(3, Version, self._journal, watched(index.version_changed))
        self.runs = Table(4, Run, self._journal, watched(index.run_changed))
        self.ranks = Table(5, Rank, self._journal, index.rank_changed)
        self.attempts = Table(6, Attempt, self._journal, watched(index.attempt_changed))
        self.receipts = ReceiptTable(7, self._journal)
        self.messages = Table(8, Message, self._journal, index.messages.changed)
        self.executors = Table(9, Executor, self._journal, index.executor_changed)
        self.volumes = Table(10, Volume, self._journal, watched(index.volumes.changed))
        self.drains = Table(11, Drain, self._journal, watched())
        self.events = EventLog(12, self._journal)
        # Copies of the rarer events, where no flood of tasks' events can push them out.
        self.milestones = EventLog(13, self._journal)
        self.epochs = Table(14, Epoch, self._journal)
        self.expired_jobs = Table(15, ExpiredJob, self._journal)
        self.strays = StrayTable(16, self._journal)
        self.agents = Table(17, Agent, self._journal)
        self.committed_event_id = 0
        tables = [table for table in vars(self).values() if isinstance(table, Table)]
        self._tables: dict[int, Table[Any]] = {table.number: table for table in tables}
        # Rows of tables that only a newer release knows; they pass through snapshots unread.
        self._foreign: dict[tuple[int, str], bytes] = {}

    @property
    def committed_cluster(self) -> Cluster:
        """For the reader that cannot wait for a commit under way."""
        for table, _, before in self._journal:
            if table is self.clusters:
                return Cluster.FromString(before or b"")
        return self.cluster

    @property
    def receipt_bytes(self) -> int:
        return sum(self.receipts.size_bytes.values())

    def put_cluster(self, cluster: Cluster) -> None:
        self.clusters.put("", cluster)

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

    def apply(self, batch: Batch) -> None:
        for change in batch.changes:
            data = change.record if change.HasField("record") else None
            if (table := self._tables.get(change.table)) is not None:
                table.replace(change.key, data)
            elif data is None:
                self._foreign.pop((change.table, change.key), None)
            else:
                self._foreign[change.table, change.key] = data
        self.changes.clear()
        self.committed_event_id = self.events.last_id

    def uncommitted(self) -> Batch:
        """Each row that differs from the last commit, once."""
        originals: dict[tuple[int, str], bytes | None] = {}
        for table, key, before in self._journal:
            originals.setdefault((table.number, key), before)
        batch = Batch()
        for (number, key), before in originals.items():
            if (row := self._tables[number].rows.get(key)) != before:
                batch.changes.add(table=number, key=key, record=row)
        return batch

    def mark_committed(self) -> None:
        self._journal.clear()
        self.changes.clear()
        self.committed_event_id = self.events.last_id
        for table in self._tables.values():
            table.forget_decoded()

    def row_counts(self) -> dict[str, int]:
        return {name: len(table) for name, table in vars(self).items() if isinstance(table, Table)}

    def savepoint(self) -> int:
        return len(self._journal)

    def roll_back(self, savepoint: int = 0) -> None:
        kept = bisect_right(self.changes, savepoint, key=lambda change: change[0])
        while len(self._journal) > savepoint:
            table, key, before = self._journal.pop()
            table.replace(key, before)
        del self.changes[kept:]

    def export(self) -> Iterator[Change]:
        """The rows that exist now, each as it stands when the iterator reaches it."""
        keys = [(table, list(table.rows)) for table in self._tables.values()]
        foreign = list(self._foreign.items())

        def changes() -> Iterator[Change]:
            for table, table_keys in keys:
                for key in table_keys:
                    if (row := table.rows.get(key)) is not None:
                        yield Change(table=table.number, key=key, record=row)
            for (number, key), data in foreign:
                yield Change(table=number, key=key, record=data)

        return changes()

    def committed_rows(self) -> Iterator[Change]:
        """The committed rows as they are at this call, however long they take to be read."""
        tables = {number: table.rows.copy() for number, table in self._tables.items()}
        for table, key, before in reversed(self._journal):
            if before is None:
                tables[table.number].pop(key, None)
            else:
                tables[table.number][key] = before
        for (number, key), row in self._foreign.items():
            tables.setdefault(number, {})[key] = row
        return (
            Change(table=number, key=key, record=row)
            for number, rows in tables.items()
            for key, row in rows.items()
        )

    def _watched(
        self, reindex: Callable[[Any, Any], None] = lambda old, new: None
    ) -> Callable[[Any, Any], None]:
        journal, note = self._journal, self.changes.append

        def changed(old: object, new: object) -> None:
            note((len(journal), old, new))
            reindex(old, new)

        return changed

    def _cluster_changed(self, _: Cluster | None, new: Cluster | None) -> None:
        self.cluster = new or Cluster()
