"""The job scheduler's tables, and the indexes that follow them."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from hasched.ha.log.table import Table
from hasched.ha.log.tables import FIRST_DRIVER_TABLE, Tables
from hasched.proto.records_pb2 import (
    Agent,
    Attempt,
    Claim,
    Cluster,
    Drain,
    Epoch,
    Executor,
    ExpiredJob,
    Job,
    Message,
    Namespace,
    Rank,
    RankBlock,
    Run,
    Stray,
    Version,
    Volume,
)
from hasched.proto.secrets_pb2 import Secret
from hasched.proto.store_pb2 import Batch, Change
from hasched.proto.webhooks_pb2 import Webhook, WebhookProgress
from hasched.scheduler.model.audit_log import AuditLog
from hasched.scheduler.model.index import Index
from hasched.scheduler.model.tables import EventLog, ReceiptTable
from hasched.spec.job import Job as Spec


def key_of(owner: str, number: int) -> str:
    """The key of a version, a run or a message."""
    return f"{owner}/{number}"


def rank_key(job: str, run: int, index: int) -> str:
    return f"{job}/{run}/{index}"


class Records:
    """The read-only side of `State`."""

    cluster: Cluster
    index: Index
    jobs: Mapping[str, Job]
    versions: Mapping[str, Version]
    runs: Mapping[str, Run]
    ranks: Mapping[str, Rank]
    rank_blocks: Mapping[str, RankBlock]
    attempts: Mapping[str, Attempt]
    messages: Mapping[str, Message]
    volumes: Mapping[str, Volume]
    drains: Mapping[str, Drain]
    expired_jobs: Mapping[str, ExpiredJob]
    strays: Mapping[str, Stray]
    agents: Mapping[str, Agent]
    namespaces: Mapping[str, Namespace]
    claims: Mapping[str, Claim]
    secrets: Mapping[str, Secret]
    webhooks: Mapping[str, Webhook]
    attempt_rows: Mapping[str, bytes]  # not decoded, so quick to copy
    receipt_bytes: Mapping[bool, int]  # by whether their keys are automatic

    def rank(self, job: str, run: int, index: int) -> Rank | None:
        return self.ranks.get(rank_key(job, run, index))

    def ranks_in(self, job: str, run: int, numbers: Iterable[int]) -> Iterator[Rank]:
        """Those of these ranks that have a record."""
        return filter(None, (self.ranks.get(rank_key(job, run, number)) for number in numbers))

    def rank_held_by(self, attempt: Attempt) -> Rank | None:
        """Its rank, if it is the holder or the holder's predecessor."""
        rank = self.rank(attempt.job, attempt.run, attempt.rank)
        return rank if rank is not None and attempt.id in (rank.holder, rank.predecessor) else None

    def run_of(self, rank: Rank) -> Run:
        return self.index.jobs[rank.job].runs[rank.run]

    def encrypted(self, name: str) -> Secret | None:
        """A stored secret, or a webhook's target, by its name in `SecretIndex.of_key`."""
        webhook = self.webhooks.get(name.partition("/")[2])
        return webhook.target if webhook else self.secrets.get(name)

    def attempts_on(self, agent_id: str) -> list[Attempt]:
        return [self.attempts[task_id] for task_id in self.index.on_agent.of(agent_id)]

    def spec(self, job: str, version: int) -> Spec:
        """Raises InvalidJob if this release cannot read it."""
        return self.index.jobs[job].spec(version)

    def current_spec(self, name: str) -> Spec | None:
        """None if the job does not exist, or this release cannot read its present version."""
        job = self.jobs.get(name)
        return self.index.jobs[name].readable(job.version) if job else None


class State(Records, Tables):
    def __init__(self) -> None:
        super().__init__()
        self.index = index = Index()
        # For the events: each uncommitted change to a watched table, as the journal's length
        # after it, the old record and the new. `Table.amend` makes none.
        self.changes: list[tuple[int, Any, Any]] = []
        journal, watched = self.journal, self._watched
        self.jobs: Table[Job] = Table(2, Job, journal, watched(index.job_changed))
        self.versions: Table[Version] = Table(3, Version, journal, watched(index.version_changed))
        self.runs: Table[Run] = Table(4, Run, journal, watched(index.run_changed))
        self.ranks: Table[Rank] = Table(5, Rank, journal, index.rank_changed)
        self.attempts: Table[Attempt] = Table(6, Attempt, journal, watched(index.attempt_changed))
        self.receipts = ReceiptTable(7, journal)
        self.messages: Table[Message] = Table(8, Message, journal, index.messages.changed)
        self.executors = Table(9, Executor, journal, index.executor_changed)
        self.volumes: Table[Volume] = Table(10, Volume, journal, watched(index.volume_changed))
        self.drains: Table[Drain] = Table(11, Drain, journal, watched())
        self.events = EventLog(12, journal)
        # Copies of the rarer events, where no flood of tasks' events can push them out.
        self.milestones = EventLog(13, journal)
        self.epochs = Table(14, Epoch, journal)
        self.expired_jobs: Table[ExpiredJob] = Table(15, ExpiredJob, journal)
        self.strays: Table[Stray] = Table(16, Stray, journal, index.stray_changed)
        self.agents: Table[Agent] = Table(17, Agent, journal)
        self.namespaces: Table[Namespace] = Table(
            18, Namespace, journal, watched(index.usage.namespace_changed)
        )
        self.claims: Table[Claim] = Table(19, Claim, journal, watched(index.claim_changed))
        self.secrets: Table[Secret] = Table(20, Secret, journal, watched(index.secrets.changed))
        self.audit = AuditLog(21, journal)
        self.webhooks: Table[Webhook] = Table(
            23, Webhook, journal, watched(index.secrets.webhook_changed)
        )
        self.webhook_progress = Table(24, WebhookProgress, journal)
        self.rank_blocks: Table[RankBlock] = Table(22, RankBlock, journal)
        self.attempt_rows, self.receipt_bytes = self.attempts.rows, self.receipts.size_bytes
        self.committed_event_id = 0

    @property
    def holds_work(self) -> bool:
        return bool(self.jobs or self.namespaces or self.secrets or self.webhooks)

    def other_owner(self) -> str | None:
        is_drivers = FIRST_DRIVER_TABLE in self.unknown_tables
        return "a framework that uses hasched.ha" if is_drivers else None

    def put_job(self, job: Job) -> bool:
        """Stores the job if it differs from its record, and says whether it did."""
        if is_changed := job != self.jobs.get(job.name):
            self.jobs.put(job.name, job)
        return is_changed

    def add_version(
        self, job: Job, spec_json: str, by: str, definition: Version.Definition | None = None
    ) -> None:
        """Changes `job`, which the caller stores."""
        job.version += 1
        version = Version(
            job=job.name, number=job.version, spec_json=spec_json, by=by, definition=definition
        )
        self.versions.put(key_of(job.name, job.version), version)

    def put_run(self, run: Run) -> None:
        self.runs.put(key_of(run.job, run.number), run)

    def put_rank(self, rank: Rank) -> None:
        self.ranks.put(rank_key(rank.job, rank.run, rank.index), rank)

    def delete_rank(self, rank: Rank) -> None:
        self.ranks.delete(rank_key(rank.job, rank.run, rank.index))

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
