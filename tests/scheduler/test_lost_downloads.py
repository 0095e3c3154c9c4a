"""A launch whose files were held by a leader that is gone."""

import pytest

from hasched.api.access.hidden_env import may_show_live_downloads
from hasched.api.access.rights import Caller, Rights
from hasched.ha.tasks.status import Report
from hasched.proto.records_pb2 import LAUNCH_FAILED
from hasched.views.why.explanation import explain
from tests.scheduler.driver import batch

DOWNLOADS = {"container": {"image": "web"}, "files": {"app.conf": ""}}
NO_FETCH = "Failed to launch container: Failed to fetch all URIs for container 'c'"


@pytest.mark.parametrize(
    ("keys", "fails_over", "message", "runs_again"),
    [
        (DOWNLOADS, True, NO_FETCH, True),
        (DOWNLOADS, False, NO_FETCH, False),
        (DOWNLOADS, True, "Failed to launch container: Failed to run 'docker pull'", False),
        ({"fetch": ["https://files.test/a"]}, True, NO_FETCH, False),
    ],
)
def test_only_a_fetch_from_an_earlier_leader_uses_no_retry(
    cluster, keys, fails_over, message, runs_again
):
    cluster.apply(batch(**keys))
    [task] = cluster.offer()
    if fails_over:
        cluster.fail_over()
    failure = cluster.update(task, Report.FAILED, message=message)
    failure.reason = LAUNCH_FAILED
    cluster.feed(failure)

    assert len(cluster.offer()) == runs_again
    if keys == DOWNLOADS and message == NO_FETCH and not runs_again:
        assert "--advertise" in explain(cluster.view, cluster.state.jobs["work"]).model_dump_json()


def test_a_reader_sees_the_fetchers_log_only_once_its_urls_are_spent(cluster):
    def is_hidden(scope):
        caller = Caller("ann", Rights.parse(scope))
        return may_show_live_downloads(caller, cluster.state, cluster.task(task))

    cluster.apply(batch(**DOWNLOADS))
    [task] = cluster.offer()
    assert (is_hidden("read"), is_hidden("admin")) == (True, False)
    cluster.report(Report.RUNNING, task)
    assert not is_hidden("read")
