"""Decides which status updates and messages to send for one task. No I/O, threads or clock.

One update is in flight at a time, and is repeated until the agent acknowledges it. Changes made
meanwhile merge into the next, so a task that reports in a loop takes no more memory for it.
"""

import math
from collections.abc import Callable

from hasched.envelope import wrap
from hasched.executor.channel import Backoff, Channel
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.executor_pb2 import Call

MAX_STATUS_CHARACTERS = 2_000
# An agent that has closed a task's records takes a repeat of its last update, but never
# acknowledges it. That follows when the first acknowledgement was lost with its connection.
MAX_SILENT_ACCEPTANCES = 5

_TERMINAL = (mesos.TASK_FINISHED, mesos.TASK_FAILED, mesos.TASK_KILLED)


class TaskReporter:
    def __init__(self, info: mesos.TaskInfo, stamp: Callable[[mesos.TaskStatus], None]) -> None:
        """`stamp` gives a new update its UUID and time."""
        self.info = info
        self.channel = Channel(info.task_id.value)
        self.running = True
        self.killed = False
        self.grace_ends = math.inf
        # Whether the agent has acknowledged any update of this task, and its terminal one.
        self.known_to_agent = False
        self.settled = False
        self._stamp = stamp
        self._state = mesos.TASK_RUNNING
        self._text = ""
        self._healthy: bool | None = None
        self._changed = False
        self.unacknowledged: mesos.TaskStatus | None = self._status()
        self._resend = Backoff()
        self._acceptances = 0

    @property
    def next_due(self) -> float:
        return min(self._resend.at, self.channel.next_due)

    def report(self, text: str, healthy: bool | None) -> None:
        healthy = self._healthy if healthy is None else healthy
        if self.running and not self.killed and (text, healthy) != (self._text, self._healthy):
            self._healthy = healthy
            self._become(mesos.TASK_RUNNING, text)

    def kill(self, grace_ends: float, *, announce: bool) -> None:
        """Records a kill. `announce` sends TASK_KILLING, which the framework must support."""
        self.grace_ends = min(self.grace_ends, grace_ends)
        if self.running and announce and not self.killed:
            self._become(mesos.TASK_KILLING, "")
        elif self._state == mesos.TASK_FINISHED and self.channel.unacknowledged:
            # Success would promise that the scheduler has every message.
            self._become(mesos.TASK_KILLED, "Killed before its last messages were acknowledged")
        self.killed = True

    def end(self, failure: str | None) -> None:
        """The task's code has stopped running. Nothing else makes its state terminal."""
        self.running = False
        self.channel.close()
        if self.killed:
            self._become(mesos.TASK_KILLED, failure or "")
        else:
            self._become(mesos.TASK_FAILED if failure else mesos.TASK_FINISHED, failure or "")

    def accepted(self, uuid: bytes) -> None:
        """The agent answered 202 to this update."""
        if (status := self.unacknowledged) and status.uuid == uuid and status.state in _TERMINAL:
            self._acceptances += 1
            if self._acceptances == MAX_SILENT_ACCEPTANCES:
                self.acknowledged(uuid)

    def acknowledged(self, uuid: bytes) -> None:
        if (status := self.unacknowledged) and status.uuid == uuid:
            self.known_to_agent = True
            self.settled = status.state in _TERMINAL
            self.unacknowledged = None
            self._resend.reset()

    def resubscribed(self) -> None:
        self.channel.resubscribed()
        self._acceptances = 0

    def due(self, now: float) -> list[Call]:
        """The calls to send now. Messages come first, so that they precede a terminal update."""
        calls = [
            Call(type=Call.MESSAGE, message=Call.Message(data=wrap(envelope)))
            for envelope in self.channel.due(now)
        ]
        held = not self.running and not self.killed and self.channel.unacknowledged > 0
        if self.unacknowledged is None and self._changed and not held:
            self.unacknowledged, self._changed = self._status(), False
        if self.unacknowledged and (self._resend.at == math.inf or now >= self._resend.at):
            self._resend.start(now)
            calls.append(Call(type=Call.UPDATE, update=Call.Update(status=self.unacknowledged)))
        return calls

    def _become(self, state: mesos.TaskState.ValueType, text: str) -> None:
        self._state, self._text, self._changed = state, text, True

    def _status(self) -> mesos.TaskStatus:
        # A file name in an error may hold surrogates, which protobuf refuses.
        text = self._text[:MAX_STATUS_CHARACTERS].encode(errors="backslashreplace").decode()
        status = mesos.TaskStatus(
            task_id=self.info.task_id,
            agent_id=self.info.agent_id,
            state=self._state,
            source=mesos.TaskStatus.SOURCE_EXECUTOR,
            message=text or None,
            healthy=self._healthy if self._state == mesos.TASK_RUNNING else None,
        )
        self._stamp(status)
        return status
