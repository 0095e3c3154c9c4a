"""Idempotency keys, refused requests, pausing, and recovery from a removed framework."""

import pytest

from hasched import views
from hasched.api.routes.answers import V1Wording
from hasched.ha.mesos.session_events import FrameworkRemoved, Unsubscribed
from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.status import Report
from hasched.scheduler.commands.dispatch import Submission
from hasched.scheduler.model import requests
from hasched.scheduler.model.effects import Suppress
from hasched.scheduler.model.requests import Answer, Request
from tests.scheduler.driver import Cluster, batch, contents, service


def without_receipts(state):
    rows = contents(state)["rows"]
    return {key: row for key, row in rows.items() if key[0] != state.receipts.number}


def test_a_repeated_request_gets_its_first_answer_from_any_leader(cluster):
    cluster.apply(batch())
    first = cluster.send(requests.Trigger("work"), key="k")
    cluster.report(Report.FINISHED, *cluster.offer())
    for _ in range(2):
        cluster.fail_over()
        commits = cluster.commits
        assert cluster.send(requests.Trigger("work"), key="k") == first
        assert cluster.commits == commits
    assert (first[0], cluster.job("work").run) == (201, 2)


def test_two_copies_of_a_request_in_one_step_take_effect_once(cluster):
    cluster.apply(batch())
    cluster.feed(*[requests.Request(requests.Trigger("work"), "k") for _ in range(2)])
    assert cluster.job("work").run == 2


def test_a_key_cannot_be_used_for_another_request(cluster):
    cluster.apply(service())
    cluster.send(requests.Scale("web", 2), key="k")
    assert cluster.send(requests.Scale("web", 9), key="k")[0] == 422
    assert cluster.job("web").counts.wanted == 2


@pytest.mark.parametrize(
    ("command", "status", "detail"),
    [
        (requests.Scale("nothing", 1), 404, "no job named 'nothing'"),
        (requests.Stop("work", run=9), 404, "no run 9"),
        (requests.KillTask("nothing"), 404, "no task"),
        (requests.Scale("work", 2), 409, "only a service"),
        (requests.Trigger("web"), 409, "only a batch job"),
        (requests.Apply("web", batch("web")), 409, "cannot change its kind"),
        (requests.Apply("third", service("third")), 409, "at most 2 jobs"),
        (requests.Apply("work", batch(command="b"), rerun=True), 409, "unfinished runs"),
        (requests.Apply("web", service(command="b"), if_version=7), 412, "is at version 1"),
        (requests.ResetFramework("new"), 409, "has not removed"),
        (requests.HandOver("a", (), None), 409, "no standby"),
        (requests.HandOver("a", ("b",), "c"), 404, "no standby named 'c'"),
    ],
)
def test_a_refused_request_names_the_cause_and_changes_nothing(command, status, detail):
    cluster = Cluster(jobs=2, open_runs_per_job=1)
    cluster.apply(service())
    cluster.apply(batch())
    before = without_receipts(cluster.standby)
    answered, problem = cluster.send(command)
    assert (answered, detail in problem["detail"]) == (status, True)
    assert without_receipts(cluster.standby) == before


def test_a_request_that_hits_a_bug_changes_nothing(cluster, monkeypatch):
    cluster.expects_faults = True
    monkeypatch.setattr(views, "job_status", lambda *_: 1 / 0)
    assert cluster.send(requests.Apply("work", batch()))[0] == 500
    assert (without_receipts(cluster.standby), cluster.offer()) == ({}, [])


def test_a_pause_outlasts_its_leader_and_holds_back_what_is_automatic(cluster):
    [lost] = cluster.start(service("lost", replace_after="10s"))
    [outdated] = cluster.start(service())
    cluster.do(requests.SetPaused(True))
    cluster.report(Report.UNREACHABLE, lost)
    cluster.apply(service(command="newer"))
    cluster.apply(batch())
    cluster.fail_over()
    cluster.report(Report.UNREACHABLE, lost, from_master=True)
    cluster.wait(60)
    assert (cluster.offer(), cluster.kills(), cluster.take(Suppress)) == (
        [],
        [],
        [Suppress(["hasched"])],
    )

    cluster.do(requests.SetPaused(False))
    assert set(cluster.kills()) == {outdated}
    assert {cluster.task(task).job for task in cluster.offer()} == {"lost", "work"}


def test_a_pause_lets_only_the_kills_that_users_asked_for_through(cluster):
    risen, unwanted = cluster.start(service(instances=2))
    cluster.do(requests.SetPaused(True))
    cluster.report(Report.LOST, risen)
    cluster.report(Report.RUNNING, risen)
    cluster.do(requests.KillTask(unwanted))
    cluster.wait(60)
    assert set(cluster.kills()) == {unwanted}
    cluster.do(requests.SetPaused(False))
    assert risen in cluster.kills()


def test_a_pause_also_holds_back_the_shutdown_of_an_executor(cluster):
    [risen] = cluster.start(service())
    cluster.do(requests.SetPaused(True))
    cluster.report(Report.LOST, risen)
    cluster.report(Report.RUNNING, risen)
    for _ in range(2):
        cluster.wait(5)
        cluster.report(Report.NOT_FOUND, risen)
    assert cluster.take(ShutDownExecutor) == []
    cluster.do(requests.SetPaused(False))
    cluster.report(Report.NOT_FOUND, *cluster.kills())
    assert cluster.take(ShutDownExecutor) == [ShutDownExecutor(risen, "agent-1")]


def test_a_removed_framework_halts_and_nothing_reruns_until_reset_and_resume(cluster):
    [web] = cluster.start(service())
    [work] = cluster.start(batch())
    cluster.feed(FrameworkRemoved(), Unsubscribed())
    assert cluster.standby.cluster.halted
    assert "`hasched framework reset`" in cluster.notes[-1]

    mode = cluster.do(requests.ResetFramework("framework-2"))
    assert mode == {"paused": True, "framework_id": "framework-2", "tearing_down": False}
    cluster.fail_over()
    cluster.wait(60)
    assert (cluster.view.framework_id, cluster.offer()) == ("framework-2", [])
    assert {cluster.task(task).reason for task in (web, work)} == {"framework_removed"}

    cluster.do(requests.SetPaused(False))
    assert [cluster.task(task).job for task in cluster.offer()] == ["web"]
    assert cluster.job("work").state == "failed"


def test_another_api_words_the_same_result_in_its_own_way(cluster):
    class Terse(V1Wording):
        def answer(self, view, command, result):
            return Answer(7, b'{"%s": %d}' % (result.change.encode(), result.job.version))

    request = Request(requests.Apply("web", service()), "k")
    [(_, answer)] = cluster.scheduler.step(cluster.now, [Submission(request, Terse())]).answers
    stored = cluster.state.receipts["k"]
    assert answer == (stored.status, stored.body) == (7, b'{"created": 1}')
