"""A service's task leaves discovery `stop_delay` before it is signalled."""

from functools import partial

import pytest

from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.spec.job import parse_job
from tests.scheduler.driver import batch
from tests.scheduler.shared_cluster import SharedCluster, server, work

PORTS = [(31000, 31010)]
CHECK = {"command": "well", "failures": 2}


def web(**keys):
    return parse_job({"name": "web", "kind": "service", "command": "x", "ports": ["http"], **keys})


def start(cluster, spec, **said):
    cluster.apply(spec)
    tasks = cluster.offer(ports=PORTS)
    cluster.report(Report.RUNNING, *tasks, **said)
    cluster.wait(60)
    return tasks


def assert_killed_after(cluster, seconds, task):
    cluster.wait(seconds - 0.01)
    assert (cluster.task(task).ready, cluster.kills()) == (False, [])
    cluster.wait(0.02)
    assert cluster.kills() == [task]


STOPS = {
    "update": lambda task: requests.Apply("web", web(instances=2, command="y")),
    "restart": lambda task: requests.Restart("web"),
    "scale down": lambda task: requests.Scale("web", 1),
    "kill": requests.KillTask,
}


@pytest.mark.parametrize("how", STOPS)
def test_by_default_a_task_is_signalled_5_s_after_it_left_discovery(cluster, how):
    tasks = start(cluster, web(instances=2))
    cluster.do(STOPS[how](tasks[0]))
    [stopping] = [task for task in tasks if cluster.task(task).state == "stopping"]
    assert_killed_after(cluster, 5, stopping)


@pytest.mark.parametrize("request_", [requests.Stop("web", None), requests.Delete("web", False)])
def test_the_last_task_too_may_finish_its_requests(cluster, request_):
    [task] = start(cluster, web(stop_delay="42s"))
    cluster.do(request_)
    assert_killed_after(cluster, 42, task)


@pytest.mark.parametrize(("passed_s", "left_s"), [(10, 20), (29, 5)])
def test_a_new_leader_waits_out_the_rest_and_at_least_5_s(cluster, passed_s, left_s):
    [task] = start(cluster, web(stop_delay="30s"))
    cluster.do(requests.KillTask(task))
    cluster.wait(passed_s)
    cluster.fail_over()
    assert_killed_after(cluster, left_s, task)


def test_a_new_leader_whose_clock_is_behind_waits_no_longer_than_the_delay(cluster):
    [task] = start(cluster, web())
    cluster.do(requests.KillTask(task))
    cluster.now -= 3600
    cluster.fail_over()
    assert_killed_after(cluster, 5, task)


def test_the_time_that_the_commit_takes_does_not_count(cluster):
    [task] = start(cluster, web())
    cluster.do(requests.KillTask(task))
    cluster.now += 4
    assert_killed_after(cluster, 5, task)


def test_a_delay_that_is_shortened_applies_to_a_task_that_waits(cluster):
    [task] = start(cluster, web(stop_delay="1h"))
    cluster.do(requests.KillTask(task))
    cluster.wait(100)
    cluster.apply(web(stop_delay="1m"))
    cluster.wait(5)
    assert task in cluster.kills()


def test_a_master_that_denies_the_task_does_not_cut_the_delay_short(cluster):
    [task] = start(cluster, web())
    cluster.do(requests.KillTask(task))
    cluster.report(Report.NOT_FOUND, task)
    assert_killed_after(cluster, 5, task)
    assert cluster.take(ShutDownExecutor) == []
    cluster.report(Report.NOT_FOUND, task)
    assert cluster.take(ShutDownExecutor)


@pytest.mark.parametrize(
    "spec",
    [web(stop_delay=0), web(ports=None), web(health=CHECK), batch(ports=["http"])],
    ids=["no delay", "no port", "never ready", "batch"],
)
def test_a_task_that_no_load_balancer_uses_is_signalled_at_once(cluster, spec):
    [task] = start(cluster, spec)
    cluster.do(requests.KillTask(task))
    assert cluster.kills() == [task]


def test_an_unhealthy_task_is_signalled_at_once(cluster):
    [task] = start(cluster, web(health=CHECK), healthy=True)
    for _ in range(2):
        cluster.report(Report.RUNNING, task, healthy=False)
    assert cluster.kills() == [task]


@pytest.mark.parametrize(("unready_s", "waits"), [(1, True), (5, False)])
def test_a_task_that_has_only_just_left_discovery_still_waits(cluster, unready_s, waits):
    [task] = start(cluster, web(health=CHECK), healthy=True)
    cluster.report(Report.RUNNING, task, healthy=False)
    cluster.wait(unready_s)
    cluster.do(requests.KillTask(task))
    assert cluster.kills() == ([] if waits else [task])


def test_the_delay_does_not_count_against_a_rollouts_deadline(cluster):
    update = {"deadline": "10s", "rollback": True}
    [old] = start(cluster, web(stop_delay="1m", update=update))
    cluster.apply(web(stop_delay="1m", update=update, command="y"))
    assert_killed_after(cluster, 60, old)
    cluster.report(Report.KILLED, old)
    cluster.report(Report.RUNNING, *cluster.offer(ports=PORTS))
    cluster.wait(60)
    assert (cluster.job("web").version, cluster.job("web").rollout.state) == (2, "complete")


def test_a_job_that_can_be_evicted_has_a_short_delay(cluster):
    cluster.define("shop")
    spec = web(namespace="shop", preemptible=True, stop_delay="61s")
    status, problem = cluster.send(requests.Apply(spec.full_name, spec))
    assert status == 409
    assert "'stop_delay' is over 1m" in problem["detail"]


def test_a_claim_waits_for_its_victims_delay_and_evicts_once():
    cluster = SharedCluster(a=2)
    cluster.make_offer = partial(cluster.make_offer, ports=PORTS)
    cluster.define("shop", guarantee={"cpus": 2})
    cluster.define("lab")
    keys = {"ports": ["http"], "stop_delay": "1m", "preemptible": True}
    cluster.apply(server("spare", "lab", 2, **keys))
    cluster.play(1)
    cluster.apply(server("web", "shop", 1))
    cluster.play(59)
    [claim] = cluster.state.claims.values()
    assert (cluster.evicted, len(claim.slots), claim.failures) == ([], 1, 0)
    cluster.play(6)
    assert (cluster.cpus_of("shop"), cluster.evictions()) == (1, {"spare@lab": 1})


@pytest.mark.parametrize(("deadline_s", "evictions"), [(10, 0), (40, 1)])
def test_a_run_evicts_no_task_whose_delay_outlasts_its_start_deadline(deadline_s, evictions):
    cluster = SharedCluster(a=1)
    cluster.make_offer = partial(cluster.make_offer, ports=PORTS)
    cluster.define("shop", guarantee={"cpus": 1})
    cluster.define("lab")
    cluster.apply(server("spare", "lab", 1, ports=["http"], stop_delay=20, preemptible=True))
    cluster.play(1)
    schedule = {"cron": "* * * * *", "start_deadline": deadline_s}
    cluster.apply(work("report", "shop", 1, schedule=schedule))
    cluster.play(90)
    assert len(cluster.evicted) == cluster.cpus_of("shop") == evictions
