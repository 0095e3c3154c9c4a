"""Faults of the replicas, and of the links between them."""

from chaos.real import Stage, scenario
from hasched.ha.zookeeper.kazoo_client import SESSION_TIMEOUT_S


@scenario
def kill_leader(stage: Stage) -> None:
    """SIGKILL three leaders in a row, while a long batch task runs."""
    stage.submit("long", seconds=6)
    stage.running("long")
    for _ in range(3):
        stage.standby()
        leader = stage.leader()
        stage.kill(leader)
        stage.successor(leader)
        leader.start()
        stage.work(1)
    stage.succeeds("long")


@scenario
def rolling_restart(stage: Stage) -> None:
    """SIGTERM a standby and then two leaders, as an upgrade does."""
    for choose in (stage.standby, stage.leader, stage.leader):
        replica = choose()
        stage.terminate(replica)
        stage.work(1)
        stage.cluster.start_replicas()


@scenario
def freeze_leader(stage: Stage) -> None:
    """SIGSTOP the leader past its session, give its successor work, and thaw it."""
    old = stage.leader()
    session = old.zookeeper.session
    with stage.frozen(old):
        stage.successor(old)
        stage.submit("meanwhile", seconds=1)
        stage.work(SESSION_TIMEOUT_S + 2)
    stage.until(lambda: old.zookeeper.session != session, "its session to have expired")
    stage.until(lambda: old.ready() and old.status().get("role") == "standby", "it to stand by")
    stage.submit("afterwards", seconds=0)
    stage.succeeds("afterwards")


@scenario
def lose_standbys(stage: Stage) -> None:
    """SIGKILL one standby and SIGSTOP the other; then kill the leader too, and thaw."""
    stage.kill(stage.standby())
    last = stage.standby()
    with stage.frozen(last):
        stage.submit("alone", seconds=0)
        stage.succeeds("alone")
        leader = stage.leader()
        stage.kill(leader)
        stage.work(1)
    stage.successor(leader)
    stage.work(2)


@scenario(clients=0)
def first_start(stage: Stage) -> None:
    """Three replicas start at once on a new store; launch, and kill the leader."""
    stage.submit("first")
    stage.running("first")
    leader = stage.leader()
    stage.kill(leader)
    stage.successor(leader)
    frameworks = stage.cluster.mesos.frameworks()
    stage.expect(len(frameworks) == 1, f"Mesos lists the frameworks {frameworks}.")


@scenario
def peer_links(stage: Stage) -> None:
    """Partition, delay and cut the way from the standbys to a leader that is well."""
    for only in (None, "requests", "replies"):
        with stage.partitioned(stage.leader().peers, only):
            stage.work(3)
    with stage.delayed(stage.leader().peers, 0.3):
        stage.work(2)
    with stage.replies_lost(stage.leader().peers):
        stage.work(2)
    # To the standbys, this looks just like a crash.
    leader = stage.leader()
    with stage.partitioned(leader.peers):
        stage.cut(leader.peers)
        stage.work(2)


@scenario
def isolate_leader(stage: Stage) -> None:
    """Cut the leader off from all but its clients; all that it sent arrives late."""
    old = stage.leader()
    with (
        stage.partitioned(old.zookeeper),
        stage.partitioned(old.mesos),
        stage.partitioned(old.peers),
    ):
        stage.successor(old)
        stage.work(3)
    stage.work(2)
