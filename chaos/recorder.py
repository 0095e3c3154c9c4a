"""Records Mesos's messages and ZooKeeper's writes as facts. It shares no logic with hasched."""

import json
from collections.abc import Iterable, Mapping

from chaos.history import (
    AttemptForgotten,
    AttemptStored,
    CallSent,
    ClaimStored,
    EntryStored,
    EpochRaised,
    History,
    JobExpired,
    MemberCalled,
    MemberStored,
    MemberUpdated,
    MessageStored,
    RolesCalled,
    RunStored,
    StoreRestored,
    SubscribeSent,
    TeardownSent,
    UpdateSent,
    VersionStored,
    VolumeStored,
    WindowShown,
)
from hasched.proto.mesos_pb2 import TaskInfo, TaskState, TaskStatus
from hasched.proto.records_pb2 import Attempt, Claim, Message, Reason, Run, Version, Volume
from hasched.proto.scheduler_pb2 import Call, Event
from hasched.proto.store_pb2 import Batch, Change, Entry, Signal, Term, ZnodeData

_VERSIONS_TABLE, _RUNS_TABLE, _ATTEMPTS_TABLE, _MESSAGES_TABLE = 3, 4, 6, 8
_VOLUMES_TABLE, _CLAIMS_TABLE = 10, 19
_EXPIRED_JOBS_TABLE = 15
_NO_TASK = "hasched.end-of-reconciliation"  # asked about only to mark the end of other answers


class Recorder:
    def __init__(self, history: History) -> None:
        self.history = history
        self._add = history.add
        self._fragments: list[bytes] = []
        self._custom_executors: set[str] = set()
        self._groups: dict[str, bool] = {}  # by task ID: whether its main task is over
        self._on_record: dict[str, None] = {}
        self._last_entry = self._last_epoch = 0
        # A restored store counts from 0 again.
        self._entry_offset = self._epoch_offset = 0

    def call(self, at: float, replica: str, call: Call) -> None:
        match call.type:
            case Call.SUBSCRIBE:
                self._add(SubscribeSent(at, replica, call.subscribe.framework_info.id.value))
            case Call.ACCEPT:
                for operation in call.accept.operations:
                    for task in operation.launch.task_infos:
                        self._add(_launch(at, replica, task, len(call.accept.offer_ids)))
                    for task in operation.launch_group.task_group.tasks:
                        if _is_member(task.task_id.value):
                            self._add(MemberCalled(at, task.task_id.value, "launch"))
                        elif task.task_id.value in self._groups:
                            self._add(_launch(at, replica, task, len(call.accept.offer_ids)))
            case Call.KILL if _is_member(call.kill.task_id.value):
                self._add(MemberCalled(at, call.kill.task_id.value, "kill"))
            case Call.ACKNOWLEDGE if _is_member(call.acknowledge.task_id.value):
                pass
            # Once its main task is over, a group's executor holds only members.
            case Call.SHUTDOWN if _is_member(
                owner := call.shutdown.executor_id.value
            ) or self._groups.get(owner):
                pass
            case Call.KILL:
                self._add(_kill(at, replica, call.kill))
            case Call.SUPPRESS:
                self._add(RolesCalled(at, "suppress", list(call.suppress.roles)))
            case Call.REVIVE:
                self._add(RolesCalled(at, "revive", list(call.revive.roles)))
            case Call.TEARDOWN:
                self._add(TeardownSent(at, replica))
            # The end of a custom executor shows in what becomes of its tasks.
            case Call.SHUTDOWN if call.shutdown.executor_id.value not in self._custom_executors:
                task_id, agent_id = call.shutdown.executor_id.value, call.shutdown.agent_id.value
                self._add(CallSent(at, replica, "shutdown", task_id, agent_id))
            case Call.ACKNOWLEDGE:
                ack = call.acknowledge
                task_id, agent_id = ack.task_id.value, ack.agent_id.value
                self._add(CallSent(at, replica, "acknowledge", task_id, agent_id, ack.uuid.hex()))

    def event(self, at: float, event: Event) -> None:
        if event.type == Event.OFFERS:
            for offer in event.offers.offers:
                if offer.HasField("unavailability"):
                    self._add(WindowShown(at, offer.hostname))
        elif event.type == Event.UPDATE and event.update.status.task_id.value != _NO_TASK:
            status = event.update.status
            state, source = TaskState.Name(status.state), TaskStatus.Source.Name(status.source)
            reason = TaskStatus.Reason.Name(status.reason) if status.HasField("reason") else ""
            task_id, agent_id = status.task_id.value, status.agent_id.value
            healthy = status.healthy if status.HasField("healthy") else None
            if _is_member(task_id):
                self._add(MemberUpdated(at, task_id, state, healthy))
            else:
                self._add(UpdateSent(at, task_id, state, source, reason, agent_id, healthy))

    def listed_as_unreachable(self, at: float, agent_ids: Mapping[str, str]) -> None:
        """The master's list, by task ID, tells a leader the same as an update would."""
        for task_id, agent_id in agent_ids.items():
            if _is_member(task_id):
                continue
            self._add(UpdateSent(at, task_id, "TASK_UNREACHABLE", "SOURCE_MASTER", "", agent_id))

    def epoch(self, at: float, zxid: int, version: int, data: bytes) -> None:
        term = Term.FromString(ZnodeData.FromString(data).payload)
        self._last_epoch = epoch = self._epoch_offset + version
        self._add(EpochRaised(at, zxid, epoch, term.leader.name, Signal.Name(term.signal).lower()))

    def restored(self, at: float, backed_up_at: float, rows: Iterable[Change]) -> None:
        """Call this before any write to the restored store."""
        self._add(StoreRestored(at, backed_up_at))
        self._entry_offset, self._epoch_offset = self._last_entry + 1, self._last_epoch + 1
        kept = {row.key: row.record for row in rows if row.table == _ATTEMPTS_TABLE}
        for task_id in [task_id for task_id in self._on_record if task_id not in kept]:
            self._forget(at, self._entry_offset, task_id)
        for record in kept.values():
            self.attempt(at, self._entry_offset, Attempt.FromString(record))

    def entry(self, at: float, zxid: int, data: bytes) -> None:
        """Takes every entry of the log, in the order in which they were created."""
        entry = Entry.FromString(ZnodeData.FromString(data).payload)
        self._last_entry = number = self._entry_offset + entry.number
        self._add(EntryStored(at, zxid, number, self._epoch_offset + entry.epoch))
        self._fragments = [*self._fragments[: entry.part], entry.fragment]
        if not entry.last or len(self._fragments) != entry.part + 1:
            return
        for change in Batch.FromString(b"".join(self._fragments)).changes:
            self.change(at, number, change)

    def change(self, at: float, commit: int, change: Change) -> None:
        """Reads a row of the job scheduler's tables."""
        if change.table == _CLAIMS_TABLE:
            slots = Claim.FromString(change.record).slots
            hosts = [slot.host for slot in slots for _ in range(slot.tasks)]
            agent_ids = [slot.agent_id for slot in slots for _ in range(slot.tasks)]
            is_deleted = not change.HasField("record")
            self._add(ClaimStored(at, change.key, commit, hosts, is_deleted, agent_ids))
        elif not change.HasField("record"):
            if change.table == _ATTEMPTS_TABLE:
                self._forget(at, commit, change.key)
        elif change.table == _ATTEMPTS_TABLE:
            self.attempt(at, commit, Attempt.FromString(change.record))
        elif change.table == _RUNS_TABLE:
            self._run(at, Run.FromString(change.record))
        elif change.table == _VERSIONS_TABLE:
            version = Version.FromString(change.record)
            revision = json.loads(version.spec_json).get("env", {}).get("CHAOS_REVISION", 0)
            self._add(VersionStored(at, version.job, version.number, int(revision)))
        elif change.table == _EXPIRED_JOBS_TABLE:
            self._add(JobExpired(at, change.key))
        elif change.table == _VOLUMES_TABLE:
            self._add(VolumeStored(at, Volume.FromString(change.record).job, change.key))
        elif change.table == _MESSAGES_TABLE:
            message = Message.FromString(change.record)
            if not message.to_executor:
                self._add(MessageStored(at, message.task_id, message.data.decode()))

    def _forget(self, at: float, commit: int, task_id: str) -> None:
        if _is_member(task_id):
            return
        self._on_record.pop(task_id, None)
        self._add(AttemptForgotten(at, task_id, commit))

    def attempt(self, at: float, commit: int, attempt: Attempt) -> None:
        for member in [attempt] if _is_member(attempt.id) else attempt.members:
            self._add(MemberStored(at, member.id, bool(member.stop_reason)))
        if _is_member(attempt.id):
            return  # a stray that is killed by itself
        if attempt.members:
            is_over = attempt.HasField("main") or attempt.ended_at
            self._groups[attempt.id] = bool(is_over) and not attempt.lingering
        self._on_record[attempt.id] = None
        if attempt.executor_id:
            self._custom_executors.add(attempt.executor_id)
        # While a group waits for its sidecars to stop, its task is merely not ready.
        is_winding_down = attempt.HasField("main")
        main = attempt.main if is_winding_down else attempt
        abandoned = "abandoned" if attempt.reason == Reason.ABANDONED else ""
        self._add(
            AttemptStored(
                at,
                attempt.id,
                attempt.agent_id,
                [uuid.hex() for uuid in main.update_uuids],
                _name(main.stop_reason) or abandoned,
                commit,
                attempt.host,
                Attempt.State.Name(attempt.state).lower(),
                is_winding_down
                or not {attempt.health, attempt.readiness} <= {Attempt.UNCHECKED, Attempt.PASSING},
                attempt.executor_id,
                attempt.lingering,
                attempt.version,
                attempt.preempted_by,
                launched_at=attempt.launched_at,
                ended_at=attempt.ended_at,
            )
        )

    def _run(self, at: float, run: Run) -> None:
        ended, succeeded = bool(run.ended_at), 0 < run.size == run.succeeded
        skipped = _name(run.skipped)
        self._add(
            RunStored(
                at,
                run.job,
                run.number,
                run.scheduled_at,
                skipped,
                ended,
                succeeded,
                ended_at=run.ended_at,
                param=run.params[0].value if run.params else "",
            )
        )


def _is_member(task_id: str) -> bool:
    """An init step's or a sidecar's ID is its task's, with its name after an underscore."""
    return task_id.count(".") >= 3 and "_" in task_id.rpartition(".")[2]


def _launch(at: float, replica: str, task: TaskInfo, offers: int) -> CallSent:
    command = task.command if task.HasField("command") else task.executor.command
    role = next((each.allocation_info.role for each in task.resources), "")
    task_id, agent_id = task.task_id.value, task.agent_id.value
    return CallSent(
        at, replica, "launch", task_id, agent_id, user=command.user, role=role, offers=offers
    )


def _kill(at: float, replica: str, kill: Call.Kill) -> CallSent:
    policy = kill.kill_policy
    grace_s = policy.grace_period.nanoseconds / 1e9 if policy.HasField("grace_period") else None
    return CallSent(at, replica, "kill", kill.task_id.value, kill.agent_id.value, grace_s=grace_s)


def _name(reason: Reason.ValueType) -> str:
    return Reason.Name(reason).lower() if reason else ""
