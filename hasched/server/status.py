"""The cluster as one replica sees it. This needs no leader, and waits for nothing."""

from hasched.documents import ClusterStatus, ReplicaStatus
from hasched.proto.store_pb2 import Candidate, Heartbeat
from hasched.scheduler.tasks.teardown import why_halted
from hasched.server.application import JobReplica


def known_leader(replica: JobReplica) -> Candidate | None:
    """The last leader it heard of. A replica that is cut off may still be able to forward there."""
    me = replica.dependencies.me
    if replica.leader:
        return me
    named = replica.election_state.leader if replica.election_state else None
    return None if named is None or named == me else named


def standbys(replica: JobReplica) -> list[Candidate]:
    """The other candidates, apart from those that are known to have crashed."""
    absent = {replica.dependencies.me.start_id, *replica.peer_monitor.crashed}
    candidates = replica.election_state.candidates.values() if replica.election_state else ()
    return [candidate for candidate in candidates if candidate.start_id not in absent]


def cluster_status(replica: JobReplica) -> ClusterStatus:
    me, election_state, store_error = (
        replica.dependencies.me,
        replica.election_state,
        replica.store_error,
    )
    leader = None if store_error or replica.is_cut_off else known_leader(replica)
    heartbeat = Heartbeat()
    if replica.leader and leader:
        heartbeat = replica.leader.heartbeat
    elif election_state and leader and election_state.heartbeat.epoch == election_state.epoch:
        heartbeat = election_state.heartbeat
    cluster = replica.log.state.committed_cluster
    return ClusterStatus(
        name=me.name,
        role="leader" if leader == me else "standby",
        epoch=replica.epoch,
        framework_id=cluster.framework_id or replica.log.identity.framework_id,
        subscribed=heartbeat.subscribed,
        leader=leader.name if leader else None,
        replicas=_replicas(replica, leader),
        zookeeper=replica.trouble is None,
        store_error=str(store_error) if store_error else None,
        paused=cluster.paused,
        halted=why_halted(cluster),
        mesos_error=heartbeat.mesos_error or None,
        strays=heartbeat.strays,
        tearing_down=cluster.tearing_down,
        marathon_returned=bool(cluster.migration.yielded_to),
    )


def _replicas(replica: JobReplica, leader: Candidate | None) -> list[ReplicaStatus]:
    present = (*replica.peer_monitor.present(), replica.presence)
    lags = {each.start_id: None if each.cut_off else each.lag for each in present}
    members = {c.start_id: c for c in (replica.dependencies.me, *standbys(replica))}
    names = {member.name for member in members.values()}
    for crashed in replica.election_state.candidates.values() if replica.election_state else ():
        if crashed.name not in names:  # or it has been started again
            members[crashed.start_id] = crashed
    if leader:
        members[leader.start_id] = leader
    return [
        ReplicaStatus(
            name=member.name,
            url=member.url,
            role="leader" if member == leader else "standby",
            version=member.version,
            reachable=member.start_id in lags,
            lag=lags.get(member.start_id),
        )
        for member in sorted(members.values(), key=lambda member: member.name)
    ]
