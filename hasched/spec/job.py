"""The job model: its keys, defaults and limits, and the normal form in which it is stored.

Stored jobs are read back through this model, so a rule that is new must skip them (`is_stored`).
This module knows nothing of files or YAML.
"""

import base64
import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain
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

from hasched.spec import launch_size, values
from hasched.spec import rules as conflicts
from hasched.spec.amounts import read_amounts
from hasched.spec.dependencies import MAX_DEPENDENCIES, Need
from hasched.spec.field_errors import (
    MAX_MISTAKES_SHOWN,
    REQUIRED,
    InvalidJobFields,
    Mistake,
    explain,
    without_echoes,
)
from hasched.spec.launch_size import MAX_GANG_LAUNCH_COST, cost_of_launch
from hasched.spec.rules import checked_by
from hasched.spec.second_look import without_wrong_details
from hasched.spec.sections.base import (
    Command,
    JobName,
    PortName,
    Text,
    between,
    from_text,
    is_stored,
    list_of_at_most,
    mapping_of_at_most,
    without_empty_keys,
    written,
)
from hasched.spec.sections.container import Container
from hasched.spec.sections.executor import Executor, read_base64
from hasched.spec.sections.gang import Gang, read_gang
from hasched.spec.sections.placement import MAX_CONSTRAINTS, Constraint, Placement
from hasched.spec.sections.rollout import Health, Update
from hasched.spec.sections.sandbox import MAX_FETCHES, MAX_VOLUMES, Fetch, Volume
from hasched.spec.sections.schedule import Schedule
from hasched.spec.units import format_duration
from hasched.spec.values import MAX_INSTANCES, MAX_PORTS, port_variable

MAX_RETRIES = 1_000_000
MAX_PRIORITY = 1_000_000
MAX_SECRETS = 100
MAX_DATA_ITEMS = 50_000
MAX_JOB_BYTES = 256 * 1024
DEFAULT_RESOURCES = {"cpus": 0.1, "mem": 128.0}
BATCH_KEYS = ("parallelism", "retries", "timeout", "gang", "schedule", "after")
SERVICE_KEYS = ("volumes", "update")
SPARE_KEY = r"^(?:x-|\$schema$)"
"""A file may have these beside a job's keys: to hold anchors, and to name the JSON Schema."""

_PortNumber = Annotated[int | None, BeforeValidator(values.port_number)]
_VariableName = Annotated[str, BeforeValidator(values.variable_name)]
_LabelName = Annotated[str, BeforeValidator(values.label_name)]
_SecretName = Annotated[str, BeforeValidator(values.secret_name)]
_Constraint = Annotated[Constraint, from_text(Constraint, Constraint.parse)]

_NOTHING_TO_RUN = Mistake(
    ("command",),
    f"{REQUIRED}, as in 'command: ./serve', unless there is a container or an executor",
)


class Job(BaseModel):
    """A service or a batch job. Building a wrong one raises InvalidJob with every mistake.

    Durations are seconds, and `mem` and `disk` are MiB; both also take text such as "1m30s"
    or "1GiB". A key whose value is None counts as left out.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    # A field's check may look at those above it.
    name: JobName
    kind: Literal["service", "batch"]
    instances: int = 1
    command: Command | None = None
    """Text runs in a shell. A tuple does not, and the scheduler expands $(NAME) in it."""
    executor: Annotated[Executor | None, checked_by(conflicts.executor)] = None
    container: Annotated[Container | None, checked_by(conflicts.container)] = None
    resources: dict[str, float] = Field(default_factory=DEFAULT_RESOURCES.copy)
    ports: dict[PortName, _PortNumber] = Field(default_factory=dict)
    """In the order written, then those that only the container names. None is any free port."""
    env: Annotated[
        dict[_VariableName, Text],
        mapping_of_at_most(values.MAX_VARIABLES),
        checked_by(conflicts.env),
    ] = Field(default_factory=dict)
    labels: Annotated[dict[_LabelName, Text], mapping_of_at_most(values.MAX_LABELS)] = Field(
        default_factory=dict
    )
    parallelism: int | None = None
    retries: int = 0
    timeout: float | None = None
    replace_after: float | Literal["never"] | None = None
    """None leaves it to the scheduler, whose default depends on the retries that are left."""
    stop_grace: Annotated[float, BeforeValidator(values.duration)] = 10.0
    secrets: Annotated[
        dict[_VariableName, _SecretName],
        mapping_of_at_most(MAX_SECRETS),
        checked_by(conflicts.secrets),
    ] = Field(default_factory=dict)
    user: Annotated[str, BeforeValidator(values.user_name)] | None = None
    role: Annotated[str, BeforeValidator(values.role_name)] | None = None
    workdir: Annotated[str | None, BeforeValidator(values.line), checked_by(conflicts.workdir)] = (
        None
    )
    fetch: Annotated[tuple[Fetch, ...], list_of_at_most(MAX_FETCHES)] = ()
    constraints: Annotated[tuple[_Constraint, ...], list_of_at_most(MAX_CONSTRAINTS)] = ()
    placement: Annotated[Placement, from_text(Placement, Placement.parse)] = Placement()
    priority: Annotated[int, between(-MAX_PRIORITY, MAX_PRIORITY)] = 0
    needs: Annotated[
        tuple[Need, ...], list_of_at_most(MAX_DEPENDENCIES), checked_by(conflicts.needs)
    ] = ()
    health: Annotated[Health | None, checked_by(conflicts.health)] = None
    volumes: Annotated[
        tuple[Volume, ...], list_of_at_most(MAX_VOLUMES), checked_by(conflicts.volumes)
    ] = ()
    """With any, a `replace_after` of None means never."""
    update: Annotated[Update, checked_by(conflicts.update)] = Update()
    gang: Annotated[Gang | None, BeforeValidator(read_gang), checked_by(conflicts.gang)] = None
    schedule: Schedule | None = None
    after: Annotated[
        tuple[JobName, ...], list_of_at_most(MAX_DEPENDENCIES), checked_by(conflicts.after)
    ] = ()
    data: Annotated[Text | None, checked_by(conflicts.data)] = None
    data_base64: Annotated[str | None, BeforeValidator(read_base64), checked_by(conflicts.data)] = (
        None
    )
    data_per_rank: Annotated[
        tuple[Text, ...] | None,
        list_of_at_most(MAX_DATA_ITEMS),
        checked_by(conflicts.data_per_rank),
    ] = None

    def data_for(self, rank: int) -> bytes:
        """What the executor receives with this rank's task."""
        if self.data_per_rank:
            return self.data_per_rank[rank].encode() if rank < len(self.data_per_rank) else b""
        return (
            base64.b64decode(self.data_base64) if self.data_base64 else (self.data or "").encode()
        )

    @property
    def uses_docker(self) -> bool:
        return self.container is not None and self.container.runtime == "docker"

    @property
    def kill_grace(self) -> float:
        """The `stop_grace` to give Mesos, which rounds it down to whole seconds for Docker."""
        return math.ceil(self.stop_grace) if self.uses_docker else self.stop_grace

    @cached_property
    def spare_launch_bytes(self) -> float:
        """How much more Mesos could hand to a task, besides its command and `env`."""
        if self.uses_docker:
            return math.inf
        return launch_size.spare_bytes(
            self.executor.command if self.executor else self.command or (),
            self.env,
            address_lists=0 if not self.gang else 2 if self.ports else 1,
            instances=self.instances,
            as_arguments=not (self.container or self.executor),
            copies=1 if self.executor else 2,
        )

    @cached_property
    def launch_form(self) -> dict[str, object]:
        """All that a task runs with, by key. A service's tasks restart when it changes."""
        return {
            "command": self.command,
            "resources": self.resources,
            "ports": self.ports,
            "env": self.env,
            "secrets": self.secrets,
            "user": self.user,
            "role": self.role,
            "workdir": self.workdir,
            "fetch": self.fetch,
            "container": self.container,
            "constraints": frozenset(self.constraints),
            "needs": frozenset(need.job for need in self.needs),
            "health": self.health,
            "volumes": frozenset(self.volumes),
            "executor": self.executor,
            "data": self.data_per_rank or self.data_for(0),
        }

    @cached_property
    def launch_digest(self) -> str:
        """Running tasks carry it, and are adopted by it, so it never changes for a given job."""
        keys = {*self.launch_form, "data_base64", "data_per_rank"}
        form = {key: value for key, value in self.normal_form().items() if key in keys}
        return hashlib.blake2b(json.dumps(form, sort_keys=True).encode(), digest_size=8).hexdigest()

    @cached_property
    def launch_cost(self) -> int:
        lists = (words for words in self._commands().values() if isinstance(words, tuple))
        return cost_of_launch(self.normal_form(), chain.from_iterable(lists))

    def normal_form(self) -> dict[str, Any]:
        """The job's one spelling, ready for JSON. Do not sort its keys: `ports` has an order."""
        replace_after = self.replace_after
        form: dict[str, Any] = {
            "name": self.name,
            "kind": self.kind,
            "instances": self.instances,
            "command": list(self.command) if isinstance(self.command, tuple) else self.command,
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
        for key in sorted(self.model_fields_set - form.keys(), key=_POSITIONS.__getitem__):
            value = getattr(self, key)
            if value != Job.model_fields[key].default:
                form[key] = written(dict(sorted(value.items())) if key == "secrets" else value)
        return {key: value for key, value in form.items() if value not in (None, {})}

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        from hasched.spec.schema import job_schema  # It reads this class's fields.

        return job_schema()

    @model_validator(mode="wrap")
    @classmethod
    def _report_every_mistake(
        cls, data: object, build: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        mistakes = []
        if isinstance(data, Mapping):
            data = _with_implied_keys(without_empty_keys(data, cls))
            if data.keys().isdisjoint(("command", "container", "executor")):
                mistakes.append(_NOTHING_TO_RUN)
        try:
            job = build(data)
        except ValidationError as error:
            mistakes += explain(error, cls)
            if isinstance(data, dict) and len(mistakes) < MAX_MISTAKES_SHOWN:
                mistakes += _hidden_by(mistakes, data, build)
        else:
            mistakes += job._excesses()
            if not mistakes and not is_stored(info):
                mistakes += job._beyond_mesos()
            if not mistakes:
                return job
        raise InvalidJobFields(without_echoes(mistakes))

    def _commands(self) -> dict[tuple[str, ...], object]:
        return {
            ("command",): self.command,
            ("executor", "command"): self.executor and self.executor.command,
            ("container", "args"): self.container and self.container.args,
        }

    def _excesses(self) -> list[Mistake]:
        lists = self._commands()
        found = [m for at, words in lists.items() for m in conflicts.expansion(at, words, self.env)]
        size = len(json.dumps(self.normal_form(), separators=(",", ":")))
        if size > MAX_JOB_BYTES:
            message = f"the job has {size:,} bytes as JSON, and the limit is {MAX_JOB_BYTES:,}"
            found.append(Mistake((), f"{message}; put long text in a file, and 'fetch' it"))
        elif not found and self.gang and self.instances * self.launch_cost > MAX_GANG_LAUNCH_COST:
            message = (
                f"a gang is launched all at once, so with tasks this large it has at most "
                f"{MAX_GANG_LAUNCH_COST // self.launch_cost:,} instances; 'fetch' long text, "
                "or give it fewer ports and variables"
            )
            found.append(Mistake(("gang",), message))
        return found

    def _beyond_mesos(self) -> Iterator[Mistake]:
        """What Mesos would accept, and then fail to do."""
        if self.uses_docker and self.resources.get("gpus"):
            why = "Mesos gives no GPU to a docker container; use 'runtime: mesos' in 'container'"
            yield Mistake(("resources", "gpus"), why)
        if self.uses_docker and self.volumes and (self.user or "").strip("0").isdecimal():
            why = "Mesos gives volumes to a user by name; name one that agents and image both have"
            yield Mistake(("user",), why)
        if (excess := -self.spare_launch_bytes) > 0:
            what = "'env' and the gang's addresses" if self.gang else "'env'"
            yield Mistake(
                ("env",) if self.env else (),
                f"the command and {what} are {excess:,} bytes more than Mesos can pass to a task; "
                "put long text in a file, and 'fetch' it",
            )

    @field_validator("kind", mode="before")
    @classmethod
    def _read_kind(cls, value: object) -> str:
        if isinstance(value, str) and "cron" in value.lower():
            raise ValueError("expected 'service' or 'batch'; a batch job can have a 'schedule'")
        return values.choice(value, ("service", "batch"))

    @field_validator("instances", mode="before")
    @classmethod
    def _read_instances(cls, value: object, info: ValidationInfo) -> int:
        least = 1 if info.data.get("kind") == "batch" else 0
        return values.whole_number(value, least, MAX_INSTANCES)

    @field_validator("resources", mode="before")
    @classmethod
    def _read_resources(cls, value: object) -> object:
        return read_amounts(value, DEFAULT_RESOURCES)

    @field_validator("ports", mode="before")
    @classmethod
    def _read_list_of_ports(cls, value: object) -> object:
        if isinstance(value, dict):
            return values.short_mapping(value, MAX_PORTS)
        if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise ValueError("name each port, as in [http, admin] or {http: any, admin: 31005}")
        values.refuse_repeats(value)
        return dict.fromkeys(values.short_list(value, MAX_PORTS))

    @field_validator("ports")
    @classmethod
    def _complete_ports(cls, ports: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if container := info.data.get("container"):
            ports |= {name: None for name in container.ports if name not in ports}
        if len(ports) > MAX_PORTS:
            raise ValueError(f"a job has at most {MAX_PORTS:,} ports")
        uses = Counter([*map(port_variable, ports), *filter(None, ports.values())])
        if shared := [str(thing) for thing, count in uses.items() if count > 1]:
            raise ValueError(f"two ports cannot share {' or '.join(shared)}")
        return ports

    @field_validator("health")
    @classmethod
    def _default_to_first_port(cls, health: Health, info: ValidationInfo) -> Health:
        if health.command or health.port:
            return health
        return health.model_copy(update={"port": next(iter(info.data.get("ports", ())), None)})

    @field_validator("parallelism", "retries", "timeout", mode="before")
    @classmethod
    def _read_batch_key(cls, value: object, info: ValidationInfo) -> float:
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

    # Of a key's `before` validators the last runs first, so these two stay last.
    @field_validator(*BATCH_KEYS, mode="before")
    @classmethod
    def _only_in_a_batch_job(cls, value: object, info: ValidationInfo) -> object:
        if info.data.get("kind") == "service":
            raise ValueError("only a batch job has this key; a service is always kept running")
        return value

    @field_validator(*SERVICE_KEYS, mode="before")
    @classmethod
    def _only_in_a_service(cls, value: object, info: ValidationInfo) -> object:
        if info.data.get("kind") == "batch":
            raise ValueError("only a service has this key; a batch job's tasks end with their run")
        return value


_POSITIONS = {key: position for position, key in enumerate(Job.model_fields)}


def _with_implied_keys(keys: dict[str, Any]) -> dict[str, Any]:
    if "container" in keys:
        keys.setdefault("ports", {})  # Its validator adds the container's.
    if isinstance(items := keys.get("data_per_rank"), list | tuple) and items:
        keys.setdefault("instances", len(items))
    return keys


def _hidden_by(
    known: list[Mistake], data: dict[str, Any], build: Callable[[object], object]
) -> list[Mistake]:
    if (mended := without_wrong_details(data, known)) == data:
        return []
    try:
        build(mended)
    except ValidationError as error:
        return [mistake for mistake in explain(error, Job) if mistake not in known]
    return []


def parse_job(data: object) -> Job:
    """The job that decoded JSON describes. Raises InvalidJob with every mistake."""
    return Job.model_validate(data)
