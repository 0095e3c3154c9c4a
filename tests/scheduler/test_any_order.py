"""Requests and reports in orders that nobody would think of, including some that Mesos never sends.

The driver's checks hold throughout, nothing raises, and afterwards every job reaches its goal.
"""

import random

import pytest

from hasched.ha.mesos.session_events import MasterConfirmed
from hasched.ha.tasks.lifecycle import is_live
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import Cluster, batch, service


def any_command(cluster, choose):
    name = choose(["web", "work"])
    keys = {
        "instances": choose([1, 2, 4]),
        "command": choose("ab"),
        "replace_after": choose([None, "never", "1s"]),
    }
    spec = service(**keys) if name == "web" else batch(retries=choose([0, 1]), **keys)
    task = choose(cluster.launched[-6:] or ["nothing"])
    return choose(
        [
            *[requests.Apply(name, spec, rerun=choose([False, True]))] * 4,
            requests.Scale("web", choose([0, 1, 5])),
            requests.Stop(name, choose([None, 1])),
            requests.Start(name),
            requests.Delete(name),
            requests.KillTask(task),
            requests.AbandonTask(task),
            requests.SetPaused(choose([False, False, True])),
        ]
    )


def any_event(cluster, choose):
    match choose(["request", "offer", "update", "update", "update", "confirmation"]):
        case "request":
            key = f"{cluster.steps}-{choose(range(1000))}"
            return requests.Request(any_command(cluster, choose), key)
        case "offer":
            return cluster.make_offer(choose("ab"), cpus=choose([0.1, 1]))
        case "update":
            task = choose(cluster.launched[-6:] or ["stray"])
            return cluster.update(task, choose([*Report, *[Report.RUNNING, Report.NOT_FOUND] * 3]))
    return MasterConfirmed(cluster.ticket)


def behave(cluster):
    """Mesos runs services, finishes batch tasks, and carries out each kill that it is sent."""
    # A task that showed life after its record had gone holds its rank until a user decides.
    if strays := dict.fromkeys(cluster.state.strays, ""):
        cluster.do(requests.KillStrays(strays))
    cluster.wait(31)
    killed = cluster.kills()
    cluster.report(Report.KILLED, *killed)
    cluster.offer()
    for attempt in filter(is_live, list(cluster.standby.attempts.values())):
        if not attempt.stop_reason:
            cluster.report(Report.FINISHED if attempt.run else Report.RUNNING, attempt.id)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_history_ends_with_every_job_at_its_goal(seed):
    choose = random.Random(seed).choice
    cluster = Cluster(
        reviews_per_step=choose([2, 1000]),
        vacant_ranks_per_run=2,
        versions_per_job=1,
        ended_runs_per_job=1,
        ended_attempts=3,
    )
    cluster.start(service(instances=2))
    for _ in range(100):
        cluster.step(*[any_event(cluster, choose) for _ in range(choose([1, 2, 5]))])
        match choose(range(12)):
            case 0:
                cluster.fail_over(choose(["master-1", "master-2"]))
            case 1 | 2 | 3:
                cluster.wait(choose([0.5, 3]))

    cluster.do(requests.SetPaused(False))
    for _ in range(12):
        behave(cluster)
    assert not {"job set aside", "request failed"} & set(cluster.notes)
    assert cluster.standby.index.unsettled == {}
    for job in map(cluster.job, cluster.standby.jobs):
        assert not job.deleting
        assert job.state in ("running", "stopped", "succeeded", "failed")
        assert job.counts.running == (job.counts.wanted if job.kind == "service" else 0)
        assert not cluster.standby.index.jobs[job.name].open_runs
