"""A job's health and readiness checks, and the limits on a service's rolling update."""

from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, ValidationInfo, field_validator, model_validator

from hasched.spec import values
from hasched.spec.field_types import (
    SCRIPT,
    Duration,
    Flag,
    MaxItems,
    Parse,
    PositiveDuration,
    Schema,
    between,
    flag,
    integer,
    line_like,
)
from hasched.spec.sections.base import Section, requires_any
from hasched.spec.units import format_duration

MAX_FAILURES = 1_000_000
MAX_STATUSES = 20
MAX_READY_TIMEOUT_S = 60.0  # a check holds one of the leader's connections for so long
MAX_STOP_DELAY_S = 3600.0
DEFAULT_MIN_READY_S = 10.0
FIRST_MIN_READY_S = 1.0  # the default for a task that replaces no other

_Ranks = Annotated[int, between(0, values.MAX_INSTANCES)]


def _parse_path(value: object) -> str:
    path = values.line(value)
    if not path.startswith("/") or " " in path:
        raise ValueError("expected a path that starts with '/' and has no space, as in /health")
    return path


def _parse_tcp(value: object) -> bool:
    if not values.is_flag(value):
        raise ValueError("expected true, or a port's name in place of 'port'")
    return values.flag(value)


def _parse_port(value: object) -> str | int:
    if isinstance(value, str) and not value.strip()[:1].isdecimal():
        return values.port_name(value)
    return values.whole_number(value, 1, 65_535)


def _at_most(most_s: float) -> AfterValidator:
    def check(seconds: float) -> float:
        if seconds > most_s:
            raise ValueError(f"expected at most {format_duration(most_s)}")
        return seconds

    return AfterValidator(check)


_Path = Annotated[str, Parse(_parse_path, line_like("^/[^ ]*$"))]
_PortOrNumber = Annotated[str | int, Parse(_parse_port, integer(1, 65_535, values.PORT_NAME))]
_Status = Annotated[int, between(200, 599)]
StopDelay = Annotated[Duration, _at_most(MAX_STOP_DELAY_S)]


class Check(Section):
    """What a check tries: one of `http`, `https`, `tcp` and `command`."""

    http: _Path | None = None
    """A path to ask for, as in /health."""
    https: _Path | None = None
    """A path to ask for over TLS. The certificate is not verified."""
    tcp: Annotated[bool, Parse(_parse_tcp, flag(values.PORT_NAME))] = False
    """true connects to port. A port's name stands for both keys."""
    command: Annotated[str, Parse(lambda v: values.command(values.text(v)), SCRIPT)] | None = None
    """Text for a shell, which exits 0 when the check passes."""
    port: _PortOrNumber | None = None
    """For http, https and tcp: a name in ports. Left out, it is the first. For health it may be
    a number, of a port that the task opens without asking Mesos for it."""

    @property
    def path(self) -> str | None:
        """What an `http` or `https` check asks for."""
        return self.http or self.https

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        tcp = keys.get("tcp")
        if isinstance(tcp, str) and not values.is_flag(tcp) and keys.get("port", tcp) == tcp:
            return keys | {"tcp": True, "port": tcp}
        return keys

    @classmethod
    def _complete_schema(cls, schema: Schema) -> None:
        super()._complete_schema(schema)
        schema |= requires_any("http", "https", "tcp", "command")

    @field_validator("port")
    @classmethod
    def _refuse_port_of_command(cls, port: str, info: ValidationInfo) -> str:
        if info.data.get("command") and not any(map(info.data.get, ("http", "https", "tcp"))):
            raise ValueError("a command has no port; use $PORT_<NAME> in it")
        return port

    @model_validator(mode="after")
    def _have_one_kind(self) -> Self:
        if sum(map(bool, (self.http, self.https, self.tcp, self.command))) != 1:
            raise ValueError("give exactly one of 'http', 'https', 'tcp' and 'command'")
        return self


class Health(Check):
    """A check that decides whether a task lives. Mesos runs it beside the task."""

    interval: PositiveDuration = 5.0
    """The time between checks."""
    timeout: PositiveDuration = 2.0
    """A check that takes longer has failed."""
    grace: Duration = 30.0
    """Failures this soon after the start do not count, until a check passes."""
    failures: Annotated[int, between(1, MAX_FAILURES)] = 3
    """After this many in a row, the task is killed."""


class Ready(Check):
    """A check that decides whether a task gets traffic. It never stops a task."""

    interval: PositiveDuration = 2.0
    """The time between checks."""
    timeout: Annotated[PositiveDuration, _at_most(MAX_READY_TIMEOUT_S)] = 2.0
    """A check that takes longer has failed."""
    failures: Annotated[int, between(1, MAX_FAILURES)] = 2
    """After this many in a row, a ready task is no longer ready. For a command it is 1."""
    statuses: Annotated[tuple[_Status, ...], MaxItems(MAX_STATUSES)] = ()
    """For http and https: the statuses that pass. Left out, 200 to 399 do."""

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        keys = super()._with_implied_keys(keys)
        return {"failures": 1} | keys if "command" in keys else keys

    @field_validator("failures")
    @classmethod
    def _count_no_failures_of_command(cls, failures: int, info: ValidationInfo) -> int:
        if failures > 1 and info.data.get("command"):
            raise ValueError("Mesos reports only a command's first failure; leave this key out")
        return failures

    @field_validator("statuses")
    @classmethod
    def _need_a_request(cls, statuses: tuple[int, ...], info: ValidationInfo) -> tuple[int, ...]:
        if statuses and (info.data.get("tcp") or info.data.get("command")):
            raise ValueError("only an 'http' or 'https' check gets a status")
        return tuple(sorted(set(statuses)))


class Update(Section):
    """The limits within which a service's tasks are replaced."""

    max_unavailable: _Ranks = 1
    """How many ranks may be down at once."""
    max_surge: _Ranks = 0
    """How many extra tasks may run. With max_unavailable 0, the default is 1."""
    canary: _Ranks = 0
    """This many of the lowest ranks go first, and wait for `hasched promote`."""
    deadline: PositiveDuration = 600.0
    """The longest time in which no further rank becomes ready on the new version."""
    rollback: Flag = False
    """Goes back to the stable version when the deadline passes."""
    min_ready: Duration | None = None
    """How long a new task must be ready before the rollout relies on it."""
    surge_in_place: Flag = False
    """A unique or max constraint does not count the task that an extra task is to replace."""

    def normal_form(self) -> object:
        """Without `surge_in_place: false`, which the first stored format lacks."""
        form = cast(dict[str, object], super().normal_form())
        return {key: value for key, value in form.items() if key != "surge_in_place" or value}

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        try:
            none_may_stop = not values.whole_number(keys.get("max_unavailable"), 0, 1)
        except ValueError:
            return keys
        return {"max_surge": 1} | keys if none_may_stop else keys

    @field_validator("max_surge")
    @classmethod
    def _allow_progress(cls, max_surge: int, info: ValidationInfo) -> int:
        if max_surge == 0 and info.data.get("max_unavailable") == 0:
            raise ValueError("with max_unavailable 0 too, no task could be replaced; raise one")
        return max_surge

    @field_validator("surge_in_place")
    @classmethod
    def _need_a_surge(cls, in_place: bool, info: ValidationInfo) -> bool:
        if in_place and info.data.get("max_surge") == 0:
            raise ValueError("with max_surge 0 there is no extra task; raise that, or remove this")
        return in_place

    @model_validator(mode="after")
    def _fit_min_ready_in_deadline(self) -> Self:
        if (self.min_ready or 0) > max(self.deadline, FIRST_MIN_READY_S):
            raise ValueError("'min_ready' is longer than 'deadline', so every rollout would fail")
        return self
