"""Counts a job's tasks, or its volumes, by the attributes that its constraints and spread name.

A record has only the attributes that its job counted when it was made. For a rule that was added
since, the value comes from what is known of the record's agent.
"""

from collections.abc import Iterator
from itertools import islice

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto.records_pb2 import Attempt, Attribute, Volume
from hasched.scheduler.model.groups import PlacementCounts, counted_attributes
from hasched.scheduler.model.lifecycle import is_out_of_reach
from hasched.scheduler.model.state import State
from hasched.scheduler.placement.agent_records import describe_agent
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec

MAX_COMPLETED_PER_STEP = 1_000


class AttributeCounter:
    def __init__(self, view: View, job: str, spec: Spec) -> None:
        self._view = view
        self._job, self._of_volumes = job, bool(spec.volumes)
        self.names = counted_attributes(spec)
        self._recorded, self._derived = self._recorded_counts(), PlacementCounts()
        self._incomplete: list[tuple[Attempt | Volume, list[Attribute]]] = []
        self.has_unknown_agents = False
        if any(self._recorded.per_name.get(name, 0) < self._recorded.size for name in self.names):
            for record in self._records():
                if missing := self._missing(record):
                    self._derived.count_values(missing, 1)
                    self._incomplete.append((record, missing))

    def on_agent(self, agent_id: str) -> int:
        return self._recorded.per_agent.get(agent_id, 0)

    def with_value(self, key: tuple[str, str]) -> int:
        return self._recorded.per_value.get(key, 0) + self._derived.per_value.get(key, 0)

    def attributes_of(self, attempt: Attempt) -> list[Attribute]:
        return [*attempt.attributes, *self._missing(attempt)]

    def complete_records(self, state: State) -> None:
        """Stores what was derived, so that the next count need not read every record."""
        for old, missing in islice(self._incomplete, MAX_COMPLETED_PER_STEP):
            record = edit(old)
            record.attributes.extend(missing)
            if isinstance(record, Attempt):
                state.attempts.put(record.id, record)
            else:
                state.volumes.put(record.id, record)
            self._derived.count_values(missing, -1)
        self._incomplete.clear()
        self._recorded = self._recorded_counts()  # the index replaces counts that were empty

    def _recorded_counts(self) -> PlacementCounts:
        index = self._view.state.index
        if self._of_volumes:
            return index.volumes.placements.get(self._job) or PlacementCounts()
        return index.jobs[self._job].placements

    def _records(self) -> Iterator[Attempt | Volume]:
        state, job = self._view.state, self._job
        if self._of_volumes:
            return map(state.volumes.__getitem__, state.index.volumes.of_job.of(job))
        live = map(state.attempts.__getitem__, state.index.jobs[job].live)
        return (attempt for attempt in live if not is_out_of_reach(attempt))

    def _missing(self, record: Attempt | Volume) -> list[Attribute]:
        has, found = {attribute.name for attribute in record.attributes}, []
        for name in (name for name in self.names if name not in has):
            if name == "hostname":
                found.append(Attribute(name=name, value=record.host))
            elif agent := describe_agent(self._view, record.agent_id):
                found.append(Attribute(name=name, value=agent.value_of(name) or ""))
            elif isinstance(record, Volume) or record.state != UNREACHABLE:
                self.has_unknown_agents = True
        return found
