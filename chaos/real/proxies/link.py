"""One link between two parties, and the faults that its messages can meet.

Relays run on the network's loop. A scenario, on another thread, only sets plain attributes, which
a waiting message looks at every few milliseconds.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from hasched.local.ports import LOOPBACK

Fate = Literal["hold", "pass", "drop", "cut", "repeat"]

_LOOK_EVERY_S = 0.005
# Long enough that the copy usually falls into a later commit.
_REPEAT_AFTER_S = 0.05


@dataclass
class Message:
    data: bytes
    points: frozenset[str] = frozenset()  # the names by which a rule can ask for it
    subject: bytes = b""  # the same each time that it is sent again, and in its reply
    filler: bytes = b""  # goes in its place if it is dropped
    dropped: bool = False


class Conversation(Protocol):
    """Cuts both directions of one connection into messages."""

    def requests(self, reader: asyncio.StreamReader) -> AsyncIterator[Message]: ...

    def replies(self, reader: asyncio.StreamReader) -> AsyncIterator[Message]: ...


class Opaque:
    """For a link whose messages need not be told apart."""

    async def requests(self, reader: asyncio.StreamReader) -> AsyncIterator[Message]:
        while data := await reader.read(65536):
            yield Message(data)

    replies = requests


@dataclass(eq=False)
class Rule:
    """Catches messages at a point. It lets a second try through, so that work can go on."""

    point: str
    fate: Fate
    about: bytes = b""
    delay_s: float = 0.0
    only_first: bool = False
    caught: dict[bytes, str] = field(default_factory=dict)  # by subject, whose message it was
    first_caught_at: float | None = None

    def catches(self, message: Message, replica: str) -> bool:
        if self.point not in message.points or self.about not in message.subject:
            return False
        if message.subject in self.caught or (self.only_first and self.caught):
            return False
        self.first_caught_at = self.first_caught_at or time.time()
        self.caught[message.subject] = replica
        return True


@dataclass
class Direction:
    blocked: bool = False
    delay_s: float = 0.0


class Link:
    """A partition holds bytes back, as TCP does, and they arrive when it heals."""

    def __init__(self, replica: str, party: str, rules: list[Rule]) -> None:
        self.replica = replica
        self.name = f"{replica} and {party}"
        self.requests = Direction()
        self.replies = Direction()
        self.disturbed = 0  # messages that were held back or delayed
        self._rules = rules
        self._relays: set[asyncio.Task[None]] = set()

    def cut(self) -> int:
        """Breaks every connection, losing what is on its way. Returns how many there were."""
        relays = self._relays.copy()
        for relay in relays:
            relay.get_loop().call_soon_threadsafe(relay.cancel)
        return len(relays)

    async def listen(
        self, port: int, target: int, new_conversation: Callable[[], Conversation]
    ) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            relay = asyncio.create_task(self._relay(reader, writer, target, new_conversation()))
            self._relays.add(relay)
            relay.add_done_callback(self._relays.discard)
            relay.add_done_callback(lambda _: writer.close())

        return await asyncio.start_server(accept, LOOPBACK, port)

    async def _relay(
        self,
        from_client: asyncio.StreamReader,
        to_client: asyncio.StreamWriter,
        target: int,
        conversation: Conversation,
    ) -> None:
        try:
            from_server, to_server = await asyncio.open_connection(LOOPBACK, target)
        except OSError:
            return
        directions = [
            (conversation.requests(from_client), self.requests, to_server),
            (conversation.replies(from_server), self.replies, to_client),
        ]
        try:
            async with asyncio.TaskGroup() as tasks:
                for messages, direction, writer in directions:
                    queue: _Queue = asyncio.Queue()
                    tasks.create_task(_read_ahead(messages, queue))
                    tasks.create_task(self._deliver(queue, direction, writer))
        except* _Cut:
            pass
        finally:
            to_server.close()

    async def _deliver(
        self, queue: "_Queue", direction: Direction, writer: asyncio.StreamWriter
    ) -> None:
        while True:
            sent_at, message = await queue.get()
            self.disturbed += direction.blocked or direction.delay_s > 0
            while direction.blocked or time.monotonic() < sent_at + direction.delay_s:
                await asyncio.sleep(_LOOK_EVERY_S)
            if message is None:
                writer.close()
                return
            fate = await self._fate(message, sent_at)
            if fate == "cut":
                raise _Cut
            message.dropped = fate == "drop"
            _write(writer, message.filler if message.dropped else message.data)
            if fate == "repeat":
                await asyncio.sleep(_REPEAT_AFTER_S)
                _write(writer, message.data)

    async def _fate(self, message: Message, sent_at: float) -> Fate:
        for rule in self._rules.copy():
            if rule.catches(message, self.replica):
                while rule.fate == "hold" or time.monotonic() < sent_at + rule.delay_s:
                    await asyncio.sleep(_LOOK_EVERY_S)
                return rule.fate
        return "pass"


class _Cut(Exception):
    pass


# Each message with the time at which it was sent. None is the end of the connection.
_Queue = asyncio.Queue[tuple[float, Message | None]]


async def _read_ahead(messages: AsyncIterator[Message], queue: _Queue) -> None:
    """Reads on while delivery waits, so that each message is recorded when it is sent."""
    with contextlib.suppress(OSError, asyncio.IncompleteReadError):
        async for message in messages:
            queue.put_nowait((time.monotonic(), message))
    queue.put_nowait((time.monotonic(), None))


def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if not writer.is_closing():
        writer.write(data)
