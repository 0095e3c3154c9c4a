"""Each write that came with a token is recorded under that token's name."""

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.views.jobs import version_status
from tests.scheduler.driver import Cluster, service
from tests.scheduler.test_events import latest


def attributed(cluster):
    return [(event.kind, event.by) for event in latest(cluster).events if event.by]


def test_only_what_a_request_itself_changed_bears_its_name(cluster):
    [task] = cluster.start(service())
    cluster.feed(
        requests.Request(requests.Scale("web", 2), "a", by="ci"),
        cluster.update(task, Report.FAILED),
        requests.Request(requests.SetDrained("host", True), "b", by="night shift"),
    )
    assert [(event.kind, event.by) for event in latest(cluster).events[-3:]] == [
        ("job.scaled", "ci"),
        ("task.failed", None),
        ("host.drained", "night shift"),
    ]


def test_a_version_names_its_author(cluster):
    cluster.send(requests.Apply("web", service()), by="ci")
    cluster.apply(service(command="other"))
    job = cluster.standby.jobs["web"]
    assert [version_status(cluster.standby, job, n).by for n in (1, 2)] == ["ci", None]


def test_a_write_that_changes_nothing_is_recorded_once_and_a_refused_one_only_logged(cluster):
    cluster.apply(service())
    for _ in range(2):
        cluster.send(requests.Apply("web", service()), "key", by="ci")
    cluster.send(requests.Promote("web"), by="ci")
    assert attributed(cluster) == [("request.made", "ci")]
    assert latest(cluster).events[-1].summary == "`apply web` was asked for (by ci)"
    assert cluster.notes.count("request") == 2


def test_a_flood_of_tasks_does_not_push_out_who_killed_one():
    cluster = Cluster(events=5)
    [task] = cluster.start(service())
    cluster.send(requests.KillTask(task), by="ci")
    cluster.start(service("other", instances=20))
    assert attributed(cluster) == [("task.stopping", "ci")]
