"""The search takes short cuts through the indexes, and must find what a plain scan does."""

import itertools
import typing

import pytest

from hasched import views
from hasched.documents import TaskState
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.views.jobs import version_status
from hasched.views.task_search import TaskFilter, TaskSearch
from tests.scheduler.driver import Cluster, batch, service


def search(cluster, job, **wanted):
    found = TaskSearch(cluster.state, job, TaskFilter(**wanted))
    list(found.slices())
    return set(found.found)


@pytest.fixture
def cluster():
    """`work` has two runs, with a task in each state. All of `web` runs, on one of its hosts."""
    cluster = Cluster()
    cluster.start(service(instances=2), agent="Big")
    cluster.apply(batch(instances=5, resources={"cpus": 1}))
    first = cluster.offer("Big", cpus=3) + cluster.offer("small")
    cluster.do(requests.Trigger("work", None))
    second = cluster.offer("small", cpus=3) + cluster.offer("Big")
    tasks = first + second
    cluster.report(Report.RUNNING, *tasks[1:])
    ends = (Report.FINISHED, Report.FAILED, Report.KILLED, Report.LOST, Report.UNREACHABLE)
    for report, task in zip(ends, tasks[1:], strict=False):
        cluster.report(report, task)
    cluster.do(requests.KillTask(tasks[-1]))
    return cluster


@pytest.mark.parametrize("job", ["work", "web"])
def test_every_mix_of_filters_agrees_with_a_scan(cluster, job):
    everything = [cluster.task(task_id) for task_id in cluster.state.attempts]
    assert {task.state for task in everything} == set(typing.get_args(TaskState))
    for run, rank, live, state, host, text in itertools.product(
        (None, 1, 2),
        (None, 1, 4, -1),
        (False, True),
        (None, *typing.get_args(TaskState)),
        (None, "Big.test", "big.test"),
        ("", "bIG", ".test", everything[-1].id, "nowhere"),
    ):
        expected = {
            task.id
            for task in everything
            if task.job == job
            and run in (None, task.run)
            and rank in (None, task.rank)
            and not (live and task.ended_at)
            and state in (None, task.state)
            and host in (None, task.host)
            and (text.lower() in task.id or text.lower() in task.host.lower())
        }
        wanted = {"run": run, "rank": rank, "live": live, "state": state, "host": host}
        assert search(cluster, job, text=text, **wanted) == expected, (wanted, text)


def test_a_search_sees_the_moment_at_which_it_began(cluster):
    [task_id] = search(cluster, "work", state="launching")
    begun = TaskSearch(cluster.state, "work", TaskFilter(state="launching"))
    cluster.report(Report.FINISHED, task_id)
    list(begun.slices())
    assert list(begun.found) == [task_id]
    assert views.task_status(begun.attempt(task_id)).state == "launching"


def test_versions_count_their_own_tasks(cluster):
    cluster.wait(60)
    cluster.apply(service(instances=2, command="other", update={"max_unavailable": 0}))
    cluster.offer()
    cluster.apply(batch(command="other"))

    def versions(name):
        job = cluster.state.jobs[name]
        listed = (version_status(cluster.state, job, number) for number in (1, 2))
        return [(version.current, version.live_tasks) for version in listed]

    assert versions("web") == [(False, 2), (True, 1)]
    assert versions("work") == [(False, len(cluster.running("work"))), (True, 0)]


def test_a_run_names_the_run_that_set_its_chain_off():
    cluster = Cluster()
    cluster.report(Report.FINISHED, *cluster.start(batch("head")))
    cluster.apply(batch("tail", after=["head"]))
    cluster.do(requests.Trigger("head", None))
    cluster.report(Report.FINISHED, *cluster.offer())
    cluster.do(requests.Trigger("tail", None))
    assert [cluster.run("tail", number).origin for number in (1, 2)] == [2, None]
