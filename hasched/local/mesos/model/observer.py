"""Hooks through which the model's caller can watch a master work."""

from collections.abc import Mapping

from hasched.local.mesos.model.messages import State


class Observer:
    """Each hook does nothing by default. An override must not change the model."""

    def subscribed(self, live_tasks: Mapping[str, object]) -> None:
        """A SUBSCRIBE was accepted from the framework that has these tasks, by ID."""

    def offered(self) -> None:
        """An event with offers is ready to be sent."""

    def launched(self, task_id: str) -> None:
        """A launch was found valid, and is on its way to the agent."""

    def reconciled(self, task_id: str) -> None:
        """A RECONCILE was answered for this task."""

    def acknowledged(self, task_id: str, state: State) -> None:
        """The task's latest update was acknowledged, for the first time."""
