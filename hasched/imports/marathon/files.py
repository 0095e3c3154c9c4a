"""Finds the apps in a file: one app, a list, a group, or an answer of Marathon's API."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from hasched.errors import InvalidInput
from hasched.imports.fields import Fields, printable
from hasched.spec.files import JobFile, name_of, read_text
from hasched.spec.values import describe

# An answer of /v2/apps that lists every task is far larger than any job file.
MAX_FILE_BYTES = 64 * 1024 * 1024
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


def read_entries(*files: JobFile) -> list[Entry]:
    """Raises InvalidInput with a line for each file that is not Marathon's."""
    entries: list[Entry] = []
    problems = []
    for file in files:
        name = name_of(file)
        try:
            found = list(_entries(name, _parse(read_text(file, MAX_FILE_BYTES))))
            if all(entry.kind == "group" for entry in found):
                raise InvalidInput("there is no app in it")
            entries += found
        except InvalidInput as error:
            problems.append(printable(f"{name}: {error}"))
    if problems:
        raise InvalidInput("\n".join(problems))
    return entries


def _parse(text: str) -> object:
    try:
        # Decimal keeps 1.10 as it was typed. Raw tabs and line breaks in text harm nothing.
        return json.loads(text, parse_float=Decimal, parse_constant=str, strict=False)
    except json.JSONDecodeError as error:
        advice = "; fill the template in first" if "{{" in text or "${" in text else ""
        where = f"line {error.lineno}, column {error.colno}"
        raise InvalidInput(f"not valid JSON at {where}: {error.msg}{advice}") from None
    except RecursionError:
        raise InvalidInput("the JSON is nested too deeply") from None
    except (ValueError, ArithmeticError):
        raise InvalidInput("a number in it is too large") from None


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
    if not isinstance(data, dict):
        found = "a number" if isinstance(data, Decimal) else describe(data)
        raise InvalidInput(f"{where}expected an app or a group, as a JSON object, not {found}")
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
    return "pod" if data.get("containers") or data.get("spec") else "app"
