"""One check for each promise in docs/library.md. Each yields a Finding for all that it examined.

An excuse begins with the stated limit that it rests on, and a colon, so that runs can count them.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from chaos.framework import facts
from chaos.framework.evidence import Evidence, Task
from chaos.framework.plan import rank_and_try
from chaos.framework.scheduler import IN_DOUBT, NEVER_STARTED, NOT_TERMINAL, UNDONE
from chaos.history import (
    CallSent,
    FaultLanded,
    History,
    ReplicaBroke,
    SubscribeSent,
    TaskStarted,
    TeardownSeen,
)
from chaos.judge.store import one_writer, replicas_agree
from chaos.judge.verdict import Finding, Judgement, Verdict

# The figures that docs/library.md gives.
NO_ROOM_S = 60.0
WAIT_FOR_LAUNCH_S = 5.0

ZOOKEEPER_TICK_S = 0.001  # it rounds the time of a write down to this

DENIED = "Mesos twice denied knowing a task that then started"
UNHEARD = "an agent lost its records of a task that had run"


def all_or_nothing(evidence: Evidence) -> Iterator[Finding]:
    if UNDONE in evidence.tasks or any(
        item.key == UNDONE for item in evidence.history.of(facts.ItemStored)
    ):
        yield Finding("a callback that raised took effect")
    for task_id, task in evidence.tasks.items():
        for call in task.calls:
            stored = [attempt for attempt in task.attempts if attempt.at <= call.at]
            is_stored = {
                "launch": bool(stored),
                "acknowledge": any(call.uuid in attempt.uuids for attempt in stored),
            }.get(call.kind, any(attempt.stop_reason for attempt in stored))
            yield Finding("" if is_stored else f"{task_id}: {call.kind} was sent before its commit")
        if evidence.plan.uses_state and (task.launches or task.items):
            yield Finding(_split_commit(task_id, task))


def _split_commit(task_id: str, task: Task) -> str:
    if [each.commit for each in task.launches[:1]] != [each.commit for each in task.items[:1]]:
        return f"{task_id}: its launch and the framework's record of it are not in one commit"
    for item in task.items:
        attempt = [each for each in task.attempts if each.commit <= item.commit][-1]
        is_live = attempt.state in ("launching", "running", "unreachable")
        if item.value["killed"] and is_live and not attempt.stop_reason:
            return f"{task_id}: the framework's record of a kill was stored without the kill"
    return ""


def no_second_start(evidence: Evidence) -> Iterator[Finding]:
    ranks = defaultdict(list)
    for task_id, task in evidence.tasks.items():
        if len(task.starts) > 1:
            yield _second_start(task, task.starts[1].at, f"{task_id} started twice")
        elif task.starts:
            yield Finding()
        if task.starts:
            ranks[rank_and_try(task_id)[0]].append(task)
    for tasks in ranks.values():
        for first, second in combinations(sorted(tasks, key=lambda t: t.launches[0].commit), 2):
            at = second.starts[0].at
            what = f"{second.starts[0].task_id} repeated the work of {first.starts[0].task_id}"
            has_failed = any(o.at <= at and o.state != "TASK_FINISHED" for o in first.outcomes)
            was_given_up = any(kill.gives_up and kill.at <= at for kill in first.kills)
            yield Finding("" if has_failed or was_given_up else what)
            if first.starts[0].at > at and _was_relaunched(first, second):
                yield Finding(f"{first.starts[0].task_id} was launched again after its retry")


def _was_relaunched(task: Task, retry: Task) -> bool:
    """Whether a task that had ended was launched again once its rank had had another try."""
    since = retry.launches[0].commit
    has_ended = any(outcome.commit <= since for outcome in task.outcomes)
    return has_ended and any(not each.is_terminal for each in task.launches if each.commit > since)


def _second_start(task: Task, at: float, what: str) -> Finding:
    if task.was_denied_twice(by=at) and task.ran_unheard(by=at):
        return Finding(excused=f"{UNHEARD}: {what}")
    if task.was_denied_twice(by=task.starts[0].at):
        return Finding(excused=f"{DENIED}: {what}")
    return Finding(what)


def no_lost_launch(evidence: Evidence) -> Iterator[Finding]:
    for task_id, task in evidence.tasks.items():
        if task.starts:
            yield Finding()
        for outcome in task.outcomes:
            if not outcome.message.startswith(NEVER_STARTED):
                continue
            what = f"{task_id} was not sent again ({outcome.message})"
            if any(u.state in IN_DOUBT and u.at <= outcome.at for u in task.updates):
                yield Finding(excused=f"a lost launch's agent was lost too: {what}")
            elif outcome.at - task.launches[0].at >= NO_ROOM_S:
                yield Finding(excused=f"a lost launch found no room for 60 s: {what}")
            else:
                yield Finding(what)


def one_terminal_update(evidence: Evidence) -> Iterator[Finding]:
    is_over = bool(evidence.history.of(TeardownSeen))
    for task_id, task in evidence.tasks.items():
        for item in task.items:
            if any(update["state"] not in NOT_TERMINAL for update in item.value["updates"][:-1]):
                yield Finding(f"{task_id} changed the state after its terminal update")
                break
        ended: set[str] = set()
        for fact in _as_the_framework_saw(evidence, task):
            if isinstance(fact, facts.LaunchRequested):
                ended.discard(fact.scheduler)
            elif fact.scheduler in ended:
                yield Finding(f"{fact.scheduler} got {fact.state} after the end of {task_id}")
            elif fact.state not in NOT_TERMINAL:
                ended.add(fact.scheduler)
        if task.launches and is_over:
            yield _has_its_end(evidence, task_id, task)


def _as_the_framework_saw(
    evidence: Evidence, task: Task
) -> list[facts.LaunchRequested | facts.UpdateDelivered]:
    """Each scheduler object's facts are in order, though several can have the same time."""
    return sorted([*task.requests, *task.deliveries], key=evidence.position)


def _has_its_end(evidence: Evidence, task_id: str, task: Task) -> Finding:
    if evidence.plan.uses_state:
        states = [update["state"] for item in task.items[-1:] for update in item.value["updates"]]
    else:
        states = [delivery.state for delivery in task.deliveries]
    if any(state not in NOT_TERMINAL for state in states):
        return Finding()
    if any(kill.gives_up for kill in task.kills):
        return Finding(excused=f"Mesos could not say what became of a task: {task_id}")
    if not evidence.plan.uses_state and _follows_a_give_up(evidence, task_id):
        return Finding()  # the object that finished the work never came to launch it
    return Finding(f"{task_id} never got a terminal update")


def _follows_a_give_up(evidence: Evidence, task_id: str) -> bool:
    rank, attempt = rank_and_try(task_id)
    earlier = (evidence.tasks.get(f"{rank}-try-{each}", Task()) for each in range(1, attempt))
    return any(kill.gives_up for task in earlier for kill in task.kills)


def outcomes_are_true(evidence: Evidence) -> Iterator[Finding]:
    for task_id, task in evidence.tasks.items():
        for outcome in task.outcomes:
            yield _truth_of(evidence, task_id, task, outcome)
        for end in task.ends:
            is_wanted = end.at < evidence.teardown_at and not (
                any(kill.at <= end.at for kill in task.kills)
                or any(outcome.at <= end.at for outcome in task.outcomes)
            )
            if end.how == "signalled" and is_wanted:
                yield Finding(f"{task_id} was killed, though it was wanted")


def _truth_of(evidence: Evidence, task_id: str, task: Task, outcome: facts.LaunchStored) -> Finding:
    at = outcome.at + ZOOKEEPER_TICK_S
    what = f"{task_id} ended as {outcome.state} ({outcome.message})"
    said = [update.state for update in task.updates if update.at <= at]
    if outcome.state == "TASK_FINISHED":
        has_succeeded = any(end.how == "succeeded" and end.at <= at for end in task.ends)
        return Finding("" if has_succeeded else f"{what}, but had not succeeded")
    if outcome.message.startswith(NEVER_STARTED) and any(s.at <= at for s in task.starts):
        if task.was_denied_twice(by=at):
            return _second_start(task, at, f"{what}, but had started")
        return Finding(f"{what}, but had started")
    if outcome.state == "TASK_LOST" and not evidence.plan.is_partition_aware:
        if task.was_in_doubt(at):
            return Finding()
    elif task.is_running(at) and at < evidence.teardown_at:
        if task.was_denied_twice(by=at):
            return Finding(excused=f"{DENIED}: {what}, but was running")
        return Finding(f"{what}, but was running")
    was_killed = any(kill.at <= at for kill in task.kills)
    has_cause = any(state not in (*NOT_TERMINAL, "TASK_FINISHED") for state in said)
    if has_cause or was_killed or not task.starts or at >= evidence.teardown_at:
        return Finding()
    return Finding(f"{what}, but Mesos had said only {said}")


def updates_apply_once(evidence: Evidence) -> Iterator[Finding]:
    for task_id, task in evidence.tasks.items():
        given = [(each.scheduler, each.identity) for each in task.deliveries if each.identity]
        applied = [u["identity"] for item in task.items[-1:] for u in item.value["updates"]]
        applied = list(filter(None, applied))
        if len(set(applied)) < len(applied):
            yield Finding(f"an update of {task_id} changed the state twice")
        elif len(set(given)) < len(given):
            yield Finding(f"a scheduler object got an update of {task_id} twice")
        elif given:
            yield Finding()
        for call in task.calls:
            if call.kind == "acknowledge":
                yield Finding(_early_acknowledgement(evidence, task, call))


def _early_acknowledgement(evidence: Evidence, task: Task, call: CallSent) -> str:
    """Mesos never repeats an update once it is acknowledged."""
    if evidence.plan.uses_state:
        stored = [u for item in task.items if item.at <= call.at for u in item.value["updates"]]
        has_ended = any(outcome.at <= call.at for outcome in task.outcomes)
        if not has_ended and all(update["uuid"] != call.uuid for update in stored):
            return f"an update of {call.task_id} was acknowledged, and never changed the state"
    history = evidence.history
    objects = [r for r in history.of(facts.Registered) if r.replica == call.replica]
    scheduler = next((each.scheduler for each in reversed(objects) if each.at <= call.at), "")
    is_held = any(
        (each.scheduler, each.awaits_acknowledgement) == (scheduler, call.uuid)
        and each.at <= call.at
        for each in task.deliveries
    )
    if is_held and not any(
        (each.scheduler, each.uuid) == (scheduler, call.uuid) and each.at <= call.at
        for each in history.of(facts.AcknowledgementRequested)
    ):
        return f"an update of {call.task_id} was acknowledged before the framework asked for that"
    return ""


def kills_are_repeated(evidence: Evidence) -> Iterator[Finding]:
    """A framework on `state` leaves time for its kills before it stops. The other does not."""
    for task_id, task in evidence.tasks.items():
        if not any(attempt.stop_reason for attempt in task.attempts):
            continue
        if not task.is_running(evidence.teardown_at):
            yield Finding()
        elif evidence.plan.uses_state or not evidence.history.of(facts.WorkFinished):
            yield Finding(f"{task_id} ran on, though its kill was stored")


def catches_up(evidence: Evidence) -> Iterator[Finding]:
    """A new scheduler object gets `registered`, and has time to repeat its launches."""
    registered = {each.scheduler: each.at for each in evidence.history.of(facts.Registered)}
    requests = reversed(evidence.history.of(facts.LaunchRequested))
    first_launch = {each.scheduler: each.at for each in requests}
    for task_id, task in evidence.tasks.items():
        launched: set[str] = set()
        for fact in _as_the_framework_saw(evidence, task):
            what = f"{fact.scheduler} got an update of {task_id}"
            if isinstance(fact, facts.LaunchRequested):
                launched.add(fact.scheduler)
            elif fact.at < registered.get(fact.scheduler, math.inf):
                yield Finding(f"{what} before `registered`")
            elif evidence.plan.uses_state or fact.scheduler in launched:
                yield Finding()
            elif fact.state in NOT_TERMINAL and fact.at < first_launch.get(
                fact.scheduler, math.inf
            ):
                yield Finding(f"{what}, which had not ended, before it had launched anything")
            elif fact.at - registered[fact.scheduler] >= WAIT_FOR_LAUNCH_S - 0.5:
                yield Finding(excused=f"an update waited 5 s for its launch in vain: {what}")
            else:
                yield Finding(f"{what} too soon to have launched it")


def finishes(evidence: Evidence) -> Iterator[Finding]:
    history = evidence.history
    for broke in history.of(ReplicaBroke):
        yield Finding(f"{broke.replica} broke: {broke.cause}")
    if len(ids := {fact.framework_id for fact in history.of(SubscribeSent)}) > 1:
        yield Finding(f"the replicas subscribed under {len(ids)} framework IDs")
    finished_at = min((fact.at for fact in history.of(facts.WorkFinished)), default=math.inf)
    if evidence.teardown_at < finished_at:
        yield Finding("the framework was removed before it called `stop`")
    for seen in history.of(TeardownSeen):
        done = {
            rank_and_try(task_id)[0]
            for task_id, task in evidence.tasks.items()
            if any(end.how == "succeeded" for end in task.ends)
        }
        if missing := sorted(set(range(evidence.plan.ranks)) - done):
            yield Finding(f"the ranks {missing} never succeeded")
        elif finished_at == math.inf:
            yield Finding("every rank succeeded, but the framework never learned that")
        elif seen.frameworks or seen.processes or not seen.halted:
            yield Finding(f"after `stop`, the cluster ended as {seen}")
        else:
            yield Finding()


PROMISES = {
    "All or nothing": all_or_nothing,
    "No second start": no_second_start,
    "No lost launch": no_lost_launch,
    "One terminal update": one_terminal_update,
    "Outcomes are true": outcomes_are_true,
    "Updates apply once": updates_apply_once,
    "Kills are repeated": kills_are_repeated,
    "A new object catches up": catches_up,
    "Finishes": finishes,
}


def judge(history: History) -> Judgement:
    evidence = Evidence(history)
    verdicts = [
        Verdict.of("One writer", [*one_writer(history), *replicas_agree(history)]),
        *(Verdict.of(promise, check(evidence)) for promise, check in PROMISES.items()),
    ]
    needs = {
        "no fault landed": any(f.at < evidence.teardown_at for f in history.of(FaultLanded)),
        "no task started": history.of(TaskStarted),
        "no update was delivered": history.of(facts.UpdateDelivered),
        "the end of the run was not seen": history.of(TeardownSeen),
    }
    return Judgement(verdicts, [lack for lack, found in needs.items() if not found])
