"""What a task finds in its sandbox: fetched files and persistent volumes."""

import re
from typing import Annotated

from pydantic import BeforeValidator, field_validator

from hasched.spec import values
from hasched.spec.sections.base import Flag, Section
from hasched.spec.units import quote

MAX_FETCHES = 100
MAX_VOLUMES = 32


class Fetch(Section):
    """A file that the agent puts into the sandbox before the task starts."""

    short_for = "uri"

    uri: str
    extract: Flag = True
    executable: Flag = False
    cache: Flag = False
    output_file: Annotated[str, BeforeValidator(values.sandbox_path)] | None = None

    @field_validator("uri", mode="before")
    @classmethod
    def _read_uri(cls, value: object) -> str:
        uri = values.line(value)
        if "\\" in uri or "'" in uri:
            raise ValueError("Mesos refuses a backslash or an apostrophe; write %5C or %27")
        if re.fullmatch("[^/]+://[^/]*/?", uri):
            raise ValueError(f"{quote(uri)} names no file; Mesos needs a path after the host")
        return uri


class Volume(Section):
    """A folder that outlives a rank's tasks. `size` is in MiB."""

    path: str
    size: float

    @field_validator("path", mode="before")
    @classmethod
    def _read_path(cls, value: object) -> str:
        path = values.line(value)
        # An agent starts the task all the same, with no volume, and only logs a warning.
        if "/" in path:
            raise ValueError("Mesos puts a volume directly in the sandbox; use a name with no '/'")
        if path in ("stdout", "stderr"):
            raise ValueError(f"the sandbox keeps the task's output in {path}; choose another name")
        return values.file_name(path)

    @field_validator("size", mode="before")
    @classmethod
    def _read_size(cls, value: object) -> float:
        if (size := values.amount("disk", value)) < 1:
            raise ValueError("a volume has at least 1 MiB")
        return size
