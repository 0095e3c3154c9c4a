"""Finds Marathon's reservations on the agents, and describes each as a rank's volumes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hasched.ha.mesos.text import text
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Volume
from hasched.scheduler.mesos.offers import disk_of
from hasched.scheduler.migration.listing import Agent, Refusal
from hasched.scheduler.model.marathon_ids import FRAMEWORK_LABEL, INSTANCE_LABEL
from hasched.scheduler.model.resources import thousandths
from hasched.spec.job import Job as Spec


@dataclass
class Reservation:
    label: str
    role: str
    agent: Agent
    resources: list[mesos.Resource] = field(default_factory=list)

    @property
    def disks(self) -> dict[str, mesos.Resource]:
        made = (each for each in self.resources if each.disk.HasField("persistence"))
        return {text(each.disk.volume.container_path): each for each in made}

    @property
    def ports(self) -> list[int]:
        spans = (s for each in self.resources if each.name == "ports" for s in each.ranges.range)
        return sorted(port for span in spans for port in range(span.begin, span.end + 1))


def find(agents: Iterable[Agent], framework_id: str) -> list[Reservation]:
    found: dict[tuple[str, str], Reservation] = {}
    for agent in agents:
        for resource in agent.resources:
            for made in resource.reservations:
                labels = {text(label.key): text(label.value) for label in made.labels.labels}
                if labels.get(FRAMEWORK_LABEL) == framework_id and INSTANCE_LABEL in labels:
                    new = Reservation(labels[INSTANCE_LABEL], text(made.role), agent)
                    found.setdefault((new.label, agent.id), new).resources.append(resource)
    return [found[key] for key in sorted(found)]


def as_volume(reservation: Reservation, spec: Spec, now: float) -> Volume:
    """The caller adds its rank. One that has no disks holds no data, and is purged."""
    volume = Volume(id=reservation.label, job=spec.full_name, role=reservation.role)
    volume.agent_id, volume.host = reservation.agent.id, reservation.agent.host
    volume.requested_at, volume.seen = now, True
    amounts: Counter[str] = Counter()
    for resource in reservation.resources:
        if resource.type == mesos.Value.SCALAR:
            amounts[text(resource.name)] += thousandths(resource.scalar.value)
    volume.reserved.extend(Volume.Amount(name=n, thousandths=a) for n, a in amounts.items())
    if not (disks := reservation.disks):
        volume.purged_at = now
        return volume
    volume.ready = True
    sizes = {wanted.path: wanted.size for wanted in spec.volumes}
    for path, made_as in _pair(sizes, disks, reservation.label).items():
        space = disk_of(disks[made_as])
        disk = volume.disks.add(path=path, size=space.size / 1000, root=space.root)
        disk.made_as = "" if made_as == path else made_as
        if space.is_mount:
            disk.mount_size, disk.size = disk.size, min(disk.size, sizes[path])
    fixed = set(spec.ports.values())
    free = iter(port for port in reservation.ports if port not in fixed)
    for name, wanted in spec.ports.items():
        if number := wanted or next(free, 0):
            volume.ports.add(name=name, number=number, labelled=number in reservation.ports)
    return volume


def _pair(wanted: Mapping[str, float], made: Mapping[str, object], label: str) -> dict[str, str]:
    """Marathon makes a pod's volume under its name, while the job has it at its mount's path."""
    paths, others = [p for p in wanted if p not in made], [p for p in made if p not in wanted]
    if len(paths) != len(others) or len(paths) > 1:
        raise Refusal(
            f"the reservation {label} has the volumes {', '.join(made)}, but the job would have "
            f"{', '.join(wanted) or 'none'}"
        )
    return {path: path for path in wanted} | dict(zip(paths, others, strict=True))
