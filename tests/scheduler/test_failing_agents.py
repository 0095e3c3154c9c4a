"""Retries go elsewhere, and an agent on which everything fails is avoided."""

import pytest

from hasched.api.access.rights import ADMIN
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.views import agents as agent_views
from hasched.views.why.explanation import explain
from tests.scheduler.agents import Agents
from tests.scheduler.driver import Cluster, batch, service

ONE_CPU = {"resources": {"cpus": 1}}
FAILS = (0.25, Report.FAILED)


@pytest.fixture
def cluster():
    return Cluster(compare_each_step=False)


def broken_host(cluster, seconds=None, cpus=3):
    """The agent `bad` fails every task, and is always the first to be offered."""
    succeeds = seconds and (seconds, Report.FINISHED)
    sizes = dict.fromkeys(["bad", "a", "b"], cpus)
    return Agents(cluster, sizes, lambda task: FAILS if task.agent_id == "bad" else succeeds)


def avoided(cluster):
    statuses = (
        agent_views.agent_status(cluster.view, None, a, a, ADMIN.may_read)
        for a in ("bad", "a", "b")
    )
    return [status.id for status in statuses if status.avoided_until]


def launches_on(cluster, agent):
    return sum(cluster.task(task).agent_id == agent for task in cluster.launched)


@pytest.mark.parametrize("seconds", [0.25, 20])
def test_a_run_succeeds_though_one_host_fails_every_task(cluster, seconds):
    cluster.apply(batch(instances=9, retries=2, **ONE_CPU))
    broken_host(cluster, seconds).run(2 * seconds + 3)
    assert (cluster.run("work", 1).state, launches_on(cluster, "bad")) == ("succeeded", 3)


def test_a_new_leader_knows_where_a_rank_has_failed(cluster):
    cluster.apply(batch(retries=1))
    cluster.report(Report.FAILED, *cluster.offer("bad"))
    cluster.fail_over()
    cluster.wait(1)
    cluster.feed(cluster.make_offer("bad"), cluster.make_offer("a"))
    assert cluster.task(cluster.launched[-1]).agent_id == "a"


def test_a_services_ranks_leave_the_host_where_they_fail(cluster):
    cluster.apply(service(instances=6, **ONE_CPU))
    agents = broken_host(cluster)
    agents.run(3)
    assert (agents.tasks_on("web"), launches_on(cluster, "bad")) == ({"a": 3, "b": 3}, 2)


def test_a_gang_tries_again_without_the_host_that_broke_it(cluster):
    cluster.apply(batch(instances=3, gang=True, retries=1, **ONE_CPU))
    broken_host(cluster, 1).run(4)
    assert (cluster.run("work", 1).state, launches_on(cluster, "bad")) == ("succeeded", 1)


@pytest.mark.parametrize("keys", [{"instances": 1}, {"instances": 3, "gang": True}])
def test_a_retry_returns_at_once_if_it_can_go_nowhere_else(cluster, keys):
    rule = "hostname unique" if "gang" in keys else "hostname = bad.test"
    cluster.apply(batch(retries=1, constraints=[rule], **keys, **ONE_CPU))
    broken_host(cluster, 1).run(2)
    assert launches_on(cluster, "bad") == 2


def test_a_retry_does_not_wait_for_an_agent_that_has_stopped_making_offers(cluster):
    cluster.apply(batch(retries=1))
    cluster.feed(cluster.make_offer("bad"), cluster.make_offer("gone"))
    cluster.report(Report.FAILED, *cluster.launched)
    cluster.wait(1)
    assert cluster.offer("bad") == []
    assert "where it has not failed" in cluster.waits("work")["no_room"].detail
    cluster.wait(6)
    assert len(cluster.offer("bad")) == 1


def test_a_host_that_fails_everything_is_avoided_visibly_and_for_a_while(cluster):
    cluster.apply(batch(instances=1000, **ONE_CPU))
    agents = broken_host(cluster, 1)
    agents.run(3)
    lost = launches_on(cluster, "bad")
    cluster.fail_over()
    agents.run(3)
    assert (avoided(cluster), launches_on(cluster, "bad")) == (["bad"], lost)
    explanation = explain(cluster.view, cluster.state.jobs["work"])
    assert "Tasks keep failing on bad.test" in " ".join(explanation.notes)
    assert "tasks keep failing on bad.test" in explanation.waiting[0].detail
    cluster.wait(300)
    assert (len(cluster.offer("bad", cpus=1)), avoided(cluster)) == (1, [])


def test_a_broken_host_does_not_eat_the_ranks_while_the_others_run_long_ones(cluster):
    cluster.apply(batch(instances=1000, **ONE_CPU))
    agents = broken_host(cluster, 3600)
    agents.run(5)
    lost = launches_on(cluster, "bad")
    agents.run(5)
    assert (avoided(cluster), launches_on(cluster, "bad")) == (["bad"], lost)


def test_many_small_jobs_together_show_a_broken_host(cluster):
    agents = broken_host(cluster, 0.25, cpus=1)
    for number in range(18):
        cluster.apply(batch(f"job-{number}", **ONE_CPU))
    agents.run(3)
    assert avoided(cluster) == ["bad"]


def test_an_avoided_host_is_a_last_resort_and_a_success_there_clears_it(cluster):
    cluster.apply(batch(instances=9, retries=1, **ONE_CPU))
    broken_host(cluster, 1).run(4)
    assert avoided(cluster) == ["bad"]
    cluster.apply(batch("pinned", constraints=["hostname = bad.test"]))
    [task] = cluster.offer("bad")
    cluster.report(Report.FINISHED, task)
    assert avoided(cluster) == []


@pytest.mark.parametrize("rules", [[], ["hostname = a.test"]])
def test_a_bad_job_condemns_no_host(cluster, rules):
    lives = {"work": FAILS, "web": FAILS, "good": (0.5, Report.FINISHED)}
    agents = Agents(cluster, dict.fromkeys(["bad", "a", "b"], 4), lambda task: lives[task.job])
    cluster.apply(batch(instances=12, retries=2, constraints=rules, **ONE_CPU))
    cluster.apply(service(instances=3, constraints=rules, **ONE_CPU))
    cluster.apply(batch("good", instances=9, constraints=["hostname = b.test"], **ONE_CPU))
    agents.run(10)
    assert "avoiding agent" not in cluster.notes
    assert cluster.run("work", 1).state == "failed"


def test_a_service_whose_new_tasks_fail_everywhere_condemns_no_host(cluster):
    life = [None]
    agents = Agents(cluster, dict.fromkeys(["bad", "a", "b"], 4), lambda task: life[0])
    cluster.apply(service(instances=3, **ONE_CPU))
    agents.run(10)
    life[0] = FAILS
    cluster.do(requests.Scale("web", 9))
    agents.run(10)
    assert "avoiding agent" not in cluster.notes
