"""Asking the master about its agents: seldom, once at a time, and never waiting long."""

import asyncio

import pytest

from hasched.ha.mesos.http import ListedMasters
from hasched.ha.mesos.interface import NoStream
from hasched.local.mesos.model import Resources
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import operator_pb2 as operator
from hasched.server import agent_list as agent_list
from hasched.server.agent_list import AgentListCache
from tests.ha.mesos.scripted_master import HANG_UP, ScriptedMaster, redirect_to, response


def agent(name, **fields):
    info = mesos.AgentInfo(hostname=f"{name}.test", id={"value": name})
    total = Resources.parse("cpus:4;mem:1024;ports:[1-9]").to_proto()
    fields = {"active": True, "version": "1", "total_resources": total, **fields}
    return operator.Agent(agent_info=info, **fields)


def answer(*agents, recovered=()):
    listed = {
        "agents": [each.SerializeToString() for each in agents],
        "recovered_agents": [each.agent_info.SerializeToString() for each in recovered],
    }
    return operator.Response(type="GET_AGENTS", get_agents=listed).SerializeToString()


class Master:
    def __init__(self, *answers):
        self.answers, self.asked, self.may_answer = list(answers), 0, asyncio.Event()
        self.may_answer.set()

    async def ask(self, _):
        self.asked += 1
        await self.may_answer.wait()
        if isinstance(given := self.answers.pop(0), Exception):
            raise given
        return given


async def test_only_active_agents_count_as_room():
    busy = agent("busy", allocated_resources=Resources.parse("cpus:1").to_proto())
    busy.total_resources[0].reservations.add(role="spark")
    busy.total_resources.add(name="cpus", type="SCALAR", scalar={"value": 9}, revocable={})
    others = agent("cut", active=False), agent("off", deactivated=True), agent("go", drain_info={})
    taken = await agent_list.read_agent_list(answer(busy, *others, recovered=[agent("late")]))
    assert {name: each.state for name, each in taken.agents.items()} == {
        "busy": "active",
        "go": "maintenance",
        **dict.fromkeys(["cut", "off", "late"], "inactive"),
    }
    assert (taken.total["cpus"], taken.active_total) == (16, {"cpus": 4, "mem": 1024})
    assert (taken.allocated, taken.reserved_cpus) == ({"cpus": 1}, {"spark": 4000})


async def test_many_questions_make_one_call():
    master = Master(answer(agent("a")))
    taker = agent_list.AgentListCache(master.ask)
    readings = [*await asyncio.gather(*(taker.read() for _ in range(5))), await taker.read()]
    assert master.asked == 1
    assert [list(reading.agent_list.agents) for reading in readings] == [["a"]] * 6


async def test_a_slow_answer_serves_a_later_question(monkeypatch):
    master = Master(answer(agent("a")))
    master.may_answer.clear()
    taker = agent_list.AgentListCache(master.ask)
    with monkeypatch.context() as patch:
        patch.setattr(agent_list, "TIMEOUT_S", 0.01)
        assert await taker.read() == (None, "the master is slow to list its agents")
    master.may_answer.set()
    assert (list((await taker.read()).agent_list.agents), master.asked) == (["a"], 1)


@pytest.mark.parametrize("failure", [NoStream("it is down"), b"<html>", b""])
async def test_a_failure_leaves_the_last_figures_and_says_so(monkeypatch, failure):
    monkeypatch.setattr(agent_list, "FRESH_FOR_S", -1)
    taker = agent_list.AgentListCache(Master(answer(agent("a")), failure, answer()).ask)
    good, bad, again = [await taker.read() for _ in range(3)]
    assert (good.error, again.error, again.agent_list.agents) == (None, None, {})
    assert bad.error
    assert bad.agent_list is good.agent_list


class Operator(ScriptedMaster):
    """Gives one answer to any request."""

    def __init__(self, answer):
        super().__init__()
        self._answer = answer

    async def _take_request(self, reader, writer, position):
        await reader.readuntil(operator.Call(type="GET_AGENTS").SerializeToString())
        return self._answer


async def test_a_follower_points_the_way_and_a_refusal_is_named():
    async with (
        Operator(response(200, answer(agent("a")))) as leader,
        Operator(redirect_to(leader.url)) as follower,
        Operator(response(401)) as guarded,
        Operator(HANG_UP) as dying,
    ):
        assert list(
            (
                await AgentListCache(ListedMasters([follower.url]).operator_call).read()
            ).agent_list.agents
        ) == ["a"]
        assert (
            "answered 401"
            in (await AgentListCache(ListedMasters([guarded.url]).operator_call).read()).error
        )
        assert (
            "cannot reach"
            in (await AgentListCache(ListedMasters([dying.url]).operator_call).read()).error
        )
