"""The callbacks of an executor, under pymesos's names."""

# ruff: noqa: N802, N803

import sys
from typing import Any


class Executor:
    """The base class of an executor. Override the callbacks that you need.

    Callbacks run one at a time on the driver's thread, and get the `MesosExecutorDriver` first.
    Messages are Mesos's v1 JSON: dicts, or `addict.Dict`s with `use_addict`. Bytes stay base64.
    """

    def registered(
        self, driver: Any, executorInfo: Any, frameworkInfo: Any, slaveInfo: Any
    ) -> None:
        """The driver has subscribed to the agent for the first time."""

    def reregistered(self, driver: Any, slaveInfo: Any) -> None:
        """The driver has subscribed again, usually after a restart of the agent."""

    def disconnected(self, driver: Any) -> None:
        """The agent's stream has ended. `reregistered` or `shutdown` follows."""

    def launchTask(self, driver: Any, task: Any) -> None:
        """Start the task on a thread or in a process, since other callbacks wait for this one."""

    def launchTaskGroup(self, driver: Any, task_infos: list[Any]) -> None:
        """Start all tasks of a group."""

    def killTask(self, driver: Any, taskId: Any) -> None:
        """Stop the task, and then report TASK_KILLED. Mesos does not enforce the kill."""

    def frameworkMessage(self, driver: Any, message: str) -> None:
        """The scheduler has sent a message, which `decode_data` turns into bytes."""

    def shutdown(self, driver: Any) -> None:
        """Stop all tasks: the agent asks for it, or is lost. The driver stops on return."""

    def error(self, driver: Any, message: str) -> None:
        """The agent has reported an error."""
        print(f"The Mesos agent reported an error: {message}", file=sys.stderr)
