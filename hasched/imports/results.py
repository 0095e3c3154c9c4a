"""Makes a valid job of the keys that an importer has gathered, and says what that cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hasched.imports.fields import Fields, Remark
from hasched.spec.field_errors import FieldError, InvalidJobFields
from hasched.spec.job import Job, parse_job
from hasched.spec.privileges import UNPRIVILEGED_USER, root_access
from hasched.spec.units import quote

Keys = dict[str, Any]
"""A job, or a part of one, as it would be written in a job file."""

_Path = tuple[str | int, ...]
# Without one of these, the job would run something else.
_ESSENTIAL = (("command",), ("executor",), ("container", "image"), ("container", "args"))
# These take names of the user's choice, so one bad name costs only itself.
_BY_NAME = ("env", "labels", "secrets")
_CHECK_TARGETS = ("http", "https", "command", "port")


@dataclass(frozen=True)
class Imported:
    scheduler: str
    file: str
    id: str
    job: Keys | None
    """None for a group, and for a definition that could not be imported."""
    remarks: list[Remark]

    @property
    def losses(self) -> list[Remark]:
        return [remark for remark in self.remarks if remark.is_loss]


def conclude(scheduler: str, file: str, name: str, job: Keys | None, fields: Fields) -> Imported:
    """Reports the fields that nothing has read, and puts the losses first."""
    fields.lose_unread(scheduler)
    remarks = sorted(dict.fromkeys(fields.remarks), key=lambda remark: not remark.is_loss)
    return Imported(scheduler, file, name, job, remarks)


def give_up(fields: Fields, key: str, advice: str) -> None:
    """For a definition that gets no job. Its notes are then of no use."""
    fields.skip_all()
    fields.remarks[:] = [remark for remark in fields.remarks if remark.is_loss]
    fields.lose(key, f"{advice} (no job was printed)")


def valid_keys(
    keys: Keys, sources: Mapping[str, str], fields: Fields, most_losses: float = math.inf
) -> Keys | None:
    """Takes out, and reports, each value that the job model refuses.

    `sources` has the keys in the order in which they are printed, each with its field.
    """
    job = {key: keys[key] for key in sources if key in keys}
    if job.keys().isdisjoint(("command", "container", "executor")):
        give_up(fields, sources["command"], "there is nothing to run: no command and no image")
        return None
    while sum(remark.is_loss for remark in fields.remarks) <= most_losses:
        try:
            valid = parse_job(_without_empty(job))
        except InvalidJobFields as invalid:
            errors = [each for each in invalid.errors if each.path] or invalid.errors
        else:
            _remark_on_privileges(valid, sources["user"], fields)
            return _without_empty(job)
        # Removing a list's item shifts the later ones, so only names are removed in bulk.
        named = [each for each in errors if each.path[1:] and each.path[0] in _BY_NAME]
        for error in list(filter(_is_essential, errors)) or named or errors[:1]:
            if _is_essential(error) or not _drop_value(job, error, sources, fields):
                field = sources.get(str(error.path[0])) if error.path else None
                cause = f"as the job's {error}" if error.path else error.message
                give_up(fields, field or sources["name"], cause)
                return None
    return None


def _is_essential(error: FieldError) -> bool:
    path = error.path
    if path[:1] == ("sidecars",):
        path = path[2:] or ("command",)
        return path in (("name",), ("container",)) or _is_essential(FieldError(path, ""))
    return not path or any(path[: len(start)] == start for start in _ESSENTIAL)


def _remark_on_privileges(job: Job, field: str, fields: Fields) -> None:
    if cause := root_access(job):
        fields.note(field, f"{cause}, so the replicas need --allow-root")
    elif job.uses_docker and not job.user:
        fields.note(
            field,
            f"the container runs as {UNPRIVILEGED_USER}, not as its image's user, unless the job "
            "names a 'user' or the replicas have --allow-root",
        )


def _drop_value(job: Keys, error: FieldError, sources: Mapping[str, str], fields: Fields) -> bool:
    """False if the error is about no value that could be left out."""
    key = str(error.path[0])
    if key in _BY_NAME and len(error.path) > 1:
        # A name that is not valid Unicode is respelt in the error's path.
        name = str(error.path[1])
        for each in [name] if name in job[key] else filter(_is_invalid_unicode, list(job[key])):
            del job[key][each]
            fields.lose(f"{sources[key]}.{each}", error.message)
        return True
    path = _smallest_part(job, error.path)
    if not path:
        return False
    owner: Any = job
    for step in path[:-1]:
        owner = owner[step]
    removed = owner.pop(path[-1])
    part = f"{key}.{error.path[1]}" if error.path[1:] else key
    shown = f"{quote(removed)} is left out: " if isinstance(removed, str) else ""
    fields.lose(sources.get(part, sources[key]), f"{shown}{error.message}")
    return True


def _smallest_part(job: Keys, path: _Path) -> _Path:
    """What to leave out. A list's item goes whole, as does a check whose target is invalid.

    So does a schedule, since a part of one would run the job at other times.
    """
    if path[0] == "schedule":
        path = path[:1]
    if path[-2:-1] in (("health",), ("ready",)) and path[-1] in _CHECK_TARGETS:
        path = path[:-1]
    value: Any = job
    for depth, step in enumerate(path):
        if isinstance(value, list) and isinstance(step, int):
            if path[depth - 1] != "sidecars":
                return path[: depth + 1]
        elif not isinstance(value, dict) or step not in value:
            return path[:depth]
        value = value[step]
    return path


def _is_invalid_unicode(name: str) -> bool:
    return name.encode(errors="replace").decode() != name


def _without_empty(keys: Keys) -> Keys:
    kept = {key: value for key, value in keys.items() if value not in ([], {}, None)}
    if "container" in kept:
        kept["container"] = _without_empty(kept["container"])
    if "sidecars" in kept:
        kept["sidecars"] = list(map(_without_empty, kept["sidecars"]))
    return kept
