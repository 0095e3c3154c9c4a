"""The live tasks that have no record. Only a user's word adopts or kills one.

Each leader learns of them afresh, from reconciliation. So after a restore, when some are
to be expected, a new leader launches nothing until it has asked.
"""

from collections.abc import Collection, Iterator, Mapping

from hasched.core.agenda import Agenda, JobSubject, RankSubject
from hasched.core.index.groups import Groups
from hasched.core.task_ids import Place, place_of


class Strays(Mapping[str, str]):
    """Their agents' IDs, by task ID."""

    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self.were_sought = False  # in this epoch; it is found out only after a restore
        self._agents: dict[str, str] = {}
        self._in_rank: Groups[Place, str] = Groups()
        self._in_run: Groups[tuple[str, int], str] = Groups()
        self._on_agent: Groups[str, str] = Groups()

    def __getitem__(self, task_id: str) -> str:
        return self._agents[task_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._agents)

    def __len__(self) -> int:
        return len(self._agents)

    def add(self, task_id: str, agent_id: str) -> None:
        self._agents[task_id] = agent_id
        self._file(task_id, agent_id, True)

    def discard(self, task_id: str) -> None:
        if (agent_id := self._agents.pop(task_id, None)) is not None:
            self._file(task_id, agent_id, False)

    def clear(self) -> None:
        for task_id in list(self._agents):
            self.discard(task_id)

    def in_place(self, job: str, run: int, rank: int | None = None) -> Collection[str]:
        """Those that run in a rank's stead, or in that of any rank of the run."""
        if not self._agents:
            return ()
        if rank is None:
            return self._in_run.of((job, run))
        return self._in_rank.of(Place(job, run, rank))

    @property
    def take_places(self) -> bool:
        return bool(self._in_run)

    def are_on(self, agent_id: str) -> bool:
        return bool(self._on_agent.of(agent_id))

    def _file(self, task_id: str, agent_id: str, present: bool) -> None:
        self._on_agent.include(agent_id, task_id, present)
        if place := place_of(task_id):
            self._in_rank.include(place, task_id, present)
            self._in_run.include((place.job, place.run), task_id, present)
            self._agenda.add(RankSubject(*place))
            self._agenda.add(JobSubject(place.job))
