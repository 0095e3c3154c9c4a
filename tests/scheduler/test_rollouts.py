"""Replacing a service's tasks within its limits: updates, canaries, rollbacks and restarts."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import service

CHECKED = {"health": {"command": "true"}}


def web(command="v1", instances=3, **update):
    return service(instances=instances, command=command, update=update, **CHECKED)


def ready(cluster, *tasks, seconds=10):
    cluster.report(Report.RUNNING, *tasks, healthy=True)
    cluster.wait(seconds)
    return list(tasks)


def deploy(cluster, spec):
    cluster.apply(spec)
    return ready(cluster, *cluster.offer())


def versions(cluster):
    return [cluster.task(task).version for task in cluster.running("web")]


def stopping(cluster):
    return [task for task in cluster.running("web") if cluster.task(task).state == "stopping"]


@pytest.mark.parametrize(("unavailable", "surge"), [(1, 0), (2, 0), (0, 1), (0, 2), (1, 1)])
def test_a_rollout_keeps_its_limits_with_a_new_leader_at_each_step(cluster, unavailable, surge):
    limits = {"max_unavailable": unavailable, "max_surge": surge}
    deploy(cluster, web(instances=5, **limits))
    cluster.apply(web("v2", instances=5, **limits))
    fewest_ready, most_live = 5, 5

    def look():
        nonlocal fewest_ready, most_live
        cluster.fail_over()
        fewest_ready = min(fewest_ready, cluster.job("web").counts.ready)
        most_live = max(most_live, len(cluster.running("web")))

    for _ in range(6):
        look()
        cluster.report(Report.KILLED, *stopping(cluster))
        look()
        tasks = cluster.offer()
        look()
        cluster.report(Report.RUNNING, *tasks)
        look()
        ready(cluster, *tasks)
    assert versions(cluster) == [2] * 5
    assert (fewest_ready, most_live) == (5 if surge else 5 - unavailable, 5 + surge)
    job = cluster.job("web")
    assert (job.state, job.rollout.state, job.rollout.stable_version) == ("running", "complete", 2)


def test_a_task_is_ready_only_while_it_passes_its_check(cluster):
    cluster.apply(web(instances=1))
    [task] = cluster.offer()
    cluster.report(Report.RUNNING, task)
    assert (cluster.job("web").state, list(cluster.waits("web"))) == ("pending", ["unready"])
    cluster.report(Report.RUNNING, task, healthy=True, from_master=True)
    assert (cluster.job("web").state, cluster.waits("web")) == ("running", {})
    cluster.report(Report.RUNNING, task, healthy=False)
    assert (cluster.job("web").state, cluster.task(task).healthy) == ("pending", False)


def test_a_version_that_crashes_just_after_passing_its_check_gets_no_further(cluster):
    old = deploy(cluster, web())
    cluster.apply(web("bad"))
    cluster.report(Report.KILLED, *stopping(cluster))
    for _ in range(3):
        tasks = cluster.offer()
        cluster.report(Report.RUNNING, *tasks, healthy=True)
        cluster.wait(0.5)
        cluster.report(Report.FAILED, *tasks)
        cluster.wait(10)
    assert (cluster.running("web"), stopping(cluster)) == (old[1:], [])


def test_a_surge_with_no_room_falls_back_on_max_unavailable(cluster):
    [old] = deploy(cluster, web(instances=1, max_surge=1))
    cluster.apply(web("v2", instances=1, max_surge=1))
    cluster.wait(9)
    assert cluster.kills() == []
    cluster.wait(2)
    assert cluster.kills() == [old]


def test_a_surge_that_keeps_failing_costs_no_old_task_and_is_undone_in_place(cluster):
    old = deploy(cluster, web(max_surge=1))
    cluster.apply(web("bad", max_surge=1))
    for _ in range(3):
        cluster.report(Report.FAILED, *cluster.offer())
        cluster.wait(30)
    cluster.do(requests.RollBack("web"))
    assert (cluster.offer(), cluster.kills(), cluster.running("web")) == ([], [], old)
    assert cluster.job("web").state == "running"


def test_canaries_wait_for_promotion_and_other_ranks_keep_the_stable_version(cluster):
    old = deploy(cluster, web(canary=1))
    cluster.apply(web("v2", canary=1))
    assert stopping(cluster) == [old[0]]
    cluster.report(Report.KILLED, old[0])
    ready(cluster, *cluster.offer())
    cluster.report(Report.FAILED, old[2])
    cluster.fail_over()
    cluster.wait(3600)
    ready(cluster, *cluster.offer())
    assert (versions(cluster), stopping(cluster)) == ([2, 1, 1], [])
    assert cluster.job("web").rollout.state == "awaiting_promotion"
    assert list(cluster.waits("web")) == ["promotion"]
    cluster.do(requests.Promote("web"))
    assert len(stopping(cluster)) == 1
    assert cluster.send(requests.Promote("web"))[0] == 409


def test_an_overdue_version_is_rolled_back_whoever_leads(cluster):
    old = deploy(cluster, web(deadline="2m", rollback=True))
    cluster.apply(web("bad", instances=4, deadline="2m", rollback=True))
    bad = cluster.offer()
    cluster.wait(60)
    cluster.fail_over()
    cluster.wait(59)
    assert cluster.job("web").version == 2
    cluster.wait(2)
    job = cluster.job("web")
    assert (job.version, job.spec["command"], job.instances) == (3, "v1", 3)
    assert (job.rollout.undoes, job.rollout.automatic) == (2, True)
    assert stopping(cluster) == bad
    cluster.report(Report.KILLED, *bad)
    assert (cluster.running("web"), cluster.job("web").rollout.state) == (old, "complete")


def test_progress_and_a_pause_put_the_deadline_off(cluster):
    deploy(cluster, web(deadline="1m"))
    cluster.apply(web("v2", deadline="1m"))
    cluster.wait(50)
    cluster.report(Report.KILLED, *stopping(cluster))
    ready(cluster, *cluster.offer())
    cluster.wait(50)
    cluster.do(requests.SetPaused(True))
    cluster.wait(600)
    cluster.do(requests.SetPaused(False))
    cluster.wait(20)
    assert cluster.job("web").rollout.state == "rolling"
    cluster.wait(20)
    assert (cluster.job("web").rollout.state, cluster.job("web").version) == ("overdue", 2)


def test_a_task_on_a_dead_agent_blocks_the_rollout_visibly_until_it_is_replaced(cluster):
    old = deploy(cluster, web())
    cluster.report(Report.UNREACHABLE, old[1])
    cluster.apply(web("v2"))
    assert stopping(cluster) == []
    assert list(cluster.waits("web")) == ["unreachable", "update_limits"]
    cluster.wait(301)
    ready(cluster, *cluster.offer("agent-2"))
    assert len(stopping(cluster)) == 1


def test_a_version_that_crashes_within_min_ready_is_rolled_back(cluster):
    limits = {"min_ready": "10s", "deadline": "1m", "rollback": True}
    deploy(cluster, web(**limits))
    cluster.wait(10)
    cluster.apply(web("bad", **limits))
    cluster.report(Report.KILLED, *stopping(cluster))
    while cluster.job("web").version == 2:
        assert stopping(cluster) == []
        tasks = ready(cluster, *cluster.offer(), seconds=6)
        cluster.report(Report.FAILED, *tasks)
    assert cluster.job("web").rollout.restores == 1


def test_a_plain_rollback_never_picks_a_version_that_failed_or_was_undone(cluster):
    deploy(cluster, web(instances=1))
    assert cluster.send(requests.RollBack("web"))[0] == 409
    cluster.apply(web("bad", instances=1))
    cluster.apply(web("mended", instances=1))
    cluster.report(Report.KILLED, *stopping(cluster))
    ready(cluster, *cluster.offer())
    assert cluster.do(requests.RollBack("web"))["spec"]["command"] == "v1"
    status, problem = cluster.send(requests.RollBack("web"))
    assert (status, "to version 1 already" in problem["detail"]) == (409, True)


def test_restart_replaces_each_task_once_and_keeps_the_version(cluster):
    old = deploy(cluster, web())
    cluster.do(requests.Restart("web"))
    for _ in old:
        assert cluster.job("web").state == "updating"
        cluster.fail_over()
        cluster.report(Report.KILLED, *stopping(cluster))
        ready(cluster, *cluster.offer())
    assert {cluster.task(task).stop_reason for task in old} == {"restarted"}
    assert (versions(cluster), stopping(cluster)) == ([1, 1, 1], [])


def test_rollback_goes_to_the_stable_version_however_many_bad_ones_followed(cluster):
    deploy(cluster, web())
    for number in range(15):
        cluster.apply(web(f"bad-{number}"))
    assert cluster.do(requests.RollBack("web"))["spec"]["command"] == "v1"
    status, problem = cluster.send(requests.RollBack("web", to=3))
    assert (status, "kept: 1," in problem["detail"]) == (404, True)


def test_a_service_with_no_instances_has_nothing_to_roll_until_it_is_scaled(cluster):
    cluster.apply(web(instances=0))
    assert cluster.job("web").rollout.state == "complete"
    cluster.do(requests.Scale("web", 1))
    assert cluster.job("web").rollout.state == "rolling"
