"""Finished one-off jobs make room for new ones, and do not run again for that."""

import pytest

from hasched.errors import NotFound
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.lookup import find_job
from tests.scheduler.driver import Cluster, batch, service


def finish(cluster, *names, **keys):
    for name in names:
        cluster.report(Report.FINISHED, *cluster.start(batch(name, **keys)))
        cluster.wait(1)


@pytest.fixture
def full():
    """The job `a` has expired."""
    cluster = Cluster(jobs=3)
    finish(cluster, *"abc")
    cluster.fail_over()
    cluster.apply(service(instances=0))
    return cluster


def test_a_new_service_takes_the_place_of_the_job_that_finished_first(full):
    assert set(full.standby.jobs) == {"b", "c", "web"}
    with pytest.raises(NotFound, match="'a' has expired; its last run succeeded"):
        find_job(full.standby, "a")


def test_applying_an_expired_job_brings_it_back_without_running_it(full):
    full.fail_over()
    job = full.apply(batch("a"))
    assert (job["change"], job["state"], full.offer()) == ("unchanged", "succeeded", [])
    assert full.do(requests.Trigger("a"))["number"] == 2


@pytest.mark.parametrize("how", ["rerun", "edit", "delete"])
def test_an_expired_job_runs_again_when_that_is_asked_for(full, how):
    if how == "delete":
        full.do(requests.Delete("a"))
    full.apply(batch("a", command="other" if how == "edit" else "compute"), rerun=how == "rerun")
    assert [full.task(task).run for task in full.offer()] == [1]
    assert "a" not in full.standby.expired_jobs


def test_only_finished_one_off_jobs_expire():
    cluster = Cluster(jobs=6)
    cluster.apply(batch("tail", after=["head"]))
    finish(cluster, "head")
    cluster.report(Report.FINISHED, *cluster.offer())
    finish(cluster, "reused")
    cluster.apply(batch("nightly", schedule="@yearly"))
    for name in ("reused", "nightly"):
        cluster.do(requests.Trigger(name))
        cluster.report(Report.FINISHED, *cluster.offer())
    [risen] = cluster.start(batch("lingering"))
    cluster.report(Report.LOST, risen)
    cluster.report(Report.RUNNING, risen)
    cluster.start(batch("running"))
    cluster.now += 30 * 24 * 3600
    status, problem = cluster.send(requests.Apply("web", service()))
    assert (status, len(cluster.standby.jobs)) == (409, 6)
    assert "at most 6 jobs" in problem["detail"]


def test_below_the_limit_jobs_expire_after_a_day_and_only_down_to_three_quarters():
    cluster = Cluster(jobs=8)
    finish(cluster, *"abcdefgh")
    cluster.wait(23 * 3600)
    assert len(cluster.standby.jobs) == 8
    cluster.wait(2 * 3600)
    assert list(cluster.standby.jobs) == list("cdefgh")


def test_a_long_history_expires_in_slices_and_the_records_of_expiry_are_bounded():
    cluster = Cluster(jobs=1, evictions_per_step=2, expired_jobs=2)
    finish(cluster, *"abcd", instances=5)
    assert (list(cluster.standby.jobs), list(cluster.standby.expired_jobs)) == (["d"], ["b", "c"])
    assert len(cluster.standby.attempts) == 5


def shared_by_two(jobs):
    cluster = Cluster(jobs=jobs)
    for namespace in ("shop", "blog"):
        cluster.define(namespace)
    return cluster


def fill(cluster, namespace):
    """Applies services with a team's token until one is refused. Returns how many were taken."""
    for number in range(100):
        spec = service(f"s{number}", namespace=namespace, instances=0)
        status, answer = cluster.send(requests.Apply(spec.full_name, spec, confined=True))
        if status != 201:
            assert (status, f"{namespace!r} has its share" in answer["detail"]) == (409, True)
            return number
    raise AssertionError("none was refused")


def test_a_team_takes_at_most_half_of_the_jobs_that_the_others_leave():
    cluster = shared_by_two(jobs=16)
    assert fill(cluster, "shop") == 8
    cluster.fail_over()
    assert fill(cluster, "blog") == 4
    changed = cluster.apply(service("s0", namespace="shop", instances=1), confined=True)
    by_admin = cluster.apply(service("more", namespace="shop", instances=0))
    assert (changed["change"], by_admin["change"]) == ("updated", "created")


def test_a_team_at_its_share_loses_its_own_finished_jobs_oldest_first():
    cluster = shared_by_two(jobs=8)
    finish(cluster, "kept", namespace="blog")
    finish(cluster, *"abcd", namespace="shop")
    cluster.apply(service(namespace="shop", instances=0), confined=True)
    assert list(cluster.standby.expired_jobs) == ["a@shop"]
    assert fill(cluster, "shop") == 3
    assert list(cluster.standby.expired_jobs) == [f"{name}@shop" for name in "abcd"]


def test_a_table_full_of_others_finished_jobs_keeps_no_team_out():
    cluster = shared_by_two(jobs=6)
    finish(cluster, *"abcdef")
    assert fill(cluster, "shop") == 3
