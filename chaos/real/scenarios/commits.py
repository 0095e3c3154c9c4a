"""Crashes at the exact points between a commit and its effect."""

from chaos.real import Stage, scenario
from chaos.real.faults import Held

_LARGE_LABELS = {"left": "x" * 100_000, "right": "x" * 100_000}


def _crash(stage: Stage, held: Held) -> None:
    victim = held.wait()
    stage.kill(victim)
    stage.successor(victim)
    stage.cluster.start_replicas()


@scenario
def crash_at_launch(stage: Stage) -> None:
    """Kill the leader before a launch is stored, before it is sent, and before its answer."""
    for number, point in enumerate(["launch commit", "launch commit reply", "ACCEPT reply"]):
        with stage.holding(point, about=f"once-{number}", then="cut") as held:
            stage.submit(f"once-{number}", seconds=1, wait=False)
            _crash(stage, held)
    with stage.holding("ACCEPT", about="once-3", then="drop") as held:
        stage.submit("once-3", seconds=1, wait=False)
        _crash(stage, held)
    for number in range(4):
        stage.succeeds(f"once-{number}")


@scenario
def crash_at_update(stage: Stage) -> None:
    """Kill the leader before an update is stored, after that, and as it acknowledges."""
    for point in ("update commit", "update commit reply", "ACKNOWLEDGE"):
        with stage.holding(point, then="cut") as held:
            _crash(stage, held)


@scenario
def crash_at_kill(stage: Stage) -> None:
    """Kill the leader once it has stored why a task must stop, and as it sends the KILL."""
    for name, point in (("stored", "stop commit reply"), ("sent", "KILL")):
        stage.submit(f"kill-{name}")
        task = stage.running(f"kill-{name}")
        with stage.holding(point, about=task, then="cut") as held:
            stage.ask("stop", f"kill-{name}", wait=False)
            _crash(stage, held)


@scenario
def crash_mid_commit(stage: Stage) -> None:
    """Kill the leader between the entries of one commit, and in the middle of a snapshot."""
    with stage.holding("partial commit reply", about="large", then="cut") as held:
        stage.submit("large", instances=0, labels=_LARGE_LABELS, wait=False)
        _crash(stage, held)
    with stage.holding("snapshot chunk reply", then="cut") as held:
        for number in range(12):
            stage.submit(f"large-{number}", instances=0, labels=_LARGE_LABELS, wait=False)
        _crash(stage, held)
    stage.work(2)


@scenario
def lose_commit_replies(stage: Stage) -> None:
    """Deliver every write of a job's life to ZooKeeper, and cut each one's reply."""
    with stage.tampering("commit reply", "cut", about="unsure"):
        stage.submit("unsure", seconds=0.5, instances=2)
        stage.succeeds("unsure")
        stage.ask("delete", "unsure")


@scenario
def freeze_at_subscribe(stage: Stage) -> None:
    """SIGSTOP the leader between its fenced write and its SUBSCRIBE, which arrives late."""
    with stage.holding("SUBSCRIBE") as subscribe:
        stage.cut(stage.leader().mesos)
        old = subscribe.wait()
        with stage.frozen(old):
            stage.successor(old)
            stage.submit("contested", seconds=2)
            stage.running("contested")
            streams = len(old.mesos.subscriptions)
            subscribe.release()
            stage.until(lambda: len(old.mesos.subscriptions) > streams, "it to take the stream")
    stage.succeeds("contested")


@scenario
def freeze_at_launch(stage: Stage) -> None:
    """SIGSTOP the leader once a launch is stored; it wakes when another has placed the rank."""
    with stage.holding("launch commit reply", about="contested") as commit:
        stage.submit("contested", seconds=1, wait=False)
        old = commit.wait()
        with stage.frozen(old):
            commit.release()
            stage.successor(old)
            stage.succeeds("contested")
    stage.work(2)
