"""A job's custom executor."""

from typing import Annotated

from pydantic import Field

from hasched.spec.field_types import Command, Flag, resources_over
from hasched.spec.sections.base import Section

# Mesos's minimum for an executor is 0.01 cpus and 32 MiB.
DEFAULT_RESOURCES = {"cpus": 0.1, "mem": 32.0}


class Executor(Section):
    """A program that Mesos hands the job's tasks to."""

    command: Command
    """Starts the executor: text for a shell, or a list."""
    shared: Flag = False
    """One executor runs many tasks. Not with volumes or container.ports."""
    resources: Annotated[dict[str, float], resources_over(DEFAULT_RESOURCES)] = Field(
        default_factory=DEFAULT_RESOURCES.copy
    )
    """The executor's own, on top of its tasks'."""
