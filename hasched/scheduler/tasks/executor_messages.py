"""Messages between users and custom executors, over a channel that Mesos lets drop them.

Each direction of each task is numbered from 1. A receiver takes only the next number, and answers
with the highest that it has taken. Those counts are in the attempt's record, so any leader
recognises a repeat, however long after the message itself was forgotten.
"""

from collections.abc import Iterable

from hasched.envelope import MAX_MESSAGE_BYTES, Envelope, unwrap, wrap
from hasched.ha.log.table import edit
from hasched.ha.tasks.backoff import Backoff
from hasched.ha.tasks.lifecycle import OVER, TaskState
from hasched.proto.records_pb2 import Attempt, Message
from hasched.scheduler.memory.subjects import RecordSubject
from hasched.scheduler.model.effects import SendMessage
from hasched.scheduler.model.index import stored_bytes
from hasched.scheduler.model.inputs import ExecutorMessage
from hasched.scheduler.model.requests import TryLater
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.transaction import Transaction

FIRST_REPEAT_S = 1.0
LAST_REPEAT_S = 10.0


def is_pending(state: Records, message: Message) -> bool:
    attempt = state.attempts.get(message.task_id)
    if attempt is None or attempt.state in OVER:
        return False
    return message.to_executor and message.sequence > attempt.delivered


class ExecutorMessages:
    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._state = txn.state
        self._index = txn.state.index.messages
        # By task. A change of its state may mean that its executor can now be reached.
        self._repeats: dict[str, tuple[TaskState, Backoff]] = {}

    def review_afresh(self) -> None:
        self._repeats.clear()
        tasks = filter(None, map(self._state.attempts.get, list(self._index.numbers)))
        self._txn.work_queue.sweep(RecordSubject(t.job, "messages", t.id) for t in tasks)

    def send(self, attempt: Attempt, data: bytes, *, plain: bool) -> Message:
        attempt, limits = edit(attempt), self._txn.view.limits
        if not plain:
            if attempt.sent - attempt.delivered >= limits.undelivered_per_task:
                raise TryLater(f"{limits.undelivered_per_task} messages wait for this task")
            if self._index.undelivered_bytes + stored_bytes(data) > limits.undelivered_bytes:
                raise TryLater("too many messages wait for their tasks")
            attempt.sent += 1
            attempt.undelivered_bytes += stored_bytes(data)
        message = self._store(attempt, data, 0 if plain else attempt.sent, to_executor=True)
        if plain or attempt.id in self._repeats:
            self._transmit(attempt, message)
        self._txn.work_queue.add(RecordSubject(attempt.job, "messages", attempt.id))
        return message

    def receive(self, received: ExecutorMessage) -> None:
        envelope, state = unwrap(received.data), self._state
        if envelope is None:
            # It names no task, so it is filed under its executor's own, or else its first.
            tasks = sorted(state.index.on_executor.of(received.executor_id))
            attempt = state.attempts.get(tasks[0] if tasks else received.executor_id)
        else:
            attempt = state.attempts.get(envelope.task_id)
        if attempt is None or attempt.executor_id != received.executor_id:
            self._txn.note("message for no known task", executor=received.executor_id)
        elif len(data := envelope.data if envelope else received.data) > MAX_MESSAGE_BYTES:
            self._txn.note("message too large", alarming=True, task=attempt.id, size=len(data))
        elif envelope is None:
            self._txn.guard(attempt.job, self._store, edit(attempt), data, 0)
        else:
            self._txn.guard(attempt.job, self._receive_envelope, edit(attempt), envelope)

    def review(self, subject: RecordSubject) -> None:
        txn, attempt = self._txn, self._state.attempts.get(subject.id)
        if attempt is None or attempt.state in OVER or attempt.sent == attempt.delivered:
            self._repeats.pop(subject.id, None)
        elif txn.view.subscription:
            state, backoff = self._repeats.get(attempt.id, (None, None))
            if backoff is None or state != attempt.state:
                backoff = Backoff(txn.now, FIRST_REPEAT_S)
                self._repeats[attempt.id] = attempt.state, backoff
            if backoff.is_due(txn.now, LAST_REPEAT_S):
                for sequence in range(attempt.delivered + 1, attempt.sent + 1):
                    self._transmit(attempt, self._outgoing(attempt, sequence))
            txn.work_queue.add_at(backoff.next_at, subject)

    def _receive_envelope(self, attempt: Attempt, envelope: Envelope) -> None:
        # After a restored backup, the executor may have had more than is on record as sent.
        if (delivered := min(envelope.acknowledged, attempt.sent)) > attempt.delivered:
            if attempt.state not in OVER:
                for sequence in range(attempt.delivered + 1, delivered + 1):
                    attempt.undelivered_bytes -= stored_bytes(
                        self._outgoing(attempt, sequence).data
                    )
            attempt.delivered = delivered
            self._state.attempts.put(attempt.id, attempt)
            attempt = edit(attempt)
            # The rest may be on their way, so they are not sent again at once.
            later = Backoff(self._txn.now + FIRST_REPEAT_S, FIRST_REPEAT_S)
            self._repeats[attempt.id] = attempt.state, later
            self._txn.work_queue.add(RecordSubject(attempt.job, "messages", attempt.id))
        if envelope.number == attempt.received + 1:
            attempt.received += 1
            self._store(attempt, envelope.data, envelope.number)
        if envelope.number:
            self._send_bytes(attempt, wrap(Envelope(attempt.id, acknowledged=attempt.received)))

    def _store(
        self, attempt: Attempt, data: bytes, sequence: int, *, to_executor: bool = False
    ) -> Message:
        attempt.messages += 1
        message = Message(
            task_id=attempt.id,
            number=attempt.messages,
            to_executor=to_executor,
            sequence=sequence,
            data=data,
            stored_at=self._txn.now,
        )
        self._state.attempts.put(attempt.id, attempt)
        self._state.messages.put(key_of(attempt.id, message.number), message)
        self._trim(attempt.id)
        return message

    def _trim(self, task_id: str) -> None:
        """Deletes the oldest messages, read or not, but never one that has yet to be delivered."""
        limits, numbers = self._txn.view.limits, self._index.numbers.of(task_id)
        if len(numbers) > limits.messages_per_task:
            self._evict(key_of(task_id, number) for number in sorted(numbers))
        while self._index.bytes > limits.message_bytes and self._evict(self._state.messages):
            pass

    def _evict(self, keys: Iterable[str]) -> bool:
        messages = self._state.messages
        key = next((key for key in keys if not is_pending(self._state, messages[key])), None)
        if key is not None:
            messages.delete(key)
        return key is not None

    def _outgoing(self, attempt: Attempt, sequence: int) -> Message:
        return self._state.messages[key_of(attempt.id, self._index.outgoing[attempt.id, sequence])]

    def _transmit(self, attempt: Attempt, message: Message) -> None:
        envelope = Envelope(attempt.id, message.sequence, message.data, attempt.received)
        self._send_bytes(attempt, wrap(envelope) if message.sequence else message.data)

    def _send_bytes(self, attempt: Attempt, data: bytes) -> None:
        if self._txn.view.subscription:
            call = SendMessage(attempt.executor_id, attempt.agent_id, data)
            self._txn.effects.calls.append(call)
