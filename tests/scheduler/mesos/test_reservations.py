"""Making, using and releasing a rank's volumes."""

from hasched.proto.records_pb2 import Volume
from hasched.scheduler.mesos.offers import read_offer
from hasched.scheduler.mesos.outgoing import Framework
from hasched.scheduler.model import effects
from hasched.scheduler.model.inputs import VolumeResources
from hasched.scheduler.model.resources import Disk
from tests.scheduler.mesos.launches import launch, operations_on, share, tasks_from
from tests.scheduler.mesos.offers import RESERVED, offer, scalar

VOLUME = Volume(
    id="db.0.x",
    role="hasched",
    disks=[{"path": "data", "size": 10}],
    reserved=[{"name": "cpus", "thousandths": 1000}, {"name": "disk", "thousandths": 15_000}],
)


def labelled(name, amount, volume_id=VOLUME.id, **more):
    labels = {"labels": [{"key": "hasched.volume", "value": volume_id}]}
    reservation = {"type": "DYNAMIC", "role": "hasched", "labels": labels}
    return scalar(name, amount, reservations=[reservation], **more)


MADE = {"persistence": {"id": "db.0.x.data"}, "volume": {"container_path": "data", "mode": "RW"}}
DISK = labelled("disk", 10, disk=MADE)
OF_VOLUME = (labelled("cpus", 1), labelled("disk", 5), DISK)
ANOTHERS = labelled("cpus", 4, "of-another-cluster")


def test_what_is_reserved_for_any_volume_is_no_room_for_other_tasks():
    offered = offer(*OF_VOLUME, ANOTHERS, scalar("cpus", 2), scalar("mem", 128))

    read = read_offer(offered)
    assert (read.resources.scalars, read.resources.reserved) == ({"cpus": 2000, "mem": 128_000}, {})
    assert read.volume_resources == {
        VOLUME.id: VolumeResources(
            {"cpus": 1000, "disk": 5000},
            made_disk=10_000,
            disks={"data": Disk("", 10_000, is_reserved=True)},
            spare_disk={"": 5000},
        ),
        "of-another-cluster": VolumeResources({"cpus": 4000}),
    }
    [task] = tasks_from(offered, launch())
    assert share(task, "cpus") == [scalar("cpus", 0.1)]


def test_a_volume_is_made_of_unreserved_resources_and_a_task_beside_it_gets_the_rest():
    offered = offer(
        scalar("cpus", 0.5, reservations=RESERVED),
        scalar("cpus", 1.5),
        scalar("mem", 128),
        scalar("disk", 15),
    )
    making = effects.MakeVolume(VOLUME, "reserving", "creating")
    reserve, create, launching = operations_on(offered, [launch(resources={"cpus": 1})], [making])

    assert (reserve.id.value, create.id.value) == ("reserving", "creating")
    assert list(reserve.reserve.resources) == [
        labelled("cpus", 1),
        labelled("disk", 5),
        labelled("disk", 10),
    ]
    assert list(create.create.volumes) == [DISK]
    [task] = launching.launch.task_infos
    assert share(task, "cpus") == [scalar("cpus", 0.5, reservations=RESERVED), scalar("cpus", 0.5)]


def test_a_reservation_and_its_disks_name_the_frameworks_principal():
    making = effects.MakeVolume(VOLUME, "reserving", "creating")
    offered, framework = (
        offer(scalar("cpus", 1), scalar("disk", 15)),
        Framework("u", principal="ops"),
    )
    reserve, create = operations_on(offered, [], [making], framework)

    [disk] = create.create.volumes
    assert {r.reservations[-1].principal for r in [*reserve.reserve.resources, disk]} == {"ops"}
    assert disk.disk.persistence.principal == "ops"


def test_a_task_that_has_outgrown_its_reservation_uses_that_first():
    grown = launch(resources={"cpus": 1.5})
    grown.volume = VOLUME
    [task] = tasks_from(offer(ANOTHERS, scalar("cpus", 8), scalar("mem", 128), *OF_VOLUME), grown)

    assert share(task, "cpus") == [labelled("cpus", 1), scalar("cpus", 0.5)]
    assert share(task, "disk") == [DISK]


def test_a_release_destroys_what_was_made_and_gives_back_only_its_own():
    release = effects.ReleaseVolume(VOLUME, "destroying", "unreserving")

    destroy, unreserve = operations_on(offer(*OF_VOLUME, ANOTHERS), [], [release])
    assert (destroy.id.value, list(destroy.destroy.volumes)) == ("destroying", [DISK])
    assert list(unreserve.unreserve.resources) == [*OF_VOLUME[:2], labelled("disk", 10)]

    [unreserve] = operations_on(offer(labelled("cpus", 1), labelled("disk", 15)), [], [release])
    assert unreserve.id.value == "unreserving"
