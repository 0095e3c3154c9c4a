"""A job that cannot be put into Mesos's form is set aside alone, and leaves nothing behind."""

import asyncio
from unittest.mock import patch

import pytest

from chaos.history import EpochRaised
from chaos.sim.jobs.incidents.script import apply, started
from chaos.sim.jobs.seeds import simulate
from hasched.ha.tasks.status import Report
from hasched.scheduler.mesos import outgoing, task_info
from hasched.scheduler.mesos.outgoing import Translator
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import Accept, Decline, ReconcileOperation
from hasched.scheduler.model.inputs import OperationResult
from tests.scheduler.driver import Cluster, batch, service
from tests.scheduler.mesos.launches import FRAMEWORK
from tests.scheduler.mesos.offers import scalar
from tests.scheduler.mesos.test_any_job import Agent

VOLUMES = [{"path": "data", "size": 10}]


class TranslatingCluster(Cluster):
    """Its one agent applies each ACCEPT as Mesos would."""

    def __init__(self):
        self.translator = Translator(FRAMEWORK)
        self.prepare = self.translator.prepare
        self.agent = Agent("hasched", [scalar("cpus", 4), scalar("mem", 4096), scalar("disk", 100)])
        self.tasks = {}
        super().__init__()
        self.expects_faults = True

    def play(self, rounds=3):
        """Returns the jobs of the tasks that reached the agent."""
        names = []
        for _ in range(rounds):
            self.translator.begin({})
            self.feed(self.agent.offer(next(self._serial)))
            for call in [self.translator.finish(each, "framework") for each in self.take(Accept)]:
                for operation in call.accept.operations:
                    self.agent.apply(operation)
                    self.tasks |= {t.task_id.value: t for t in operation.launch.task_infos}
                    names += [task.name for task in operation.launch.task_infos]
                    if operation.HasField("id"):
                        done = OperationResult.DONE
                        self.feed(inputs.OperationUpdate(operation.id.value, "agent", done))
            self.wait(2)
        return sorted(names)


def break_launches(monkeypatch):
    """The second rank fails, so that the first has been translated by then."""
    real = task_info.TaskBuilder.describe

    def describe(builder, launch):
        if (launch.attempt.job, launch.attempt.rank) == ("bad", 1):
            raise ValueError("no form for Mesos")
        return real(builder, launch)

    monkeypatch.setattr(task_info.TaskBuilder, "describe", describe)


def break_volumes(monkeypatch):
    monkeypatch.setattr(outgoing, "make_volume", lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("bad", "sabotage"),
    [
        (service("bad", instances=2), break_launches),
        (batch("bad", instances=2, gang=True), break_launches),
        (batch("bad", instances=2, command=None, executor={"command": "x"}), break_launches),
        (service("bad", instances=2, volumes=VOLUMES), break_volumes),
    ],
)
def test_it_starts_nothing_and_the_jobs_around_it_launch(monkeypatch, bad, sabotage):
    cluster = TranslatingCluster()
    for spec in (batch("first", priority=1), bad, batch("last", priority=-1)):
        cluster.apply(spec)
    sabotage(monkeypatch)
    assert cluster.play() == ["first", "last"]
    stored = cluster.standby
    assert list(cluster.view.faults) == ["bad"]
    assert sorted(attempt.job for attempt in stored.attempts.values()) == ["first", "last"]
    assert (len(stored.volumes), len(stored.executors)) == (0, 0)

    monkeypatch.undo()
    cluster.do(requests.Start("bad"))
    assert cluster.play() == ["bad", "bad"]


def test_an_offer_that_only_it_used_goes_back_with_no_filter(monkeypatch):
    cluster = TranslatingCluster()
    cluster.apply(service("bad", instances=2))
    break_launches(monkeypatch)
    assert cluster.play(rounds=1) == []
    assert [call.refuse_s for call in cluster.take(Decline)] == [0]


def test_a_release_is_tried_again_and_costs_no_stream(monkeypatch):
    cluster = TranslatingCluster()
    cluster.apply(service("bad", volumes=VOLUMES))
    assert cluster.play() == ["bad"]
    [task] = cluster.tasks
    cluster.do(requests.Delete("bad", purge=True))
    cluster.report(Report.KILLED, task)
    cluster.agent.end_task(cluster.tasks[task])
    cluster.apply(batch("other"))
    with monkeypatch.context() as faulty_release:
        faulty_release.setattr(outgoing, "release_volume", lambda *_: 1 / 0)
        assert cluster.play() == ["other"]
    assert (len(cluster.standby.volumes), cluster.take(ReconcileOperation)) == (1, [])
    cluster.play()
    assert not cluster.standby.volumes


@pytest.mark.parametrize(
    ("keys", "sabotage"), [({}, break_launches), ({"volumes": VOLUMES}, break_volumes)]
)
def test_the_simulated_leader_keeps_its_seat(monkeypatch, keys, sabotage):
    seen = {}

    async def script(world, nemesis):
        sabotage(monkeypatch)
        await apply(world, "bad", instances=2, **keys)
        await apply(world, "good")
        await started(world, "good")
        await asyncio.sleep(5)
        view = await world.until("a leader", lambda: world.committed)
        seen.update(
            faults=list(view.faults),
            epochs=len(world.history.of(EpochRaised)),
            stored=[attempt.job for attempt in view.state.attempts.values()],
            running=[task.started.job for task in world.mesos.running.values()],
            volumes=[*view.state.volumes, *world.mesos.datacenter.reservations()],
        )
        monkeypatch.undo()
        nemesis.kill(world.leading, lasts_s=1)  # the next leader tries the job again
        await started(world, "bad")

    # The judge would otherwise take any job that is set aside for a broken replica.
    with patch("chaos.sim.cluster.machine._ERROR_LINES", ()):
        outcome = simulate(0, script)
    assert seen == {
        "faults": ["bad"],
        "epochs": 1,
        "stored": ["good"],
        "running": ["good"],
        "volumes": [],
    }
    assert outcome.failures == []
