"""Faults of a framework on the driver. Each is run with and without `driver.state`."""

from chaos.real.catalogue import driver_scenarios
from chaos.real.driver.stage import FrameworkStage
from chaos.real.proxies.link import Fate

_CRASH_POINTS: dict[str, Fate] = {
    "launch commit reply": "cut",
    "ACCEPT reply": "cut",
    "update commit": "cut",
    "ACKNOWLEDGE": "drop",
}


@driver_scenarios
def kill_leader(stage: FrameworkStage) -> None:
    """SIGKILL the leader on each side of a launch's call, and of an update's commit."""
    for point, fate in _CRASH_POINTS.items():
        stage.wait_for_wave()
        with stage.holding(point, then=fate) as held:
            stage.release_wave()
            stage.kill(old := held.wait())
        stage.successor(old)
        stage.cluster.start_replicas()


@driver_scenarios
def freeze_leader(stage: FrameworkStage) -> None:
    """SIGSTOP the leader as tasks end, then with a launch stored; it wakes when another leads."""
    with stage.frozen(old := stage.leader()):
        stage.release_wave()
        stage.successor(old)
    stage.wait_for_wave()
    with stage.holding("launch commit reply") as commit:
        stage.release_wave()
        with stage.frozen(old := commit.wait()):
            commit.release()
            stage.successor(old)
            stage.release_wave()


@driver_scenarios
def partition_leader(stage: FrameworkStage) -> None:
    """Cut the leader off from ZooKeeper, the next from Mesos, and the third from its peers."""
    with stage.partitioned((old := stage.leader()).zookeeper):
        stage.release_wave()
        stage.successor(old)
    stage.wait_for_wave()
    with stage.partitioned((old := stage.leader()).mesos):
        stage.cut(old.mesos)
        stage.release_wave()
        stage.successor(old)
    with stage.partitioned((old := stage.leader()).peers):
        stage.release_wave()
        stage.cut(old.peers)
        stage.work(2)


@driver_scenarios
def master_failover(stage: FrameworkStage) -> None:
    """Kill the leading master while a launch is on its way; then again, with the leader."""
    with stage.holding("ACCEPT", then="drop") as launch:
        stage.release_wave()
        launch.wait()
        stage.fail_master()
    stage.release_wave()
    stage.kill(stage.leader())
    stage.fail_master()
