"""Delivery on the simulator's clock: what it costs, how it retries, and what it keeps apart."""

import asyncio
import json
from itertools import pairwise

import pytest

from chaos.history import ReplicaBroke
from chaos.sim.jobs.incidents.script import settled_leader
from chaos.sim.jobs.world import SECRETS_KEY, JobWorld
from hasched.api.routes.answers import V1
from hasched.proto.webhooks_pb2 import Webhook
from hasched.scheduler.model import requests
from hasched.scheduler.model.limits import Limits
from hasched.server.webhooks.sender import NotDelivered, Target
from hasched.spec.namespace import parse_namespace


class Cluster(JobWorld):
    """The receiver `dead` refuses, and `stuck` never answers."""

    def __init__(self):
        super().__init__(seed=1)
        self.limits, self.receivers, self.tries = Limits(), self, []

    async def send(self, target, message, timeout_s):
        self.tries.append((target.host, self.kernel.now, json.loads(message.body)))
        await asyncio.sleep(timeout_s if target.host == "stuck" else 0.001)
        if target.host in ("dead", "stuck"):
            raise NotDelivered("no")

    async def ask(self, command):
        machine, request = self.leading, requests.Request(command, f"key-{self.rng.random()}")
        task = machine.process.create_task(machine.leader.controller.submit(request, V1))
        await self.until("an answer", task.done)
        return task.result().status

    async def add(self, name, host=None, kinds=("host.drained",), **filters):
        webhook = Webhook(name=name, kinds=kinds, **filters)
        webhook.target.CopyFrom(Target(f"sim://{host or name}/").encrypt(name, SECRETS_KEY))
        return await self.ask(requests.AddWebhook(name, webhook))

    async def drain(self, *hosts):
        await asyncio.gather(*(self.ask(requests.SetDrained(host, True)) for host in hosts))

    def got(self, receiver):
        return [body["host"] for host, _, body in self.tries if host == receiver]

    def run(self, script):
        async def whole():
            await self.start()
            await settled_leader(self)
            await script

        self.play(whole())
        assert self.history.of(ReplicaBroke) == []


@pytest.fixture
def cluster():
    return Cluster()


def test_dead_receivers_hold_up_no_other_webhook_and_lose_nothing_through_a_failover(cluster):
    async def script():
        for name in ("dead", "stuck", "alive"):
            await cluster.add(name)
        await cluster.drain("x", "y")
        await asyncio.sleep(0.5)
        assert cluster.got("alive") == ["x", "y"]
        await asyncio.sleep(2)
        cluster.leading.kill()
        await cluster.until("a leader", lambda: cluster.committed)
        assert await cluster.add("dead", "mended") == 200
        await asyncio.sleep(1)
        assert cluster.got("mended") == cluster.got("alive") == ["x", "y"]

    cluster.run(script())


def test_retries_back_off_to_a_minute_and_cost_one_commit(cluster):
    async def script():
        await cluster.add("dead")
        await cluster.drain("x")
        for machine in cluster.machines:
            if machine is not cluster.leading:
                machine.kill()  # a standby's polling is most of the cost of a long wait
        before = cluster.commits
        await asyncio.sleep(185)
        pauses = [round(b[1] - a[1], 1) for a, b in pairwise(cluster.tries)]
        assert pauses == [0.5, 1, 2, 4, 8, 16, 32, 60, 60]
        assert cluster.commits == before + 1

    cluster.run(script())


def test_a_backlog_costs_a_commit_a_second_and_unwanted_events_cost_none(cluster):
    async def script():
        await cluster.add("alive")
        await cluster.drain(*map(str, range(300)))
        before = cluster.commits
        await asyncio.sleep(6)
        assert len(cluster.got("alive")) == 300
        assert cluster.tries[-1][1] - cluster.tries[0][1] > 2.9
        assert cluster.commits - before <= 5
        before = cluster.commits
        await cluster.ask(requests.SetDrained("0", False))
        await asyncio.sleep(3)
        assert cluster.commits == before + 1

    cluster.run(script())


def test_a_webhook_that_is_removed_and_added_in_one_step_starts_afresh(cluster):
    async def script():
        await cluster.add("hook", "dead")
        await cluster.drain("x")
        await asyncio.sleep(0.1)
        await asyncio.gather(
            cluster.ask(requests.RemoveWebhook("hook")), cluster.add("hook", "new")
        )
        await cluster.drain("y")
        await asyncio.sleep(3)
        assert (cluster.got("dead"), cluster.got("new")) == (["x"], ["y"])

    cluster.run(script())


def test_a_webhook_needs_its_namespace_and_keeps_it_from_deletion(cluster):
    async def script():
        assert await cluster.add("hook", namespace="shop") == 404
        await cluster.ask(requests.ApplyNamespace("shop", parse_namespace({"name": "shop"})))
        assert await cluster.add("hook", namespace="shop") == 201
        assert await cluster.ask(requests.DeleteNamespace("shop")) == 409
        await cluster.ask(requests.RemoveWebhook("hook"))
        assert await cluster.ask(requests.DeleteNamespace("shop")) == 200

    cluster.run(script())
