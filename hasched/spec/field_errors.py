"""What is wrong with a job and where, in plain words rather than pydantic's."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hasched.errors import InvalidJob
from hasched.spec.sections.base import section_in
from hasched.spec.units import quote
from hasched.spec.values import describe

MAX_MISTAKES_SHOWN = 100
REQUIRED = "this key is required"

# Other schedulers' words, which spelling alone would not connect with ours.
_SYNONYMS = {
    "id": "name",
    "type": "kind",
    "count": "instances",
    "replicas": "instances",
    "cmd": "command",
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
    "ports": "{http: 80}",
    "volumes": "[{path: data, size: 1GiB}]",
    "fetch": "[https://example.org/site.tar.gz]",
    "needs": "[db]",
    "schedule": '"@daily"',
}


@dataclass(frozen=True)
class Mistake:
    path: tuple[str | int, ...]
    """The keys and list positions that lead from the job to the wrong value."""
    message: str
    meant: str | None = None
    """For an unknown key, the known one that it is taken for."""

    def __str__(self) -> str:
        steps = (str(step) for step in self.path)
        where = ".".join(s if s.isprintable() and 0 < len(s) <= 100 else quote(s) for s in steps)
        return f"{where}: {self.message}" if where else self.message


class InvalidJobFields(InvalidJob):
    """An InvalidJob that keeps each mistake's path, from which a file's reader finds its line."""

    def __init__(self, mistakes: Sequence[Mistake]) -> None:
        super().__init__([str(mistake) for mistake in mistakes])
        self.mistakes = mistakes


def refuse(mistakes: Sequence[Mistake]) -> None:
    """Lets a validator report several mistakes, each at a path below its own key."""
    if mistakes:
        errors: list[Any] = [
            {"type": "value_error", "loc": m.path, "ctx": {"error": ValueError(m.message)}}
            for m in mistakes
        ]
        raise ValidationError.from_exception_data("Job", errors)


def explain(error: ValidationError, model: type[BaseModel]) -> list[Mistake]:
    """The mistakes behind the error that pydantic raised for `model`."""
    details = error.errors(include_url=False)
    mistakes = [_mistake(detail, model) for detail in details[:MAX_MISTAKES_SHOWN]]
    if len(details) > len(mistakes):
        mistakes.append(Mistake((), f"and {len(details) - len(mistakes):,} more mistakes"))
    return mistakes


def without_echoes(mistakes: Sequence[Mistake]) -> list[Mistake]:
    """A misspelt key is one mistake, though it also leaves the right key missing."""
    meant = {(*m.path[:-1], m.meant.partition(".")[0]) for m in mistakes if m.meant}
    if meant & {("container",), ("executor",)}:
        meant.add(("command",))
    return [m for m in mistakes if not (m.path in meant and m.message.startswith(REQUIRED))]


def _mistake(detail: ErrorDetails, model: type[BaseModel]) -> Mistake:
    path = tuple(step for step in detail["loc"] if step != "[key]")
    if detail["type"] == "extra_forbidden":
        return _unknown_key(detail["loc"], _keys_at(detail["loc"][:-1], model))
    return Mistake(path, _message(detail))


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


def _keys_at(path: Sequence[str | int], model: type[BaseModel]) -> list[str]:
    for step in path:
        if isinstance(step, str):
            model = section_in(model.model_fields[step].annotation) or model
    return list(model.model_fields)


def _unknown_key(path: tuple[str | int, ...], keys: list[str]) -> Mistake:
    word = str(path[-1])[:100].lower()
    synonym = _SYNONYMS.get(word, "")
    near = [synonym] if synonym.split(".")[0] in keys else difflib.get_close_matches(word, keys, 1)
    if word in ("restart", "restart_policy", "restartpolicy") and "kind" in keys:
        return Mistake(
            path, "unknown key; a service always restarts, and a batch job has 'retries'"
        )
    if near:
        return Mistake(path, f"unknown key; did you mean {near[0]!r}?", meant=near[0])
    return Mistake(path, f"unknown key; the keys are {', '.join(keys)}")
