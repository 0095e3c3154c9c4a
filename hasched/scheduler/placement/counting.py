"""Counts a job's tasks, or its volumes, by the attributes that its rules name.

A record holds only the attributes that its job counted when it was made. For a rule that was added
since, the value comes from what is known of the record's agent.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto.records_pb2 import Attempt, Attribute, Volume
from hasched.scheduler.context import Context
from hasched.scheduler.model.groups import Crowd
from hasched.scheduler.model.lifecycle import is_past_saving
from hasched.scheduler.placement.agent_records import description

MAX_COMPLETED_PER_STEP = 1_000


class Tally:
    def __init__(
        self, context: Context, job: str, names: Sequence[str], *, of_volumes: bool
    ) -> None:
        self._context = context
        self._job, self._names, self._of_volumes = job, names, of_volumes
        self._recorded, self._derived = self._crowd(), Crowd()
        self._incomplete: list[tuple[Attempt | Volume, list[Attribute]]] = []
        self.lacks_agents = False  # whether some record's agent has yet to be heard of
        if any(self._recorded.per_name.get(name, 0) < self._recorded.size for name in names):
            for record in self._records():
                if missing := self._missing(record):
                    self._derived.count_values(missing, 1)
                    self._incomplete.append((record, missing))

    def on_agent(self, agent_id: str) -> int:
        return self._recorded.per_agent.get(agent_id, 0)

    def sharing(self, key: tuple[str, str]) -> int:
        return self._recorded.per_value.get(key, 0) + self._derived.per_value.get(key, 0)

    def attributes_of(self, attempt: Attempt) -> list[Attribute]:
        return [*attempt.attributes, *self._missing(attempt)]

    def complete_records(self) -> None:
        """Stores what was derived, so that the next count need not read every record."""
        state = self._context.state
        for old, missing in islice(self._incomplete, MAX_COMPLETED_PER_STEP):
            record = edit(old)
            record.attributes.extend(missing)
            if isinstance(record, Attempt):
                state.attempts.put(record.id, record)
            else:
                state.volumes.put(record.id, record)
            self._derived.count_values(missing, -1)
        self._incomplete.clear()
        self._recorded = self._crowd()  # the index replaces one that has been empty for a moment

    def _crowd(self) -> Crowd:
        index = self._context.state.index
        if self._of_volumes:
            return index.volumes.crowds.get(self._job) or Crowd()
        return index.jobs[self._job].crowd

    def _records(self) -> Iterator[Attempt | Volume]:
        state, job = self._context.state, self._job
        if self._of_volumes:
            return map(state.volumes.__getitem__, state.index.volumes.of_job.of(job))
        attempts = map(state.attempts.__getitem__, state.index.jobs[job].live)
        return (attempt for attempt in attempts if not is_past_saving(attempt))

    def _missing(self, record: Attempt | Volume) -> list[Attribute]:
        has, found = {attribute.name for attribute in record.attributes}, []
        for name in self._names:
            if name in has:
                continue
            if name == "hostname":
                found.append(Attribute(name=name, value=record.host))
            elif agent := description(self._context, record.agent_id):
                found.append(Attribute(name=name, value=agent.value_of(name) or ""))
            elif isinstance(record, Volume) or record.state != UNREACHABLE:
                self.lacks_agents = True
        return found
