"""A custom executor, and the data that a task brings to it."""

import base64

from pydantic import Field, field_validator

from hasched.spec import values
from hasched.spec.amounts import read_amounts
from hasched.spec.sections.base import Command, Flag, Section

# Mesos's least for an executor is 0.01 cpus and 32 MiB.
DEFAULT_RESOURCES = {"cpus": 0.1, "mem": 32.0}


class Executor(Section):
    """A program that Mesos hands the job's tasks to."""

    command: Command
    shared: Flag = False
    resources: dict[str, float] = Field(default_factory=DEFAULT_RESOURCES.copy)
    """The executor's own, on top of its tasks'."""

    @field_validator("resources", mode="before")
    @classmethod
    def _read_resources(cls, value: object) -> object:
        return read_amounts(value, DEFAULT_RESOURCES)


def read_base64(value: object) -> str:
    """The one spelling of base64 text, which may have been broken into lines."""
    text = "".join(values.text(value).split())
    try:
        return base64.b64encode(base64.b64decode(text, validate=True)).decode()
    except ValueError:
        raise ValueError("this is not base64: use A-Z, a-z, 0-9, + and /, padded with =") from None
