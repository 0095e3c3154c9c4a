"""A launch waits for the services that it needs, its secrets and its role."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import Revive, Suppress
from tests.scheduler.driver import Cluster, batch, service

PORTS = [(100, 199)]


def start_db(cluster, agent="a"):
    tasks = cluster.offer(agent, ports=PORTS)
    cluster.launches()
    cluster.report(Report.RUNNING, *tasks)
    return tasks


def test_a_dependent_waits_for_every_rank_and_gets_their_addresses(cluster):
    cluster.apply(batch(needs=["db"]))
    assert "does not exist" in cluster.waits("work")["needs"].detail
    cluster.apply(service("db", instances=2, ports=["sql"]))
    first, second = cluster.offer("a", ports=PORTS)
    cluster.report(Report.RUNNING, second)
    assert cluster.offer() == []
    assert "1 of 2" in cluster.waits("work")["needs"].detail
    cluster.fail_over()
    cluster.report(Report.RUNNING, first)
    cluster.offer()
    [launch] = cluster.launches()
    assert launch.services == {"HASCHED_SERVICE_DB__SQL": "a.test:100,a.test:101"}


@pytest.mark.parametrize("kind", [service, batch])
@pytest.mark.parametrize(("restart", "agent"), [(True, "b"), (True, "a"), (False, "b")])
def test_a_dependent_restarts_only_if_asked_and_for_a_real_move(cluster, kind, restart, agent):
    cluster.apply(service("db", ports={"sql": 100}))
    [db] = start_db(cluster)
    [task] = cluster.start(kind("user", needs=[{"job": "db", "restart": restart}]))
    cluster.report(Report.FAILED, db)
    cluster.wait(5)
    cluster.fail_over()
    assert cluster.kills() == []
    start_db(cluster, agent)
    if not restart or agent == "a":
        assert cluster.kills() == []
        return
    assert (cluster.kills(), cluster.task(task).stop_reason) == ([task], "dependency_moved")
    cluster.report(Report.KILLED, task)
    cluster.offer()
    assert cluster.launches()[0].services == {"HASCHED_SERVICE_DB__SQL": "b.test:100"}


def test_a_launch_waits_for_its_secret(cluster):
    cluster.apply(service(secrets={"PASSWORD": "db-main"}))
    assert (cluster.offer(), list(cluster.waits("web"))) == ([], ["secret"])
    cluster.feed(inputs.SecretsListed(frozenset({"db-main"})))
    assert len(cluster.offer()) == 1


def test_each_role_gets_offers_only_while_its_own_jobs_wait():
    cluster = Cluster(roles=("main", "public"))
    assert cluster.take(Suppress) == [Suppress(["main", "public"])]
    cluster.apply(service(role="public"))
    cluster.apply(service("lost", role="elsewhere"))
    assert cluster.take(Revive) == [Revive(["public"])]
    assert cluster.offer(role="main") == []
    assert len(cluster.offer(role="public")) == 1
    assert list(cluster.waits("lost")) == ["role"]


def test_an_update_stops_nothing_while_no_replacement_could_start(cluster):
    cluster.start(service("db"))
    cluster.start(service(needs=["db"]))
    cluster.do(requests.Stop("db"))
    cluster.kills()
    cluster.do(requests.Restart("web"))
    cluster.wait(1.5)
    assert (cluster.kills(), list(cluster.waits("web"))) == ([], ["needs"])
