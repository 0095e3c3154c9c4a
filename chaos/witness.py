"""Turns the messages that pass a harness into facts. It shares no logic with the scheduler."""

from chaos.history import (
    AttemptForgotten,
    AttemptStored,
    CallSent,
    EntryStored,
    EpochRaised,
    History,
    SubscribeSent,
    UpdateSent,
)
from hasched.proto.mesos_pb2 import TaskState, TaskStatus
from hasched.proto.records_pb2 import Attempt, Reason
from hasched.proto.scheduler_pb2 import Call, Event
from hasched.proto.store_pb2 import Batch, Entry, Sealed, Signal, Term

_ATTEMPTS_TABLE = 6


class Witness:
    def __init__(self, history: History) -> None:
        self._add = history.add
        self._fragments: list[bytes] = []

    def call(self, at: float, replica: str, call: Call) -> None:
        match call.type:
            case Call.SUBSCRIBE:
                self._add(SubscribeSent(at, replica, call.subscribe.framework_info.id.value))
            case Call.ACCEPT:
                for operation in call.accept.operations:
                    for t in operation.launch.task_infos:
                        self._add(
                            CallSent(at, replica, "launch", t.task_id.value, t.agent_id.value)
                        )
            case Call.KILL:
                kill = call.kill
                self._add(CallSent(at, replica, "kill", kill.task_id.value, kill.agent_id.value))
            case Call.SHUTDOWN:
                task_id, agent_id = call.shutdown.executor_id.value, call.shutdown.agent_id.value
                self._add(CallSent(at, replica, "shutdown", task_id, agent_id))
            case Call.ACKNOWLEDGE:
                ack = call.acknowledge
                task_id, agent_id = ack.task_id.value, ack.agent_id.value
                self._add(CallSent(at, replica, "acknowledge", task_id, agent_id, ack.uuid.hex()))

    def event(self, at: float, event: Event) -> None:
        if event.type == Event.UPDATE:
            status = event.update.status
            state, source = TaskState.Name(status.state), TaskStatus.Source.Name(status.source)
            reason = TaskStatus.Reason.Name(status.reason) if status.HasField("reason") else ""
            task_id, agent_id = status.task_id.value, status.agent_id.value
            self._add(UpdateSent(at, task_id, state, source, reason, agent_id))

    def epoch(self, at: float, zxid: int, version: int, data: bytes) -> None:
        term = Term.FromString(Sealed.FromString(data).payload)
        self._add(
            EpochRaised(at, zxid, version, term.leader.name, Signal.Name(term.signal).lower())
        )

    def entry(self, at: float, zxid: int, data: bytes) -> None:
        """Takes every entry of the log, in the order in which they were created."""
        entry = Entry.FromString(Sealed.FromString(data).payload)
        self._add(EntryStored(at, zxid, entry.number, entry.epoch))
        self._fragments = [*self._fragments[: entry.part], entry.fragment]
        if not entry.last or len(self._fragments) != entry.part + 1:
            return
        for change in Batch.FromString(b"".join(self._fragments)).changes:
            if change.table == _ATTEMPTS_TABLE and not change.HasField("record"):
                self._add(AttemptForgotten(at, change.key))
            elif change.table == _ATTEMPTS_TABLE:
                attempt = Attempt.FromString(change.record)
                uuids = [uuid.hex() for uuid in attempt.update_uuids]
                reason = Reason.Name(attempt.stop_reason).lower() if attempt.stop_reason else ""
                reason = reason or ("abandoned" if attempt.reason == Reason.ABANDONED else "")
                self._add(AttemptStored(at, attempt.id, attempt.agent_id, uuids, reason))
