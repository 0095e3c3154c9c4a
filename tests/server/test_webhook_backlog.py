"""Which messages a webhook gets from the stored events, also once some have been dropped."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hasched.errors import InvalidInput
from hasched.proto.records_pb2 import Attempt, Job, Run
from hasched.proto.webhooks_pb2 import Webhook, WebhookProgress
from hasched.scheduler import restoration
from hasched.scheduler.event_recorder import EventRecorder
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.requests import Request, Stop
from hasched.scheduler.model.state import State
from hasched.server.webhooks import backlog
from hasched.server.webhooks.backlog import BacklogReader, check_kinds


class Store:
    """Has the real recorder store the events of made-up changes."""

    def __init__(self, **limits):
        self.state = State()
        self.recorder = EventRecorder(self.state, Limits(**limits), epoch=1)
        self.recorder.record_takeover(1.0, "a", 0)
        self.state.mark_committed()

    def commit(self, *changes, by=""):
        self.state.changes += [(0, *change) for change in changes]
        made = [(Request(Stop("web"), "key", by=by), range(len(changes)))] if by else []
        self.recorder.record_step(2.0, made=made)
        self.state.mark_committed()

    def messages(self, progress=None, **filters):
        reader, found = BacklogReader(Webhook(name="hook", **filters)), []
        progress = progress or WebhookProgress(position=1, store_id="old")
        while progress.position < self.state.events.last_id:
            read = reader.read(self.state, progress.position)
            assert read.through > progress.position
            found += [json.loads(each.body) for each in reader.messages(read, progress, 3.0)]
            progress.position = read.through
        return found

    def kinds(self, **filters):
        return [message["kind"] for message in self.messages(**filters)]


def launch(job="web"):
    return None, Attempt(id=f"{job}.0.0.old-1-1", host="h")


def failure(job="nightly", number=1):
    return None, Run(job=job, number=number, ended_at=2, failed=1, size=1)


def test_filters_by_kind_namespace_and_job():
    store = Store()
    store.commit(failure(), failure("nightly@shop"), launch("web@shop"), launch("db@shop"))
    store.recorder.record_takeover(3.0, "b", 0)

    def got(**filters):
        return [(each["namespace"], each["job"]) for each in store.messages(**filters)]

    assert got() == [("default", "nightly"), ("shop", "nightly"), (None, None)]
    assert got(namespace="shop") == [("shop", "nightly")]
    assert got(kinds=["task.*"]) == [("shop", "web"), ("shop", "db")]
    assert got(kinds=["*"], namespace="shop", jobs=["db@shop"]) == [("shop", "db")]
    assert got(kinds=["run.skipped"]) == []


def test_a_teams_webhook_does_not_learn_whose_job_preempted_it():
    store, task = Store(), "web@shop.0.0.old-1-1"
    store.commit((Attempt(id=task), Attempt(id=task, stop_reason=16, preempted_by="walnut@blog")))
    assert "walnut" in str(store.messages(kinds=["*"]))
    [message] = store.messages(kinds=["*"], namespace="shop")
    assert "walnut" not in str(message)


def test_a_flood_of_tasks_does_not_push_out_a_failed_run():
    store = Store(events=10)
    store.commit(failure())
    for _ in range(50):
        store.commit(launch())
    assert store.kinds(kinds=["run.failed"]) == store.kinds() == ["run.failed"]
    lost, failed, *tasks = store.messages(kinds=["*"])
    assert (lost["kind"], lost["first_id"], lost["last_id"]) == ("webhook.events_lost", 2, 42)
    assert (failed["id"], [each["id"] for each in tasks]) == (2, list(range(43, 53)))


def test_all_the_milestones_of_one_large_request_are_kept():
    store = Store(events=1)
    store.commit(*(failure(number=number) for number in range(1, 31)), by="ops")
    store.commit(launch())
    assert store.kinds() == ["run.failed"] * 30


@settings(deadline=None, max_examples=60)
@given(
    commits=st.lists(st.lists(st.booleans(), min_size=1, max_size=4), max_size=12),
    limits=st.fixed_dictionaries({"events": st.integers(1, 20), "milestones": st.integers(1, 9)}),
    kinds=st.sampled_from([["run.failed"], ["*"]]),
    position=st.integers(1, 10),
    read_bytes=st.sampled_from([1, 10_000]),
)
def test_each_event_comes_once_in_order_or_is_reported(
    commits, limits, kinds, position, read_bytes
):
    store = Store(**limits)
    for commit in commits:
        store.commit(*(failure() if is_rare else launch() for is_rare in commit))
    rare = enumerate((is_rare for commit in commits for is_rare in commit), 2)
    wanted = {n for n, is_rare in rare if n > position and (is_rare or kinds == ["*"])}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backlog, "BYTES_PER_READ", read_bytes)
        messages = store.messages(WebhookProgress(position=position), kinds=kinds)
    ids = [each["id"] for each in messages if "id" in each]
    lost = {n for m in messages if "id" not in m for n in range(m["first_id"], m["last_id"] + 1)}
    assert ids == sorted(set(ids))
    assert wanted - lost <= set(ids) <= wanted
    assert all(each < store.state.events.first_id for each in lost)


def test_a_backups_events_keep_their_ids_and_every_webhook_hears_of_the_restore():
    store, filters = Store(), {"kinds": ["run.failed"], "namespace": "default"}
    store.commit(failure())
    [before] = store.messages(**filters)
    store.state.webhook_progress.put("hook", WebhookProgress(webhook="hook", store_id="old"))
    restoration.prepare(store.state, 5.0, is_latest=False)
    progress = store.state.webhook_progress["hook"]
    progress.store_id = "new"
    again, restored = store.messages(progress, **filters)
    assert again == before
    assert restored["kind"] == "cluster.restored"
    assert (again["message_id"], restored["message_id"]) == ("old-2", "new-3")


def test_text_is_escaped_for_chat_services():
    store = Store()
    store.commit((Job(name="web"), Job(name="web", stopped=True)), by="<!here>")
    assert store.messages()[0]["text"] == "web was stopped (by &lt;!here&gt;)"


def test_a_misspelt_kind_is_refused():
    check_kinds(["run.failed", "task.*", "*"])
    with pytest.raises(InvalidInput, match=r"did you mean 'run\.failed'"):
        check_kinds(["run.faild"])
