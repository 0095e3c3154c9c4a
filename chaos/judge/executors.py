"""The rules of custom executors and their messages."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from chaos.history import AgentsSeen, MessageStored, TaskRead, TaskWrote
from chaos.judge.evidence import Evidence
from chaos.judge.verdict import Finding


def messages_arrive_once(evidence: Evidence) -> Iterator[Finding]:
    """What has arrived is the beginning of what was sent, and all of it if the task lives."""
    history = evidence.history
    confirmed: defaultdict[str, list[str]] = defaultdict(list)
    for request in evidence.requests["send"]:
        confirmed[request.step.task_id].append(request.step.key)
    alive = {task.id for task in evidence.survivors}
    ways = [
        ("to", confirmed, _by_task(history.of(TaskRead))),
        ("from", _by_task(history.of(TaskWrote)), _by_task(history.of(MessageStored))),
    ]
    for way, sent, arrived in ways:
        for task_id in {**sent, **arrived}:
            # A task reports success only once the scheduler has all that it wrote.
            is_finished = any(u.state == "TASK_FINISHED" for u in evidence.tasks[task_id].updates)
            owes_all = task_id in alive or (way == "from" and is_finished)
            due = sent[task_id] if owes_all else sent[task_id][: len(arrived[task_id])]
            got = arrived[task_id]
            yield Finding("" if got == due else f"{way} {task_id} went {due}, and came {got}")


def _by_task(facts: Sequence[TaskRead | TaskWrote | MessageStored]) -> defaultdict[str, list[str]]:
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for fact in facts:
        texts[fact.task_id].append(fact.text)
    return texts


def no_executor_is_left(evidence: Evidence) -> Iterator[Finding]:
    for seen in evidence.history.of(AgentsSeen) if evidence.jobs_with("executor") else ():
        left = seen.idle_executors
        yield Finding(f"these executors run on with no task: {left}" if left else "")
