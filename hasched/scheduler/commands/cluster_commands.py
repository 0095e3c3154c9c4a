"""Commands about hosts, volumes and the cluster as a whole."""

from hasched.errors import Conflict, NotFound
from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Cluster, Drain, Epoch, Volume
from hasched.scheduler.batch import runs
from hasched.scheduler.jobs import jobs
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.model import requests
from hasched.scheduler.model.requests import Result
from hasched.scheduler.tasks import volumes, yielding
from hasched.scheduler.transaction import Transaction


def carry_out(txn: Transaction, tasks: JobTasks, command: requests.ClusterCommand) -> Result:
    cluster = edit(txn.state.cluster)
    match command:
        case requests.PurgeVolume(volume_id):
            return _purge(txn, volume_id)
        case requests.SetDrained(host, drained, force):
            return _set_drained(txn, host, drained, force)
        case requests.HandOver(leader, standbys, to):
            if to not in (None, leader, *standbys):
                known = ", ".join(standbys) or "none"
                raise NotFound(f"there is no standby named {to!r} (standbys: {known})")
            if to is None and not standbys:
                raise Conflict("there is no standby to hand over to")
            return Epoch(number=txn.view.epoch, leader=leader)
        case requests.SetPaused(False) if cluster.migration.yielded_to:
            _set_paused(txn, cluster, False)
            yielding.take_back(cluster)
        case requests.TearDown() | requests.ResetFramework() if cluster.migration.yielded_to:
            raise Conflict(f"{yielding.why_yielded(cluster)}. {yielding.WAY_OUT}")
        case requests.SetPaused(paused) if paused != cluster.paused:
            _set_paused(txn, cluster, paused)
        case requests.TearDown() if not cluster.tearing_down:
            cluster.tearing_down = cluster.paused = True
            for name in txn.state.jobs:
                runs.stop_all(txn, name, records.TEARDOWN)
            txn.note("tearing down", alarming=True, reason="requested")
        case requests.ResetFramework(framework_id):
            _reset_framework(txn, cluster, framework_id)
    if cluster != txn.state.cluster:
        txn.state.put_cluster(cluster)
        jobs.review_everything(txn)
        tasks.review_afresh(txn.state.index.unsettled)
    return cluster


def _purge(txn: Transaction, volume_id: str) -> Volume:
    if (volume := txn.state.volumes.get(volume_id)) is None or volume.denied:
        raise NotFound(f"there is no volume with the ID {volume_id!r}")
    if task_id := next(iter(txn.state.index.on_volume.of(volume_id)), None):
        raise Conflict(
            f"the task {task_id} uses this volume; stop the job or scale it down first, "
            "or abandon the task if its agent is gone"
        )
    volumes.purge(txn, volume, "requested")
    return txn.state.volumes[volume_id]


def _set_drained(txn: Transaction, host: str, drained: bool, force: bool) -> Drain:
    drains, limit = txn.state.drains, txn.view.limits.drains
    drain = edit(drains.get(host) or Drain(host=host, drained_at=txn.now))
    if drained != (host in drains) or (force and not drain.forced):
        if not drained:
            drains.delete(host)
            txn.launch_queue.capacity_freed()
        elif len(drains) >= limit and host not in drains:
            raise Conflict(f"at most {limit:,} hosts can be drained; undrain some first")
        else:
            drain.forced = force
            drains.put(host, drain)
        txn.note("host drained" if drained else "host undrained", host=host, reason="requested")
        for agent_id in txn.state.index.agents_of_host.get(host, ()):
            jobs.review_those_on(txn, agent_id)
    return drain


def _set_paused(txn: Transaction, cluster: Cluster, paused: bool) -> None:
    if cluster.tearing_down:
        raise Conflict(
            "the framework has been told to tear down; once it has, "
            "`hasched framework reset` starts afresh"
        )
    cluster.paused = paused
    if not paused:
        cluster.resumed_at = txn.now
    txn.note("paused" if paused else "resumed", reason="requested")


def _reset_framework(txn: Transaction, cluster: Cluster, framework_id: str) -> None:
    if not cluster.halted:
        raise Conflict("Mesos has not removed the framework; a new ID would orphan its tasks")
    cluster.halted = cluster.tearing_down = False
    cluster.paused, cluster.framework_id = True, framework_id
    cluster.generation += 1
    txn.note("framework reset", alarming=True, framework_id=framework_id, reason="requested")
