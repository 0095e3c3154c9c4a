"""Rules count every task of a job, and a spread stays even however offers come."""

from collections import Counter

import pytest

from hasched.ha.tasks.status import Report
from tests.scheduler.agents import Agents
from tests.scheduler.driver import Cluster, batch, service
from tests.scheduler.test_volumes import db, operations

ONE_CPU = {"resources": {"cpus": 1}}


def zoned(cluster, agent, **resources):
    return cluster.make_offer(agent, attributes={"zone": agent[0]}, **resources)


def zones(cluster, job="web"):
    return Counter(cluster.task(task).agent_id[0] for task in cluster.running(job))


def start_in_zone_a(cluster, spec, history):
    cluster.apply(spec)
    cluster.feed(zoned(cluster, "a1", disk=1000))
    cluster.report(Report.RUNNING, *cluster.launched)
    if history == "first release":  # which kept no record of agents
        for agent_id in list(getattr(cluster.state, "agents", ())):
            cluster.state.agents.delete(agent_id)
        cluster.feed()
    if history != "same leader":
        cluster.fail_over()
    cluster.wait(30)


HISTORIES = pytest.mark.parametrize("history", ["same leader", "failover", "first release"])


@HISTORIES
def test_tasks_from_before_a_spread_count(cluster, history):
    start_in_zone_a(cluster, service(instances=2), history)
    cluster.apply(service(instances=4, placement="spread by zone"))
    # A full agent makes no offer, so then only a record can tell its zone.
    agents = ["a2", "b1", "a1"] if history == "first release" else ["a2", "b1"]
    cluster.feed(*[zoned(cluster, agent) for agent in agents])
    assert zones(cluster) == {"a": 2, "b": 2}


@HISTORIES
@pytest.mark.parametrize("rule", ["hostname unique", "zone unique", "zone max 2"])
def test_tasks_from_before_a_limit_count(cluster, history, rule):
    start_in_zone_a(cluster, service(instances=2), history)
    cluster.apply(service(instances=3, constraints=[rule], update={"max_unavailable": 0}))
    cluster.feed(zoned(cluster, "a1"))
    assert len(cluster.launched) == 2
    cluster.feed(zoned(cluster, "b1"))
    assert zones(cluster)["b"] >= 1


@HISTORIES
@pytest.mark.parametrize("rule", ["hostname unique", "zone unique"])
def test_volumes_from_before_a_limit_count(cluster, history, rule):
    start_in_zone_a(cluster, db(), history)
    operations(cluster)
    cluster.apply(db(instances=2, constraints=[rule]))
    cluster.feed(zoned(cluster, "a1", disk=900), zoned(cluster, "b1", disk=0))
    assert operations(cluster) == []
    cluster.feed(zoned(cluster, "b1", disk=900))
    assert [making.volume.agent_id for making in operations(cluster)] == ["b1"]


def test_a_limit_waits_a_moment_to_learn_where_old_tasks_are(cluster):
    start_in_zone_a(cluster, service(), "first release")
    cluster.apply(service(instances=2, constraints=["zone unique"], update={"max_unavailable": 0}))
    for agent in ("a2", "a1", "a2"):
        cluster.feed(zoned(cluster, agent))
        cluster.wait(1.5)
    assert len(cluster.launched) == 1


def test_a_surge_does_not_count_the_task_that_it_replaces():
    cluster = Cluster(compare_each_step=False)
    keys = {"instances": 2, "placement": "spread by zone", "update": {"max_unavailable": 0}}
    sizes = {"a1": 4, "b1": 4}
    agents = Agents(cluster, sizes, lambda task: None, {a: {"zone": a[0]} for a in sizes})
    for command in ("one", "two"):
        cluster.apply(service(command=command, **keys, **ONE_CPU))
        agents.run(30)
    assert (len(cluster.launched), zones(cluster)) == (4, {"a": 1, "b": 1})


def churn(sizes, seconds):
    """A cluster that batch tasks keep full. They take `seconds`, by the zone."""
    cluster = Cluster(compare_each_step=False, vacant_ranks_per_run=50)

    def lives(task):
        return (seconds[task.agent_id[0]], Report.FINISHED) if task.job == "work" else None

    agents = Agents(cluster, sizes, lives, {agent: {"zone": agent[0]} for agent in sizes})
    cluster.apply(batch(instances=10_000, **ONE_CPU))
    agents.run(0.5)
    return cluster, agents


@pytest.mark.parametrize("fails_over", [False, True])
def test_a_spread_by_zone_stays_even_under_batch_churn(fails_over):
    cluster, agents = churn(dict.fromkeys(["a1", "a2", "a3", "b1", "b2"], 6), {"a": 1, "b": 3})
    if fails_over:
        cluster.fail_over()
    cluster.apply(service(instances=14, placement="spread by zone", **ONE_CPU))
    agents.run(4, together=False)
    assert zones(cluster) == {"a": 7, "b": 7}


def test_the_default_spread_stays_even_under_batch_churn():
    cluster, agents = churn(dict.fromkeys("abc", 6), {"a": 1, "b": 2, "c": 3})
    cluster.apply(service(instances=6, **ONE_CPU))
    agents.run(4, together=False)
    assert zones(cluster) == {"a": 2, "b": 2, "c": 2}


def test_a_spread_waits_only_briefly_for_a_zone_that_stays_full():
    cluster, agents = churn({"a1": 6, "b1": 6}, {"a": 1, "b": 3600})
    cluster.apply(service(instances=6, placement="spread by zone", **ONE_CPU))
    agents.run(2, together=False)
    assert zones(cluster) == {"a": 3}
    agents.run(6, together=False)
    assert zones(cluster) == {"a": 6}


def test_a_spread_knows_of_zones_whose_offers_are_in_a_later_slice():
    cluster = Cluster(offers_per_step=3)
    cluster.apply(service(instances=10, placement="spread by zone"))
    cluster.feed(*[zoned(cluster, f"{zone}{number}") for zone in "ab" for number in range(3)])
    assert zones(cluster) == {"a": 5, "b": 5}


def test_records_of_agents_that_are_no_longer_used_are_dropped(cluster):
    for agent in ("a1", "b1", "c1"):
        cluster.apply(batch(agent))
        cluster.feed(zoned(cluster, agent))
        cluster.report(Report.FINISHED, cluster.launched[-1])
        cluster.wait(601)
    assert list(cluster.standby.agents) == ["c1"]


@pytest.mark.parametrize(("hosts", "ends_on"), [("abc", {"a": 1, "b": 1, "c": 1}), ("a", {"a": 3})])
def test_a_new_limit_moves_tasks_only_as_far_as_there_are_hosts(hosts, ends_on):
    cluster = Cluster(compare_each_step=False)
    cluster.start(service(instances=3, **ONE_CPU), "a")
    cluster.wait(30)
    cluster.apply(service(instances=3, constraints=["hostname unique"], **ONE_CPU))
    Agents(cluster, dict.fromkeys(hosts, 4), lambda task: None).run(60)
    assert zones(cluster) == ends_on
