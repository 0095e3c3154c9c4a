"""How a task shows that it is well, and how fast a service moves to a new version."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from hasched.spec import values
from hasched.spec.sections.base import Flag, PortName, PositiveDuration, Section, between

MAX_FAILURES = 1_000_000
DEFAULT_MIN_READY_S = 10.0
FIRST_MIN_READY_S = 1.0  # the default for a task that takes no other's place

_Ranks = Annotated[int, between(0, values.MAX_INSTANCES)]


class Health(Section):
    """A check that Mesos runs beside the task: one of `http`, `tcp` and `command`."""

    durations = ("interval", "timeout", "grace")

    http: str | None = None
    tcp: bool = False
    command: str | None = None
    port: PortName | None = None
    """Within a job, this is None only for a command."""
    interval: PositiveDuration = 5.0
    timeout: PositiveDuration = 2.0
    grace: Annotated[float, BeforeValidator(values.duration)] = 30.0
    failures: Annotated[int, between(1, MAX_FAILURES)] = 3

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        tcp = keys.get("tcp")
        if isinstance(tcp, str) and not values.is_flag(tcp) and keys.get("port", tcp) == tcp:
            return keys | {"tcp": True, "port": tcp}
        return keys

    @field_validator("http", mode="before")
    @classmethod
    def _read_path(cls, value: object) -> str:
        path = values.line(value)
        if not path.startswith("/") or " " in path:
            raise ValueError("expected a path that starts with '/' and has no space, as in /health")
        return path

    @field_validator("tcp", mode="before")
    @classmethod
    def _read_tcp(cls, value: object) -> bool:
        if not values.is_flag(value):
            raise ValueError("expected true, or a port's name in place of 'port'")
        return values.flag(value)

    @field_validator("command", mode="before")
    @classmethod
    def _read_command(cls, value: object) -> object:
        return values.command(values.text(value))

    @field_validator("port")
    @classmethod
    def _refuse_port_of_command(cls, port: str, info: ValidationInfo) -> str:
        if info.data.get("command") and not (info.data.get("http") or info.data.get("tcp")):
            raise ValueError("a command has no port; use $PORT_<NAME> in it")
        return port

    @model_validator(mode="after")
    def _have_one_kind(self) -> Self:
        if sum(map(bool, (self.http, self.tcp, self.command))) != 1:
            raise ValueError("give exactly one of 'http', 'tcp' and 'command'")
        return self


class Update(Section):
    """The limits within which a service's tasks are replaced."""

    durations = ("deadline", "min_ready")

    max_unavailable: _Ranks = 1
    max_surge: _Ranks = 0
    canary: _Ranks = 0
    """How many of the lowest ranks go first, and then wait to be promoted."""
    deadline: PositiveDuration = 600.0
    """The longest time in which no further rank becomes ready on the new version."""
    rollback: Flag = False
    min_ready: Annotated[float, BeforeValidator(values.duration)] | None = None
    """How long a new task must have been ready before the rollout relies on it."""

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        try:
            none_may_stop = not values.whole_number(keys.get("max_unavailable"), 0, 1)
        except ValueError:
            return keys
        return {"max_surge": 1} | keys if none_may_stop else keys

    @field_validator("max_surge")
    @classmethod
    def _leave_room_to_move(cls, max_surge: int, info: ValidationInfo) -> int:
        if max_surge == 0 and info.data.get("max_unavailable") == 0:
            raise ValueError("with max_unavailable 0 too, no task could be replaced; raise one")
        return max_surge

    @model_validator(mode="after")
    def _leave_time_to_settle(self) -> Self:
        if (self.min_ready or 0) > max(self.deadline, FIRST_MIN_READY_S):
            raise ValueError("'min_ready' is longer than 'deadline', so every rollout would fail")
        return self
