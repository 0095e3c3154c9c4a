"""One end of one task's reliable messages. It has no I/O, threads or clock.

The caller feeds `arrive` with the task's envelopes, and sends whatever `due` returns: after any
other call, and again at `next_due`. Envelopes may be lost, repeated and reordered on the way.
"""

import math
from collections import deque

from hasched.envelope import MAX_MESSAGE_BYTES, Envelope
from hasched.errors import Conflict, InvalidInput

MAX_UNACKNOWLEDGED = 64
MAX_UNREAD = 64
FIRST_RESEND_S = 1.0
SLOWEST_RESEND_S = 10.0


class Backoff:
    """Exponential backoff for resending an unacknowledged message or update."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.at = math.inf
        self._wait_s = FIRST_RESEND_S

    def start(self, now: float) -> None:
        self.at = now + self._wait_s
        self._wait_s = min(2 * self._wait_s, SLOWEST_RESEND_S)


class Channel:
    def __init__(self, task_id: str) -> None:
        self._task_id = task_id
        self._inbox: deque[bytes] = deque()
        self._applied = 0
        self._owes_answer = False
        self._closed = False
        # The outbox starts at number `_acknowledged + 1`, and its first `_sent` are in flight.
        self._outbox: deque[bytes] = deque()
        self._acknowledged = 0
        self._sent = 0
        self._resend = Backoff()

    @property
    def unacknowledged(self) -> int:
        return len(self._outbox)

    @property
    def unread(self) -> int:
        return len(self._inbox)

    @property
    def has_room(self) -> bool:
        return len(self._outbox) < MAX_UNACKNOWLEDGED

    @property
    def next_due(self) -> float:
        """Infinite while nothing awaits an acknowledgement."""
        return self._resend.at

    def send(self, data: bytes) -> None:
        check_message(data)
        if not self.has_room:
            raise Conflict(f"{MAX_UNACKNOWLEDGED} messages already await an acknowledgement.")
        self._outbox.append(data)

    def take(self) -> bytes | None:
        return self._inbox.popleft() if self._inbox else None

    def close(self) -> None:
        """Stops accepting messages, since the task reads no more. Sending continues."""
        self._closed = True

    def arrive(self, envelope: Envelope) -> None:
        if 0 < (settled := envelope.acknowledged - self._acknowledged) <= len(self._outbox):
            for _ in range(settled):
                self._outbox.popleft()
            self._acknowledged += settled
            self._sent = max(0, self._sent - settled)
            self._resend.reset()
        if envelope.number:
            self._owes_answer = True
            # Declining a message is how a full inbox pushes back: it will come again.
            wanted = not self._closed and len(self._inbox) < MAX_UNREAD
            if wanted and envelope.number == self._applied + 1:
                self._inbox.append(envelope.data)
                self._applied += 1

    def resubscribed(self) -> None:
        """Makes every unacknowledged message due at once."""
        self._sent = 0
        self._resend.reset()

    def due(self, now: float) -> list[Envelope]:
        if now >= self._resend.at:
            self._sent = 0
        if self._outbox and (self._sent == 0 or self._resend.at == math.inf):
            self._resend.start(now)
        envelopes = [
            Envelope(self._task_id, self._acknowledged + 1 + i, self._outbox[i], self._applied)
            for i in range(self._sent, len(self._outbox))
        ]
        if self._owes_answer and not envelopes:
            envelopes.append(Envelope(self._task_id, acknowledged=self._applied))
        self._sent, self._owes_answer = len(self._outbox), False
        return envelopes


def check_message(data: object) -> None:
    if not isinstance(data, bytes):
        raise InvalidInput(f"A message must be bytes, not {type(data).__name__}.")
    if len(data) > MAX_MESSAGE_BYTES:
        raise InvalidInput(
            f"A message of {len(data)} bytes is over the limit of {MAX_MESSAGE_BYTES}."
        )
