"""The state that the parts of one agent share."""

from collections.abc import Callable
from dataclasses import dataclass

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.runtime import Process


@dataclass(eq=False, slots=True)
class AgentState:
    info: messages.AgentInfo
    send: Callable[[messages.FromAgent], None]
    # The agent's current process. A restart replaces it.
    process: Process
    registered: bool = False
    # True after a restart, while the agent waits for its custom executors to subscribe again.
    recovering: bool = False
    drain: messages.Drain | None = None
