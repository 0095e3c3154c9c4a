"""What the master says of its agents. Views and dry runs use it; no real decision does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hasched.scheduler.model.resources import PortRange

Amounts = dict[str, float]  # scalars, by name


class Agent(NamedTuple):
    host: str
    state: Literal["active", "maintenance", "inactive"]
    attributes: dict[str, str]
    total: Amounts
    allocated: Amounts
    extra_disk: float = 0  # the part of `disk` that is on PATH and MOUNT disks
    # What no task uses, by the role that it is reserved for, or "". Volumes' room is left out.
    free: Mapping[str, Amounts] = {}
    free_ports: Mapping[str, Sequence[PortRange]] = {}
    region: str = ""


@dataclass
class AgentList:
    agents: dict[str, Agent] = field(default_factory=dict)  # by ID
    total: Amounts = field(default_factory=dict)
    # The rest is of the active agents alone.
    active: int = 0
    active_total: Amounts = field(default_factory=dict)
    largest: Amounts = field(default_factory=dict)
    allocated: Amounts = field(default_factory=dict)
    offered: Amounts = field(default_factory=dict)
    reserved_cpus: Counter[str] = field(default_factory=Counter)  # in thousandths, by role

    def add(self, agent_id: str, agent: Agent, offered: Amounts) -> None:
        self.agents[agent_id] = agent
        add_to(self.total, agent.total)
        if agent.state == "active":
            self.active += 1
            add_to(self.active_total, agent.total)
            add_to(self.allocated, agent.allocated)
            add_to(self.offered, offered)
            sandboxes = {"disk": agent.total.get("disk", 0) - agent.extra_disk}
            for name, value in (agent.total | sandboxes).items():
                self.largest[name] = max(self.largest.get(name, 0), value)


def add_to(sums: Amounts, amounts: Amounts, times: int = 1) -> None:
    for name, value in amounts.items():
        sums[name] = sums.get(name, 0) + value * times


def rounded(amounts: Amounts) -> Amounts:
    """To the thousandths that Mesos counts in."""
    return {name: round(value, 3) for name, value in amounts.items() if round(value, 3)}
