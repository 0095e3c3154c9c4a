"""Each feature's rule must fail what it should, when a sound history is spoilt."""

from dataclasses import replace
from functools import cache, partial

import pytest

from chaos import history as facts
from chaos.history import History
from chaos.judge import judge
from chaos.judge.verdict import RULES
from chaos.sim.seeds import random_script, simulate
from tests.chaos.test_judge import again, changed, without


async def torn_down(world, nemesis):
    await random_script(world, nemesis, "pauses")
    world.ends_with_teardown = True


@cache
def sound(feature, seed):
    script = torn_down if feature == "teardown" else partial(random_script, feature=feature)
    outcome = simulate(seed, script)
    assert outcome.failures == []
    return outcome.history


def asked(*actions):
    return lambda fact: fact.step.action in actions


def pause_for_ever(history):
    early = [facts.Asked(0, facts.Step("p", "pause", "")), facts.Answered(0, "p", 0, 200)]
    return History([*early, *without(history, facts.Asked, asked("resume")).facts])


def stricter(history, **limits):
    def tighten(fact):
        if not isinstance(fact, facts.Asked) or "update" not in fact.step.spec:
            return fact
        spec = {**fact.step.spec, "update": {**fact.step.spec["update"], **limits}}
        return replace(fact, step=replace(fact.step, spec=spec))

    return History(map(tighten, history.facts))


SPOILERS = {
    "Rollouts keep their limits": [
        ("rollouts", lambda h: stricter(h, max_unavailable=0)),
        ("rollouts", lambda h: stricter(h, max_surge=0)),
    ],
    "Canaries go first": [("rollouts", lambda h: stricter(h, canary=1))],
    "Versions have a cause": [
        ("rollouts", lambda h: stricter(h, rollback=False)),
        ("rollouts", lambda h: without(h, facts.Asked, asked("rollback"))),
    ],
    "Dependents wait": [
        ("needs", lambda h: changed(h, facts.UpdateSent, healthy=False)),
        ("needs", lambda h: changed(h, facts.TaskStarted, needed=["elsewhere:1"])),
    ],
    "Gangs go together": [
        ("gangs", lambda h: without(h, facts.AttemptStored, lambda f: ".1.0." in f.task_id)),
        ("gangs", lambda h: without(h, facts.TaskEnded)),
        ("gangs", lambda h: changed(h, facts.TaskEnded, how="failed")),
    ],
    "One run for each instant": [
        ("schedules", lambda h: without(h, facts.RunStored, lambda f: f.skipped)),
        ("schedules", lambda h: again(h, facts.RunStored, number=999)),
        ("schedules", lambda h: without(h, facts.Asked, asked("start"))),
        ("schedules", lambda h: without(h, facts.Asked, asked("stop"))),
    ],
    "One run after each run": [
        ("pipelines", lambda h: without(h, facts.RunStored, lambda f: f.job == "third")),
        ("pipelines", lambda h: changed(h, facts.TaskEnded, how="failed")),
    ],
    "Data stays": [
        ("volumes", lambda h: changed(h, facts.TaskStarted, found="")),
        ("volumes", lambda h: without(h, facts.Asked, asked("purge"))),
    ],
    "Nothing stays reserved": [
        ("volumes", lambda h: without(h, facts.VolumeDestroyed)),
        (
            "volumes",
            lambda h: changed(h, facts.AgentsSeen, reservations=["store.0.a", "store.0.b"]),
        ),
    ],
    "Messages arrive once": [
        ("executors", lambda h: without(h, facts.TaskRead)),
        ("executors", lambda h: History([*h.facts, *h.of(facts.TaskRead)])),
        ("executors", lambda h: without(h, facts.MessageStored, lambda f: f.text == "hello")),
    ],
    "No executor is left": [
        ("executors", lambda h: changed(h, facts.AgentsSeen, idle_executors=["idle"])),
    ],
    "Constraints hold": [
        ("constraints", lambda h: changed(h, facts.TaskStarted, host="agent-0", rack="a")),
    ],
    "Closed hosts get no task": [
        ("drains", lambda h: without(h, facts.Asked, asked("undrain"))),
        ("maintenance", lambda h: without(h, facts.HostOpened)),
    ],
    "Events form one history": [
        ("rollouts", lambda h: without(h, facts.EventServed, lambda fact: fact.id == 5)),
        ("rollouts", lambda h: changed(h, facts.EventServed, task_id="")),
    ],
    "A pause holds": [("pauses", pause_for_ever)],
    "Teardown leaves nothing": [
        ("teardown", lambda h: changed(h, facts.TeardownSeen, frameworks=["framework"])),
        ("teardown", lambda h: without(h, facts.Asked, asked("teardown"))),
    ],
}


@pytest.mark.parametrize(
    ("rule", "feature", "spoil"), [(rule, *each) for rule in RULES for each in SPOILERS[rule]]
)
def test_a_spoilt_history_breaks_its_rule(rule, feature, spoil):
    """Not every seed does what a spoiler needs, so it gets several."""

    def is_broken(seed):
        verdicts = judge(spoil(sound(feature, seed))).verdicts
        return any((v.promise, v.outcome) == (rule, "broken") for v in verdicts)

    assert any(map(is_broken, range(30)))


def test_a_history_with_features_is_judged_the_same_from_its_file(tmp_path):
    history = sound("executors", 0)
    history.save(tmp_path / "history.jsonl")
    assert judge(History.load(tmp_path / "history.jsonl")) == judge(history)
