"""Finds the apps and pods in a file: one of them, a list, a group, or an API's answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from hasched.errors import InvalidInput
from hasched.imports.fields import Fields
from hasched.imports.json_files import json_object

MAX_DEPTH = 50

_Kind = Literal["app", "pod", "group"]
_MEMBERS: dict[str, _Kind] = {"apps": "app", "pods": "pod", "groups": "group"}


@dataclass(eq=False)
class Entry:
    file: str
    kind: _Kind
    id: str
    """Absolute, as in /shop/web."""
    fields: Fields
    group: "Entry | None"
    """The group that contains it."""


def absolute_id(written: str, base: str) -> str:
    steps: list[str] = []
    for step in (written if written.startswith("/") else f"{base}/{written}").split("/"):
        if step == "..":
            del steps[-1:]
        elif step not in ("", "."):
            steps.append(step)
    return "/" + "/".join(steps)


def find_entries(file: str, data: object) -> list[Entry]:
    """Raises InvalidInput if the JSON is not Marathon's."""
    found = list(_entries(file, data))
    if all(entry.kind == "group" for entry in found):
        raise InvalidInput("there is no app in it")
    return found


def _entries(file: str, data: object) -> Iterator[Entry]:
    if isinstance(data, dict) and "id" not in data and "app" in data:
        data = data["app"]
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _walk(file, item, f"[{index}]", None, None)
    else:
        yield from _walk(file, data, "", None, None)


def _walk(
    file: str, data: object, place: str, kind: _Kind | None, group: Entry | None
) -> Iterator[Entry]:
    where = f"{place}: " if place else ""
    if place.count(".") > MAX_DEPTH:
        raise InvalidInput(f"groups are nested more than {MAX_DEPTH} deep")
    data = json_object(data, f"{where}expected an app or a group")
    if isinstance(data.get("spec"), dict):  # a pod's status
        data = data["spec"]
    kind = kind or _kind_of(data)
    fields = Fields(data)
    written = fields.text("id")
    full_id = absolute_id(written, group.id if group else "/")
    if kind != "group" and (not written or full_id == "/"):
        raise InvalidInput(f'{where}a Marathon {kind} needs an id, as in "id": "/shop/web"')
    entry = Entry(file, kind, full_id, fields, group)
    yield entry
    for key, member_kind in _MEMBERS.items() if kind == "group" else ():
        members = fields.raw(key) or []
        if not isinstance(members, list):
            raise InvalidInput(f"{where}{key} must be a list")
        for index, member in enumerate(members):
            yield from _walk(
                file, member, f"{place}.{key}[{index}]".lstrip("."), member_kind, entry
            )


def _kind_of(data: dict[str, Any]) -> _Kind:
    if any(data.get(key) is not None for key in _MEMBERS):
        return "group"
    return "pod" if data.get("containers") else "app"
