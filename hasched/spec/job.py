"""The job model: its keys, defaults and limits, and the normal form in which it is stored.

Stored jobs are read back by `parse_job`, so a release may loosen a rule here but never tighten one.
This module knows nothing of files or YAML.
"""

import json
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hasched.spec import values
from hasched.spec.mistakes import InvalidJobFields, Mistake, explain
from hasched.spec.units import format_duration

MAX_INSTANCES = 1_000_000
MAX_RETRIES = 1_000_000
MAX_PORTS = 1_000
MAX_JOB_BYTES = 256 * 1024
DEFAULT_RESOURCES = {"cpus": 0.1, "mem": 128.0}

_Text = Annotated[str, BeforeValidator(values.text)]
_PortName = Annotated[str, BeforeValidator(values.port_name)]
_PortNumber = Annotated[int | None, BeforeValidator(values.port_number)]
_VariableName = Annotated[str, BeforeValidator(values.variable_name)]
_LabelName = Annotated[str, BeforeValidator(values.label_name)]


def port_variable(name: str) -> str:
    """The variable that tells a task a port's number: PORT_HTTP for "http"."""
    return "PORT_" + re.sub("[^A-Z0-9]", "_", name.upper())


class Job(BaseModel):
    """A service or a batch job. Building a wrong one raises InvalidJob with every mistake.

    Durations are seconds, and `mem` and `disk` are MiB; both also take text such as "1m30s"
    or "1GiB". A key whose value is None counts as left out.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    # A field's check may look at those above it.
    name: Annotated[str, BeforeValidator(values.job_name)]
    kind: Literal["service", "batch"]
    instances: int = 1
    command: str | tuple[str, ...]
    """Text runs in a shell. A tuple does not, and the scheduler expands $(NAME) in it."""
    resources: dict[str, float] = Field(default_factory=DEFAULT_RESOURCES.copy)
    ports: dict[_PortName, _PortNumber] = Field(default_factory=dict)
    """In the order written. None stands for any free port."""
    env: dict[_VariableName, _Text] = Field(default_factory=dict)
    labels: dict[_LabelName, _Text] = Field(default_factory=dict)
    parallelism: int | None = None
    retries: int = 0
    timeout: float | None = None
    replace_after: float | Literal["never"] | None = None
    """None leaves it to the scheduler, whose default depends on the retries that are left."""
    stop_grace: Annotated[float, BeforeValidator(values.duration)] = 10.0

    def normal_form(self) -> dict[str, Any]:
        """The job's one spelling, ready for JSON. Do not sort its keys: `ports` has an order."""
        replace_after = self.replace_after
        form = {
            "name": self.name,
            "kind": self.kind,
            "instances": self.instances,
            "command": self.command if isinstance(self.command, str) else list(self.command),
            "resources": {name: int(n) if n == int(n) else n for name, n in self.resources.items()},
            "ports": {name: number or "any" for name, number in self.ports.items()},
            "env": dict(sorted(self.env.items())),
            "labels": dict(sorted(self.labels.items())),
            "parallelism": self.parallelism,
            "retries": self.retries if self.kind == "batch" else None,
            "timeout": None if self.timeout is None else format_duration(self.timeout),
            "replace_after": (
                format_duration(replace_after)
                if isinstance(replace_after, float)
                else replace_after
            ),
            "stop_grace": format_duration(self.stop_grace),
        }
        return {key: value for key, value in form.items() if value not in (None, {})}

    @model_validator(mode="wrap")
    @classmethod
    def _report_every_mistake(cls, data: object, build: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, dict):
            data = {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
        try:
            job = build(data)
        except ValidationError as error:
            raise InvalidJobFields(explain(error, cls.model_fields)) from None
        size = len(json.dumps(job.normal_form(), separators=(",", ":")))
        if size > MAX_JOB_BYTES:
            message = f"the job has {size:,} bytes as JSON, and the limit is {MAX_JOB_BYTES:,}"
            raise InvalidJobFields([Mistake((), message)])
        return job

    @field_validator("kind", mode="before")
    @classmethod
    def _read_kind(cls, value: object) -> str:
        if isinstance(value, str) and (kind := value.strip().lower()) in ("service", "batch"):
            return kind
        raise ValueError(f"expected 'service' or 'batch', not {values.describe(value)}")

    @field_validator("instances", mode="before")
    @classmethod
    def _read_instances(cls, value: object, info: ValidationInfo) -> int:
        least = 1 if info.data.get("kind") == "batch" else 0
        return values.whole_number(value, least, MAX_INSTANCES)

    @field_validator("command", mode="before")
    @classmethod
    def _read_command(cls, value: object) -> str | tuple[str, ...]:
        if not isinstance(value, str | list | tuple):
            raise ValueError(f"expected text or a list of text, not {values.describe(value)}")
        words = tuple(map(values.text, [value] if isinstance(value, str) else value))
        if not words or not words[0].strip():
            raise ValueError("there is nothing to run")
        return words[0] if isinstance(value, str) else words

    @field_validator("resources", mode="before")
    @classmethod
    def _read_resources(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        amounts = dict(DEFAULT_RESOURCES)
        errors: list[Any] = []
        # Each amount's rule depends on its name, which pydantic's own walk would not pass on.
        for name, amount in value.items():
            try:
                amounts[name] = values.amount(values.resource_name(name), amount)
            except ValueError as error:
                where = (str(name).encode(errors="replace").decode(),)
                errors.append({"type": "value_error", "loc": where, "ctx": {"error": error}})
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return {name: amount for name, amount in sorted(amounts.items()) if amount}

    @field_validator("ports", mode="before")
    @classmethod
    def _read_list_of_ports(cls, value: object) -> object:
        if isinstance(value, dict):
            return value
        if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise ValueError("name each port, as in [http, admin] or {http: any, admin: 31005}")
        if len(set(value)) < len(value):
            raise ValueError("a port is named twice")
        return dict.fromkeys(value)

    @field_validator("ports")
    @classmethod
    def _keep_ports_apart(cls, ports: dict[str, int | None]) -> dict[str, int | None]:
        if len(ports) > MAX_PORTS:
            raise ValueError(f"a job has at most {MAX_PORTS:,} ports")
        uses = Counter([*map(port_variable, ports), *filter(None, ports.values())])
        if shared := [str(thing) for thing, count in uses.items() if count > 1]:
            raise ValueError(f"two ports cannot share {' or '.join(shared)}")
        return ports

    @field_validator("env")
    @classmethod
    def _leave_port_variables(cls, env: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        if taken := sorted(env.keys() & map(port_variable, info.data.get("ports", ()))):
            raise ValueError(f"the scheduler sets {', '.join(taken)} from 'ports'; remove it here")
        return env

    @field_validator("parallelism", "retries", "timeout", mode="before")
    @classmethod
    def _read_batch_key(cls, value: object, info: ValidationInfo) -> float:
        if info.data.get("kind") == "service":
            raise ValueError("only a batch job has this key; a service is always kept running")
        if info.field_name == "parallelism":
            return values.whole_number(value, 1, MAX_INSTANCES)
        if info.field_name == "retries":
            return values.whole_number(value, 0, MAX_RETRIES)
        if seconds := values.duration(value):
            return seconds
        raise ValueError("a timeout is at least 1ms; leave it out for none")

    @field_validator("replace_after", mode="before")
    @classmethod
    def _read_replace_after(cls, value: object) -> float | str:
        if isinstance(value, str) and value.strip().lower() == "never":
            return "never"
        try:
            return values.duration(value)
        except ValueError as error:
            raise ValueError(f"{error} (or write 'never')") from None


def parse_job(data: object) -> Job:
    """The job that decoded JSON describes. Raises InvalidJob with every mistake."""
    return Job.model_validate(data)
