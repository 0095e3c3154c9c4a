"""The ZooKeeper interface on the simulated ensemble, with the failures that kazoo's has."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from chaos.sim.cluster.ensemble import MAX_REQUEST_BYTES, Ensemble, Session, Tree
from chaos.sim.cluster.kernel import Process
from chaos.sim.cluster.network import Connection, Network
from hasched.ha.zookeeper.interface import Create, NoAnswer, Node, Operation, Put, Refused, Watch
from hasched.ha.zookeeper.kazoo_client import REQUEST_TIMEOUT_S

ZOOKEEPER = "zookeeper"
PING_EVERY_S = 1.0
RECONNECT_S = 0.1

T = TypeVar("T")


class SimulatedZooKeeper:
    def __init__(self, ensemble: Ensemble, network: Network, process: Process) -> None:
        self.before_write: Callable[[], None] = lambda: None
        self.session: Session | None = None
        # A server that lags, to which the next new session will go.
        self.next_stale_tree: Tree | None = None
        self._ensemble = ensemble
        self._network = network
        self._process = process
        self._connection: Connection | None = None
        self._pending: deque[tuple[float, asyncio.Future[Any]]] = deque()
        self._watches: dict[tuple[str, bool], dict[Watch, None]] = {}
        self._sent_at = 0.0
        self._connect()
        self._ping()

    def get(self, path: str, watch: Watch | None = None) -> Awaitable[Node | None]:
        def read(tree: Tree) -> tuple[Node | None, bool]:
            node = tree.get(path)
            return node and Node(node.data, node.version), node is not None

        return self._read(read, (path, False), watch)

    def exists(self, path: str, watch: Watch | None = None) -> Awaitable[bool]:
        return self._read(lambda tree: (path in tree, True), (path, False), watch)

    def children(self, path: str, watch: Watch | None = None) -> Awaitable[list[str] | None]:
        def read(tree: Tree) -> tuple[list[str] | None, bool]:
            node = tree.get(path)
            # A real server keeps no order, so nothing may come to rely on one.
            return node and list(reversed(node.children)), node is not None

        return self._read(read, (path, True), watch)

    def sync(self, path: str) -> Awaitable[None]:
        return self._request(lambda session, _: self._ensemble.catch_up(session))

    def transact(self, operations: Sequence[Operation]) -> Awaitable[None]:
        self.before_write()

        def write(session: Session, connection: Connection) -> None:
            if (
                sum(len(o.data) for o in operations if isinstance(o, Create | Put))
                > MAX_REQUEST_BYTES
            ):
                connection.hang_up()
                return
            self._ensemble.catch_up(session)
            self._ensemble.transact(session, operations)

        return self._request(write)

    def _read(
        self, read: Callable[[Tree], tuple[T, bool]], key: tuple[str, bool], watch: Watch | None
    ) -> Awaitable[T]:
        def serve(session: Session, connection: Connection) -> T:
            result, watchable = read(session.stale_tree or self._ensemble.tree)
            if watch and watchable and connection.is_open:
                self._watches.setdefault(key, {})[watch] = None
                session.watches[key] = partial(self._notify, connection, key)
            return result

        return self._request(serve)

    def _notify(self, connection: Connection, key: tuple[str, bool]) -> None:
        def fire() -> None:
            for watch in self._watches.pop(key, ()):
                watch()

        connection.reply(fire)

    def _request(self, serve: Callable[[Session, Connection], T]) -> Awaitable[T]:
        future: asyncio.Future[T] = self._process.create_future()
        connection, session = self._connection, self.session
        if connection is None or session is None:
            future.set_exception(NoAnswer("no working connection to ZooKeeper"))
            return future

        def arrive() -> None:
            if session.expired or not self._ensemble.is_up:
                connection.hang_up()
                return
            session.heard_at = self._network.kernel.now
            try:
                connection.reply(self._answer, serve(session, connection), None)
            except Refused as refusal:
                self._ensemble.refusals[f"refused {refusal.cause.name}"] += 1
                connection.reply(self._answer, None, refusal)

        self._sent_at = self._network.kernel.now
        self._pending.append((self._sent_at, future))
        connection.request(arrive)
        return future

    def _answer(self, result: object, refusal: Refused | None) -> None:
        _, future = self._pending.popleft()
        if future.done():
            return
        if refusal:
            future.set_exception(refusal)
        else:
            future.set_result(result)

    def _connect(self) -> None:
        if not self._process.alive:
            return
        if not (self._ensemble.is_up and self._network.is_open(self._process.name, ZOOKEEPER)):
            self._process.call_later(RECONNECT_S, self._connect)
            return
        if self.session is None or self.session.expired:
            self.session = self._ensemble.open_session(self._hang_up)
            self.session.stale_tree, self.next_stale_tree = self.next_stale_tree, None
        self._connection = self._network.connect(self._process, ZOOKEEPER, self._disconnect)

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.hang_up()

    def _disconnect(self) -> None:
        if self._connection is None or self.session is None:
            return
        self._connection.close()
        self._connection = None
        self.session.watches.clear()
        self._ensemble.catch_up(self.session)
        while self._pending:
            if not (future := self._pending.popleft()[1]).done():
                future.set_exception(NoAnswer("ZooKeeper: ConnectionLoss"))
        watches, self._watches = self._watches, {}
        for watch in (watch for each in watches.values() for watch in each):
            watch()
        self._process.call_later(RECONNECT_S, self._connect)

    def _ping(self) -> None:
        if not self._process.alive:
            return
        if self._pending and self._process.time() - self._pending[0][0] > REQUEST_TIMEOUT_S:
            self._disconnect()
        elif self._connection and self._sent_at <= self._process.time() - PING_EVERY_S:
            self.exists("")
        self._process.call_later(PING_EVERY_S, self._ping)
