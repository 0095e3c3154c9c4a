"""Workloads of files, containers on a named network, and reserved resources."""

from typing import Any

from chaos.sim.jobs.features.services import LIMITS
from chaos.sim.jobs.features.user import User, revised
from hasched.local.mesos.model import Resources
from hasched.proto.scheduler_pb2 import Call

# As much as a usual agent has, and half of it reserved for the role.
HALF_RESERVED = (
    "cpus:2;mem:2048;disk:4096;ports:[31000-31009,31060-31089];"
    "cpus(hasched):2;mem(hasched):2048;ports(hasched):[31020-31059]"
)
_CONTAINERS = (
    None,
    {"image": "web", "runtime": "mesos", "network": "overlay", "publish": True},
    {"image": "web", "pull_secret": "login", "options": {"ulimit": "nofile=99"}},
    {"image": "web", "pull_secret": "login", "network": "overlay", "ports": {"main": 80}},
)

Spec = dict[str, Any]


async def containers(user: User) -> None:
    """Leaders often die at a launch, and take its downloads with them."""
    rng = user.rng
    keys: Spec = {"limits": {"cpus": 1, "mem": "unlimited"}, "update": _limits(user)}
    keys |= {"ports": ["main"], "discovery": {"main": {"labels": {"vhost": "boxed"}}}}
    keys["health"] = {"https": "/health", "port": 8443, "interval": "0.5s", "failures": 3}
    if container := rng.choice(_CONTAINERS):
        keys |= {"container": container, "secrets": {"LOGIN": "login"}}
    await user.apply(boxed := _with_files(user.job("boxed", instances=rng.randint(1, 2), **keys)))
    await user.apply(user.job("caller", needs=[{"job": "boxed", "restart": True}]))
    unpack = user.job("unpack", seconds=0.5, instances=3, container={"image": "tool"})
    await user.apply(_with_files(unpack))
    async for roll in user.turns(2):
        if rng.random() < 0.6:
            user.disturb_next(Call.ACCEPT)
        if roll < 0.4:
            await user.apply(boxed := _with_files(revised(boxed)))
        elif roll < 0.8:
            await user.ask("trigger", "unpack")
        else:
            await user.on_a_task("kill", "boxed")


async def reservations(user: User) -> None:
    """Work of the lowest priority fills both kinds of room, so the choosy jobs must evict it."""
    rng, hosts = user.rng, user.world.mesos.datacenter.hosts
    for host in hosts:
        host.reinstall(Resources.parse(HALF_RESERVED))

    def choosy(spec: Spec) -> Spec:
        kind = rng.choice(["reserved", "unreserved"])
        return spec | {"resources_from": kind, "resources": {"cpus": 0.5, "mem": 32}}

    keys: Spec = {"preemptible": True, "priority": -1, "resources": {"cpus": 1, "mem": 32}}
    await user.apply(user.job("filler", seconds=6, instances=4 * len(hosts), retries=20, **keys))
    await user.has_tasks("filler", 3 * len(hosts), timeout_s=3)
    edge = user.job("edge", instances=rng.randint(1, 2), ports=["main"], update=_limits(user))
    await user.apply(edge := choosy(edge))
    await user.apply(choosy(user.job("pair", seconds=1, instances=2, gang=True, retries=20)))
    async for roll in user.turns(2):
        if rng.random() < 0.3:
            user.disturb_next(rng.choice([Call.KILL, Call.ACCEPT]))
        if roll < 0.6:
            await user.apply(edge := choosy(revised(edge)))
        else:
            await user.on_a_task("kill", "edge")


def _limits(user: User) -> Spec:
    return dict(zip(("max_unavailable", "max_surge"), user.rng.choice(LIMITS), strict=True))


def _with_files(spec: Spec) -> Spec:
    text = f"revision = {spec['env']['CHAOS_REVISION']}"
    return spec | {"files": {"etc/app.conf": text, "key": {"secret": "login"}}}
