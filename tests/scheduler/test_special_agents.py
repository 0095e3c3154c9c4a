"""Agents with GPUs, in other regions, or with reserved disks; and what `why` says of them."""

from hasched.ha.mesos.session_events import Subscribed
from hasched.scheduler.model import requests
from hasched.scheduler.model.effects import Accept, ReconcileOperation
from hasched.scheduler.model.inputs import OperationResult, VolumeResources
from tests.scheduler.driver import batch, service
from tests.scheduler.test_volumes import db, operations, tell


def hosts(cluster):
    return [cluster.task(task).agent_id for task in cluster.launched]


def test_plain_tasks_wait_rather_than_take_a_gpu_agents_cpus(cluster):
    cluster.apply(batch(instances=4, resources={"cpus": 1}))
    cluster.feed(cluster.make_offer("gpu", cpus=2, gpus=1), cluster.make_offer("plain", cpus=2))
    assert hosts(cluster) == ["plain", "plain"]
    assert "kept for tasks that use GPUs" in cluster.waits("work")["no_room"].detail
    cluster.apply(batch("train", resources={"cpus": 1, "gpus": 1}))
    assert len(cluster.offer("gpu", cpus=2, gpus=1)) == 1
    cluster.fail_over()
    cluster.feed(cluster.make_offer("gpu", cpus=1), cluster.make_offer("plain", cpus=0))
    assert hosts(cluster) == ["plain", "plain", "gpu"]


def test_a_plain_task_uses_a_gpu_agent_if_no_other_could_hold_it(cluster):
    cluster.apply(batch("large", resources={"cpus": 3}))
    cluster.apply(batch("pinned", constraints=["hostname = gpu.test"]))
    cluster.feed(cluster.make_offer("gpu", gpus=1), cluster.make_offer("plain", cpus=2))
    assert hosts(cluster) == ["gpu", "gpu"]


def test_a_remote_region_is_used_only_by_a_job_that_asks_for_it(cluster):
    def offer(agent, region):
        made = cluster.make_offer(agent, attributes={"region": region, "rack": "a"})
        made.region = region
        cluster.feed(made)

    cluster.feed(Subscribed(cluster.stream, "master-1", "home"))
    cluster.apply(batch(constraints=["rack = a", "region != elsewhere"]))
    offer("remote", "far")
    wait = cluster.waits("work")["no_room"]
    assert (hosts(cluster), "remote region far" in wait.detail) == ([], True)
    assert "add 'region = far'" in wait.next_step
    cluster.apply(batch("asks", constraints=["region = far"]))
    offer("remote", "far")
    offer("local", "home")
    assert [task.split(".")[0] for task in cluster.launched] == ["asks", "work"]


def test_why_does_not_count_a_shared_executor_that_is_running(cluster):
    executor = {"command": "serve", "shared": True, "resources": {"cpus": 2, "mem": 32}}
    spec = batch(command=None, executor=executor, instances=3, resources={"cpus": 1})
    cluster.apply(spec)
    assert len(cluster.offer(cpus=4.5)) == 2
    [refusal] = cluster.waits("work")["no_room"].refusals
    assert (refusal.needed, refusal.best) == (1, 0.5)


def static_offer(cluster, **keys):
    """All of it is reserved for the role already."""
    offer = cluster.make_offer("a", **keys)
    offer.resources.reserved = dict(offer.resources.scalars)
    cluster.feed(offer)


def unlabelled(volume_id):
    return {volume_id: VolumeResources(made_disk=100_000, has_unlabelled_disks=True)}


def test_room_that_cannot_be_labelled_is_kept_for_its_rank_all_the_same(cluster):
    cluster.apply(db(instances=2, resources={"cpus": 1}))
    static_offer(cluster, cpus=1.5, disk=1000)
    [making] = operations(cluster)
    cluster.fail_over()
    cluster.apply(service("other", resources={"cpus": 1}))
    static_offer(cluster, cpus=1.5, disk=900, volume_resources=unlabelled(making.volume.id))
    assert cluster.take(Accept) == []
    tell(cluster, making.create_id, OperationResult.DONE)
    static_offer(cluster, cpus=1.5, disk=900, volume_resources=unlabelled(making.volume.id))
    assert [cluster.task(task).volume_id for task in cluster.launched] == [making.volume.id]


def test_unlabelled_disks_are_destroyed_before_the_reservation_beside_them_goes(cluster):
    cluster.apply(db())
    offer = cluster.make_offer("a", disk=1000)
    offer.resources.reserved = {"disk": 1_000_000}
    cluster.feed(offer)
    [making] = operations(cluster)
    volume_id, labelled = making.volume.id, {"cpus": 100, "mem": 128_000}
    tell(cluster, making.create_id, OperationResult.DONE)
    cluster.do(requests.Delete("db", purge=True))
    cluster.offer("a", volume_resources={volume_id: VolumeResources(labelled)})
    assert operations(cluster) == []
    cluster.offer("a", volume_resources={volume_id: VolumeResources(labelled, 100_000, True)})
    [first] = operations(cluster)
    cluster.wait(4)
    assert (first.unreserve_id, cluster.take(ReconcileOperation)[-1].operation_id) == (
        "",
        first.destroy_id,
    )
    tell(cluster, first.destroy_id, OperationResult.DONE)
    cluster.fail_over()
    cluster.offer("a", volume_resources={volume_id: VolumeResources(labelled)})
    [second] = operations(cluster)
    tell(cluster, second.unreserve_id, OperationResult.DONE)
    assert cluster.standby.volumes == {}


def test_why_names_the_volumes_when_no_disk_holds_them(cluster):
    cluster.apply(db(size=2048))
    cluster.offer(disk=1024)
    wait = cluster.waits("db")["no_room"]
    assert "needs 2GiB, most on one disk 1GiB" in wait.detail
    assert "`volumes`" in wait.next_step


def test_a_gang_that_is_too_large_for_the_plain_agents_uses_gpu_agents_too(cluster):
    cluster.apply(batch(instances=3, gang=True, resources={"cpus": 1}))
    cluster.feed(cluster.make_offer("gpu", cpus=2, gpus=1), cluster.make_offer("plain", cpus=2))
    assert len(cluster.launched) == 3
