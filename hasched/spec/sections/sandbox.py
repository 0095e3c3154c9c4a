"""The files that are fetched into a task's sandbox, and its persistent volumes."""

import re
from typing import Annotated

from hasched.spec import values
from hasched.spec.field_types import Flag, Parse, amount, line_like, name_like
from hasched.spec.sections.base import Section
from hasched.spec.units import SIZE, quote

MAX_FETCHES = 100
MAX_VOLUMES = 32


def _parse_uri(value: object) -> str:
    uri = values.line(value)
    if "\\" in uri or "'" in uri:
        raise ValueError("Mesos refuses a backslash or an apostrophe; write %5C or %27")
    if re.fullmatch("[^/]+://[^/]*/?", uri):
        raise ValueError(f"{quote(uri)} names no file; Mesos needs a path after the host")
    return uri


def _parse_volume_path(value: object) -> str:
    path = values.line(value)
    # The agent would start the task with no volume, and only log a warning.
    if "/" in path:
        raise ValueError("Mesos puts a volume directly in the sandbox; use a name with no '/'")
    if path in ("stdout", "stderr"):
        raise ValueError(f"the sandbox keeps the task's output in {path}; choose another name")
    return values.file_name(path)


def _parse_volume_size(value: object) -> float:
    if (size := values.amount("disk", value)) < 1:
        raise ValueError("a volume has at least 1 MiB")
    return size


class Fetch(Section):
    """A file that the agent puts into the sandbox before the task starts."""

    shorthand_key = "uri"

    uri: Annotated[str, Parse(_parse_uri, line_like(r"^[^\\']+$"))]
    """A URL with a path, or a file on the agent."""
    extract: Flag = True
    """Unpacks an archive."""
    executable: Flag = False
    """Makes the file executable, and does not unpack it."""
    cache: Flag = False
    """Uses the agent's fetcher cache."""
    output_file: Annotated[str, Parse(values.sandbox_path, line_like("^[^/]"))] | None = None
    """The file's path in the sandbox."""


class Volume(Section):
    """A folder that outlives a rank's tasks."""

    path: Annotated[str, Parse(_parse_volume_path, name_like(values.FILE_NAME))]
    """A folder directly in the sandbox, such as data."""
    size: Annotated[float, Parse(_parse_volume_size, amount(1, SIZE))]
    """MiB, or as in 10GiB."""
