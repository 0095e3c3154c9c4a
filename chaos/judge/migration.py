"""Judges a migration from Marathon, in which no fault harms a task or an agent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from chaos.history import (
    CallSent,
    Fact,
    FaultLanded,
    History,
    SubscribeSent,
    TaskEnded,
    TaskStarted,
    VolumeDestroyed,
)
from chaos.judge import store
from chaos.judge.verdict import Finding, Judgement, Verdict


@dataclass(frozen=True, slots=True)
class Migrated(Fact):
    job: str
    instances: int
    task_ids: list[str]
    volumes: list[str]  # persistence IDs


@dataclass(frozen=True, slots=True)
class MayStop(Fact):
    """From now on the task is sick or dead, or its job is being updated."""

    task_id: str


@dataclass(frozen=True, slots=True)
class MarathonSubscribed(Fact):
    """After the migration."""


@dataclass(frozen=True, slots=True)
class MarathonStayed(Fact):
    """It has run from `since` until now, and every fault had long been healed by then."""

    since: float


@dataclass(frozen=True, slots=True)
class Yielded(Fact):
    pass


def migrated_tasks_run_on(history: History) -> Iterator[Finding]:
    allowed_at = {fact.task_id: fact.at for fact in reversed(history.of(MayStop))}
    stops = [call for call in history.of(CallSent) if call.kind in ("kill", "shutdown")]
    stopped_at = {call.task_id: call.at for call in reversed(stops)}
    for task_id in (each for job in history.of(Migrated) for each in job.task_ids):
        is_early = stopped_at.get(task_id, math.inf) < allowed_at.get(task_id, math.inf)
        yield Finding(f"{task_id} was killed for no reason" if is_early else "")


def no_migrated_task_is_doubled(history: History) -> Iterator[Finding]:
    ended_at = {end.task_id: end.at for end in history.of(TaskEnded)}
    for job in history.of(Migrated):
        starts = [start for start in history.of(TaskStarted) if start.job == job.job]
        for start in starts:
            live = sum(s.at <= start.at < ended_at.get(s.task_id, math.inf) for s in starts)
            yield Finding(f"{start.task_id} was one too many" if live > job.instances else "")


def migrated_data_stays(history: History) -> Iterator[Finding]:
    for destroyed in history.of(VolumeDestroyed):
        yield Finding(f"{destroyed.volume} was destroyed")
    for job in (job for job in history.of(Migrated) if job.volumes):
        for start in (start for start in history.of(TaskStarted) if start.job == job.job):
            is_kept = start.volume in job.volumes
            yield Finding("" if is_kept else f"{start.task_id} ran without Marathon's volume")


def no_fight_with_marathon(history: History) -> Iterator[Finding]:
    for stay in history.of(MarathonStayed):
        tries = sum(stay.since <= sent.at <= stay.at for sent in history.of(SubscribeSent))
        yield Finding(f"hasched subscribed {tries} times against Marathon" if tries else "")


def only_marathon_halts(history: History) -> Iterator[Finding]:
    back_at = min((fact.at for fact in history.of(MarathonSubscribed)), default=math.inf)
    is_needless = any(fact.at < back_at for fact in history.of(Yielded))
    yield Finding("hasched halted with no Marathon there" if is_needless else "")


RULES = {
    "One writer": store.one_writer,
    "Migrated tasks run on": migrated_tasks_run_on,
    "No migrated task is doubled": no_migrated_task_is_doubled,
    "Migrated data stays": migrated_data_stays,
    "No fight with Marathon": no_fight_with_marathon,
    "Only Marathon halts": only_marathon_halts,
}


def judge(history: History) -> Judgement:
    verdicts = [Verdict.of(name, check(history)) for name, check in RULES.items()]
    needs = {"no fault landed": history.of(FaultLanded), "nothing migrated": history.of(Migrated)}
    return Judgement(verdicts, [lack for lack, found in needs.items() if not found])
