"""Scenarios by name: the decorator that registers one, and where they are found."""

import difflib
import inspect
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import overload

from chaos.real.stage import Stage
from hasched.errors import InvalidInput

Script = Callable[[Stage], None]

_BUILT_IN = ("replicas", "zookeeper", "commits", "mesos")


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    script: Script
    clients: int = 2
    takeover_after_s: float = 2.0


@overload
def scenario(script: Script, /) -> Scenario: ...
@overload
def scenario(*, clients: int) -> Callable[[Script], Scenario]: ...
def scenario(
    script: Script | None = None, /, *, clients: int = 2
) -> Scenario | Callable[[Script], Scenario]:
    """Makes a function a scenario. `clients` is how many send random requests meanwhile."""

    def register(script: Script) -> Scenario:
        summary = (inspect.getdoc(script) or "").partition("\n")[0]
        return Scenario(script.__name__.replace("_", "-"), summary, script, clients)

    return register(script) if script else register


def built_in() -> dict[str, Scenario]:
    modules = [import_module(f"chaos.real.scenarios.{name}") for name in _BUILT_IN]
    return {found.name: found for module in modules for found in _among(vars(module))}


def find(word: str) -> list[Scenario]:
    """`word` is a scenario's name, "all", or the path of a Python file."""
    if word.endswith(".py"):
        return _from_file(Path(word))
    known = built_in()
    if word == "all":
        return list(known.values())
    if word not in known:
        near = difflib.get_close_matches(word, known, 1)
        hint = f"Did you mean {near[0]}?" if near else "`python -m chaos list` shows them."
        raise InvalidInput(f"There is no scenario {word!r}. {hint}")
    return [known[word]]


def _from_file(path: Path) -> list[Scenario]:
    try:
        found = _among(runpy.run_path(str(path)))
    except Exception as error:
        raise InvalidInput(f"Cannot load {path}: {type(error).__name__}: {error}") from None
    if not found:
        raise InvalidInput(f"{path} has no function that is marked with @scenario.")
    return found


def _among(members: dict[str, object]) -> list[Scenario]:
    return [member for member in members.values() if isinstance(member, Scenario)]
