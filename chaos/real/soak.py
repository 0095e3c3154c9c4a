"""The soak: one long scenario that draws its faults at random, most of them against the leader."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from chaos.real.catalogue import Scenario
from chaos.real.cluster import Replica
from chaos.real.proxies.link import Fate, Link
from chaos.real.stage import Stage
from hasched.errors import HaschedError

_CRASH_POINTS = (
    "commit",
    "commit reply",
    "launch commit reply",
    "update commit reply",
    "ACCEPT",
    "ACCEPT reply",
    "ACKNOWLEDGE",
    "KILL",
)
_TAMPERINGS: list[tuple[str, Fate]] = [
    ("UPDATE", "repeat"),
    ("commit reply", "cut"),
    ("ACCEPT reply", "cut"),
    ("ACCEPT", "drop"),
    ("ACKNOWLEDGE", "drop"),
    ("KILL", "drop"),
    ("REVIVE", "drop"),
]


def soak(minutes: float) -> Scenario:
    summary = f"Faults drawn at random for {minutes:g} min."
    return Scenario("soak", summary, partial(_draw_faults, minutes), takeover_after_s=1.0)


def _draw_faults(minutes: float, stage: Stage) -> None:
    deadline = time.monotonic() + minutes * 60
    while time.monotonic() < deadline:
        stage.standby()
        (fault,) = stage.random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        fault(stage, stage.leader())
        # Nobody waits for these: the next fault may well find them still starting.
        for replica in stage.replicas:
            replica.start()
        stage.work(stage.random.uniform(0, 0.6))


def _freeze(stage: Stage, leader: Replica) -> None:
    with stage.frozen(leader):
        stage.successor(leader)


def _cut_off_zookeeper(stage: Stage, leader: Replica) -> None:
    with stage.partitioned(leader.zookeeper, stage.random.choice([None, "requests", "replies"])):
        stage.successor(leader)


def _crash_at_a_point(stage: Stage, _: Replica) -> None:
    point = stage.random.choice(_CRASH_POINTS)
    with stage.holding(point, then=stage.random.choice(["pass", "cut"])) as held:
        victim = None
        with suppress(HaschedError):  # no such message came; this draw is a miss
            victim = held.wait(2)
        if victim:
            stage.random.choice([Stage.kill, _freeze])(stage, victim)


def _fail_a_standby(stage: Stage, _: Replica) -> None:
    stage.random.choice([stage.kill, stage.terminate, stage.expire_session])(stage.standby())


def _any_link(stage: Stage, leader: Replica) -> Link:
    replica = stage.random.choice([leader, *stage.replicas])
    return stage.random.choice([replica.zookeeper, replica.mesos, replica.peers])


def _disturb_a_link(stage: Stage, leader: Replica) -> None:
    link = _any_link(stage, leader)
    faults = [stage.partitioned(link), stage.delayed(link, 0.2), stage.replies_lost(link)]
    with stage.random.choice(faults):
        _hand_over_sometimes(stage)
    stage.cut(_any_link(stage, leader))


def _tamper(stage: Stage, _: Replica) -> None:
    point, fate = stage.random.choice(_TAMPERINGS)
    with stage.tampering(point, fate, delay_s=stage.random.choice([0, 0.3])):
        _hand_over_sometimes(stage)


def _hand_over_sometimes(stage: Stage) -> None:
    stage.work(0.5)
    if stage.random.random() < 0.7:
        stage.hand_over()
    stage.work(0.5)


def _lose_zookeeper(stage: Stage, _: Replica) -> None:
    with stage.zookeeper_down(stage.random.choice([1, 1, 2])):
        stage.work(0.5)


def _freeze_an_agent(stage: Stage, leader: Replica) -> None:
    with stage.agent_frozen(stage.agent()):
        stage.kill(leader)
        stage.work(stage.random.uniform(0, 3))


_WEIGHTS: dict[Callable[[Stage, Replica], None], float] = {
    Stage.kill: 14,
    Stage.terminate: 6,
    Stage.expire_session: 18,
    lambda stage, _: stage.hand_over(): 20,
    _freeze: 6,
    _cut_off_zookeeper: 4,
    _crash_at_a_point: 10,
    _fail_a_standby: 3,
    _disturb_a_link: 6,
    _tamper: 6,
    _lose_zookeeper: 2,
    _freeze_an_agent: 1.5,
    lambda stage, _: stage.restart_agent(stage.agent()): 1.5,
    lambda stage, _: stage.fail_master(): 2,
}
