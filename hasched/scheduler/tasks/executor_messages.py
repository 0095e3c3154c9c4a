"""Messages between users and custom executors, over a channel that Mesos lets drop them.

Each direction of each task is numbered from 1. A receiver takes only the next number, and answers
with the highest that it has taken. Those counts are in the attempt's record, so a repeat is known
for one under any leader, however long after the message itself was forgotten.
"""

from collections.abc import Iterable

from hasched.envelope import MAX_MESSAGE_BYTES, Envelope, unwrap, wrap
from hasched.ha.log.table import edit
from hasched.ha.tasks.backoff import Backoff
from hasched.ha.tasks.lifecycle import OVER, TaskState
from hasched.proto.records_pb2 import Attempt, Message
from hasched.scheduler.context import Context
from hasched.scheduler.memory.subjects import MessageSubject
from hasched.scheduler.model.effects import SendMessage
from hasched.scheduler.model.index.messages import weight
from hasched.scheduler.model.inputs import ExecutorMessage
from hasched.scheduler.model.state import State, key_of

FIRST_REPEAT_S = 1.0
LAST_REPEAT_S = 10.0


class Backlogged(Exception):
    """Too many messages are waiting for their executors. Nothing was stored."""


def is_pending(state: State, message: Message) -> bool:
    attempt = state.attempts.get(message.task_id)
    if attempt is None or attempt.state in OVER:
        return False
    return message.to_executor and message.sequence > attempt.delivered


class ExecutorMessages:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = context.state
        self._index = context.state.index.messages
        # By task. A change of its state may mean that its executor can now be reached.
        self._repeats: dict[str, tuple[TaskState, Backoff]] = {}

    def renew(self) -> None:
        self._repeats.clear()
        attempts = filter(None, map(self._state.attempts.get, list(self._index.numbers)))
        self._context.work_queue.sweep(
            MessageSubject(attempt.job, attempt.id) for attempt in attempts
        )

    def send(self, attempt: Attempt, data: bytes, *, plain: bool) -> Message:
        attempt, limits = edit(attempt), self._context.limits
        if not plain:
            if attempt.sent - attempt.delivered >= limits.undelivered_per_task:
                raise Backlogged(f"{limits.undelivered_per_task} messages wait for this task")
            if self._index.undelivered_bytes + weight(data) > limits.undelivered_bytes:
                raise Backlogged("too many messages wait for their tasks")
            attempt.sent += 1
            attempt.undelivered_bytes += weight(data)
        message = self._store(attempt, data, 0 if plain else attempt.sent, to_executor=True)
        if plain or attempt.id in self._repeats:
            self._transmit(attempt, message)
        self._context.work_queue.add(MessageSubject(attempt.job, attempt.id))
        return message

    def receive(self, arrival: ExecutorMessage) -> None:
        envelope, state = unwrap(arrival.data), self._state
        if envelope is None:
            # It names no task, so it is filed under its executor's own, or else its first.
            tasks = sorted(state.index.on_executor.of(arrival.executor_id))
            attempt = state.attempts.get(tasks[0] if tasks else arrival.executor_id)
        else:
            attempt = state.attempts.get(envelope.task_id)
        if attempt is None or attempt.executor_id != arrival.executor_id:
            self._context.note("message for no known task", executor=arrival.executor_id)
        elif len(data := envelope.data if envelope else arrival.data) > MAX_MESSAGE_BYTES:
            self._context.note("message too large", alarming=True, task=attempt.id, size=len(data))
        elif envelope is None:
            self._context.guard(attempt.job, self._store, edit(attempt), data, 0)
        else:
            self._context.guard(attempt.job, self._open, edit(attempt), envelope)

    def review(self, subject: MessageSubject) -> None:
        context, attempt = self._context, self._state.attempts.get(subject.task_id)
        if attempt is None or attempt.state in OVER or attempt.sent == attempt.delivered:
            self._repeats.pop(subject.task_id, None)
        elif context.subscription:
            state, repetition = self._repeats.get(attempt.id, (None, None))
            if repetition is None or state != attempt.state:
                repetition = Backoff(context.now, FIRST_REPEAT_S)
                self._repeats[attempt.id] = attempt.state, repetition
            if repetition.is_due(context.now, LAST_REPEAT_S):
                for sequence in range(attempt.delivered + 1, attempt.sent + 1):
                    self._transmit(attempt, self._outgoing(attempt, sequence))
            context.work_queue.add_at(repetition.next_at, subject)

    def _open(self, attempt: Attempt, envelope: Envelope) -> None:
        # After a restored backup, the executor may have had more than is on record as sent.
        if (delivered := min(envelope.acknowledged, attempt.sent)) > attempt.delivered:
            if attempt.state not in OVER:
                for sequence in range(attempt.delivered + 1, delivered + 1):
                    attempt.undelivered_bytes -= weight(self._outgoing(attempt, sequence).data)
            attempt.delivered = delivered
            self._state.attempts.put(attempt.id, attempt)
            attempt = edit(attempt)
            # The rest may be on their way, so they are not sent again at once.
            later = Backoff(self._context.now + FIRST_REPEAT_S, FIRST_REPEAT_S)
            self._repeats[attempt.id] = attempt.state, later
            self._context.work_queue.add(MessageSubject(attempt.job, attempt.id))
        if envelope.number == attempt.received + 1:
            attempt.received += 1
            self._store(attempt, envelope.data, envelope.number)
        if envelope.number:
            self._post(attempt, wrap(Envelope(attempt.id, acknowledged=attempt.received)))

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
            stored_at=self._context.now,
        )
        self._state.attempts.put(attempt.id, attempt)
        self._state.messages.put(key_of(attempt.id, message.number), message)
        self._trim(attempt.id)
        return message

    def _trim(self, task_id: str) -> None:
        """The oldest go, read or not, but never one that has yet to be delivered."""
        limits, numbers = self._context.limits, self._index.numbers.of(task_id)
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
        self._post(attempt, wrap(envelope) if message.sequence else message.data)

    def _post(self, attempt: Attempt, data: bytes) -> None:
        if self._context.subscription:
            call = SendMessage(attempt.executor_id, attempt.agent_id, data)
            self._context.effects.calls.append(call)
