"""Ordered sets and counts that keep no empty entry, so that equal contents compare equal."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from hasched.proto.records_pb2 import Attribute
from hasched.spec.job import Job as Spec

K = TypeVar("K")
M = TypeVar("M")


def include(members: dict[K, None], key: K, present: bool) -> None:
    if present:
        members[key] = None
    else:
        members.pop(key, None)


def add(counts: dict[K, int], key: K, step: int) -> None:
    if total := counts.get(key, 0) + step:
        counts[key] = total
    else:
        counts.pop(key)


class Groups(dict[K, dict[M, None]]):
    def of(self, key: K) -> Collection[M]:
        return self.get(key, ())

    def include(self, key: K, member: M, present: bool) -> None:
        if present:
            self.setdefault(key, {})[member] = None
        elif members := self.get(key):
            members.pop(member, None)
            if not members:
                del self[key]


class Nested(dict[str, dict[K, M]]):
    """A mapping for each job."""

    def of(self, job: str) -> Mapping[K, M]:
        return self.get(job) or {}

    def set(self, job: str, key: K, value: M | None) -> None:
        """None removes the key."""
        if value is not None:
            self.setdefault(job, {})[key] = value
        elif values := self.get(job):
            values.pop(key, None)
            if not values:
                del self[job]


@dataclass(slots=True)
class PlacementCounts:
    """How many of a job's tasks, or of its volumes, are on each agent and attribute value."""

    per_agent: dict[str, int] = field(default_factory=dict)
    per_value: dict[tuple[str, str], int] = field(default_factory=dict)
    # How many are counted by their values, and how many of those have one for each attribute.
    size: int = 0
    per_name: dict[str, int] = field(default_factory=dict)

    def count(self, agent_id: str, attributes: Iterable[Attribute], step: int) -> None:
        add(self.per_agent, agent_id, step)
        self.count_values(attributes, step)

    def count_values(self, attributes: Iterable[Attribute], step: int) -> None:
        self.size += step
        for attribute in attributes:
            add(self.per_name, attribute.name, step)
            add(self.per_value, (attribute.name, attribute.value), step)


def counted_attributes(spec: Spec) -> list[str]:
    """The attributes by which a job's constraints and spread count its tasks."""
    limited = [constraint.attribute for constraint in spec.constraints if constraint.limit]
    return list(dict.fromkeys(filter(None, [*limited, spec.placement.by])))
