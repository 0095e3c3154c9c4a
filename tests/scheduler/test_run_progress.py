"""What waits and alerts read: a run's followers, and the instants that it holds up."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.views.followers import followers
from hasched.views.jobs import blocked_instants
from tests.scheduler.driver import batch
from tests.scheduler.test_reruns import TIME, start_diamond, states, work


@pytest.fixture
def diamond(cluster):
    return start_diamond(cluster)


def follower_states(cluster, name, number):
    run = cluster.standby.index.jobs[name].runs[number]
    return {each.job: each.state for each in followers(cluster.standby, run)}


def test_a_join_waits_for_a_branch_that_is_being_run_again_too(diamond):
    work(diamond, failing=["right"])
    for name in ("left", "right"):
        diamond.do(requests.Trigger(name, TIME))
    tasks = {diamond.task(task).job: task for task in diamond.offer()}
    diamond.report(Report.FINISHED, tasks["right"])
    assert states(diamond, "join") == ["skipped"]
    assert follower_states(diamond, "right", 2) == {"join": "waiting", "last": "waiting"}
    diamond.report(Report.FINISHED, tasks["left"])
    work(diamond)
    assert states(diamond, "join") == ["skipped", "succeeded"]


def test_a_run_tells_what_became_of_it_down_the_chain(diamond):
    assert set(follower_states(diamond, "head", 1).values()) == {"waiting"}
    work(diamond, failing=["right"])
    failed = {"left": "succeeded", "right": "failed", "join": "skipped", "last": "skipped"}
    assert follower_states(diamond, "head", 1) == failed
    diamond.do(requests.Trigger("right"))
    assert follower_states(diamond, "right", 2) == {"join": "waiting", "last": "waiting"}
    work(diamond)
    assert follower_states(diamond, "head", 1) == dict.fromkeys(failed, "succeeded")
    diamond.do(requests.Trigger("left"))
    assert follower_states(diamond, "left", 2) == {"join": "not_started", "last": "not_started"}


@pytest.mark.parametrize(
    ("overlap", "blocked"), [("skip", 3), ("queue", 3), ("allow", 3), ("replace", 2)]
)
def test_instants_behind_a_stuck_run_are_counted(cluster, overlap, blocked):
    schedule = {"cron": "* * * * *", "overlap": overlap}
    cluster.apply(batch(schedule=schedule, resources={"cpus": 400}))
    cluster.wait(61)
    assert blocked_instants(cluster.standby.index.jobs["work"]) == 0
    cluster.wait(180)
    assert blocked_instants(cluster.standby.index.jobs["work"]) == blocked
    cluster.apply(batch(schedule=schedule))
    work(cluster)
    assert blocked_instants(cluster.standby.index.jobs["work"]) == 0
