"""One check for each promise. Each yields a Finding for everything that it examined."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations

from chaos.history import (
    ClusterSeen,
    JobSeen,
    ReplicaBroke,
    RolloutStuck,
    SubscribeSent,
)
from chaos.judge import store
from chaos.judge.evidence import Evidence, Goal, Task
from chaos.judge.justifications import had_to_stop, mesos_stopped, second_start, was_denied
from chaos.judge.verdict import Finding


def no_double_start(evidence: Evidence) -> Iterator[Finding]:
    for task in evidence.tasks.values():
        launches = [call for call in task.calls if call.kind == "launch"]
        if len(task.starts) > 1 or len(launches) > 1:
            yield Finding(
                f"{task.id} was launched {len(launches)} times, and ran {len(task.starts)}"
            )
        elif launches and not any(stored.at <= launches[0].at for stored in task.stored):
            yield Finding(f"{task.id} was launched before it was stored")
        elif launches:
            yield Finding()
    for (job, run, _), tasks in evidence.ranks.items():
        started = sorted((task for task in tasks if task.starts), key=lambda task: task.decided_at)
        goal = evidence.goals[job][0]
        spec = goal.spec
        if spec.get("gang") or goal.limits.get("max_surge"):
            continue  # these may start again for reasons of their own, and have their own checks
        for first, second in combinations(started, 2):
            overlap = first.ended_at > second.starts[0].at
            redone = bool(run and first.end and first.end.how == "succeeded")
            if overlap or redone:
                yield second_start(evidence, first, second)
        counted = [
            task
            for task in started
            if not (evidence.was_asked(task, "kill") or was_denied(task) or task.was_drained)
            if not (task.is_missing_from_backup or task.eviction)
        ]
        tries = 1 + len(evidence.retries_of(job, run))
        if run and len(counted) > tries * (1 + spec.get("retries", 0)):
            yield Finding(f"more attempts ran than retries allow: {[task.id for task in counted]}")


def nothing_lost(evidence: Evidence) -> Iterator[Finding]:
    for task in evidence.tasks.values():
        for call in task.calls:
            if call.kind == "acknowledge" and call.at < task.forgotten_at:
                stored = any(call.uuid in s.uuids and s.at <= call.at for s in task.stored)
                yield Finding("" if stored else f"an update of {task.id} was acknowledged unstored")
    yield from store.replicas_agree(evidence.history)
    for name, goal, shown in _final_jobs(evidence):
        if shown is None:
            yield Finding("" if goal.deleted else f"job {name} was confirmed, and is gone")
        elif shown.version < goal.version or len(shown.runs) < goal.runs:
            yield Finding(f"job {name} lacks a confirmed version or run: {shown}")
        elif goal.stopped and shown.state not in ("stopped", "expired"):
            yield Finding(f"job {name} was confirmed as stopped, and is {shown.state}")
        elif not goal.is_batch and shown.wanted != goal.wanted:
            yield Finding(
                f"job {name} wants {shown.wanted} instances; {goal.wanted} were confirmed"
            )
        else:
            yield Finding()


def tasks_outlive_schedulers(evidence: Evidence) -> Iterator[Finding]:
    for task in evidence.tasks.values():
        kills = [call for call in task.calls if call.kind in ("kill", "shutdown")]
        if kills and not any(s.stop_reason and s.at <= kills[0].at for s in task.stored):
            yield Finding(f"{task.id} was sent a kill with no stored reason")
        elif task.starts and task.end and task.end.how == "signalled":
            justified = bool(kills) and had_to_stop(evidence, task, task.end.at)
            justified = justified or mesos_stopped(evidence, task, task.end.at)
            yield Finding("" if justified else f"{task.id} was killed, though it was wanted")
        elif task.starts:
            yield Finding()
    ids = {fact.framework_id for fact in evidence.history.of(SubscribeSent)}
    if len(ids) > 1:
        yield Finding(f"the replicas subscribed under {len(ids)} framework IDs")


def applied_once(evidence: Evidence) -> Iterator[Finding]:
    for key, answers in evidence.answers.items():
        if len(answers) > 1:
            same = len({(answer.status, answer.digest) for answer in answers}) == 1
            yield Finding("" if same else f"repeats of request {key} got different answers")
    for task in evidence.tasks.values():
        if any(len(set(stored.uuids)) < len(stored.uuids) for stored in task.stored):
            yield Finding(f"an update of {task.id} was applied twice")
        elif task.stored:
            yield Finding()
    for name, goal, shown in _final_jobs(evidence):
        if shown is None:
            continue
        if (shown.version > goal.version and not goal.may_roll_back) or (
            len(shown.runs) > max(goal.runs, goal.lost_runs) and not goal.recurs
        ):
            yield Finding(f"job {name} has more versions or runs than were asked for: {shown}")
        for number, (_, succeeded, failed) in enumerate(shown.runs, 1):
            if goal.spec.get("gang"):
                continue
            ranks = [evidence.ranks.get((name, number, r), []) for r in range(goal.instances)]
            did_succeed = sum(
                any(task.succeeded for task in tasks) or bool(evidence.marks_of(name, number, rank))
                for rank, tasks in enumerate(ranks)
            )
            retries = goal.spec.get("retries", 0)
            # Under `never`, no retry could start beside a task that timed out while unreachable.
            is_strict = "timeout" in goal.spec and goal.spec["replace_after"] == "never"
            may_fail = sum(
                sum(task.may_have_failed for task in rank) > retries
                or (is_strict and any(task.in_doubt_since < math.inf for task in rank))
                for rank in ranks
            )
            if succeeded > did_succeed or failed > may_fail:
                counted = f"{succeeded} successes and {failed} failures"
                yield Finding(
                    f"{name} run {number} counts {counted}, not {did_succeed} and {may_fail}"
                )
            else:
                yield Finding()


def converges(evidence: Evidence) -> Iterator[Finding]:
    history = evidence.history
    for broke in history.of(ReplicaBroke):
        yield Finding(f"{broke.replica} broke: {broke.cause}")
    for step in evidence.unanswered:
        yield Finding(f"request {step.key} ({step.action} {step.job}) never got an answer")
    for key, answers in evidence.answers.items():
        if answers and (answers[0].status or 0) >= 500:
            yield Finding(f"request {key} was answered {answers[0].status}")
    for cluster in history.of(ClusterSeen)[-1:]:
        healthy = (len(cluster.leaders), len(cluster.frameworks), cluster.strays) == (1, 1, 0)
        yield Finding("" if healthy else f"the cluster ended as {cluster}")
    for task in evidence.tasks.values():
        if evidence.was_asked(task, "abandon"):
            # What Mesos says once the operator has stepped in is no ground for having needed to.
            unknown = [u.at for u in task.updates if u.state == "TASK_UNKNOWN" and u.agent_id]
            if not evidence.was_asked(task, "abandon", before=min([task.in_doubt_since, *unknown])):
                yield Finding(excused=f"{task.id} had to be abandoned, as Mesos could not say")
            else:
                yield Finding(
                    f"{task.id} was stuck, though Mesos could have said what became of it"
                )
        if evidence.was_asked(task, "kill stray") and not _may_be_a_stray(task):
            yield Finding(f"{task.id} lost its record while it ran, and became a stray")
    for stuck in history.of(RolloutStuck):
        revision = evidence.versions[stuck.job][-1].revision
        tasks = [t for t in evidence.tasks_of[stuck.job] if t.starts and t.may_have_failed]
        if any(task.starts[0].revision == revision for task in tasks):
            yield Finding(excused=f"the rollout of {stuck.job} stopped, as its version had failed")
        else:
            yield Finding(f"the rollout of {stuck.job} stopped, though its version never failed")
    for task in evidence.disowned_in_shared_executors:
        yield Finding(excused=f"{task.id} runs on in a shared executor, as Mesos disowns it")
    for task in evidence.disowned_strays:
        yield Finding(excused=f"{task.id} runs on unseen, with no record, as Mesos disowns it")
    live = [task.starts[0] for task in evidence.survivors]
    for name, goal, shown in _final_jobs(evidence):
        have = sorted((task.rank, task.revision) for task in live if task.job == name)
        revision = shown.revision if shown and goal.may_roll_back else goal.revision
        want = [] if goal.is_batch else [(rank, revision) for rank in range(goal.wanted)]
        if have != want:
            yield Finding(f"job {name} runs the ranks and revisions {have}, and should run {want}")
        elif shown is not None and not _is_settled(evidence, goal, shown):
            yield Finding(f"job {name} has not reached its goal: {shown}")
        else:
            yield Finding()


def _may_be_a_stray(task: Task) -> bool:
    was_in_doubt = task.in_doubt_since < math.inf or bool(task.denials)
    return task.is_missing_from_backup or was_in_doubt or task.ended_at <= task.forgotten_at


def _is_settled(evidence: Evidence, goal: Goal, shown: JobSeen) -> bool:
    if goal.deleted:
        return False
    if not goal.is_batch:
        return shown.state == ("stopped" if goal.stopped else "running")
    return all(
        state in ("succeeded", "failed")
        or (state == "stopped" and number <= goal.stopped_runs)
        or (state == "forgotten" and _has_ended(evidence, shown.job, number))
        or (state in ("stopped", "skipped") and goal.recurs)
        for number, (state, _, _) in enumerate(shown.runs, 1)
    )


def _has_ended(evidence: Evidence, job: str, run: int) -> bool:
    """A run that outlasts a later one can be evicted by the very commit that ends it."""
    records = evidence.runs[job]
    is_overtaken = any(number > run and each[-1].ended for number, each in records.items())
    return records[run][-1].ended or is_overtaken


def _final_jobs(evidence: Evidence) -> Iterator[tuple[str, Goal, JobSeen | None]]:
    """The jobs whose last request has an answer, if the end of the run was seen at all."""
    if evidence.history.of(ClusterSeen):
        shown = {fact.job: fact for fact in evidence.history.of(JobSeen)}
        for name, goals in evidence.goals.items():
            if goals and goals[-1].by < math.inf:
                yield name, goals[-1], shown.get(name)


PROMISES: dict[str, Callable[[Evidence], Iterator[Finding]]] = {
    "One writer": lambda evidence: store.one_writer(evidence.history),
    "No double start": no_double_start,
    "Nothing lost": nothing_lost,
    "Tasks outlive schedulers": tasks_outlive_schedulers,
    "Applied once": applied_once,
    "Converges": converges,
}
