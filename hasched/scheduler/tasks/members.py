"""Tells the members of a service, which are its ranks with volumes, where the others are.

A member's address is its volumes' host with the ports that it keeps. So the address is known before
the member runs, and whether or not it is ready.

- New members join together, once every rank has volumes. Programs such as etcd store the first
  list that they are given, so none starts with a part of it.
- A member that has joined never waits long for another. A rank with no address has an empty entry,
  and those at the end of the list are left out.
"""

import math
import zlib
from collections.abc import Sequence

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Job, Volume
from hasched.scheduler.memory.prerequisites import Addresses, address
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.tasks import kept_ports
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.values import port_variable

# Instances times ports. Beyond this, the lists could outgrow what Mesos can pass to a task.
MAX_ADDRESSES = 300
WAIT_FOR_OTHERS_S = 30.0


def has_peers(job: Job, spec: Spec) -> bool:
    return bool(spec.volumes) and 0 < job.instances * len(spec.ports) <= MAX_ADDRESSES


def volumes_by_rank(state: Records, job: Job) -> list[Volume | None]:
    of_rank = state.index.volumes.of_rank
    return [state.volumes.get(of_rank(job.name, rank) or "") for rank in range(job.instances)]


def peers(state: Records, job: Job, spec: Spec) -> Addresses:
    """The variables that a task of this version gets now. The digest is 0 if there are none."""
    if not has_peers(job, spec):
        return Addresses()
    members = [
        volume if volume and volume.membership != Volume.AWAITED else None
        for volume in volumes_by_rank(state, job)
    ]
    while members and members[-1] is None:
        members.pop()
    rows = [_addresses(volume, spec) for volume in members]
    lists = [",".join(row[column] for row in rows) for column in range(len(spec.ports))]
    variables = {
        "HASCHED_HOSTS": ",".join(volume.host if volume else "" for volume in members),
        "HASCHED_PEERS": lists[0],
    }
    for name, text in zip(spec.ports, lists, strict=True):
        variables["HASCHED_PEERS_" + port_variable(name).removeprefix("PORT_")] = text
    return Addresses(variables, zlib.crc32(repr(sorted(variables.items())).encode()) or 1)


def waits_until(view: View, job: Job, spec: Spec, volume: Volume) -> float:
    """How long this member waits for the addresses of others, at most. 0 if it does not."""
    if not has_peers(job, spec):
        return 0
    if volume.membership == Volume.AWAITED:
        return math.inf
    until = max(job.updated_at, view.subscribed_at) + WAIT_FOR_OTHERS_S
    others = (each for each in without_ports(view.state, job, spec) if each.id != volume.id)
    return until if view.now < until and any(others) else 0


def without_ports(state: Records, job: Job, spec: Spec) -> list[Volume]:
    """The members whose ports for this version have yet to be chosen."""
    volumes = filter(None, volumes_by_rank(state, job) if has_peers(job, spec) else ())
    return [volume for volume in volumes if not kept_ports.are_chosen(volume, spec)]


def holding_up_update(state: Records, job: Job, spec: Spec) -> list[Volume]:
    """No task is stopped for an update until its replacement can be told these members' ports."""
    return [each for each in without_ports(state, job, spec) if each.id in state.index.on_volume]


def awaited(state: Records, job: Job) -> list[int]:
    """The ranks that have volumes, and wait for other ranks to get theirs."""
    if (spec := state.current_spec(job.name)) is None or not has_peers(job, spec):
        return []
    volumes = filter(None, volumes_by_rank(state, job))
    return [volume.rank for volume in volumes if volume.membership == Volume.AWAITED]


def specs_in_use(state: Records, job: Job) -> list[Spec]:
    """The versions of which a rank may be given a task."""
    versions = dict.fromkeys([job.version, job.rollout.stable_version])
    specs = filter(None, map(state.index.jobs[job.name].readable, versions))
    return [spec for spec in specs if spec.volumes]


def review(txn: Transaction, job: Job) -> None:
    """Updates the members' ports as far as that needs no offer, and lets new members join."""
    state, request = txn.state, f"{job.name}/ports"
    spec = state.current_spec(job.name)
    if job.deleting or spec is None or not spec.volumes or job.instances > MAX_ADDRESSES:
        txn.launch_queue.cancel_offer_request(request)
        return
    specs, volumes = specs_in_use(state, job), volumes_by_rank(state, job)
    present = [_with_ports_for(state, volume, specs) for volume in volumes if volume]
    is_whole = sum(v.ready and kept_ports.are_chosen(v, spec) for v in present) == len(volumes)
    # Release 0.1 started each rank as room came, and its services go on doing so.
    is_older = any(volume.membership == Volume.ALONE for volume in present)
    for volume in present:
        if volume.membership == Volume.AWAITED and volume.ready:
            due_at = volume.requested_at + WAIT_FOR_OTHERS_S if is_older else math.inf
            if is_whole or txn.is_due_or_wait(due_at, JobSubject(job.name)):
                volume.membership = Volume.JOINED
    _store(txn, job, present)
    if any(without_ports(state, job, each) for each in specs):
        txn.launch_queue.request_offers(request, txn.view.prerequisites.role_of(spec))
    else:
        txn.launch_queue.cancel_offer_request(request)


def keep_ports(txn: Transaction, offers: Sequence[Offer]) -> None:
    """Keeps other tasks off the members' ports, and chooses those that a new version adds."""
    state, on_agent = txn.state, txn.state.index.volumes.on_agent
    for offer in offers:
        # An agent that has come back under a new ID is known only by what it offers.
        ids = dict.fromkeys([*on_agent.of(offer.agent_id), *offer.volume_resources])
        volumes = [v for v in map(state.volumes.get, ids) if v and not v.purged_at]
        for volume in volumes:
            kept_ports.protect(volume, offer)
        for volume in volumes:
            job = state.jobs.get(volume.job)
            if job and volume.rank < job.instances and volume.role == offer.role:
                txn.guard(job.name, _choose_from, txn, job, volume, offer)


def _choose_from(txn: Transaction, job: Job, volume: Volume, offer: Offer) -> None:
    specs = specs_in_use(txn.state, job)
    if any(has_peers(job, spec) and not kept_ports.are_chosen(volume, spec) for spec in specs):
        _store(txn, job, [_with_ports_for(txn.state, volume, specs, offer)])


def _with_ports_for(
    state: Records, volume: Volume, specs: list[Spec], offer: Offer | None = None
) -> Volume:
    volume, running = edit(volume), []
    for task in map(state.attempts.__getitem__, state.index.on_volume.of(volume.id)):
        if (spec := state.index.jobs[task.job].readable(task.version)) is None:
            return volume
        running.append(spec)
        kept = dict(zip(spec.ports, kept_ports.of(volume, spec), strict=True))
        if not task.stop_reason and any(kept.get(p.name) != p.number for p in task.ports):
            # It was launched by release 0.1, or has been adopted.
            del volume.ports[:]
            volume.ports.extend(Volume.Port(name=p.name, number=p.number) for p in task.ports)
    for spec in specs:
        kept_ports.choose(volume, spec, offer)
    # Until then, a port that is no longer needed may yet do for a new name.
    if all(kept_ports.are_chosen(volume, spec) for spec in specs):
        kept_ports.keep_only(volume, [*specs, *running])
    return volume


def _store(txn: Transaction, job: Job, volumes: list[Volume]) -> None:
    if changed := [volume for volume in volumes if volume != txn.state.volumes[volume.id]]:
        for volume in changed:
            txn.state.volumes.put(volume.id, volume)
        for rank in txn.state.index.jobs[job.name].of_run(0).vacant:
            txn.work_queue.add(RankId(job.name, 0, rank))
        txn.review_job(job.name)


def _addresses(volume: Volume | None, spec: Spec) -> list[str]:
    if volume is None:
        return [""] * len(spec.ports)
    numbers = zip(kept_ports.of(volume, spec), spec.ports.values(), strict=True)
    return [address(volume.host, n) if (n := kept or fixed) else "" for kept, fixed in numbers]
