"""What is wrong with a job and where, in plain words rather than pydantic's."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hasched.errors import InvalidJob
from hasched.spec.units import quote
from hasched.spec.values import describe

MAX_MISTAKES_SHOWN = 100

_NOT_SUPPORTED = frozenset(
    {
        *("after", "constraints", "container", "data", "data_base64", "data_per_rank"),
        *("executor", "fetch", "gang", "health", "needs", "placement", "priority", "role"),
        *("schedule", "secrets", "update", "user", "volumes", "workdir"),
    }
)
# Other schedulers' words, which spelling alone would not connect with ours.
_SYNONYMS = {
    "id": "name",
    "type": "kind",
    "count": "instances",
    "replicas": "instances",
    "cmd": "command",
    "args": "command",
    "environment": "env",
    **{name: f"resources.{name}" for name in ("cpus", "mem", "disk", "gpus")},
    "cpu": "resources.cpus",
    "memory": "resources.mem",
}
_EXAMPLES = {"name": "name: web", "kind": "kind: service", "command": "command: ./serve"}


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


def explain(error: ValidationError, keys: Collection[str]) -> list[Mistake]:
    """The mistakes behind pydantic's error. `keys` are those to suggest for an unknown one."""
    details = error.errors(include_url=False)
    mistakes = [
        Mistake(tuple(step for step in detail["loc"] if step != "[key]"), _message(detail, keys))
        for detail in details[:MAX_MISTAKES_SHOWN]
    ]
    if len(details) > len(mistakes):
        mistakes.append(Mistake((), f"and {len(details) - len(mistakes):,} more mistakes"))
    return mistakes


def _message(detail: ErrorDetails, keys: Collection[str]) -> str:
    match detail["type"]:
        case "value_error":
            return str(detail["ctx"]["error"])
        case "missing":
            example = _EXAMPLES.get(str(detail["loc"][-1]))
            return "this key is required" + (f", as in '{example}'" if example else "")
        case "extra_forbidden":
            return _unknown_key(str(detail["loc"][-1]), keys)
        case "invalid_key" | "string_unicode":
            return "a key must be text, in valid Unicode"
        case "dict_type" | "model_type":
            return f"expected a mapping of keys to values, not {describe(detail['input'])}"
    return detail["msg"]


def _unknown_key(key: str, keys: Collection[str]) -> str:
    if key in _NOT_SUPPORTED:
        return "this version of hasched does not support this key"
    word = key[:100].lower()
    near = [_SYNONYMS[word]] if word in _SYNONYMS else difflib.get_close_matches(word, keys, n=1)
    if near:
        return f"unknown key; did you mean {near[0]!r}?"
    return f"unknown key; the keys are {', '.join(keys)}"
