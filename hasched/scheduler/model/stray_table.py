"""The stored strays: tasks that Mesos has reported, and that hasched has no launch record of.

They are stored because Mesos leaves unreachable tasks out when a new leader asks what is running.
"""

from collections.abc import Collection

from hasched.ha.log.table import Journal, Table
from hasched.proto.records_pb2 import Stray
from hasched.scheduler.model.groups import Groups
from hasched.scheduler.model.task_ids import Place, place_of


class StrayTable(Table[Stray]):
    def __init__(self, number: int, journal: Journal) -> None:
        super().__init__(number, Stray, journal, self._changed)
        self._in_rank: Groups[Place, str] = Groups()
        self._in_run: Groups[tuple[str, int], str] = Groups()
        self._on_agent: Groups[str, str] = Groups()

    def in_place(self, job: str, run: int, rank: int | None = None) -> Collection[str]:
        """The IDs of the strays of one rank, or of any rank of the run."""
        if not self.rows:
            return ()
        if rank is None:
            return self._in_run.of((job, run))
        return self._in_rank.of(Place(job, run, rank))

    def are_on(self, agent_id: str) -> bool:
        return bool(self._on_agent.of(agent_id))

    def _changed(self, old: Stray | None, new: Stray | None) -> None:
        for stray, present in ((old, False), (new, True)):
            if stray is not None:
                self._on_agent.include(stray.agent_id, stray.id, present)
                if place := place_of(stray.id):
                    self._in_rank.include(place, stray.id, present)
                    self._in_run.include((place.job, place.run), stray.id, present)
