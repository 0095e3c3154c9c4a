"""A request's key is kept for a stated time, whatever follows it."""

import base64

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import Cluster, batch, service

DAY_S = 24 * 3600
HEAVY = {"command": None, "executor": {"command": "worker"}, "data_per_rank": ["x" * 50_000] * 4}
RESUME = requests.SetPaused(False)


def test_heavy_answers_do_not_push_out_a_key():
    cluster = Cluster(compare_each_step=False)
    cluster.apply(batch())
    cluster.apply(service(**HEAVY))
    first = cluster.send(requests.Trigger("work"), key="once")
    scaled = [cluster.send(requests.Scale("web", n % 2 + 1), key=f"s{n}") for n in range(120)]
    cluster.fail_over()
    assert cluster.send(requests.Trigger("work"), key="once") == first
    assert cluster.standby.jobs["work"].runs == 2
    assert cluster.send(requests.Scale("web", 1), key="s0") == scaled[0]
    assert max(len(receipt.body) for receipt in cluster.standby.receipts.values()) < 1_000


@pytest.mark.parametrize("limit", ["receipts", "receipt_bytes"])
def test_a_key_outlasts_any_number_of_others_for_a_day(limit):
    cluster = Cluster(**{limit: 3})
    cluster.apply(batch())
    first = cluster.send(requests.Trigger("work"), key="once")
    cluster.now += DAY_S - 1
    for _ in range(10):
        cluster.do(RESUME)
    assert cluster.send(requests.Trigger("work"), key="once") == first
    cluster.now += 1
    cluster.do(RESUME)
    assert "once" not in cluster.standby.receipts


def test_the_latest_keys_stay_past_their_time_whoever_leads():
    cluster = Cluster(receipts=3)
    for key in "zyxwv":
        cluster.send(RESUME, key=key)
        cluster.now += 2 * DAY_S
        cluster.fail_over()
    assert list(cluster.standby.receipts) == ["x", "w", "v"]


def test_a_full_table_refuses_new_keys_of_that_kind_and_forgets_none():
    cluster = Cluster(receipt_bytes=0, max_receipt_bytes=1_000)
    assert [cluster.send(RESUME, key=key)[0] for key in "abcde"] == [200] * 4 + [429]
    assert cluster.send(requests.Apply("work", batch()), key="e")[0] == 429
    assert (cluster.send(RESUME, key="a")[0], cluster.standby.jobs) == (200, {})
    automatic = [cluster.send(RESUME, key=f"auto-{n}")[0] for n in range(5)]
    assert automatic == [200] * 4 + [429]
    cluster.now += 600
    assert [cluster.send(RESUME, key=key)[0] for key in ("auto-4", "e")] == [200, 429]
    cluster.now += DAY_S
    assert cluster.send(RESUME, key="e")[0] == 200


def test_a_repeated_apply_gets_its_large_spec_back_when_the_job_is_gone(cluster):
    apply = requests.Apply("web", service(**HEAVY))
    first = cluster.send(apply, key="k")
    scaled = cluster.send(requests.Scale("web", 1), key="s")[1]
    cluster.do(requests.Delete("web"))
    cluster.wait(1)
    cluster.apply(service())
    assert cluster.send(apply, key="k") == first
    assert cluster.send(requests.Scale("web", 1), key="s")[1] == {**scaled, "spec": {}}


@pytest.mark.parametrize("data", ["é".encode() * 9_000, b"\xff" * 9_000])
def test_a_large_message_is_not_stored_again_in_its_answer(cluster, data):
    [task] = cluster.start(batch(command=None, executor={"command": "worker"}))
    first = cluster.send(requests.Send(task, data), key="k")
    cluster.report(Report.FINISHED, task)
    assert base64.b64decode(first[1]["data_base64"]) == data
    assert cluster.send(requests.Send(task, data), key="k") == first
    assert len(cluster.standby.receipts["k"].body) < 500
