"""Converts Marathon's files into valid jobs, with remarks on what did not carry over."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hasched.imports.fields import Fields, Remark
from hasched.imports.marathon.apps import job_keys
from hasched.imports.marathon.files import Entry, read_entries
from hasched.imports.marathon.names import Dependencies, job_name, remark_on_name
from hasched.imports.secrets import SecretFiles
from hasched.spec.field_errors import FieldError, InvalidJobFields
from hasched.spec.files import JobFile
from hasched.spec.job import Job, parse_job
from hasched.spec.privileges import UNPRIVILEGED_USER, exposed_secrets, root_access
from hasched.spec.units import quote

# A job's keys in the order in which they are printed, and the field that each comes from.
_SOURCES = {
    "name": "id",
    "namespace": "id",
    "kind": "id",
    "instances": "instances",
    "command": "cmd",
    "container": "container",
    "resources": "",
    "ports": "ports",
    "user": "user",
    "role": "role",
    "workdir": "container.docker.parameters",
    "fetch": "fetch",
    "volumes": "container.volumes",
    "constraints": "constraints",
    "placement": "constraints",
    "needs": "dependencies",
    "health": "healthChecks",
    "update": "upgradeStrategy",
    "replace_after": "unreachableStrategy",
    "stop_grace": "taskKillGracePeriodSeconds",
    "labels": "labels",
    "secrets": "env",
    "env": "env",
}
# Without one of these, the job would run something else.
_ESSENTIAL = (("command",), ("container", "image"), ("container", "args"))


@dataclass(frozen=True)
class Imported:
    file: str
    id: str
    job: dict[str, Any] | None
    """The job's keys. None for a group, and for an app that could not be imported."""
    remarks: list[Remark]


def import_apps(*files: JobFile, namespace: str | None = None) -> list[Imported]:
    """Raises InvalidInput if a file is not Marathon's JSON."""
    entries = read_entries(*files)
    dependencies = Dependencies([entry for entry in entries if entry.kind == "app"])
    by_name: dict[str, Entry] = {}
    secret_files = SecretFiles()
    jobs = {}
    for entry in entries:
        fields, name = entry.fields, job_name(entry.id)
        if entry.kind == "group":
            fields.skip("version", "dependencies")
            fields.lose_if_set("enforceRole", "groups have no role; set each job's 'role'")
            fields.lose_if_set("scaleBy", "set each job's 'instances'")
        elif entry.kind == "pod":
            _skip_app(
                fields, "containers", "pods are not supported; write a job for each container"
            )
        elif fields.text("executor") not in ("", "//cmd"):
            _skip_app(fields, "executor", "write a job with an 'executor' by hand")
        elif (first := by_name.setdefault(name, entry)) is not entry:
            _skip_app(fields, "id", f"{first.id} in {first.file} is already the job {name}")
        else:
            remark_on_name(entry)
            keys = job_keys(fields, entry.id, secret_files)
            keys |= {"name": name, "kind": "service", "needs": dependencies.needs_of(entry)}
            keys |= {"namespace": namespace} if namespace else {}
            jobs[entry] = _drop_invalid_values(
                {key: keys[key] for key in _SOURCES if key in keys}, fields
            )
        fields.lose_unread()
    return [
        Imported(entry.file, entry.id, jobs.get(entry), _losses_first(entry.fields.remarks))
        for entry in entries
        if entry.kind != "group" or entry.fields.remarks
    ]


def _losses_first(remarks: Sequence[Remark]) -> list[Remark]:
    return sorted(dict.fromkeys(remarks), key=lambda remark: not remark.is_loss)


def _skip_app(app: Fields, key: str, advice: str) -> None:
    app.skip_all()
    app.remarks[:] = [remark for remark in app.remarks if remark.is_loss]
    app.lose(key, f"{advice} (no job was printed)")


def _drop_invalid_values(job: dict[str, Any], app: Fields) -> dict[str, Any] | None:
    """Takes out, and reports, each value that the job model refuses."""
    if job.keys().isdisjoint(("command", "container")):
        _skip_app(app, "cmd", "there is nothing to run; an app needs cmd, args or an image")
        return None
    while True:
        try:
            valid = parse_job(_without_empty(job))
        except InvalidJobFields as invalid:
            errors = [each for each in invalid.errors if each.path] or invalid.errors
        else:
            _remark_on_privileges(valid, app)
            return _without_empty(job)
        for error in errors:
            path = error.path
            if not path or any(path[: len(start)] == start for start in _ESSENTIAL):
                _skip_app(
                    app,
                    _SOURCES[str(path[0])] if path else "app",
                    f"as the job's {error}" if path else error.message,
                )
                return None
        # Removing a list's item shifts the later ones, so only mapping keys are removed in bulk.
        keyed = [each for each in errors if each.path[0] in ("env", "labels") and each.path[1:]]
        for error in keyed or errors[:1]:
            _drop_value(job, error, app)


def _remark_on_privileges(job: Job, app: Fields) -> None:
    if cause := exposed_secrets(job):
        app.lose("secrets", f"`apply` refuses this job, since {cause}")
    if cause := root_access(job):
        app.note("user", f"{cause}, so the replicas need --allow-root")
    elif job.uses_docker and not job.user:
        app.note(
            "user",
            f"the container runs as {UNPRIVILEGED_USER}, not as its image's user, unless the job "
            "names a 'user' or the replicas have --allow-root",
        )


def _drop_value(job: dict[str, Any], error: FieldError, app: Fields) -> None:
    key = str(error.path[0])
    if key in ("env", "labels", "secrets") and len(error.path) > 1:
        # A name that is not valid Unicode is respelt in the error's path.
        name = str(error.path[1])
        for each in [name] if name in job[key] else filter(_is_invalid_unicode, list(job[key])):
            del job[key][each]
            app.lose(f"{_SOURCES[key]}.{each}", error.message)
        return
    # A list's item is removed whole, and so is a health check whose target is invalid.
    whole = key == "health" and error.path[-1] in ("http", "command", "port")
    path = error.path[:1] if whole else error.path[: 3 if key == "container" else 2]
    owner: Any = job
    for step in path[:-1]:
        owner = owner[step]
    removed = owner.pop(path[-1])
    field = f"{_SOURCES[key]}.{path[1]}" if key in ("resources", "container") else _SOURCES[key]
    shown = f"{quote(removed)} is left out: " if isinstance(removed, str) else ""
    app.lose(field.lstrip(".").replace(".mounts", ".volumes"), f"{shown}{error.message}")


def _is_invalid_unicode(name: str) -> bool:
    return name.encode(errors="replace").decode() != name


def _without_empty(keys: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_empty(value) if key == "container" else value
        for key, value in keys.items()
        if value not in ([], {})
    }
