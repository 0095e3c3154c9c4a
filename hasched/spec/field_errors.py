"""Turns pydantic's validation errors into messages that name the key and suggest a fix."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from hasched.errors import InvalidJob
from hasched.spec.units import quote
from hasched.spec.values import describe

MAX_ERRORS_SHOWN = 100
REQUIRED = "this key is required"

# Other schedulers' names for our keys.
_SYNONYMS = {
    "id": "name",
    "type": "kind",
    "count": "instances",
    "replicas": "instances",
    "cmd": "command",
    "start_deadline": "schedule.start_deadline",
    "entrypoint": "command",
    "script": "command",
    "driver": "container",
    "docker": "container",
    "meta": "labels",
    "metadata": "labels",
    "annotations": "labels",
    "healthchecks": "health",
    "livenessprobe": "health",
    "readinessprobe": "health",
    "nodeselector": "constraints",
    "artifact": "fetch",
    "periodic": "schedule",
    "backofflimit": "retries",
    "backoffseconds": "backoff",
    "retry_delay": "backoff",
    "ttlsecondsafterfinished": "expire_after",
    "interval": "every",
    "start": "from",
    "end": "until",
    "epsilon": "start_deadline",
    "startingdeadlineseconds": "start_deadline",
    "kill_timeout": "stop_grace",
    "stop_grace_period": "stop_grace",
    "terminationgraceperiodseconds": "stop_grace",
    "strategy": "update",
    "upgradestrategy": "update",
    "max_parallel": "max_unavailable",
    "test": "command",
    "retries": "failures",
    "start_period": "grace",
    "args": "command",
    "image": "container.image",
    "cron": "schedule",
    "depends_on": "needs",
    "uris": "fetch",
    "auto_revert": "rollback",
    "min_healthy_time": "min_ready",
    "url": "uri",
    "path": "http",
    "tz": "timezone",
    "volumes": "mounts",
    "environment": "env",
    **{name: f"resources.{name}" for name in ("cpus", "mem", "disk", "gpus")},
    "cpu": "resources.cpus",
    "memory": "resources.mem",
}
_MARATHON = "if this is a Marathon file, `hasched import marathon FILE` turns it into jobs"
# Advice for unknown top-level keys that have no equivalent.
_ADVICE = {
    **dict.fromkeys(("app", "apps", "groups", "portdefinitions"), _MARATHON),
    **dict.fromkeys(
        ("parents", "schedules", "environmentvariables"),
        "if this is a Chronos or Metronome job, `hasched import chronos FILE` converts it",
    ),
    **dict.fromkeys(
        ("restart", "restart_policy", "restartpolicy"),
        "a service always restarts, and a batch job has 'retries'",
    ),
    "apiversion": "hasched does not read Kubernetes manifests",
    "services": "hasched does not read Compose files",
    "jobs": "make the list of jobs the whole file",
    **dict.fromkeys(
        ("guarantee", "host_access"), "if this defines a namespace, use `hasched namespace apply`"
    ),
    **dict.fromkeys(("kind", "command"), "if this is a job, use `hasched apply`"),
    "quota": "a namespace's quota is its 'guarantee' and its 'limit'",
    "defaults": "to hold an anchor, start its name with 'x-'",
}
_EXAMPLES = {
    "name": "web",
    "kind": "service",
    "command": "./serve",
    "image": "nginx:1.27",
    "cron": "30 2 * * *",
    "path": "data",
    "size": "1GiB",
    "uri": "https://example.org/site.tar.gz",
    "job": "db",
    "env": "{MODE: production}",
    "labels": "{team: shop}",
    "secrets": "{DB_PASSWORD: db-main}",
    "resources": "{cpus: 0.5, mem: 256MiB}",
    "container": "{image: nginx:1.27}",
    "executor": "{command: ./worker}",
    "health": "{http: /health}",
    "update": "{max_unavailable: 1}",
    "guarantee": "{cpus: 8, mem: 16GiB}",
    "limit": "{cpus: 16, mem: 32GiB}",
    "ports": "{http: 80}",
    "volumes": "[{path: data, size: 1GiB}]",
    "fetch": "[https://example.org/site.tar.gz]",
    "needs": "[db]",
    "backoff": "{first: 30s, max: 10m}",
    "schedule": '"@daily"',
}


@dataclass(frozen=True)
class FieldError:
    path: tuple[str | int, ...]
    """The keys and list positions that lead from the job to the wrong value."""
    message: str
    meant: str | None = None
    """For an unknown key, the known key that was probably meant."""

    def __str__(self) -> str:
        steps = (str(step) for step in self.path)
        where = ".".join(s if _is_readable_bare(s) else quote(s) for s in steps)
        return f"{where}: {self.message}" if where else self.message


def _is_readable_bare(key: str) -> bool:
    return key.isprintable() and key == key.strip() and 0 < len(key) <= 100


class InvalidJobFields(InvalidJob):
    """An InvalidJob that keeps each error's path, so that its line in a file can be found."""

    def __init__(self, errors: Sequence[FieldError]) -> None:
        super().__init__([str(error) for error in errors])
        self.errors = errors


def raise_errors(errors: Sequence[FieldError]) -> None:
    """Lets a validator report several errors, each at a path below its own key."""
    if errors:
        details: list[Any] = [
            {"type": "value_error", "loc": m.path, "ctx": {"error": ValueError(m.message)}}
            for m in errors
        ]
        raise ValidationError.from_exception_data("Job", details)


def explain(error: ValidationError, model: type[BaseModel]) -> list[FieldError]:
    """The field errors in the exception that pydantic raised for `model`."""
    details = error.errors(include_url=False)
    errors = [_field_error(detail, model) for detail in details[:MAX_ERRORS_SHOWN]]
    if len(details) > len(errors):
        errors.append(FieldError((), f"and {len(details) - len(errors):,} more mistakes"))
    return errors


def without_duplicates(errors: Sequence[FieldError]) -> list[FieldError]:
    """Drops "required" for a key that is missing only because it is misspelt."""
    meant = {(*m.path[:-1], m.meant.partition(".")[0]) for m in errors if m.meant}
    if meant & {("container",), ("executor",)}:
        meant.add(("command",))
    return [m for m in errors if not (m.path in meant and m.message.startswith(REQUIRED))]


def _field_error(detail: ErrorDetails, model: type[BaseModel]) -> FieldError:
    path = tuple(step for step in detail["loc"] if step != "[key]")
    if detail["type"] == "extra_forbidden":
        return _unknown_key(detail["loc"], _keys_at(detail["loc"][:-1], model))
    return FieldError(path, _message(detail))


def _message(detail: ErrorDetails) -> str:
    key = next((step for step in reversed(detail["loc"]) if isinstance(step, str)), "")
    example = f", as in '{key}: {_EXAMPLES[key]}'" if key in _EXAMPLES else ""
    match detail["type"]:
        case "value_error":
            return str(detail["ctx"]["error"])
        case "missing":
            return REQUIRED + example
        case "invalid_key" | "string_unicode":
            return "a key must be text, in valid Unicode"
        case "dict_type" | "model_type":
            return f"expected a mapping of keys to values{example}, not {describe(detail['input'])}"
    return detail["msg"]


def nested_model(annotation: object) -> type[BaseModel] | None:
    """The model that a key of this type holds, alone or in a list."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(nested_model, get_args(annotation))), None)


@cache
def written_keys(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """A model's fields by the keys that a file has. A field cannot be named `from`."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _keys_at(path: Sequence[str | int], model: type[BaseModel]) -> list[str]:
    for step in path:
        if isinstance(step, str) and step in model.model_fields:  # not a name that the user chose
            model = nested_model(model.model_fields[step].annotation) or model
    return list(written_keys(model))


def _unknown_key(path: tuple[str | int, ...], keys: list[str]) -> FieldError:
    word = str(path[-1])[:100].lower()
    synonym = _SYNONYMS.get(word, "")
    near = [synonym] if synonym.split(".")[0] in keys else difflib.get_close_matches(word, keys, 1)
    if len(path) == 1 and word in _ADVICE:
        return FieldError(path, f"unknown key; {_ADVICE[word]}")
    if near:
        advice = f" ({_MARATHON})" if path == ("id",) else ""
        return FieldError(path, f"unknown key; did you mean {near[0]!r}?{advice}", meant=near[0])
    return FieldError(path, f"unknown key; the keys are {', '.join(keys)}")
