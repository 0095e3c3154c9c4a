"""Scenarios by name: the decorator that registers one, and where they are found."""

import difflib
import inspect
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, overload

from chaos.real.driver.stage import FrameworkStage
from chaos.real.stage import Stage
from hasched.errors import InvalidInput

Script = Callable[[Stage], None]

_BUILT_IN = ("replicas", "zookeeper", "commits", "mesos", "preemption", "driver")


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    script: Callable[[Any], None]  # takes a `Stage`, or for a framework a `FrameworkStage`
    clients: int = 2
    takeover_after_s: float = 2.0
    uses_state: bool | None = None  # of its framework; None for the job scheduler


@overload
def scenario(script: Script, /) -> Scenario: ...
@overload
def scenario(*, clients: int) -> Callable[[Script], Scenario]: ...
def scenario(
    script: Script | None = None, /, *, clients: int = 2
) -> Scenario | Callable[[Script], Scenario]:
    """Makes a function a scenario. `clients` is how many send random requests meanwhile."""

    def register(script: Script) -> Scenario:
        return Scenario(_name(script), _summary(script), script, clients)

    return register(script) if script else register


def driver_scenarios(script: Callable[[FrameworkStage], None]) -> list[Scenario]:
    """Makes a function two scenarios: for a framework in memory, and for one on `driver.state`."""
    return [
        Scenario(f"driver-{_name(script)}-{kind}", _summary(script), script, uses_state=uses_state)
        for kind, uses_state in (("memory", False), ("state", True))
    ]


def _name(script: Callable[..., None]) -> str:
    return script.__name__.replace("_", "-")


def _summary(script: Callable[..., None]) -> str:
    return (inspect.getdoc(script) or "").partition("\n")[0]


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
    groups = (each if isinstance(each, list) else [each] for each in members.values())
    return [member for group in groups for member in group if isinstance(member, Scenario)]
