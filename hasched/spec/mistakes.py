"""What is wrong with a job and where, in plain words rather than pydantic's."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hasched.errors import InvalidJob
from hasched.spec.section import section_in
from hasched.spec.units import quote
from hasched.spec.values import describe

MAX_MISTAKES_SHOWN = 100

# Other schedulers' words, which spelling alone would not connect with ours.
_SYNONYMS = {
    "id": "name",
    "type": "kind",
    "count": "instances",
    "replicas": "instances",
    "cmd": "command",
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
}


@dataclass(frozen=True)
class Mistake:
    path: tuple[str | int, ...]
    """The keys and list positions that lead from the job to the wrong value."""
    message: str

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
    mistakes = [
        Mistake(tuple(step for step in detail["loc"] if step != "[key]"), _message(detail, model))
        for detail in details[:MAX_MISTAKES_SHOWN]
    ]
    if len(details) > len(mistakes):
        mistakes.append(Mistake((), f"and {len(details) - len(mistakes):,} more mistakes"))
    return mistakes


def _message(detail: ErrorDetails, model: type[BaseModel]) -> str:
    match detail["type"]:
        case "value_error":
            return str(detail["ctx"]["error"])
        case "missing":
            key = str(detail["loc"][-1])
            example = f", as in '{key}: {_EXAMPLES[key]}'" if key in _EXAMPLES else ""
            return f"this key is required{example}"
        case "extra_forbidden":
            return _unknown_key(str(detail["loc"][-1]), _keys_at(detail["loc"][:-1], model))
        case "invalid_key" | "string_unicode":
            return "a key must be text, in valid Unicode"
        case "dict_type" | "model_type":
            return f"expected a mapping of keys to values, not {describe(detail['input'])}"
    return detail["msg"]


def _keys_at(path: Sequence[str | int], model: type[BaseModel]) -> list[str]:
    for step in path:
        if isinstance(step, str):
            model = section_in(model.model_fields[step].annotation) or model
    return list(model.model_fields)


def _unknown_key(key: str, keys: list[str]) -> str:
    word = key[:100].lower()
    synonym = _SYNONYMS.get(word, "")
    near = [synonym] if synonym.split(".")[0] in keys else difflib.get_close_matches(word, keys, 1)
    if near:
        return f"unknown key; did you mean {near[0]!r}?"
    return f"unknown key; the keys are {', '.join(keys)}"
