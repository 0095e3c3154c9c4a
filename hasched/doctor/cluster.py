"""Checks of a replica's cluster status. They need no I/O."""

from collections.abc import Iterable, Iterator

from hasched.doctor.findings import Subject, listed, skip
from hasched.documents import Check, ClusterStatus

LEADER = Subject("replicas.leader", "no-leader")
COUNT = Subject("replicas.count", "replace-replica")
LAG = Subject("replicas.lag", "replace-replica")
VERSIONS = Subject("replicas.versions", "upgrade")
SUBSCRIPTION = Subject("mesos.subscription", "mesos-unreachable")
PAUSED = Subject("scheduling.paused", "paused")
HALTED = Subject("scheduling.halted", "framework-removed")
YIELDED = Subject("scheduling.halted", "marathon-returned")
STRAYS = Subject("scheduling.strays", "strays")
HELD = Subject("scheduling.held", "held-runs")

WANTED_REPLICAS = 3
MAX_LAG = 100
NO_ZOOKEEPER = "it needs ZooKeeper and the store"


def check_cluster(status: ClusterStatus) -> Iterator[Check]:
    yield check_versions((replica.name, replica.version) for replica in status.replicas)
    if not status.zookeeper:
        yield from skip((LEADER, COUNT, LAG, SUBSCRIPTION, PAUSED, HALTED, STRAYS), NO_ZOOKEEPER)
        return
    yield _count(status)
    yield from _mode(status)
    if status.leader is None:
        yield LEADER.failed("no replica leads", "Read the replicas' logs.")
        yield from skip((LAG, SUBSCRIPTION, STRAYS), "there is no leader")
        return
    yield LEADER.ok(f"{status.leader} leads, in epoch {status.epoch}")
    yield _lag(status)
    yield from _mesos(status)


def check_versions(versions: Iterable[tuple[str, str]]) -> Check:
    """`versions` holds each replica's name and version."""
    names: dict[str, list[str]] = {}
    for name, version in sorted(versions):
        names.setdefault(version, []).append(name)
    if len(names) == 1:
        return VERSIONS.ok(f"all run {next(iter(names))}")
    mix = "; ".join(f"{version} on {listed(each)}" for version, each in names.items())
    return VERSIONS.warning(f"mixed versions: {mix}", "Finish the upgrade, or undo it.")


def check_held(status: ClusterStatus, jobs: list[str]) -> Check:
    """`jobs` names the jobs that have a held run."""
    if not status.zookeeper:
        return HELD.skipped(NO_ZOOKEEPER)
    if jobs:
        detail = f"runs that start no further rank, since records were lost: {listed(sorted(jobs))}"
        return HELD.warning(detail, "Let each go on, or give it up.")
    return HELD.ok("no run is held")


def _count(status: ClusterStatus) -> Check:
    count = sum(replica.reachable for replica in status.replicas)
    if count >= WANTED_REPLICAS:
        return COUNT.ok(f"{count} replicas")
    detail = "one replica, and no standby" if count == 1 else f"only {count} replicas"
    return COUNT.warning(detail, "Run three, so that one can fail while another is upgraded.")


def _lag(status: ClusterStatus) -> Check:
    if behind := [replica.name for replica in status.replicas if (replica.lag or 0) > MAX_LAG]:
        detail = f"more than {MAX_LAG:,} log entries behind, so slow to take over: {listed(behind)}"
        return LAG.warning(detail, "Look at its CPU, and at its link to ZooKeeper.")
    return LAG.ok("no replica that answers is far behind")


def _mode(status: ClusterStatus) -> Iterator[Check]:
    if status.halted and status.marathon_returned:
        yield YIELDED.failed(status.halted, "Until then, Marathon may kill and start tasks.")
    elif status.halted:
        yield HALTED.failed(status.halted, "Find out who removed the framework first.")
    elif status.tearing_down:
        yield HALTED.warning("the framework is being torn down", "Wait until it has halted.")
    else:
        yield HALTED.ok("not halted")
    if status.paused:
        yield PAUSED.warning("paused: nothing is launched", "When it is safe, `hasched resume`.")
    else:
        yield PAUSED.ok("not paused")


def _mesos(status: ClusterStatus) -> Iterator[Check]:
    if status.halted:
        yield from skip((SUBSCRIPTION, STRAYS), "scheduling is halted")
        return
    if not status.subscribed:
        cause = f": {status.mesos_error}" if status.mesos_error else ""
        advice = "Tasks run on, but nothing is launched until that is fixed."
        yield SUBSCRIPTION.failed(f"the leader is not subscribed{cause}", advice)
        yield STRAYS.skipped("the leader is not subscribed")
        return
    yield SUBSCRIPTION.ok(f"subscribed as {status.framework_id}")
    if status.strays:
        detail = f"tasks that Mesos runs and hasched has no record of: {status.strays:,}"
        yield STRAYS.warning(detail, "`hasched strays` lists them.")
    else:
        yield STRAYS.ok("none is known")
