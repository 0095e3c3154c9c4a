"""An imported app's updates, as the scheduler carries them out."""

from hasched.ha.tasks.status import Report
from tests.imports.marathon.importing import app
from tests.scheduler.driver import Cluster

AGENTS = ("agent-1", "agent-2", "agent-3")


def launch(cluster):
    tasks = [task for agent in AGENTS for task in cluster.offer(agent)]
    cluster.report(Report.RUNNING, *tasks)
    return tasks


def updating(**fields):
    """A cluster that has just been given a second version, and the tasks of the first."""
    cluster = Cluster()
    cluster.apply(app(instances=3, ports=[], **fields).job)
    old = launch(cluster)
    cluster.wait(60)
    cluster.apply(app(instances=3, ports=[], cmd="./serve v2", **fields).job)
    return cluster, old


def test_an_app_that_needs_no_healthy_task_stops_the_old_ones_first():
    cluster, old = updating(upgradeStrategy={"minimumHealthCapacity": 0})
    assert launch(cluster) == []
    assert sorted(cluster.kills()) == sorted(old)


def test_an_app_that_is_unique_on_every_host_is_updated_with_no_task_fewer():
    cluster, old = updating(constraints=[["hostname", "UNIQUE"]])
    cluster.wait(30)
    assert cluster.kills() == []
    cluster.fail_over()
    new = launch(cluster)
    places = [{(cluster.task(t).rank, cluster.task(t).host) for t in each} for each in (old, new)]
    assert places[0] == places[1]
    cluster.wait(30)
    assert set(cluster.kills()) == set(old)


def test_why_blames_the_room_and_not_the_constraint_on_the_old_tasks_agent():
    cluster, _ = updating(constraints=[["hostname", "UNIQUE"]])
    for agent in AGENTS:
        assert cluster.offer(agent, cpus=0.5) == []
    assert "cpus" in cluster.waits("web")["no_room"].detail
