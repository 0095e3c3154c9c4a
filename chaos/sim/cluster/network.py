"""Connections that keep their order, over routes that can be slowed, blocked and reset."""

import random
from collections.abc import Callable
from functools import partial
from typing import TypeVarTuple

from chaos.sim.cluster.kernel import Handle, Kernel, Process

Args = TypeVarTuple("Args")


class Route:
    """One direction between two hosts. While it is blocked, messages wait, as TCP's would."""

    def __init__(self) -> None:
        self.blocks = 0
        self.extra_delay_s = 0.0
        self.waiting: list[Callable[[], None]] = []


class Network:
    def __init__(self, kernel: Kernel, rng: random.Random, latency_s: float) -> None:
        self.kernel = kernel
        self.rng = rng
        self.latency_s = latency_s
        self._routes: dict[tuple[str, str], Route] = {}
        self._connections: dict[Connection, None] = {}

    def route(self, source: str, target: str) -> Route:
        return self._routes.get((source, target)) or self._routes.setdefault(
            (source, target), Route()
        )

    def is_open(self, one: str, other: str) -> bool:
        return not (self.route(one, other).blocks or self.route(other, one).blocks)

    def block(self, source: str, target: str) -> None:
        self.route(source, target).blocks += 1

    def unblock(self, source: str, target: str) -> None:
        route = self.route(source, target)
        route.blocks -= 1
        if not route.blocks:
            waiting, route.waiting = route.waiting, []
            for release in waiting:
                # Each connection retransmits in its own time.
                self.kernel.after(self.rng.random() * 0.2, release)

    def connect(self, client: Process, target: str, on_break: Callable[[], None]) -> "Connection":
        connection = Connection(self, client, target, on_break)
        self._connections[connection] = None
        return connection

    def forget(self, connection: "Connection") -> None:
        self._connections.pop(connection, None)

    def hang_up(self, target: str) -> None:
        """The process at `target` has died."""
        for connection in list(self._connections):
            if not connection.client.alive:
                connection.close()
            elif connection.target == target:
                connection.hang_up()

    def reset(self, client: str | None, target: str, *, keep_requests: bool = False) -> bool:
        """Breaks the connections to `target`. Returns whether there were any."""
        hit = [
            c for c in self._connections if c.target == target and client in (None, c.client.name)
        ]
        for connection in hit:
            connection.reset(keep_requests=keep_requests or self.rng.random() < 0.5)
        return bool(hit)


class Pipe:
    def __init__(self, network: Network, route: Route) -> None:
        self._network = network
        self._route = route
        self._last_arrival = 0.0
        self._stuck: list[Callable[[], object]] = []
        self.discarding = False

    def send(self, deliver: Callable[[], object], extra_delay_s: float = 0) -> None:
        network = self._network
        delay_s = (network.latency_s + self._route.extra_delay_s) * (0.5 + network.rng.random())
        if (arrival := network.kernel.now + delay_s + extra_delay_s) > self._last_arrival:
            self._last_arrival = arrival
        network.kernel.at(self._last_arrival, self._arrive, deliver)

    def _arrive(self, deliver: Callable[[], object]) -> None:
        if self._stuck or self._route.blocks:
            if not self._stuck:
                self._route.waiting.append(self._release)
            self._stuck.append(deliver)
        elif not self.discarding:
            deliver()

    def _release(self) -> None:
        stuck, self._stuck = self._stuck, []
        for deliver in stuck:
            self._arrive(deliver)


class Connection:
    """Once the client has closed it, what it had sent may still arrive, but nothing comes back."""

    def __init__(
        self, network: Network, client: Process, target: str, on_break: Callable[[], None]
    ) -> None:
        self.client = client
        self.target = target
        self.is_open = True
        self._network = network
        self._on_break = on_break
        self._up = Pipe(network, network.route(client.name, target))
        self._down = Pipe(network, network.route(target, client.name))

    def request(self, handle: Callable[[], object], extra_delay_s: float = 0) -> None:
        if self.is_open and self.client.alive:
            self._up.send(handle, extra_delay_s)

    def reply(self, receive: Callable[[*Args], object], *args: *Args) -> None:
        """Runs `receive` in the client's process."""
        if self.is_open:
            handle = Handle((self.client, self._receive, (receive, args)))
            self._down.send(partial(self._network.kernel.ready.append, handle))

    def hang_up(self) -> None:
        """The server's end closes, after what it has sent."""
        self.reply(self._broken)

    def reset(self, *, keep_requests: bool) -> None:
        self._up.discarding = not keep_requests
        self._down.discarding = True
        self.client.call_soon(self._receive, self._broken, ())

    def close(self) -> None:
        self.is_open = False
        self._network.forget(self)

    def _receive(self, receive: Callable[..., object], args: tuple[object, ...]) -> None:
        if self.is_open and self.client.alive:
            receive(*args)

    def _broken(self) -> None:
        self.close()
        self._on_break()
