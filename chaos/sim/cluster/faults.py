"""The faults that a seed draws from. Each schedules its own healing."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from chaos.history import AgentLost, RecordsLost
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.masters import MESOS
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.zookeeper import ZOOKEEPER
from hasched.ha.log.checksum import encode_znode
from hasched.ha.zookeeper.interface import Put
from hasched.local.mesos.model import Host, ProcessState
from hasched.proto.scheduler_pb2 import Call
from hasched.proto.store_pb2 import Term, ZnodeData

Fault = Callable[[Nemesis], None]
F = TypeVar("F", bound=Fault)
FAULTS: list[Fault] = []

# Mesos can lose any of these after a 202. A lost DECLINE would be a leak in Mesos itself.
_LOSABLE = (Call.ACCEPT, Call.KILL, Call.SHUTDOWN, Call.ACKNOWLEDGE, Call.REVIVE, Call.RECONCILE)


def fault(function: F) -> F:
    FAULTS.append(function)
    return function


# Replicas.


@fault
def kill_replica(nemesis: Nemesis) -> None:
    nemesis.kill(nemesis.victim())


@fault
def freeze_replica(nemesis: Nemesis) -> None:
    nemesis.freeze(nemesis.victim())


@fault
def terminate_replica(nemesis: Nemesis) -> None:
    machine = nemesis.victim()
    machine.terminate()
    nemesis.lasting("terminate replica", machine.name, machine.start, 2.5)


@fault
def hand_over(nemesis: Nemesis) -> None:
    if (machine := nemesis.world.leading) and (leader := machine.leader):
        successor = nemesis.rng.choice(nemesis.world.machines).replica
        machine.process.call_soon(
            leader.resign, successor.dependencies.me.start_id if successor else ""
        )
        nemesis.world.landed("hand over", machine.name)


@fault
def stop_between_commit_and_effect(nemesis: Nemesis) -> None:
    kind = nemesis.rng.choice(
        [Call.ACCEPT, Call.ACCEPT, Call.ACKNOWLEDGE, Call.KILL, Call.SUBSCRIBE]
    )

    def trigger(machine: Machine) -> float:
        if nemesis.rng.random() < 0.5:
            nemesis.kill(machine, f"kill before {Call.Type.Name(kind)}")
            return 0
        lasts_s = nemesis.rng.uniform(0.5, 6)
        nemesis.freeze(machine, f"freeze before {Call.Type.Name(kind)}", lasts_s)
        return lasts_s

    nemesis.at_call(kind, trigger)


@fault
def stop_before_a_reply(nemesis: Nemesis) -> None:
    path = nemesis.rng.choice(["log/", "log/", "snapshots/", "snapshot"])
    stop = nemesis.rng.choice([nemesis.kill, nemesis.freeze])
    nemesis.at_write(path, lambda machine: stop(machine, f"{stop.__name__} at a write to {path}"))


# ZooKeeper.


@fault
def lose_a_reply(nemesis: Nemesis) -> None:
    path = nemesis.rng.choice(["log/", "log/", "epoch", "candidates/", "snapshot"])

    def trigger(_: Machine) -> None:
        nemesis.world.network.reset(None, ZOOKEEPER)
        nemesis.world.landed(f"lose the reply from {path}")

    nemesis.at_write(path, trigger)


@fault
def straggling_write(nemesis: Nemesis) -> None:
    """What the leader sends now is held up, and arrives after it has reconnected and resent it."""
    if machine := nemesis.world.leading:
        network = nemesis.world.network
        route = network.route(machine.name, ZOOKEEPER)

        def reconnect() -> None:
            route.extra_delay_s = 0
            network.reset(machine.name, ZOOKEEPER, keep_requests=True)

        route.extra_delay_s = 4
        nemesis.lasting("straggling write", machine.name, reconnect, 0.3)


@fault
def expire_session(nemesis: Nemesis) -> None:
    machine = nemesis.victim()
    if session := machine.zookeeper.session:
        nemesis.world.ensemble.expire(session)
        nemesis.world.landed("expire session", machine.name)


@fault
def lose_quorum(nemesis: Nemesis, lasts_s: float | None = None) -> None:
    ensemble = nemesis.world.ensemble
    ensemble.is_up = False
    nemesis.world.network.reset(None, ZOOKEEPER)
    nemesis.lasting("lose quorum", "", ensemble.come_up, lasts_s)


@fault
def lagging_server(nemesis: Nemesis) -> None:
    """A ZooKeeper server serves stale reads, to a replica's present session or its next."""
    ensemble, client = nemesis.world.ensemble, nemesis.rng.choice(nemesis.world.machines).zookeeper

    def undo() -> None:
        client.next_stale_tree = None
        if client.session:
            ensemble.catch_up(client.session)

    if client.session and nemesis.rng.random() < 0.5:
        client.session.stale_tree = client.session.stale_tree or dict(ensemble.tree)
    elif client.session:
        client.next_stale_tree = dict(ensemble.tree)
        nemesis.world.kernel.after(nemesis.rng.uniform(0, 2), ensemble.expire, client.session)
    nemesis.lasting("lagging server", "", undo)


@fault
def raise_epoch(nemesis: Nemesis) -> None:
    """Raises the epoch with no new leader, as a takeover whose winner died at once would."""
    world = nemesis.world
    if node := world.ensemble.tree.get(world.store.epoch):
        term = Term.FromString(ZnodeData.FromString(node.data).payload)
        world.ensemble.transact(
            None, [Put(world.store.epoch, encode_znode(Term(store_id=term.store_id)))]
        )
        world.landed("raise epoch")


# The network.


def _link(nemesis: Nemesis) -> tuple[str, str]:
    machine = nemesis.victim()
    others = [other.name for other in nemesis.world.machines if other is not machine]
    return machine.name, nemesis.rng.choice(
        [ZOOKEEPER, ZOOKEEPER, MESOS, MESOS, "clients", *others]
    )


@fault
def partition(nemesis: Nemesis) -> None:
    one, other = _link(nemesis)
    for source, target in nemesis.rng.choice(
        [[(one, other)], [(other, one)], [(one, other), (other, one)]]
    ):
        nemesis.block(source, target)


@fault
def slow_link(nemesis: Nemesis) -> None:
    link = nemesis.rng.sample(_link(nemesis), 2)
    route = nemesis.world.network.route(*link)
    route.extra_delay_s = nemesis.rng.choice([0.05, 0.3, 2])
    nemesis.lasting("slow link", " to ".join(link), partial(setattr, route, "extra_delay_s", 0.0))


@fault
def cut_connections(nemesis: Nemesis) -> None:
    one, other = _link(nemesis)
    if nemesis.world.network.reset(one, other) | nemesis.world.network.reset(other, one):
        nemesis.world.landed("cut connections", f"{one} and {other}")


@fault
def firewall(nemesis: Nemesis) -> None:
    """The leader lives, but to a standby it looks crashed."""
    leader, standby = nemesis.victim(), nemesis.rng.choice(nemesis.world.machines)
    nemesis.block(standby.name, leader.name)
    nemesis.world.network.reset(standby.name, leader.name)


# Mesos.


@fault
def lose_or_delay_a_call(nemesis: Nemesis) -> None:
    kind = nemesis.rng.choice([*_LOSABLE, Call.ACCEPT, Call.KILL, Call.SUBSCRIBE])
    delay_s = nemesis.rng.choice([None, None, 0.3, 2, 8])

    def trigger(machine: Machine) -> float | None:
        nemesis.world.landed(
            f"{'delay' if delay_s else 'lose'} {Call.Type.Name(kind)}", machine.name
        )
        return delay_s

    nemesis.at_call(kind, trigger)


@fault
def repeat_updates(nemesis: Nemesis) -> None:
    def undo() -> None:
        nemesis.repeating_updates -= 1

    nemesis.repeating_updates += 1
    nemesis.lasting("repeat updates", "", undo)


@fault
def fail_master(nemesis: Nemesis) -> None:
    if (master := nemesis.world.mesos.datacenter.leader) and master.state is ProcessState.RUNNING:
        stop, undo = nemesis.rng.choice([(master.kill, master.start), (master.freeze, master.thaw)])
        stop()
        nemesis.lasting(f"{stop.__name__} master", master.index, nemesis.on_mesos(undo))


@fault
def interrupt_agent(nemesis: Nemesis) -> None:
    host = nemesis.host()
    ways: list[tuple[str, Callable[[], None], Callable[[], None]]] = [
        ("freeze agent", host.freeze, host.thaw),
        ("stop agent", host.stop, host.start),
        ("partition agent", host.partition, host.heal),
        ("deafen agent", partial(host.partition, to_master=False), host.heal),
        ("reset agent", host.reset_connection, host.heal),
    ]
    name, stop, undo = nemesis.rng.choice(ways)
    stop()
    nemesis.lasting(name, host.index, nemesis.on_mesos(undo))


@fault
def break_host(nemesis: Nemesis, lasts_s: float | None = None) -> None:
    """Every task that starts there fails, as with a full disk."""
    broken, host = nemesis.world.mesos.tasks.broken_hosts, nemesis.host().index
    broken.append(host)
    nemesis.lasting("break host", host, partial(broken.remove, host), lasts_s)


@fault
def reboot_host(nemesis: Nemesis, host: Host | None = None, *, lose_id: bool = False) -> None:
    host, world = host or nemesis.host(), nemesis.world
    lose_tasks, lose_id = nemesis.rng.random() < 0.3, lose_id or nemesis.rng.random() < 0.2
    if lose_id:
        world.history.add(AgentLost(world.kernel.now, host.agent_id))
    elif lose_tasks:
        world.history.add(RecordsLost(world.kernel.now, host.agent_id))
    world.mesos.power_off(host.index, lose_tasks=lose_tasks, lose_id=lose_id)
    nemesis.lasting(
        "lose agent" if lose_id else "reboot host", host.index, nemesis.on_mesos(host.start)
    )
