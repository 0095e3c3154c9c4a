"""A rank returns to its data, and nothing is destroyed or leaked by accident."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import Accept, AcknowledgeOperation, ReconcileOperation, Revive
from hasched.scheduler.model.inputs import OperationResult, VolumeResources
from tests.scheduler.driver import service


def db(size=100, **keys):
    return service("db", volumes=[{"path": "data", "size": size}], **keys)


def operations(cluster):
    return [operation for accept in cluster.take(Accept) for operation in accept.operations]


def tell(cluster, operation_id, result):
    cluster.feed(inputs.OperationUpdate(operation_id, "a", result, b"uuid", "because"))


def reserved_in_offer(volume_id, cpus=100):
    return {volume_id: VolumeResources({"cpus": cpus, "mem": 128_000}, made_disk=100_000)}


def request(cluster, agent="a"):
    assert cluster.offer(agent, disk=1000) == []
    [making] = operations(cluster)
    return making


@pytest.fixture
def volume(cluster):
    """The ID of the volume of a running task."""
    cluster.apply(db())
    making = request(cluster)
    tell(cluster, making.create_id, OperationResult.DONE)
    cluster.report(
        Report.RUNNING, *cluster.offer("a", volume_resources=reserved_in_offer(making.volume.id))
    )
    cluster.calls.clear()
    return making.volume.id


def test_no_task_uses_a_volume_before_its_agent_confirms_it(cluster):
    cluster.apply(db())
    making = request(cluster)
    cluster.fail_over()
    assert cluster.offer("a", disk=900, volume_resources=reserved_in_offer(making.volume.id)) == []
    assert operations(cluster) == []
    tell(cluster, making.create_id, OperationResult.DONE)
    assert len(cluster.take(AcknowledgeOperation)) == 1
    assert (
        len(cluster.offer("a", cpus=0, mem=0, volume_resources=reserved_in_offer(making.volume.id)))
        == 1
    )


def test_a_dry_run_counts_a_task_with_volumes_that_would_outgrow_its_quota(cluster, volume):
    cluster.define("default", guarantee={"cpus": 0.2})
    assert cluster.plan(db(resources={"cpus": 0.15})).over_quota == 0
    cluster.start(service("other"))
    assert cluster.plan(db(resources={"cpus": 0.15})).over_quota == 1


def test_a_rank_waits_for_its_own_volume_even_on_a_drained_host(cluster, volume):
    [task] = cluster.running("db")
    assert cluster.do(requests.SetDrained("a.test", True))["staying"] == [task]
    cluster.report(Report.UNREACHABLE, task)
    cluster.wait(3600)
    cluster.report(Report.FAILED, task)
    cluster.wait(5)
    assert (cluster.offer("b", disk=1000), operations(cluster), cluster.kills()) == ([], [], [])
    assert "a.test" in cluster.waits("db")["volume"].detail
    assert (
        cluster.task(*cluster.offer("a", volume_resources=reserved_in_offer(volume))).volume_id
        == volume
    )


def test_a_job_that_outgrows_its_reservation_says_what_it_lacks(cluster, volume):
    cluster.wait(2)
    cluster.apply(db(resources={"cpus": 9, "mem": 200}))
    cluster.report(Report.KILLED, *cluster.running("db"))
    assert cluster.offer("a", cpus=3, volume_resources=reserved_in_offer(volume)) == []
    assert cluster.waits("db")["volume"].detail.endswith("needs 8.9 more cpus (3 on offer)")
    assert len(cluster.offer("a", cpus=8.9, volume_resources=reserved_in_offer(volume))) == 1


def test_a_plain_delete_keeps_the_data_for_a_job_of_that_name(cluster, volume):
    cluster.do(requests.Delete("db"))
    cluster.report(Report.KILLED, *cluster.running("db"))
    cluster.offer("a", volume_resources=reserved_in_offer(volume) | reserved_in_offer("no-record"))
    assert (operations(cluster), list(cluster.standby.jobs)) == ([], [])
    assert cluster.send(requests.Apply("db", db(size=50)))[0] == 409
    cluster.apply(db())
    assert (
        cluster.task(*cluster.offer("a", volume_resources=reserved_in_offer(volume))).volume_id
        == volume
    )


def test_a_purge_is_repeated_until_mesos_confirms_the_whole_release(cluster, volume):
    assert cluster.send(requests.PurgeVolume(volume))[0] == 409
    cluster.do(requests.Delete("db", purge=True))
    cluster.offer("a", volume_resources=reserved_in_offer(volume))
    cluster.report(Report.KILLED, *cluster.running("db"))
    cluster.offer("a", volume_resources=reserved_in_offer(volume, cpus=50))
    assert operations(cluster) == []
    cluster.offer("a", volume_resources=reserved_in_offer(volume))
    [first] = operations(cluster)
    tell(cluster, first.destroy_id, OperationResult.DONE)
    cluster.fail_over()
    assert cluster.take(Revive)
    cluster.offer(
        "a",
        volume_resources={volume: VolumeResources({"cpus": 100, "mem": 128_000, "disk": 100_000})},
    )
    [second] = operations(cluster)
    assert list(cluster.standby.jobs) == ["db"]
    tell(cluster, second.unreserve_id, OperationResult.DONE)
    assert (cluster.standby.jobs, cluster.standby.volumes) == ({}, {})


def test_a_reservation_that_mesos_wrongly_denied_is_released_when_it_turns_up(cluster):
    cluster.apply(db())
    lost = request(cluster)
    for _ in range(2):
        cluster.wait(10)
        tell(cluster, cluster.take(ReconcileOperation)[-1].operation_id, OperationResult.NOT_DONE)
    assert "because" in cluster.waits("db")["volume"].detail
    assert request(cluster, "b").volume.id != lost.volume.id
    cluster.fail_over()
    tell(cluster, lost.reserve_id, OperationResult.DONE)
    cluster.offer("a", volume_resources=reserved_in_offer(lost.volume.id))
    assert [release.volume.id for release in operations(cluster)] == [lost.volume.id]


def test_constraints_count_volumes_that_have_no_task_yet(cluster):
    cluster.apply(db(instances=2, constraints=["hostname unique"]))
    request(cluster)
    cluster.offer("a", disk=900)
    assert operations(cluster) == []
