"""`Task`: what the function passed to `serve` gets for each task."""

import os
import threading
from collections.abc import Iterator

from hasched.errors import Conflict, InvalidInput
from hasched.executor.channel import check_message
from hasched.executor.reporter import TaskReporter

_ENV_PREFIX = "env:"
_LAUNCH_LABEL = "hasched.launch"  # set by the scheduler, so not one of the job's labels


class Task:
    """Made by `serve`. Its methods may be called from any thread."""

    id: str
    data: bytes
    env: dict[str, str]
    """The executor's environment, with this task's own variables on top."""
    labels: dict[str, str]
    killed: threading.Event
    """Set when the task should stop. Return soon after."""

    def __init__(
        self, reporter: TaskReporter, changed: threading.Condition, calls_due: threading.Event
    ) -> None:
        """`changed` guards the task's state, and is notified when an event alters it."""
        self._reporter = reporter
        self._changed = changed
        self._calls_due = calls_due
        self.id = reporter.info.task_id.value
        self.data = reporter.info.data
        self.env = dict(os.environ)
        self.labels = {}
        self.killed = threading.Event()
        for label in reporter.info.labels.labels:
            if label.key.startswith(_ENV_PREFIX):
                self.env[label.key.removeprefix(_ENV_PREFIX)] = label.value
            elif label.key != _LAUNCH_LABEL:
                self.labels[label.key] = label.value

    def __repr__(self) -> str:
        return f"<Task {self.id}>"

    @property
    def rank(self) -> int:
        return int(self.env["HASCHED_RANK"])

    def send(self, data: bytes) -> None:
        """Queues a message, which the scheduler stores once and in order.

        Waits while too many are unacknowledged. A killed task does not wait: it drops the message.
        """
        check_message(data)
        channel = self._reporter.channel
        with self._changed:
            self._changed.wait_for(lambda: channel.has_room or self._is_stopping())
            if not self._reporter.running:
                raise Conflict(f"Task {self.id} has ended, and can send no more.")
            if channel.has_room:
                channel.send(data)
        self._calls_due.set()

    def receive(self, timeout: float | None = None) -> bytes | None:
        """The next message. None after `timeout` seconds, or if the task is killed and has none."""
        channel = self._reporter.channel
        with self._changed:
            self._changed.wait_for(lambda: channel.unread or self._is_stopping(), timeout)
            return channel.take()

    def messages(self) -> Iterator[bytes]:
        """Each message as it comes, until the task is killed."""
        return iter(self.receive, None)

    def report(self, message: str = "", *, healthy: bool | None = None) -> None:
        """Sets the task's status text and, if given, its health. A later report may overtake it."""
        if not isinstance(message, str) or not isinstance(healthy, bool | None):
            raise InvalidInput("A report takes a str as its message, and a bool as `healthy`.")
        with self._changed:
            self._reporter.report(message, healthy)
        self._calls_due.set()

    def _is_stopping(self) -> bool:
        return self._reporter.killed or not self._reporter.running
