"""Keeps one mistake from hiding another.

The rules between keys see only keys that are right, so a wrong `health.interval` would hide that
`health.port` names no port. The job is therefore checked once more without its wrong details.
"""

from collections.abc import Sequence
from typing import Any

from hasched.spec.field_errors import Mistake

# Other rules rest on these, and would find mistakes that nobody made if they went.
_ESSENTIAL = {
    "command": None,
    "data_per_rank": None,
    "container": ("runtime", "network", "ports"),
    "health": ("http", "tcp", "command", "port"),
    "update": ("max_unavailable", "max_surge", "deadline"),
}
_STAND_INS: dict[tuple[str | int, ...], str] = {
    ("executor", "command"): "x",
    ("container", "image"): "x",
    ("schedule", "cron"): "@daily",
}


def without_wrong_details(job: dict[str, Any], mistakes: Sequence[Mistake]) -> dict[str, Any]:
    """A copy in which each wrong key or item, one level down, is left out or replaced."""
    wrong: dict[str, set[str | int]] = {}
    for mistake in mistakes:
        if len(mistake.path) > 1:
            key, inner = str(mistake.path[0]), mistake.path[1]
            essential = _ESSENTIAL.get(key, ())
            if essential is not None and (mistake.meant or inner) not in essential:
                wrong.setdefault(key, set()).add(inner)
    return job | {key: _mended(key, job.get(key), inner) for key, inner in wrong.items()}


def _mended(key: str, value: object, wrong: set[str | int]) -> object:
    if isinstance(value, list) and key != "ports":
        return [item for position, item in enumerate(value) if position not in wrong]
    if key == "ports":
        # A check may name the port whose number is wrong.
        return value | dict.fromkeys(wrong) if isinstance(value, dict) else value
    kept = {k: v for k, v in value.items() if k not in wrong} if isinstance(value, dict) else {}
    return kept | {inner: _STAND_INS[key, inner] for inner in wrong if (key, inner) in _STAND_INS}
