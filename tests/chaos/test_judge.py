"""The judge must fail what it should: a sound history is spoilt here in one way at a time."""

from dataclasses import replace

import pytest

from chaos import history as facts
from chaos.history import History
from chaos.judge import judge
from chaos.sim.jobs.incidents import INCIDENTS
from chaos.sim.jobs.seeds import simulate


@pytest.fixture(scope="module")
def sound():
    """A service that is started and stopped, and a batch job whose leader is killed."""
    return {
        "service": simulate(0, INCIDENTS["first_revive_and_first_kill_lost"]).history,
        "batch": simulate(0, INCIDENTS["leader_killed_before_and_after_running"]).history,
    }


def without(history, kind, where=lambda fact: True):
    return History(f for f in history.facts if not (isinstance(f, kind) and where(f)))


def changed(history, kind, **values):
    return History(replace(f, **values) if isinstance(f, kind) else f for f in history.facts)


def again(history, kind, **values):
    return History([*history.facts, replace(history.of(kind)[-1], **values)])


SPOILERS = {
    "One writer": [
        ("batch", lambda h: changed(h, facts.EntryStored, epoch=1)),
        ("batch", lambda h: again(h, facts.EntryStored, number=1, zxid=10**6)),
    ],
    "No double start": [
        ("batch", lambda h: again(h, facts.TaskStarted)),
        ("batch", lambda h: again(h, facts.TaskStarted, task_id="long.1.0.x", at=3)),
        ("batch", lambda h: again(h, facts.TaskStarted, task_id="long.1.0.x", at=99)),
    ],
    "Nothing lost": [
        ("batch", lambda h: changed(h, facts.AttemptStored, uuids=[])),
        ("batch", lambda h: without(h, facts.JobSeen)),
        ("batch", lambda h: again(h, facts.StateSeen, digest="other")),
    ],
    "Tasks outlive schedulers": [
        ("service", lambda h: changed(h, facts.AttemptStored, stop_reason="")),
        ("service", lambda h: without(h, facts.Asked, lambda f: f.step.action == "stop")),
        ("batch", lambda h: changed(h, facts.TaskEnded, how="signalled")),
        ("batch", lambda h: again(h, facts.SubscribeSent, framework_id="other")),
    ],
    "Applied once": [
        ("batch", lambda h: again(h, facts.Answered, digest="other")),
        ("batch", lambda h: changed(h, facts.JobSeen, runs=[["succeeded", 1, 0]] * 2)),
        ("batch", lambda h: changed(h, facts.JobSeen, runs=[["failed", 0, 1]])),
    ],
    "Converges": [
        ("service", lambda h: without(h, facts.TaskEnded)),
        ("batch", lambda h: changed(h, facts.JobSeen, runs=[["running", 0, 0]])),
        ("batch", lambda h: changed(h, facts.ClusterSeen, leaders=["a", "b"])),
    ],
}


def test_a_sound_history_passes_also_from_its_file(sound, tmp_path):
    for history in sound.values():
        history.save(tmp_path / "history.jsonl")
        loaded = History.load(tmp_path / "history.jsonl")
        assert loaded.facts == history.facts
        assert {verdict.outcome for verdict in judge(loaded).verdicts} == {"held"}


@pytest.mark.parametrize(
    ("promise", "which", "spoil"), [(p, *each) for p, all_ in SPOILERS.items() for each in all_]
)
def test_a_spoilt_history_breaks_its_promise(sound, promise, which, spoil):
    judgement = judge(spoil(sound[which]))
    assert promise in [v.promise for v in judgement.verdicts if v.outcome == "broken"]
    assert not judgement.passed


def test_a_run_without_faults_or_work_does_not_pass(sound):
    assert judge(without(sound["batch"], facts.FaultLanded)).shortcomings == ["no fault landed"]
    nothing = judge(History())
    assert not nothing.passed
    assert {verdict.outcome for verdict in nothing.verdicts} == {"unknown"}


def test_a_try_without_an_answer_is_unknown_and_not_a_failure(sound):
    judgement = judge(again(sound["batch"], facts.Answered, status=None, digest=""))
    assert judgement.passed
    assert judgement.unknown_outcomes == judge(sound["batch"]).unknown_outcomes + 1
