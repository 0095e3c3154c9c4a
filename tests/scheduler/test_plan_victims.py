"""A dry run names the tasks that applying then evicts, and counts those that wait for quota."""

from functools import partial

import pytest

from hasched.proto import mesos_pb2 as mesos
from hasched.proto import operator_pb2 as operator
from hasched.scheduler.model import requests
from hasched.scheduler.preemption import claim_lifecycle, claimants, forecast
from hasched.server.agent_list import read_agent_list
from hasched.views.agent_list import Agent, AgentList
from tests.scheduler import test_plan
from tests.scheduler.shared_cluster import SharedCluster, borrower, server, work
from tests.scheduler.test_preemption import IN_TIME_S, lent


def agent_list_of(cluster):
    """As the master would list the agents."""
    listed = AgentList()
    for agent, cpus in cluster.cpus.items():
        tasks = cluster.state.attempts_on(agent)
        free = cpus - sum(cluster.state.spec(t.job, t.version).resources["cpus"] for t in tasks)
        total = {"cpus": cpus, "mem": cpus * 1024}
        room = {"": {"cpus": free, "mem": free * 1024}}
        listed.add(agent, Agent(f"{agent}.test", "active", {}, total, {}, free=room), {})
    return listed


def planned(cluster, spec, may_read=lambda namespace: True):
    plan = partial(test_plan.planned, cluster, spec, may_read=may_read)
    return plan(agent_list=agent_list_of(cluster))


def check(cluster, spec, victims, seconds=IN_TIME_S):
    outline = planned(cluster, spec)
    cluster.apply(spec)
    cluster.play(seconds)
    assert sorted(victim.task for victim in outline.victims) == sorted(cluster.evicted)
    assert len(cluster.evicted) == victims
    return outline


@pytest.mark.parametrize(
    ("spec", "victims"),
    [
        (server("web", "shop", 2), 0),
        (server("web", "shop", 3), 1),
        (server("web", "shop", 1, cpus=4), 3),
        (server("web", "shop", 1, cpus=5), 0),
        (server("web", "shop", 1, cpus=3, constraints=["hostname = b.test"]), 2),
        (work("ring", "shop", 2, cpus=3, gang=True), 4),
        (work("ring", "shop", 3, cpus=2.5, gang=True), 0),
        (work("few", "shop", 100, parallelism=4), 2),
        (borrower("more", "shop", 20), 6),
        (server("web", "default", 4), 0),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_the_victims_are_those_that_applying_evicts(spec, victims):
    cluster = lent(borrower("spare", "lab", 6), guarantee=8, a=4, b=4)
    cluster.play(3)  # until offers have stopped
    check(cluster, spec, victims)


@pytest.mark.parametrize(("cpus", "notes"), [(402, []), (400, ["It may preempt"])])
def test_a_gang_that_is_too_large_to_plan_is_said_to_be_so_unless_it_fits(cpus, notes):
    cluster = lent(borrower("spare", "lab", 2), guarantee=400, a=cpus)
    outline = planned(cluster, work("ring", "shop", 400, gang=True))
    assert [note.partition(":")[0] for note in outline.notes] == notes


def test_a_victims_gang_is_named_whole():
    cluster = lent(borrower("ring", "lab", 4, gang=True), a=2, b=2)
    outline = check(cluster, server("web", "shop", 1), 4)
    assert outline.notes == [
        "As things stand, it would preempt 4 tasks of ring@lab (ranks 0-3 on a.test, b.test)."
    ]


def test_more_tasks_than_one_plan_holds(monkeypatch):
    for module in (claim_lifecycle, claimants, forecast):
        monkeypatch.setattr(module, "TASKS_PER_PLAN", 10)
    tasks = 25
    cluster = lent(borrower("spare", "lab", 30), guarantee=tasks, a=10, b=10, c=10)
    with monkeypatch.context() as patch:
        patch.setattr(forecast, "MAX_PLANS", 1)
        assert "It may preempt more" in planned(cluster, work("many", "shop", tasks)).notes[-1]
    check(cluster, work("many", "shop", tasks), tasks, seconds=1.5)


@pytest.mark.parametrize(
    ("keys", "victims"),
    [
        ({"cpus": 2}, 2),
        ({"command": "new"}, 0),
    ],
    ids=["grows", "stays"],
)
def test_an_update(keys, victims):
    keys = keys | {"update": {"min_ready": 1}}
    cluster = lent(server("web", "shop", 2), borrower("spare", "lab", 6), a=4, b=4)
    cluster.play(2)
    check(cluster, server("web", "shop", 2, **keys), victims, seconds=10)
    assert cluster.job("web@shop").rollout.updated == 2


def test_a_surge_evicts_the_named_task_and_then_only_ones_that_start_meanwhile():
    cluster = lent(server("web", "shop", 2), borrower("spare", "lab", 6), a=4, b=4)
    cluster.play(2)
    spec = server("web", "shop", 2, command="new", update={"max_surge": 1, "min_ready": 1})
    [victim], before = planned(cluster, spec).victims, set(cluster.launched)
    cluster.apply(spec)
    cluster.play(10)
    assert before.intersection(cluster.evicted) == {victim.task}


def test_own_tasks_that_make_way_under_the_limit_leave_nothing_waiting():
    cluster = SharedCluster(a=20)
    cluster.define("shop", limit={"cpus": 4})
    cluster.apply(borrower("spare", "shop", 4, priority=-1))
    cluster.play(0.5)
    assert check(cluster, server("web", "shop", 2), 2).over_quota == 0


def test_victims_that_the_caller_may_not_read_are_only_counted():
    cluster = lent(borrower("spare", "lab", 4), a=4)
    outline = planned(cluster, server("web", "shop", 2), lambda namespace: False)
    assert len(outline.victims) == 2
    assert outline.notes == ["As things stand, it would preempt 2 tasks of other namespaces."]
    assert "spare" not in repr(outline)


def test_without_the_masters_agents_it_says_that_it_cannot_tell():
    cluster = lent(borrower("spare", "lab", 4), a=4)
    assert "Whether it would preempt is unknown" in cluster.plan(server("web", "shop", 2)).notes[0]


@pytest.mark.parametrize(
    ("spec", "waiting"),
    [
        (server("web", "shop", 2), 0),
        (server("web", "shop", 5), 3),
        (work("ring", "shop", 3, gang=True), 3),
        (server("db", "shop", 2, command="new"), 0),
    ],
)
def test_tasks_that_would_wait_for_quota_are_counted(spec, waiting):
    cluster = lent(server("db", "shop", 2), a=20)
    outline = check(cluster, spec, 0, seconds=0.5)
    assert outline.over_quota == waiting
    assert ("quota" in cluster.waits(spec.full_name)) == bool(waiting)
    said = f"{waiting} tasks would wait for quota: by then, namespace 'shop' uses"
    assert any(said in note for note in outline.notes) == bool(waiting)


@pytest.mark.parametrize("cpus", [5, 7], ids=["without_room", "with_room"])
def test_a_rank_that_is_surging_waits_for_quota_once(cpus):
    update = {"max_surge": 2, "max_unavailable": 0, "min_ready": 2}
    cluster = lent(server("web", "shop", 5, update=update), guarantee=5, a=cpus)
    cluster.play(3)
    cluster.do(requests.Restart("web@shop"))
    cluster.play(0.5)
    assert len(cluster.state.index.jobs["web@shop"].surging) == 2
    assert planned(cluster, server("web", "shop", 5, cpus=1.5, update=update)).over_quota == 5


def test_a_job_that_cannot_launch_is_not_said_to_preempt_as_things_stand():
    cluster = lent(borrower("spare", "lab", 4), a=4)
    blocked, preempts = planned(cluster, server("web", "shop", 1, secrets={"KEY": "key"})).notes
    assert blocked.startswith("As things stand, no task could be launched")
    assert preempts.startswith("Once its tasks can be launched, it would preempt 1 task")


async def test_the_masters_list_gives_each_roles_free_room():
    def resources(cpus, role="", ports=(), label=""):
        made = [
            mesos.Resource(name="cpus", type=mesos.Value.SCALAR, scalar={"value": cpus}),
            mesos.Resource(name="ports", type=mesos.Value.RANGES),
        ]
        made[1].ranges.range.extend(mesos.Value.Range(begin=a, end=b) for a, b in ports)
        for each in made if role else ():
            reservation = each.reservations.add(role=role)
            if label:
                reservation.type = reservation.DYNAMIC
                reservation.labels.labels.add(key="hasched.volume", value=label)
        return made

    agent = operator.Agent(
        agent_info={"hostname": "a", "id": {"value": "a"}}, active=True, version="1"
    )
    agent.total_resources.extend(resources(4, ports=[(1, 9)]) + resources(2, "shop"))
    agent.total_resources.extend(resources(8, "shop", label="db.0"))
    agent.allocated_resources.extend(resources(1, ports=[(5, 6), (1, 1)]) + resources(2, "shop"))
    answer = operator.Response(type=operator.Response.GET_AGENTS)
    answer.get_agents.agents.append(agent.SerializeToString())
    read = (await read_agent_list(answer.SerializeToString())).agents["a"]
    assert read.free == {"": {"cpus": 3}, "shop": {"cpus": 0}}
    assert read.free_ports[""] == [(2, 4), (7, 9)]
