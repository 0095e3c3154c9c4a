"""Implements the ZooKeeper interface with kazoo. No other module imports that library.

It moves kazoo's callbacks onto the event loop, and works around these behaviours of kazoo: a
refused transaction does not raise; calls made while disconnected queue up without limit; a busy
client never notices a silent server; and the pause between reconnections grows to an hour.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from kazoo import exceptions
from kazoo.client import KazooClient
from kazoo.handlers.threading import KazooTimeoutError, SequentialThreadingHandler
from kazoo.retry import KazooRetry
from kazoo.security import ACL, Id

from hasched.ha.zookeeper.access import ANONYMOUS, Acl, Grant, Rights, SaslLogin, ZooKeeperAccess
from hasched.ha.zookeeper.interface import (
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
from hasched.ha.zookeeper.sockets import Connector, Rejected, ServerStatus, ask_servers, is_hang_up

SESSION_TIMEOUT_S = 10.0
REQUEST_TIMEOUT_S = 4.0
HANDSHAKE_TIMEOUT_S = 1.0
# A login waits for its socket about ten times, and three more for each password.
MAX_WAITS_IN_LOGIN = 300
CLOSE_TIMEOUT_S = 1.0
FORGET_ZXID_AFTER_S = 3.0
# kazoo blocks its caller at about 280 queued requests.
MAX_IN_FLIGHT = 200

_CAUSES = {
    exceptions.NoNodeError: Cause.NO_NODE,
    exceptions.NodeExistsError: Cause.NODE_EXISTS,
    exceptions.BadVersionError: Cause.BAD_VERSION,
    exceptions.NotEmptyError: Cause.NOT_EMPTY,
}
_ROLLED_BACK = (exceptions.RolledBackError, exceptions.RuntimeInconsistency)
_DENIALS = (exceptions.NoAuthError, exceptions.AuthFailedError, exceptions.InvalidACLError)

# kazoo would print each reconnection attempt. Our callers log an outage once.
logging.getLogger("kazoo").addHandler(logging.NullHandler())
# Below this level, kazoo logs each request, including the one that holds the password.
_LOGGER = logging.getLogger("kazoo.hasched")
_LOGGER.setLevel(logging.WARNING)

T = TypeVar("T")


class AclDenied(StoreError):
    """The node exists, but its ACL denies this client access."""


class _Handler(SequentialThreadingHandler):  # type: ignore[misc]
    """Replaces kazoo's TLS, which trusts the system's CAs too and can overlook a reply."""

    def __init__(self, connector: Connector) -> None:
        super().__init__()
        self._connector = connector
        # kazoo calls itself connected before the login. A request made then may never be answered.
        self.has_logged_in = False
        self._waits_in_login = 0

    def create_connection(
        self, address: tuple[str, int], hostname: str, timeout: float, **_: object
    ) -> socket.socket:
        self.has_logged_in, self._waits_in_login = False, 0
        return self._connector.connect(hostname, address, timeout)

    def select(self, read: list[Any], write: list[Any], other: list[Any], timeout: float) -> Any:
        if not self.has_logged_in:
            self._waits_in_login += 1
            # A server with no SASL answers each token with an empty one, and kazoo tries for ever.
            if self._waits_in_login > MAX_WAITS_IN_LOGIN:
                raise exceptions.AuthFailedError
        # Of two replies in one TLS record, the second waits where the kernel cannot see it.
        connection = self._connector.socket
        if isinstance(connection, ssl.SSLSocket) and connection in read and connection.pending():
            readable, *rest = super().select(read, write, other, 0)
            return [connection, *readable], *rest
        return super().select(read, write, other, timeout)


class _ConnectHook:
    """Wraps each connection attempt, including its authentication, on kazoo's thread.

    This patches a private method, which is why kazoo's version is pinned. No public call retries
    a refused login, says why an attempt failed, or gives the negotiated session timeout.
    `tests/ha/zookeeper/test_kazoo_pin.py` fails once kazoo changes in these respects.
    """

    def __init__(self, client: KazooClient, connector: Connector, access: ZooKeeperAccess) -> None:
        self.session_timeout_s: float | None = None
        # By server, since the last connection. Replaced whole, because the loop reads them.
        self.failures: dict[str, str] = {}
        self.rejections: dict[str, str] = {}
        self._client = client
        self._refused_login = (
            "it refuses the user or password in --zk-sasl-file, or has no SASL set up"
            if access.sasl
            else "it does not take digest passwords"
        )
        self._connector = connector
        self._hung_up_since: dict[tuple[str, int], float] = {}
        self._connect = client._connection._connect
        client._connection._connect = self._attempt

    def _attempt(self, name: str, ip: str, port: int) -> tuple[float, float]:
        try:
            read_timeout_ms, connect_timeout_ms = self._connect(name, ip, port)
        except (exceptions.AuthFailedError, exceptions.SASLException):
            # kazoo takes any end of the connection during SASL for a refusal, also our own cut.
            was_cut = self._connector.was_cut
            cause = TimeoutError() if was_cut else Rejected(self._refused_login)
            self._record_failure(name, ip, port, cause)
            raise exceptions.ConnectionDropped from None  # or kazoo would never try again
        except KazooTimeoutError:
            self._record_failure(name, ip, port, TimeoutError())
            raise
        except exceptions.ConnectionDropped as dropped:
            self._record_failure(name, ip, port, dropped.__context__)
            raise
        self.session_timeout_s = round(read_timeout_ms * 3 / 2) / 1000
        self.failures, self.rejections, self._hung_up_since = {}, {}, {}
        self._client.handler.has_logged_in = True
        return read_timeout_ms, connect_timeout_ms

    def _record_failure(self, name: str, ip: str, port: int, error: BaseException | None) -> None:
        server = f"{name}:{port}"
        self.failures = self.failures | {server: self._connector.explain(error)}
        if rejection := self._connector.rejection(error):
            self.rejections = self.rejections | {server: rejection}
        now = time.monotonic()
        if not is_hang_up(error):
            self._hung_up_since.pop((ip, port), None)
        elif now - self._hung_up_since.setdefault((ip, port), now) > FORGET_ZXID_AFTER_S:
            # A server that has lost its data hangs up on a client that has seen more than it has.
            # So does one with no quorum, which is why the session is kept: a server that knows
            # it resumes it, and one that does not says that it has expired.
            self._client.last_zxid = 0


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
        self.access = access
        self._request_timeout_s = request_timeout_s
        self._connector = Connector(access.tls)
        self._client = KazooClient(
            hosts=hosts,
            handler=_Handler(self._connector),
            logger=_LOGGER,
            auth_data=[("digest", credential) for credential in access.credentials],
            sasl_options=_sasl_options(access.sasl) if access.sasl else None,
            default_acl=_for_kazoo(access.acl),
            timeout=SESSION_TIMEOUT_S,
            connection_retry=KazooRetry(max_tries=-1, delay=0.05, backoff=1.5, max_delay=0.2),
        )
        self._connect_hook = _ConnectHook(self._client, self._connector, access)
        self._in_flight = 0
        self._handshake: tuple[object, float] | None = None  # its socket, and when first seen
        self._handshake_timeout_s = HANDSHAKE_TIMEOUT_S
        # kazoo keeps a set of watchers for each path, so one wrapper each stops them piling up.
        self._watchers: dict[Watch, Callable[[Any], None]] = {}

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._client.start_async()
        return self

    async def __aexit__(self, *_: object) -> None:
        # On a dead link, stop() would wait for seconds.
        cut = self._loop.call_later(CLOSE_TIMEOUT_S, self._cut_connection)
        closed = asyncio.Event()

        def close() -> None:
            try:
                with contextlib.suppress(exceptions.KazooException):
                    self._client.stop()
                    self._client.close()
            finally:
                self._on_loop(closed.set)

        # `asyncio.to_thread` refuses once the program has begun to exit, as a framework's may have.
        self._client.handler.spawn(close)
        await closed.wait()
        cut.cancel()

    async def connect(self, timeout_s: float) -> None:
        """Waits for the first connection."""
        deadline = self._loop.time() + timeout_s
        while not self._is_connected():
            if self._is_rejected_by_all():
                raise self._not_connected()
            if self._loop.time() > deadline:
                problem = f"no ZooKeeper at {self._hosts} answered in {timeout_s:g} s"
                raise StoreError(problem + self._causes())
            await asyncio.sleep(0.01)

    @property
    def session_timeout_s(self) -> float | None:
        """The session timeout that the server granted. None before the first connection."""
        return self._connect_hook.session_timeout_s

    async def servers(self, timeout_s: float = 2.0) -> list[ServerStatus]:
        """The status of each listed server. It needs no session, and never raises."""
        return await ask_servers(self._hosts, self.access.tls, timeout_s)

    def acl(self, path: str) -> Awaitable[Acl | None]:
        """None when there is no such node."""
        send = partial(self._client.get_acls_async, path)
        return self._request(path, send, lambda got: got and _from_kazoo(got[0]))

    def set_acl(self, path: str, acl: Acl) -> Awaitable[bool]:
        """False when there is no such node. It fires no watch, and leaves the data's version."""
        send = partial(self._client.set_acls_async, path, _for_kazoo(acl))
        return self._request(path, send, lambda stat: stat is not None)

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

    def transact(self, operations: Sequence[Operation], acl: Acl | None = None) -> Awaitable[None]:
        """New nodes get `acl`, or else the one that goes with this client's passwords."""
        transaction = self._client.transaction()
        entries = _for_kazoo(acl) if acl else None
        for operation in operations:
            match operation:
                case Check(path, version):
                    transaction.check(path, version)
                case Create(path, data, flag):
                    transaction.create(path, data, entries, ephemeral=flag, sequence=flag)
                case Put(path, data, version):
                    transaction.set_data(path, data, version)
                case Delete(path):
                    transaction.delete(path)

        def raise_first_error(results: list[Any]) -> None:
            for operation, result in zip(operations, results, strict=True):
                if type(result) in _CAUSES:
                    raise Refused(operation, _CAUSES[type(result)])
                if isinstance(result, Exception) and not isinstance(result, _ROLLED_BACK):
                    raise result

        return self._request(operations[-1].path, transaction.commit_async, raise_first_error)

    def _request(
        self, path: str, send: Callable[[], Any], read: Callable[[Any], T]
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        # A caller that pipelines stops at the first error, and need not look at the others.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        if not self._is_connected() or self._in_flight >= MAX_IN_FLIGHT:
            future.set_exception(self._not_connected())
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
                future.set_exception(self._denied(path))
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

    def _denied(self, path: str) -> AclDenied:
        if self.access.has_credentials:
            advice = f"it admits no USER:PASSWORD that is in {self.access.flags}"
        else:
            advice = "give its password with --zk-auth-file, or --zk-sasl-file"
        return AclDenied(f"ZooKeeper's ACLs deny access to {path}; {advice}")

    def _not_connected(self) -> Exception:
        kind = StoreError if self._is_rejected_by_all() else NoAnswer
        return kind(f"no working connection to ZooKeeper at {self._hosts}{self._causes()}")

    def _is_rejected_by_all(self) -> bool:
        """True only before the first connection. After it, rejections count as an outage."""
        servers = set(self._client.hosts)
        return self.session_timeout_s is None and len(self._connect_hook.rejections) == len(servers)

    def _causes(self) -> str:
        # In an outage the failures keep changing, and callers log each new message.
        failures = self._connect_hook.failures if self.session_timeout_s is None else {}
        causes = failures | self._connect_hook.rejections
        if len(set(causes.values())) == 1 and len(causes) == len(self._client.hosts):
            return f": {causes.popitem()[1]}"
        return "".join(f"; {server}: {cause}" for server, cause in sorted(causes.items()))

    def _is_connected(self) -> bool:
        """Also ends a handshake that hangs, as one with a server that is just starting can."""
        if self._client.connected and self._client.handler.has_logged_in:
            self._handshake, self._handshake_timeout_s = None, HANDSHAKE_TIMEOUT_S
            return True
        now, current = self._loop.time(), self._connector.socket
        if self._handshake is None or self._handshake[0] is not current:
            self._handshake = (current, now)
        elif now - self._handshake[1] > self._handshake_timeout_s:
            self._handshake_timeout_s *= 2  # or a link that is merely slow would never connect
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
        self._connector.cut()


def _sasl_options(login: SaslLogin) -> dict[str, str]:
    return {"mechanism": "DIGEST-MD5", "username": login.user, "password": login.password}


def _for_kazoo(acl: Acl) -> list[ACL]:
    # In one order, so that the server keeps one copy of the list.
    return sorted(ACL(int(grant.rights), Id(grant.scheme, grant.id)) for grant in acl)


def _from_kazoo(entries: list[ACL]) -> Acl:
    return frozenset(Grant(entry.id.scheme, entry.id.id, Rights(entry.perms)) for entry in entries)
