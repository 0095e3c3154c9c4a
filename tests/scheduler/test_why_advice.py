"""What `why` and the list of jobs say is true, and each command that they print does its work."""

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.views.why import failures
from hasched.views.why.hints import hint
from tests.scheduler.driver import batch, service
from tests.scheduler.site import Site
from tests.scheduler.test_why import commands_in, text_of, why


def test_the_advice_after_a_failed_run_retries_it(cluster):
    cluster.apply(batch("head", schedule="0 * * * *"))
    cluster.apply(batch("job", after=["head"]))
    cluster.wait(3600)
    cluster.report(Report.FINISHED, *cluster.offer())
    cluster.report(Report.FAILED, *cluster.offer(), exit_code=1)
    printed = {tuple(words) for words in commands_in(text_of(why(cluster)))}
    assert {words for words in printed if words[0] in ("trigger", "retry")} == {
        ("retry", "job", "--run", "1")
    }
    assert not any("--rerun" in words for words in printed)


def test_a_service_that_keeps_exiting_0_is_not_said_to_await_room(cluster):
    cluster.report(Report.FINISHED, *cluster.start(service("job")), exit_code=0)
    assert hint(cluster.view, cluster.job("job")) == "failed: exit code 0"


def test_a_task_that_printed_nothing_is_not_said_to_complain(cluster):
    cluster.report(Report.FAILED, *cluster.start(service("job")), exit_code=3)
    [failure] = why(cluster).failures
    assert "output" in failure.next_step
    assert (
        "output"
        not in failures.next_steps(cluster.view, cluster.state.attempts[failure.task.id])[None]
    )


def test_a_running_job_whose_needed_service_is_gone_is_not_fine(cluster):
    db = cluster.start(service("db"))
    cluster.start(service("job", needs=["db"]))
    cluster.do(requests.Delete("db", force=True))
    cluster.report(Report.KILLED, *db)
    explanation = why(cluster)
    assert explanation.verdict == "waiting"
    assert "It needs 'db', which does not exist" in text_of(explanation)


def test_a_timeout_on_an_unreachable_agent_is_told_as_that(cluster):
    cluster.report(Report.UNREACHABLE, *cluster.start(batch("job", timeout="15s")))
    cluster.wait(30)
    [failure] = why(cluster).failures
    assert "unreachable, so it may have succeeded" in failure.detail
    assert hint(cluster.view, cluster.job("job")) == "failed: timed out"


def test_an_unreachable_agent_is_not_said_to_have_room(cluster):
    cluster.report(Report.UNREACHABLE, *cluster.start(service("job", replace_after="5s")))
    cluster.wait(10)
    assert "priority" not in text_of(why(cluster))


def test_an_update_that_fits_nowhere_is_not_blamed_on_its_own_task(cluster):
    keys = {"constraints": ["hostname unique"]}
    cluster.start(service("job", **keys))
    cluster.wait(2)
    cluster.apply(service("job", resources={"cpus": 400}, **keys))
    cluster.offer()
    [wait] = why(cluster).waiting
    assert "needs 400" in wait.detail
    assert "`hasched rollback job`" in wait.next_step


def test_a_job_whose_only_host_is_drained_is_told_to_undrain_it(cluster):
    cluster.do(requests.SetDrained("c.test", True))
    cluster.apply(service("job", constraints=["hostname = c.test"]))
    cluster.offer("a")
    cluster.offer("c")
    assert "`hasched undrain c.test`" in text_of(why(cluster))


def test_a_join_that_has_run_does_not_wait_because_a_branch_ran_again(cluster):
    for name, after in {"left": ["head"], "right": ["head"], "job": ["left", "right"]}.items():
        cluster.apply(batch(name, after=after))
    cluster.apply(batch("head", schedule="0 0 1 1 *"))
    for name in ("head", "right"):
        cluster.do(requests.Trigger(name, 1_700_000_000.0))
        while tasks := cluster.offer():
            cluster.report(Report.FINISHED, *tasks)
    assert why(cluster).waiting == []


def test_no_rollback_is_foretold_for_a_version_that_only_lacks_room(cluster):
    site, update = Site(cluster, a=1), {"rollback": True, "deadline": "2m"}
    keys = {"instances": 3, "resources": {"cpus": 0.5}, "update": update}
    cluster.apply(service("job", **keys))
    site.play(15, "job")
    cluster.apply(service("job", command="newer", **keys))
    assert "is rolled back in" in why(cluster).notes[0]
    site.play(60, "job")
    assert "counts as overdue in" in why(cluster).notes[0]
    site.play(120, "job")
    assert (cluster.job("job").version, cluster.job("job").rollout.state) == (2, "overdue")
