"""Faults of ZooKeeper, and of the links to it."""

from chaos.real import Stage, scenario
from hasched.ha.zookeeper.kazoo_client import SESSION_TIMEOUT_S


@scenario
def expire_sessions(stage: Stage) -> None:
    """End the ZooKeeper session of the leader, of a standby, and of the next leader."""
    for choose in (stage.leader, stage.standby, stage.leader):
        stage.expire_session(choose())
        stage.work(1.5)


@scenario
def lose_quorum(stage: Stage) -> None:
    """Kill ZooKeeper's leader; then two servers, and hasched's leader while they are down."""
    with stage.zookeeper_down(1):
        stage.submit("on-two-servers", seconds=0)
        stage.succeeds("on-two-servers")
    leader = stage.leader()
    with stage.zookeeper_down(2):
        stage.work(2)
        stage.kill(leader)
        stage.work(2)
    stage.successor(leader)


@scenario
def stop_ensemble(stage: Stage) -> None:
    """Stop every ZooKeeper server for longer than a session lasts, then start them."""
    stage.submit("throughout")
    task = stage.running("throughout")
    with stage.zookeeper_down(3):
        stage.work(SESSION_TIMEOUT_S + 3)
    stage.submit("afterwards", seconds=0)
    stage.succeeds("afterwards")
    stage.expect(stage.running("throughout") == task, "The service's task was replaced.")


@scenario
def zookeeper_links(stage: Stage) -> None:
    """Partition the leader from ZooKeeper each way; delay, cut, and lose replies."""
    for only in (None, "requests", "replies"):
        stage.standby()
        leader = stage.leader()
        with stage.partitioned(leader.zookeeper, only):
            stage.successor(leader)
    with stage.delayed(stage.leader().zookeeper, 0.2):
        stage.work(2)
    with stage.replies_lost(stage.leader().zookeeper):
        stage.work(1)
    stage.cut(stage.leader().zookeeper)
    with stage.partitioned(stage.standby().zookeeper):
        stage.work(3)


@scenario
def stall_after_election(stage: Stage) -> None:
    """ZooKeeper stalls for each new leader just as it wins; then a takeover's reply is lost."""
    for _ in range(2):
        stage.cluster.start_replicas()
        with stage.holding("takeover reply") as takeover:
            stage.kill(stage.leader())
            winner = takeover.wait()
            stage.successor(winner)
    stage.cluster.start_replicas()
    with stage.tampering("takeover reply", "cut"):
        leader = stage.leader()
        stage.kill(leader)
        stage.successor(leader)


@scenario
def raise_epoch(stage: Stage) -> None:
    """Raise the epoch behind the leader's back, with a commit of its own on the way."""
    with stage.holding("commit", about="late") as commit:
        stage.submit("late", seconds=0, wait=False)
        victim = commit.wait()
        stage.cluster.observer.raise_epoch()
        stage.landed("epoch raised", victim.name)
    stage.succeeds("late")
