"""Crashes between an eviction and the launch that it is for."""

from chaos.history import AttemptStored
from chaos.real import Stage, scenario

_SPARE = "spare@lab"


def _crash(stage: Stage, point: str, about: str, claimant: str, cpus: int) -> None:
    with stage.holding(point, about=about, then="drop") as held:
        stage.submit(claimant, resources={"cpus": cpus, "mem": 32}, wait=False)
        stage.kill(leader := held.wait())
        stage.successor(leader)
    stage.cluster.start_replicas()
    stage.running(claimant)


@scenario(clients=0)
def crash_at_preemption(stage: Stage) -> None:
    """Kill the leader once it has stored a claim, as it evicts, and as it launches the claimant."""
    stage.define("shop", guarantee={"cpus": 8})
    stage.define("lab", guarantee={"cpus": 0}, limit={"cpus": 12})
    each = {"cpus": 2, "mem": 32}
    stage.submit(_SPARE, seconds=100_000, stop_s=2, instances=7, preemptible=True, resources=each)
    stage.until(lambda: len(stage.task_log.live_tasks(_SPARE)) == 6, "a full cluster")

    _crash(stage, "stop commit reply", _SPARE, "stored@shop", cpus=4)
    _crash(stage, "KILL", _SPARE, "sent@shop", cpus=2)
    _crash(stage, "launch commit", "offered@shop", "offered@shop", cpus=2)

    stage.hold_demand()
    evicted = {
        task.task_id for task in stage.cluster.history.of(AttemptStored) if task.preempted_by
    }
    stage.expect(len(evicted) == 4, f"{len(evicted)} tasks were evicted, where 4 would do.")
    stage.ask("stop", _SPARE)
