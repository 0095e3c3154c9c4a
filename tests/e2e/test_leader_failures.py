"""The leader dies, freezes or loses ZooKeeper while tasks run."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hasched import Client, InvalidInput
from hasched.local.processes import wait_for
from tests.e2e.clusters import settle, standbys, view
from tests.e2e.witness import Witness


def test_a_killed_leader_is_replaced_twice_over(cluster, client, workload):
    first = cluster.leader()
    before = view(first)

    first.kill()
    cluster.leader().kill()
    workload.assert_unharmed()

    after = view(cluster.leader())
    assert after["epoch"] >= before["epoch"] + 2
    assert cluster.mesos.frameworks() == [before["framework_id"]] == [after["framework_id"]]
    assert client.strays() == []


def test_tasks_that_end_while_no_replica_lives_are_counted_once(cluster, workload):
    for replica in cluster.replicas:
        replica.kill()
    workload.batch.release()
    wait_for(lambda: len(workload.batch.journal("end")) == 3, "the running ranks to end")

    for replica in cluster.replicas:
        replica.start()
    settle(cluster)
    workload.assert_unharmed()


def test_a_frozen_leader_is_replaced_and_returns_as_a_standby(cluster, workload, tmp_path):
    old = cluster.leader()
    old.freeze()
    new = cluster.leader()

    with Client(new.url, timeout=60) as client:
        late = Witness(client, tmp_path, "late", "batch", instances=2, retries=2)
        client.apply(late.spec)
        late.await_starts(2)

        old.thaw()
        with Client(old.url, timeout=60) as through_old:
            assert through_old.job("late").version == 1, "it answered from its stale state"
        assert settle(cluster) is not old
        assert view(old)["role"] == "standby"

        late.release()
        late.assert_ran_once()
    workload.assert_unharmed()


def test_a_zookeeper_restart_harms_no_task_and_loses_no_request(cluster, workload, submit):
    cluster.zookeeper.kill()
    workload.batch.release()
    wait_for(lambda: len(workload.batch.journal("end")) >= 3, "the running ranks to end")
    wait_for(
        lambda: any(view(replica).get("zookeeper") is False for replica in cluster.replicas),
        "a replica to miss ZooKeeper",
    )

    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(submit, "during", "batch", "note start; note end")
        assert len(workload.batch.journal("start")) == 3, "a launch was not stored first"
        cluster.zookeeper.start()
        during = submitting.result()

    settle(cluster)
    during.assert_ran_once()
    workload.assert_unharmed()


def test_a_later_leader_gives_a_repeated_request_its_first_answer(cluster, client, submit):
    job = submit("report", "batch", "note start; note end")
    first = client.trigger("report", idempotency_key="month-end")
    assert client.wait("report", run=1, timeout=90).state == job.outcome() == "succeeded"

    old = cluster.leader()
    old.kill()

    with Client([replica.url for replica in standbys(cluster, old)], timeout=60) as later:
        assert later.trigger("report", idempotency_key="month-end") == first
        with pytest.raises(InvalidInput, match="used for another request"):
            later.stop("report", idempotency_key="month-end")
        assert [run.number for run in later.runs("report")] == [1, 2]
    assert sorted(start.run for start in job.journal("start")) == [1, 2]
