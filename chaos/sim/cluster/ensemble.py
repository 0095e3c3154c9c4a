"""A simulated ZooKeeper ensemble: one tree, sessions and watches. `zookeeper` is its client.

tests/chaos/test_zookeeper_contract.py holds both this and a real server to the same behaviour.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from chaos.sim.cluster.kernel import Kernel
from hasched.ha.zookeeper.interface import (
    ANY_VERSION,
    Cause,
    Check,
    Create,
    Delete,
    Operation,
    Put,
    Refused,
)

SESSION_TIMEOUT_S = 10.0
MAX_REQUEST_BYTES = 1_048_575


class Znode(NamedTuple):
    data: bytes = b""
    version: int = 0
    children: tuple[str, ...] = ()
    created: int = 0  # children ever, which numbers the sequential ones
    owner: "Session | None" = None


Tree = dict[str, Znode]


@dataclass(eq=False)
class Session:
    heard_at: float
    on_expiry: Callable[[], None]
    expired: bool = False
    # Watches end with the connection, as kazoo's do. The key's flag is for a watch on children.
    watches: dict[tuple[str, bool], Callable[[], None]] = field(default_factory=dict)
    # The tree as a lagging server has it. It answers reads until a write or a sync.
    stale_tree: Tree | None = None


class Ensemble:
    def __init__(self, kernel: Kernel) -> None:
        self.tree: Tree = {"": Znode()}
        self.zxid = 0
        self.is_up = True
        self.refusals: Counter[str] = Counter()
        # Each is told of every operation that is applied, with the node as it then stands.
        self.observers: list[Callable[[Operation, Znode | None], None]] = []
        self._kernel = kernel
        self._sessions: list[Session] = []
        self._expire_silent_sessions()

    def open_session(self, on_expiry: Callable[[], None]) -> Session:
        self._sessions.append(Session(self._kernel.now, on_expiry))
        return self._sessions[-1]

    def expire(self, session: Session) -> None:
        if not session.expired:
            session.expired = True
            self._sessions.remove(session)
            owned = [path for path, node in self.tree.items() if node.owner is session]
            self.transact(None, [Delete(path) for path in owned])
            session.on_expiry()

    def lose_data(self) -> None:
        for session in list(self._sessions):
            self.expire(session)
        self.tree = {"": Znode()}

    def come_up(self) -> None:
        """Sessions outlast an outage of any length: their timers start again."""
        self.is_up = True
        for session in self._sessions:
            session.heard_at = self._kernel.now

    def catch_up(self, session: Session) -> None:
        if (stale := session.stale_tree) is not None:
            session.stale_tree = None
            for path, children in list(session.watches):
                if stale.get(path) is not self.tree.get(path):
                    session.watches.pop((path, children))()

    def transact(self, session: Session | None, operations: Sequence[Operation]) -> None:
        """Raises Refused, and then has changed nothing."""
        changes: dict[str, Znode | None] = {}
        fired: list[tuple[str, bool]] = []
        applied = [(op, self._apply(session, op, changes, fired)) for op in operations]
        self.zxid += 1
        for path, node in changes.items():
            if node is None:
                self.tree.pop(path, None)
            else:
                self.tree[path] = node
        for watcher in self._sessions:
            for key in fired if watcher.stale_tree is None else ():
                if notify := watcher.watches.pop(key, None):
                    notify()
        for operation, node in applied:
            for observer in list(self.observers):
                observer(operation, node)

    def _apply(
        self,
        session: Session | None,
        operation: Operation,
        changes: dict[str, Znode | None],
        fired: list[tuple[str, bool]],
    ) -> Znode | None:
        def find(path: str) -> Znode | None:
            return changes[path] if path in changes else self.tree.get(path)

        path = operation.path
        parent_path, _, name = path.rpartition("/")
        node, parent = find(path), find(parent_path)
        if parent is None or (node is None and not isinstance(operation, Create)):
            raise Refused(operation, Cause.NO_NODE)
        if isinstance(operation, Create):
            if operation.ephemeral_sequential:
                name += f"{parent.created:010}"
            if find(path := f"{parent_path}/{name}"):
                raise Refused(operation, Cause.NODE_EXISTS)
            node = Znode(operation.data, owner=session if operation.ephemeral_sequential else None)
            children = (*parent.children, name)
            changes[parent_path] = parent._replace(children=children, created=parent.created + 1)
            fired.append((parent_path, True))
        elif node is not None and isinstance(operation, Delete):
            if node.children:
                raise Refused(operation, Cause.NOT_EMPTY)
            node, children = None, tuple(child for child in parent.children if child != name)
            changes[parent_path] = parent._replace(children=children)
            fired += [(parent_path, True), (path, True)]
        elif node is not None and isinstance(operation, Check | Put):
            if operation.version not in (ANY_VERSION, node.version):
                raise Refused(operation, Cause.BAD_VERSION)
            if isinstance(operation, Check):
                return node
            node = node._replace(data=operation.data, version=node.version + 1)
        changes[path] = node
        fired.append((path, False))
        return node

    def _expire_silent_sessions(self) -> None:
        for session in list(self._sessions) if self.is_up else ():
            if self._kernel.now - session.heard_at > SESSION_TIMEOUT_S:
                self.expire(session)
        self._kernel.after(1.0, self._expire_silent_sessions)
