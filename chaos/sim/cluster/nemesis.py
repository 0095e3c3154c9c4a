"""Injects faults, now or at a chosen message, and heals them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from chaos.sim.cluster.ensemble import Znode
from chaos.sim.cluster.infrastructure import ROOT
from chaos.sim.cluster.kernel import Process
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.masters import SimulatedStream
from chaos.sim.cluster.world import World
from hasched.ha.zookeeper.interface import Check, Operation
from hasched.local.mesos.model import Host
from hasched.proto.scheduler_pb2 import Call, Event


class Nemesis:
    """Tracks the faults that are yet to be healed, and those that wait for a message."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.rng = world.rng
        self.repeating_updates = 0
        self._undos: dict[Callable[[], Any], None] = {}
        self._call_traps: list[tuple[int, Callable[[Machine], float | None]]] = []
        self._write_traps: list[tuple[str, Callable[[Machine], object]]] = []
        world.interference.on_call = self._on_call
        world.interference.on_event = self._on_event
        world.ensemble.observers.append(self._on_write)

    def lasting(
        self, name: str, target: object, undo: Callable[[], Any], lasts_s: float | None = None
    ) -> None:
        if lasts_s is None:
            lasts_s = self.rng.choice([0.1, 0.5, 2, 5, 13]) * self.rng.uniform(0.5, 1.5)
        self.world.landed(name, target, lasts_s)
        once = partial(undo)
        self._undos[once] = None
        self.world.kernel.after(lasts_s, self._undo, once)

    def at_call(self, kind: int, trigger: Callable[[Machine], float | None]) -> None:
        """Calls `trigger` as the next such call leaves. It returns a delay, or None to lose it."""
        self._call_traps.append((kind, trigger))

    def at_write(self, path: str, trigger: Callable[[Machine], object]) -> None:
        """Calls `trigger` once the next write under `path` is stored, before it is answered."""
        self._write_traps.append((f"{ROOT}/{path}", trigger))

    def heal(self) -> None:
        self._call_traps.clear()
        self._write_traps.clear()
        for undo in list(self._undos):
            self._undo(undo)

    def victim(self) -> Machine:
        leading = self.world.leading
        return (
            leading if leading and self.rng.random() < 0.7 else self.rng.choice(self.world.machines)
        )

    def host(self) -> Host:
        return self.rng.choice(self.world.mesos.datacenter.hosts)

    def on_mesos(self, action: Callable[[], None]) -> Callable[[], None]:
        """Wraps an action for later, so that it first advances Mesos's clock."""

        def later() -> None:
            _ = self.world.mesos.datacenter
            action()

        return later

    def kill(
        self, machine: Machine, name: str = "kill replica", lasts_s: float | None = None
    ) -> None:
        if machine.process.alive:
            machine.kill()
            self.lasting(name, machine.name, machine.start, lasts_s)

    def freeze(
        self, machine: Machine, name: str = "freeze replica", lasts_s: float | None = None
    ) -> None:
        if machine.process.alive and not machine.process.frozen:
            machine.process.freeze()
            self.lasting(name, machine.name, machine.process.thaw, lasts_s)

    def block(self, source: str, target: str, lasts_s: float | None = None) -> None:
        self.world.network.block(source, target)
        undo = partial(self.world.network.unblock, source, target)
        self.lasting("partition", f"{source} to {target}", undo, lasts_s)

    def partition(self, host: Host, lasts_s: float) -> None:
        self.on_mesos(host.partition)()
        self.lasting("partition agent", host.index, self.on_mesos(host.heal), lasts_s)

    def _undo(self, undo: Callable[[], Any]) -> None:
        if undo in self._undos:
            del self._undos[undo]
            undo()

    def _on_call(self, process: Process, call: Call) -> float | None:
        for trap in self._call_traps if process.alive else ():
            if trap[0] == call.type:
                self._call_traps.remove(trap)
                return trap[1](self.world.machine(process.name))
        return 0.0

    def _on_event(self, stream: SimulatedStream, event: Event) -> None:
        if self.repeating_updates and event.update.status.uuid and self.rng.random() < 0.5:
            self.world.kernel.after(self.rng.choice([0, 0.1, 2]), stream.repeat, event)

    def _on_write(self, operation: Operation, _: Znode | None) -> None:
        for trap in self._write_traps if not isinstance(operation, Check) else ():
            if operation.path.startswith(trap[0]):
                self._write_traps.remove(trap)
                trap[1](self.world.leading or self.victim())
                return
