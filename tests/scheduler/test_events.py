"""What each change leaves in the events, as a standby reads them, and how much is kept."""

import asyncio
import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from hasched.errors import EventsLost, Unavailable
from hasched.ha.mesos.session_events import FrameworkRemoved
from hasched.ha.tasks.status import Report
from hasched.proto.records_pb2 import Epoch, Event, Events
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.tasks import attempts
from hasched.server import feed as feed_module
from hasched.server.feed import Feed
from hasched.views import events as views
from tests.scheduler.driver import Cluster, batch, service


def feed_of(state, job=None):
    async def is_at_end():
        return False

    log = SimpleNamespace(
        state=state, identity=SimpleNamespace(store_id="5107e"), is_at_end=is_at_end
    )
    return Feed(SimpleNamespace(log=log), views.EventFilter(job))


def latest(cluster, job=None, limit=1000):
    return asyncio.run(feed_of(cluster.standby, job).latest(limit))


@pytest.fixture
def news(cluster):
    """Gives the kinds that are new since it was last called, each with its reason."""
    feed = feed_of(cluster.standby)
    return lambda: [f"{e.kind} {e.reason}" if e.reason else e.kind for e in feed.take()]


def test_a_batch_job_from_creation_to_deletion(cluster, news):
    good, bad = cluster.start(batch("a.b", instances=2))
    assert news() == ["job.created", "run.started", *["task.launching"] * 2, *["task.running"] * 2]

    cluster.report(Report.FINISHED, good)
    cluster.report(Report.FAILED, bad, exit_code=3, message="password=hunter2")
    assert news() == ["task.succeeded exited", "task.failed exited", "run.failed"]
    page = latest(cluster, "a.b")
    failure = page.events[-2]
    assert (failure.job, failure.run, failure.rank, failure.task) == ("a.b", 1, 1, bad)
    assert failure.summary == f"task {bad} failed on agent-1.test: exit code 3"
    assert failure.alarming
    assert "hunter2" not in page.model_dump_json()

    cluster.do(requests.Delete("a.b"))
    assert news() == ["job.deleting", "job.deleted"]


def test_each_change_within_one_step_is_told_and_a_repeat_is_not(cluster, news):
    cluster.apply(batch())
    [task] = cluster.offer()
    news()
    running, finished = (cluster.update(task, r) for r in (Report.RUNNING, Report.FINISHED))
    cluster.feed(cluster.update(task, Report.STARTING), running, running, finished, finished)
    assert news() == ["task.running", "task.succeeded exited", "run.succeeded"]


def test_a_tasks_health_absence_and_return(cluster, news):
    [task] = cluster.start(service(health={"command": "true"}, replace_after="never"))
    news()
    for healthy in (True, True, False):
        cluster.report(Report.RUNNING, task, healthy=healthy)
    cluster.report(Report.UNREACHABLE, task)
    cluster.do(requests.AbandonTask(task))
    cluster.report(Report.RUNNING, task)
    assert [kind for kind in news() if kind.startswith("task.")] == [
        "task.healthy",
        "task.unhealthy",
        "task.unreachable agent_unreachable",
        "task.lost abandoned",
        "task.returned",
    ]


def test_what_users_ask_of_a_service(cluster, news):
    [task] = cluster.start(service())
    cluster.wait(60)
    assert news()[-1] == "rollout.completed"
    cluster.do(requests.Scale("web", 2))
    cluster.do(requests.Stop("web"))
    cluster.report(Report.KILLED, task)
    cluster.do(requests.Start("web"))
    cluster.do(requests.Restart("web"))
    assert news() == [
        "job.scaled",
        "job.stopped",
        "task.stopping job_stopped",
        "task.killed job_stopped",
        "job.started",
        "job.restarted",
        "rollout.started",
    ]


@pytest.mark.parametrize(
    ("rollback", "outcome"),
    [(True, ["job.updated", "rollout.rolled_back overdue"]), (False, ["rollout.overdue"])],
)
def test_an_update_that_never_gets_ready(cluster, news, rollback, outcome):
    cluster.start(service())
    cluster.wait(60)
    news()
    cluster.apply(service(command="broken", update={"rollback": rollback, "deadline": "1m"}))
    cluster.wait(100)
    told = [kind for kind in news() if not kind.startswith("task.")]
    assert told == ["job.updated", "rollout.started", *outcome]


def test_a_promotion(cluster, news):
    cluster.start(service(instances=2))
    cluster.wait(60)
    cluster.apply(service(instances=2, command="new", update={"canary": 1}))
    news()
    cluster.do(requests.Promote("web"))
    assert news()[0] == "rollout.promoted"


def test_runs_that_are_skipped_or_stopped(cluster, news):
    cluster.apply(batch(schedule={"cron": "* * * * *", "overlap": "skip"}))
    cluster.wait(125)
    cluster.do(requests.Stop("work", 1))
    assert news()[1:] == ["run.started", "run.skipped overlap", "run.stopped run_stopped"]


def test_a_gang_that_is_tried_again(cluster, news):
    first, second = cluster.start(batch(instances=2, gang=True, retries=1))
    cluster.report(Report.FAILED, first)
    cluster.report(Report.KILLED, second)
    assert news()[-1] == "run.retried gang_broken"


def test_a_volume_from_request_to_removal(cluster, news):
    def confirm(step):
        cluster.feed(
            inputs.OperationUpdate(f"{volume}~{step}~", "agent-1", inputs.OperationResult.DONE)
        )

    cluster.apply(service(volumes=[{"path": "data", "size": "1GiB"}]))
    cluster.offer(disk=2048)
    [volume] = cluster.state.volumes
    confirm("create")
    cluster.do(requests.PurgeVolume(volume))
    confirm("unreserve")
    assert news()[2:] == ["volume.requested", "volume.ready", "volume.purging", "volume.removed"]


def test_changes_to_the_cluster(cluster, news):
    for drained in (True, True, False):
        cluster.do(requests.SetDrained("host-1", drained))
    cluster.do(requests.SetPaused(True))
    cluster.do(requests.SetPaused(False))
    assert news() == ["host.drained", "host.undrained", "cluster.paused", "cluster.resumed"]
    cluster.do(requests.TearDown())
    cluster.feed(FrameworkRemoved())
    cluster.do(requests.ResetFramework("framework-2"))
    assert news() == ["cluster.tearing_down", "cluster.paused", "cluster.halted", "cluster.reset"]


def test_work_that_is_undone_leaves_no_event_and_no_line_in_the_log(cluster, news):
    [task] = cluster.start(service())
    news()
    cluster.expects_faults = True
    with patch.object(attempts, "_settle_service_rank", side_effect=KeyError("hunter2")):
        cluster.report(Report.FAILED, task)
    assert news() == ["job.set_aside"]
    assert "task failed" not in cluster.notes
    assert "hunter2" not in latest(cluster).model_dump_json()


def test_a_step_is_not_served_before_its_commit_and_a_lost_one_leaves_no_gap(cluster):
    cluster.apply(batch())
    feed = feed_of(cluster.state)
    cluster.scheduler.step(cluster.now, [cluster.make_offer()])
    assert cluster.state.events.last_id == 3
    assert feed.take() == []
    assert asyncio.run(feed_of(cluster.state).latest(10)).events[-1].id == 2

    cluster.state.roll_back()
    cluster.do(requests.SetPaused(True))
    assert [(event.id, event.kind) for event in feed.take()] == [(3, "cluster.paused")]


def test_a_replica_that_is_behind_the_reader_waits(cluster, monkeypatch):
    async def resume():
        feed = feed_of(cluster.standby)
        seeking = asyncio.create_task(feed.seek("1"))
        await asyncio.sleep(0)
        assert not seeking.done()
        cluster.apply(batch())
        await seeking
        return [event.id for event in feed.take()]

    assert asyncio.run(resume()) == [2]
    monkeypatch.setattr(feed_module, "CATCH_UP_S", 0)
    with pytest.raises(Unavailable, match="yet to read event 9"):
        asyncio.run(feed_of(cluster.standby).seek("9"))


@pytest.mark.parametrize("limit", [{"events": 20}, {"event_bytes": 2_000}])
def test_a_flood_of_tasks_drops_old_events_but_no_milestone(limit):
    cluster = Cluster(compare_each_step=False, **limit)
    slow_reader = feed_of(cluster.standby)
    cluster.do(requests.SetDrained("host-1", True))
    for task in cluster.start(batch(instances=40)):
        cluster.report(Report.FINISHED, task)
    with pytest.raises(EventsLost, match="no longer all kept"):
        slow_reader.take()

    cluster.fail_over()
    page = latest(cluster)
    assert [event.kind for event in page.events[:2]] == ["host.drained", "job.created"]
    assert [event.id for event in page.events] == [1, 2, *range(page.complete_from, 125)]
    assert len(page.events) <= 22


def test_a_large_step_is_cut_into_rows_that_read_as_one():
    cluster = Cluster(compare_each_step=False)
    feed = feed_of(cluster.standby)
    cluster.start(batch(instances=300, resources={"cpus": 0.01, "mem": 32}))
    assert [e.id for e in asyncio.run(feed.following(400)).events] == list(range(1, 401))
    assert [e.id for e in asyncio.run(feed.following(400)).events] == list(range(401, 603))
    assert [e.id for e in latest(cluster, limit=500).events] == list(range(103, 603))


def test_only_the_last_epochs_are_kept():
    cluster = Cluster(epochs=2, events=1, milestones=1)
    for _ in range(11):
        cluster.scheduler.event_recorder.record_takeover(cluster.now, "a", Epoch.SILENCE)
        cluster.step()
        cluster.fail_over()
    kept = [(epoch.epoch, epoch.cause) for epoch in views.epochs(cluster.standby)]
    assert kept == [(10, "silence"), (11, "silence")]


def test_a_kind_from_a_newer_release_keeps_its_place():
    row = Events(first_id=7, events=[Event(kind=999, job="web")])
    [event] = views.events_in(row.SerializeToString(), "5107e")
    assert (event.id, event.kind, event.job) == (7, "unknown", "web")


def test_the_docs_list_every_kind():
    docs = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    table = docs.partition("### Kinds")[2].partition("###")[0]
    assert set(views.KINDS) == set(Event.Kind.values()) - {Event.NO_KIND}
    assert set(re.findall(r"`([a-z]+\.[a-z_]+)`", table)) == set(views.KINDS.values())
