"""Describes the framework's tasks for adoption. The master says what runs, and Marathon adds to it.

So a task that has ended since Marathon was read is left out, and one that has started is not.
"""

from collections.abc import Iterator
from itertools import groupby

from hasched.ha.mesos.text import text
from hasched.migrate import marathon
from hasched.migrate.mesos import Listing
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import operator_pb2 as operator
from hasched.scheduler.mesos.incoming import own_address
from hasched.scheduler.migration import Task

_LIVE = (mesos.TASK_STAGING, mesos.TASK_STARTING, mesos.TASK_RUNNING, mesos.TASK_KILLING)


def live_tasks(reading: marathon.Reading, listing: Listing) -> Iterator[Task]:
    listed = {task.id: task for task in reading.tasks}
    for task in listing.tasks:
        if task.state in _LIVE:
            known = listed.get(task_id := text(task.task_id.value))
            addresses = (own_address(status.container_status) for status in reversed(task.statuses))
            yield Task(
                id=task_id,
                agent_id=text(task.agent_id.value),
                state=task.state,
                ports=_ports(task, known),
                address=next(filter(None, addresses), ""),
                started_at=min((status.timestamp for status in task.statuses), default=0),
                healthy=_health(task, known),
                has_mesos_check=task.HasField("health_check"),
                executor_id=text(task.executor_id.value),
            )


def _ports(task: operator.Task, known: marathon.Task | None) -> list[int]:
    """Marathon omits a port that is not the agent's. Discovery repeats one for each protocol."""
    runs = groupby(task.discovery.ports.ports, lambda p: (p.name, p.number, _is_of_the_agent(p)))
    published = [number if is_of_the_agent else 0 for (_, number, is_of_the_agent), _ in runs]
    return known.ports if known and known.ports and all(published) else published


def _is_of_the_agent(port: mesos.Port) -> bool:
    labels = {label.key: label.value for label in port.labels.labels}
    return labels.get("network-scope") != "container"


def _health(task: operator.Task, known: marathon.Task | None) -> bool | None:
    if task.HasField("health_check") and task.statuses and task.statuses[-1].HasField("healthy"):
        return task.statuses[-1].healthy
    results = list(filter(None, known.health_check_results)) if known else []
    return all(result.alive for result in results) if results else None
