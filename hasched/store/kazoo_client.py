"""The ZooKeeper interface on kazoo: the only module that knows that library.

It moves kazoo's callbacks onto the event loop and guards against four of its habits: a refused
transaction does not raise; calls made while disconnected queue up without limit; a busy client
never notices a silent server; and the pause between reconnections grows to an hour.
"""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from kazoo import exceptions
from kazoo.client import KazooClient
from kazoo.retry import KazooRetry

from hasched.store.access import ANONYMOUS, ZooKeeperAccess
from hasched.store.zookeeper import (
    Cause,
    Check,
    Create,
    Delete,
    NoAnswer,
    Node,
    Operation,
    Put,
    Refused,
    StoreError,
    Watch,
)

SESSION_TIMEOUT_S = 10.0
REQUEST_TIMEOUT_S = 4.0
HANDSHAKE_TIMEOUT_S = 1.0
CLOSE_TIMEOUT_S = 1.0
# kazoo blocks its caller at about 280 queued requests.
MAX_IN_FLIGHT = 200

_CAUSES = {
    exceptions.NoNodeError: Cause.NO_NODE,
    exceptions.NodeExistsError: Cause.NODE_EXISTS,
    exceptions.BadVersionError: Cause.BAD_VERSION,
    exceptions.NotEmptyError: Cause.NOT_EMPTY,
}
_BYSTANDERS = (exceptions.RolledBackError, exceptions.RuntimeInconsistency)
_DENIALS = (exceptions.NoAuthError, exceptions.AuthFailedError, exceptions.InvalidACLError)

# kazoo would print each try at reconnecting. Our callers say once that ZooKeeper is away.
logging.getLogger("kazoo").addHandler(logging.NullHandler())

T = TypeVar("T")


class KazooZooKeeper:
    """An async context manager. It connects in the background, and reconnects for ever."""

    def __init__(
        self,
        hosts: str,
        access: ZooKeeperAccess = ANONYMOUS,
        *,
        request_timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> None:
        self._hosts = hosts
        self._request_timeout_s = request_timeout_s
        self._client = KazooClient(
            hosts=hosts,
            timeout=SESSION_TIMEOUT_S,
            connection_retry=KazooRetry(max_tries=-1, delay=0.05, backoff=1.5, max_delay=0.2),
        )
        self._in_flight = 0
        self._handshake: tuple[object, float] | None = None  # its socket, and when first seen
        self._handshake_patience_s = HANDSHAKE_TIMEOUT_S
        # kazoo keeps a set of watchers for each path, so one wrapper each stops them piling up.
        self._watchers: dict[Watch, Callable[[Any], None]] = {}

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._client.start_async()
        return self

    async def __aexit__(self, *_: object) -> None:
        # On a dead link, stop() would wait for seconds.
        cut = self._loop.call_later(CLOSE_TIMEOUT_S, self._cut_connection)
        with contextlib.suppress(exceptions.KazooException):
            await asyncio.to_thread(self._client.stop)
            self._client.close()
        cut.cancel()

    async def connect(self, timeout_s: float) -> None:
        """Waits for the first connection."""
        deadline = self._loop.time() + timeout_s
        while not self._is_connected():
            if self._loop.time() > deadline:
                raise StoreError(f"no ZooKeeper at {self._hosts} answered in {timeout_s:g} s")
            await asyncio.sleep(0.01)

    def get(self, path: str, watch: Watch | None = None) -> Awaitable[Node | None]:
        send = partial(self._client.get_async, path, self._watcher(watch))
        # A node that zkCli made without data holds null, which kazoo gives as None.
        return self._request(path, send, lambda got: got and Node(got[0] or b"", got[1].version))

    def exists(self, path: str, watch: Watch | None = None) -> Awaitable[bool]:
        send = partial(self._client.exists_async, path, self._watcher(watch))
        return self._request(path, send, lambda stat: stat is not None)

    def children(self, path: str, watch: Watch | None = None) -> Awaitable[list[str] | None]:
        send = partial(self._client.get_children_async, path, self._watcher(watch))
        return self._request(path, send, lambda names: names)

    def sync(self, path: str) -> Awaitable[None]:
        return self._request(path, partial(self._client.sync_async, path), lambda _: None)

    def transact(self, operations: Sequence[Operation]) -> Awaitable[None]:
        transaction = self._client.transaction()
        for operation in operations:
            match operation:
                case Check(path, version):
                    transaction.check(path, version)
                case Create(path, data, flag):
                    transaction.create(path, data, ephemeral=flag, sequence=flag)
                case Put(path, data, version):
                    transaction.set_data(path, data, version)
                case Delete(path):
                    transaction.delete(path)

        def judge(results: list[Any]) -> None:
            for operation, result in zip(operations, results, strict=True):
                if type(result) in _CAUSES:
                    raise Refused(operation, _CAUSES[type(result)])
                if isinstance(result, Exception) and not isinstance(result, _BYSTANDERS):
                    raise result

        return self._request(operations[-1].path, transaction.commit_async, judge)

    def _request(
        self, path: str, send: Callable[[], Any], read: Callable[[Any], T]
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        # A caller that pipelines stops at the first error, and need not look at the others.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        if not self._is_connected() or self._in_flight >= MAX_IN_FLIGHT:
            future.set_exception(NoAnswer(f"no working connection to ZooKeeper at {self._hosts}"))
            return future

        def give_up() -> None:
            if not future.done():
                future.set_exception(NoAnswer(f"ZooKeeper at {self._hosts} is silent"))
            self._cut_connection()

        def finish(result: Any) -> None:
            self._in_flight -= 1
            overdue.cancel()
            if future.done():
                return
            try:
                missing = isinstance(result.exception, exceptions.NoNodeError)
                future.set_result(read(None if missing else result.get_nowait()))
            except Refused as refusal:
                future.set_exception(refusal)
            except _DENIALS:
                future.set_exception(StoreError(f"ZooKeeper's ACLs deny access to {path}"))
            except exceptions.KazooException as error:
                future.set_exception(NoAnswer(f"ZooKeeper: {type(error).__name__}"))

        def report(result: Any) -> None:
            # kazoo can complete a result twice while it closes.
            if reports.pop("first", False):
                self._on_loop(partial(finish, result))

        reports = {"first": True}
        self._in_flight += 1
        overdue = self._loop.call_later(self._request_timeout_s, give_up)
        send().rawlink(report)
        return future

    def _is_connected(self) -> bool:
        """Also ends a handshake that hangs, as one with a server that is just starting can."""
        if self._client.connected:
            self._handshake, self._handshake_patience_s = None, HANDSHAKE_TIMEOUT_S
            return True
        now, current = self._loop.time(), self._client._connection._socket
        if self._handshake is None or self._handshake[0] is not current:
            self._handshake = (current, now)
        elif now - self._handshake[1] > self._handshake_patience_s:
            self._handshake_patience_s *= 2  # or a link that is merely slow would never connect
            self._cut_connection()
        return False

    def _watcher(self, watch: Watch | None) -> Callable[[Any], None] | None:
        if watch is None:
            return None
        return self._watchers.setdefault(watch, lambda _event: self._on_loop(watch))

    def _on_loop(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback)

    def _cut_connection(self) -> None:
        """Moves the session to another server. kazoo has no public way to do that."""
        with contextlib.suppress(AttributeError, OSError):
            self._client._connection._socket.shutdown(socket.SHUT_RDWR)
