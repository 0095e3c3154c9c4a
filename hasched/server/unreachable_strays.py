"""Tells the scheduler of strays on unreachable agents, which implicit reconciliation leaves out.

After a restore, nothing is launched until the answer that ends reconciliation. The master's
list of unreachable tasks goes in just before that answer, so each such stray blocks its rank.
"""

from collections.abc import Iterable

from structlog.typing import FilteringBoundLogger

from hasched.ha.mesos.interface import Masters, NoStream
from hasched.ha.tasks.reconciliation import END_MARKER
from hasched.ha.tasks.status import Report, Update
from hasched.proto.records_pb2 import AGENT_UNREACHABLE
from hasched.scheduler.model.inputs import MesosInput

# A master that will not list its tasks must not keep the whole cluster from launching.
MAX_TRIES = 4


class UnreachableStrays:
    def __init__(self, masters: Masters, logger: FilteringBoundLogger) -> None:
        self._masters = masters
        self._logger = logger
        self._failures = 0

    async def add_to(self, arrivals: Iterable[MesosInput], framework_id: str) -> list[MesosInput]:
        events: list[MesosInput] = []
        for event in arrivals:
            if isinstance(event, Update) and event.task_id == END_MARKER:
                events += await self._with_unreachable_tasks(event, framework_id)
            else:
                events.append(event)
        return events

    async def _with_unreachable_tasks(self, end: Update, framework_id: str) -> list[Update]:
        """Without `end`, the scheduler asks again."""
        try:
            tasks = await self._masters.unreachable_tasks(framework_id)
        except NoStream as error:
            self._failures += 1
            gives_up = self._failures >= MAX_TRIES
            self._logger.warning(
                "cannot ask for strays on unreachable agents", cause=str(error), gives_up=gives_up
            )
            return [end] if gives_up else []
        reports = (
            Update(task_id, agent_id, Report.UNREACHABLE, reason=AGENT_UNREACHABLE)
            for task_id, agent_id in tasks.items()
        )
        return [*reports, end]
