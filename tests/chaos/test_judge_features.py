"""Each feature's rule must fail what it should, when a sound history is spoilt."""

from dataclasses import replace
from functools import cache, partial

import pytest

from chaos import history as facts
from chaos.history import History
from chaos.judge import judge
from chaos.judge.jobs import RULES
from chaos.sim.jobs.seeds import random_script, simulate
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


def marked_from_the_start(history):
    mark = facts.Step("m", "mark", "parts", run=1, ranks=[0])
    return History([facts.Asked(0, mark), facts.Answered(0, "m", 0, 200), *history.facts])


def stricter(history, **limits):
    def tighten(fact):
        if not isinstance(fact, facts.Asked) or "update" not in fact.step.spec:
            return fact
        spec = {**fact.step.spec, "update": {**fact.step.spec["update"], **limits}}
        return replace(fact, step=replace(fact.step, spec=spec))

    return History(map(tighten, history.facts))


def unforced(history):
    return History(
        replace(fact, step=replace(fact.step, force=False))
        if isinstance(fact, facts.Asked)
        else fact
        for fact in history.facts
    )


def relaunched_on_the_latest(history):
    versions = [version for version in history.of(facts.VersionStored) if version.job == "scaled"]

    def change(fact):
        if not isinstance(fact, facts.TaskStarted) or fact.job != "scaled":
            return fact
        return replace(fact, revision=max(v.revision for v in versions if v.at < fact.at))

    return History(map(change, history.facts))


def rank_0_never_stopped(history):
    return without(history, facts.AttemptStored, lambda f: f.stop_reason and ".0.0." in f.task_id)


def started_late(history):
    return History(
        replace(fact, at=fact.at + 100) if isinstance(fact, facts.TaskStarted) else fact
        for fact in history.facts
    )


def abandoned_late(history):
    first = next(f for f in history.of(facts.AttemptStored) if f.task_id.startswith("limited"))
    stuck = replace(first, task_id="limited.9.0.x", state="unreachable")
    return History([*history.facts, stuck, replace(stuck, at=99, stop_reason="abandoned")])


def with_files(history, action, **keys):
    def change(fact):
        if not isinstance(fact, facts.Asked) or fact.step.action != action:
            return fact
        return replace(fact, step=replace(fact.step, spec=fact.step.spec | keys))

    return History(map(change, history.facts))


def never_steady(history):
    last = max((f.at for f in history.of(facts.AttemptStored) if f.preempted_by), default=0)
    return History([*history.facts, facts.DemandHeld(last + 1, since=0)])


def evicted_one_by_one(history):
    records = [fact for fact in history.of(facts.AttemptStored) if fact.preempted_by][:1]
    more = [
        replace(record, task_id=f"{record.task_id}{n}", commit=record.commit + n)
        for record in records
        for n in range(1, 9)
    ]
    return History([*history.facts, *more])


def every_run_failed(history):
    return History(
        replace(fact, runs=[["failed", 0, 9] for _ in fact.runs])
        if isinstance(fact, facts.JobSeen)
        else fact
        for fact in history.facts
    )


SPOILERS = {
    "No limit is passed": [
        ("quotas", lambda h: with_files(h, "define", limit={"cpus": 1})),
        ("quotas", lambda h: with_files(h, "define", guarantee={"cpus": 0.5})),
    ],
    "Tasks keep to their users and roles": [
        ("quotas", lambda h: with_files(h, "define", users=["other"])),
        ("quotas", lambda h: with_files(h, "define", roles=["other"])),
    ],
    "Guarantees are met": [
        ("quotas", lambda h: without(h, facts.TaskStarted, lambda f: f.job.startswith("web"))),
    ],
    "Steps run first": [("sidecars", lambda h: changed(h, facts.MemberEnded, how="failed"))],
    "Sidecars last as long as their task": [("sidecars", lambda h: without(h, facts.MemberEnded))],
    "Steps and sidecars are on record": [
        ("sidecars", lambda h: changed(h, facts.MemberStored, is_stopped=False))
    ],
    "Evictions stop": [("quotas", never_steady)],
    "Other work is never evicted": [
        ("quotas", lambda h: with_files(h, "apply", preemptible=False)),
        ("quotas", lambda h: with_files(h, "define", guarantee={"cpus": 99})),
        ("quotas", lambda h: with_files(h, "define", guarantee={})),
    ],
    "No more is evicted than will do": [("quotas", lambda h: without(h, facts.ClaimStored))],
    "An eviction has its grace, and uses no retry": [
        ("quotas", lambda h: changed(h, facts.CallSent, grace_s=0.0)),
        ("quotas", every_run_failed),
    ],
    "No claim evicts twice": [("quotas", evicted_one_by_one)],
    "No claim or offer is left": [
        ("quotas", lambda h: without(h, facts.ClaimStored, lambda fact: fact.deleted)),
        ("quotas", lambda h: changed(h, facts.OffersHeld, hosts=["agent-0"])),
    ],
    "Services stay up": [
        ("rollouts", lambda h: stricter(h, max_unavailable=0)),
        ("scaling", lambda h: changed(h, facts.UpdateSent, state="TASK_STARTING")),
        ("scaling", lambda h: without(h, facts.Asked, asked("scale"))),
        ("drains", lambda h: without(h, facts.HostListed, lambda f: f.host != "agent-0")),
        ("drains", unforced),
    ],
    "Corrections take effect": [
        ("corrections", lambda h: without(h, facts.TaskStarted, lambda f: f.revision > 2)),
        ("corrections", started_late),
    ],
    "Retries go elsewhere": [
        ("broken_hosts", lambda h: changed(h, facts.TaskStarted, host="agent-0")),
    ],
    "Timeouts end ranks": [("timeouts", abandoned_late)],
    "Rollouts keep their limits": [
        ("rollouts", lambda h: stricter(h, max_surge=0)),
    ],
    "Lost tasks come back working": [("scaling", relaunched_on_the_latest)],
    "Canaries go first": [("rollouts", lambda h: stricter(h, canary=1))],
    "Versions have a cause": [
        ("rollouts", lambda h: stricter(h, rollback=False)),
        ("rollouts", lambda h: again(h, facts.VersionStored, job="rolled", revision=99)),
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
        ("pipelines", lambda h: without(h, facts.RunStored, lambda f: f.job in ("third", "last"))),
        ("pipelines", lambda h: changed(h, facts.TaskEnded, how="failed")),
        (
            "reruns",
            lambda h: without(h, facts.RunStored, lambda f: f.job == "join" and f.number > 2),
        ),
    ],
    "Chains follow once": [
        ("retries", lambda h: changed(h, facts.TaskStarted, param="other")),
        ("retries", lambda h: changed(h, facts.RunStored, succeeded=False)),
    ],
    "Marked ranks do not run": [("retries", marked_from_the_start)],
    "Backfills keep their pace": [
        ("backfills", lambda h: changed(h, facts.RunStored, ended=False)),
        ("backfills", lambda h: changed(h, facts.RunStored, scheduled_at=1)),
    ],
    "Intervals stay put": [("intervals", lambda h: again(h, facts.RunStored, number=999))],
    "No run starts late": [
        ("intervals", lambda h: changed(h, facts.AttemptStored, launched_at=9e9)),
    ],
    "Retries wait": [("backoffs", lambda h: changed(h, facts.AttemptStored, launched_at=0))],
    "Jobs expire when due": [("expiry", lambda h: changed(h, facts.JobExpired, at=0))],
    "Tasks get their files": [("containers", lambda h: changed(h, facts.TaskStarted, files={}))],
    "Tasks take their kind of resources": [
        ("reservations", lambda h: changed(h, facts.TaskStarted, takes=["reserved"])),
    ],
    "Data stays": [
        ("volumes", lambda h: changed(h, facts.TaskStarted, found="")),
        ("volumes", lambda h: without(h, facts.Asked, asked("purge"))),
    ],
    "Tasks leave discovery first": [
        ("traffic", lambda h: changed(h, facts.CallSent, at=0)),
    ],
    "Readiness follows the checks": [
        ("traffic", lambda h: changed(h, facts.TaskProbed, passed=False)),
        ("traffic", lambda h: changed(h, facts.TaskProbed, passed=True)),
    ],
    "Nothing stays reserved": [
        ("volumes", lambda h: without(h, facts.VolumeDestroyed)),
        (
            "volumes",
            lambda h: changed(h, facts.AgentsSeen, reservations=["store.0.a", "store.0.b"]),
        ),
    ],
    "Members find each other": [("members", lambda h: changed(h, facts.TaskStarted, peers=[]))],
    "Members update in rank order": [("members", rank_0_never_stopped)],
    "Stopped ranks stay stopped": [
        ("members", lambda h: without(h, facts.Asked, asked("start", "start rank"))),
    ],
    "Volumes grow once": [("members", lambda h: changed(h, facts.TaskStarted, volume_size=1))],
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
    "Webhooks get each event": [
        ("webhooks", lambda h: without(h, facts.WebhookReceived, lambda m: m.event_id % 2)),
        (
            "webhooks",
            lambda h: History(
                [*h.facts, *(replace(m, id=f"other-{m.id}") for m in h.of(facts.WebhookReceived))]
            ),
        ),
        (
            "webhooks",
            lambda h: History(
                replace(f, at=-f.at) if isinstance(f, facts.WebhookReceived) else f for f in h.facts
            ),
        ),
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


@pytest.mark.long
@pytest.mark.parametrize(
    ("rule", "feature", "spoil"), [(rule, *each) for rule in RULES for each in SPOILERS[rule]]
)
def test_a_spoilt_history_breaks_its_rule(rule, feature, spoil):
    """Not every seed does what a spoiler needs, so it gets several."""

    def is_broken(seed):
        verdicts = judge(spoil(sound(feature, seed))).verdicts
        return any((v.promise, v.outcome) == (rule, "broken") for v in verdicts)

    assert any(map(is_broken, range(30)))


def beside(history, first):
    """Another task of its rank starts at the very end, while it still runs."""
    second = replace(first, task_id=f"{first.task_id}0", at=history.facts[-1].at)
    kept = without(history, facts.TaskEnded, lambda fact: fact.task_id == first.task_id)
    return History([*kept.facts, second]), f"{second.task_id} started beside {first.task_id}"


def start_of(history, task_id):
    return next(fact for fact in history.of(facts.TaskStarted) if fact.task_id == task_id)


def test_a_stray_holds_its_rank_once_the_operator_has_been_shown_it():
    history, stray = next(
        (history, task_id)
        for history in (sound("restores", seed) for seed in range(30))
        for task_id in history.of(facts.StraysSeen)[0].task_ids
        if task_id.startswith("single")
    )
    spoilt, violation = beside(history, start_of(history, stray))
    spoilt = without(spoilt, facts.AttemptStored, lambda fact: fact.task_id == stray)
    spoilt = without(spoilt, facts.Asked, asked("abandon"))
    assert f"No double start: {violation}" in judge(spoilt).violations
    unseen = without(spoilt, facts.StraysSeen)
    assert f"No double start: {violation}" not in judge(unseen).violations


def test_an_abandoned_task_holds_its_rank_again_once_it_has_shown_life():
    history, returned = next(
        (history, record.task_id)
        for history in (sound("returns", seed) for seed in range(30))
        for record in history.of(facts.AttemptStored)
        if record.stop_reason == "returned"
    )
    spoilt, violation = beside(history, start_of(history, returned))
    assert f"No double start: {violation}" in judge(spoilt).violations
    unheard = changed(spoilt, facts.AttemptStored, lingering=False)
    assert f"No double start: {violation}" not in judge(unheard).violations


def test_a_history_with_features_is_judged_the_same_from_its_file(tmp_path):
    history = sound("executors", 0)
    history.save(tmp_path / "history.jsonl")
    assert judge(History.load(tmp_path / "history.jsonl")) == judge(history)


def test_min_ready_counts_from_mesos_word_and_not_from_a_tasks_late_first_line():
    for seed in range(3):
        late = History(
            replace(fact, at=fact.at + 0.3) if isinstance(fact, facts.TaskStarted) else fact
            for fact in sound("rollouts", seed).facts
        )
        assert not [text for text in judge(late).violations if text.startswith("Services stay up")]
