"""Faults of masters and agents, and of the calls and updates on the way."""

from chaos.history import CallSent
from chaos.real import Stage, scenario
from chaos.real.neighbour import agents_offered_to_a_neighbour


@scenario
def master_failover(stage: Stage) -> None:
    """Kill the leading master just after it accepts a launch; then again, with the leader."""
    with stage.holding("ACCEPT reply", about="accepted", then="cut") as answer:
        stage.submit("accepted", seconds=2, retries=1)
        answer.wait()
        stage.fail_master()
    stage.succeeds("accepted")
    stage.kill(stage.leader())
    stage.fail_master()
    stage.work(2)


@scenario
def restart_agents(stage: Stage) -> None:
    """Restart each agent's process, and change leader in between."""
    for agent in stage.cluster.mesos.agent_ids():
        stage.restart_agent(agent)
        stage.hand_over()
        stage.work(1)


@scenario
def freeze_agent(stage: Stage) -> None:
    """Freeze an agent until its task is replaced, kill the leader, and thaw the agent."""
    stage.submit("replaceable", replace_after="1s")
    with stage.agent_frozen(stage.agent("replaceable")):
        stage.until(lambda: len(stage.task_log.live_tasks("replaceable")) == 2, "a replacement")
        stage.kill(stage.leader())
    stage.until(lambda: len(stage.task_log.live_tasks("replaceable")) == 1, "one of them to stop")


@scenario
def lose_agent(stage: Stage) -> None:
    """An agent dies for good, with a task that only the operator may give up."""
    stage.submit("irreplaceable", replace_after="never")
    stage.lose_agent(stage.agent("irreplaceable"))
    stage.kill(stage.leader())
    stage.work(4)
    stage.expect(not stage.task_log.live_tasks("irreplaceable"), "The task was replaced unasked.")


@scenario
def master_links(stage: Stage) -> None:
    """Partition the leader from Mesos each way; delay, cut, and lose replies."""
    for only in ("requests", "replies"):
        with stage.partitioned(stage.leader().mesos, only):
            stage.work(3)
    with stage.delayed(stage.leader().mesos, 0.5):
        stage.work(3)
    with stage.replies_lost(stage.leader().mesos):
        stage.work(2)
    stage.work(1)
    stage.cut(stage.leader().mesos)
    stage.work(1)


@scenario
def swallow_master(stage: Stage) -> None:
    """Swallow the leader's traffic to Mesos without closing, after and before SUBSCRIBED."""
    leader = stage.leader()
    with stage.partitioned(leader.mesos):
        stage.submit("after", seconds=0)
        stage.succeeds("after")
    leader = stage.leader()
    with stage.partitioned(leader.mesos):
        stage.cut(leader.mesos)  # so that it must subscribe again
        stage.submit("before", seconds=0)
        stage.succeeds("before")


@scenario
def repeat_updates(stage: Stage) -> None:
    """Deliver each status update twice, and then late, across changes of leader."""
    for fault in (stage.tampering("UPDATE", "repeat"), stage.tampering("UPDATE", delay_s=1)):
        with fault:
            stage.work(2)
            stage.hand_over()
            stage.work(2)


@scenario
def drop_calls(stage: Stage) -> None:
    """The master answers 202 to a REVIVE, ACCEPT, ACKNOWLEDGE and KILL, and forgets each."""
    with (
        stage.tampering("REVIVE", "drop"),
        stage.tampering("ACKNOWLEDGE", "drop", about="dropped"),
        stage.tampering("KILL", "drop", about="dropped"),
    ):
        with stage.holding("ACCEPT", about="dropped", then="drop") as launch:
            stage.submit("dropped")
            launch.wait()
        stage.running("dropped")
        stage.ask("stop", "dropped")
        stage.until(lambda: not stage.task_log.live_tasks("dropped"), "the task to stop")


@scenario
def cancel_late_launch(stage: Stage) -> None:
    """Delay a launch, delete its job, and let the launch through."""
    with stage.holding("ACCEPT", about="cancelled") as launch:
        stage.submit("cancelled")
        launch.wait()
        stage.ask("delete", "cancelled")
        stage.work(1)
    with stage.tampering("ACCEPT", delay_s=2):
        stage.work(4)


@scenario(clients=0)
def closing_proxy(stage: Stage) -> None:
    """A proxy before the masters closes each connection after 1,000 requests, then after 50."""
    for limit, ranks in ((1000, 360), (50, 60)):
        with stage.closing_after(limit):
            stage.submit(f"burst-{limit}", seconds=0, instances=ranks, parallelism=20)
            stage.succeeds(f"burst-{limit}", timeout_s=900)
        calls = len(stage.cluster.history.of(CallSent))
        stage.expect(calls > limit, f"Only {calls} calls were made.")


@scenario(clients=0)
def second_framework(stage: Stage) -> None:
    """Another framework gets its offers while hasched idles, and beside an impossible job."""
    mesos = stage.cluster.mesos

    def expect_offers(beside: str) -> None:
        missing = set(mesos.agent_ids()) - agents_offered_to_a_neighbour(mesos)
        stage.expect(not missing, f"Beside {beside}, it got no offer from {sorted(missing)}.")
        stage.until(lambda: len(mesos.frameworks()) == 1, "the other framework to leave")

    stage.submit("brief", seconds=0)
    stage.succeeds("brief")
    expect_offers("an idle hasched")
    stage.submit("impossible", resources={"cpus": 1000, "mem": 32})
    stage.work(1)
    expect_offers("an impossible job")
    stage.kill(stage.leader())
    stage.leader()
    expect_offers("a new leader")
    stage.ask("delete", "impossible")
