"""Reads the IDs that Marathon gives to tasks, and the labels that it puts on reservations.

| Made by | Form, where the app `/a/b` is `a_b` |
|---|---|
| Marathon up to 1.7 | `a_b.UUID`, or `a_b_UUID`; with volumes, `.N` follows |
| Later releases, and pods | `a_b.instance-UUID.CONTAINER[.N]`; an app's container is `_app` |

An instance from before an upgrade has `marathon-` for `instance-`. A reservation's label is the
part up to the UUID.
"""

import re
from typing import NamedTuple

FRAMEWORK_LABEL = "marathon_framework_id"
INSTANCE_LABEL = "marathon_task_id"

_UUID = r"(?P<uuid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_LAUNCH = r"(?:\.[0-9]+)?"
_FORMS = (
    re.compile(rf"(?P<app>.+)\.(?:instance|marathon)-{_UUID}(?:[._](?P<name>[^.]+){_LAUNCH})?"),
    re.compile(rf"(?P<app>.+)[._]{_UUID}{_LAUNCH}"),
)


class MarathonId(NamedTuple):
    app_id: str  # or a pod's, as in /a/b
    instance: str  # a UUID, which a pod's tasks share, and a task with its reservation
    container: str = ""  # only in a pod


def parse(text: str) -> MarathonId | None:
    if (found := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)) is None:
        return None
    name = found.groupdict().get("name") or ""
    app_id = "/" + found["app"].replace("_", "/")
    return MarathonId(app_id, found["uuid"], "" if name == "_app" else name)
