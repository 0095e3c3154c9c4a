"""The job model: its keys, defaults and limits, and the normal form in which it is stored.

To add a key, add a field to `Job`. Its annotation says how the value is parsed, which kind of job
has it, and whether a change restarts tasks. The JSON Schema and the normal form follow from that.

Stored jobs are read back through this model, so a new rule must skip them (`is_stored`).
"""

import base64
import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hasched.spec import container_rules, launch_size, rules, values
from hasched.spec import field_types as types
from hasched.spec.dependencies import MAX_DEPENDENCIES, Need
from hasched.spec.field_errors import (
    REQUIRED,
    FieldError,
    InvalidJobFields,
    explain,
    without_duplicates,
)
from hasched.spec.field_types import MaxItems, MaxKeys, Parse, between
from hasched.spec.launch_size import MAX_GANG_LAUNCH_COST, cost_of_launch
from hasched.spec.names import ALL_NAMESPACES, DEFAULT_NAMESPACE, full_name
from hasched.spec.params import Params, check_params, written_into_code
from hasched.spec.rules import checked_by, only_for
from hasched.spec.sections import discovery as port_discovery
from hasched.spec.sections import inline_files
from hasched.spec.sections.backoff import Backoff
from hasched.spec.sections.base import Section, is_stored, requires_any
from hasched.spec.sections.container import Container, Protocol, is_shell
from hasched.spec.sections.executor import Executor
from hasched.spec.sections.gang import GangOrFlag
from hasched.spec.sections.limits import LimitsIfAny, limit_errors
from hasched.spec.sections.placement import (
    MAX_CONSTRAINTS,
    ConstraintText,
    Placement,
    PlacementText,
)
from hasched.spec.sections.rollout import Check, Health, Ready, StopDelay, Update
from hasched.spec.sections.sandbox import MAX_FETCHES, MAX_VOLUMES, Fetch, Volume
from hasched.spec.sections.schedule import Schedule
from hasched.spec.sections.task_group import (
    EXECUTOR_RESOURCES,
    MAX_MEMBERS,
    MAX_NAMES_LENGTH,
    Member,
    Sidecar,
    check_members,
    total_of,
)
from hasched.spec.values import MAX_INSTANCES, MAX_PORTS, port_variable

MAX_RETRIES = 1_000_000
MAX_PRIORITY = 1_000_000
MAX_SECRETS = 100
MAX_DATA_ITEMS = 50_000
MAX_JOB_BYTES = 256 * 1024
DEFAULT_RESOURCES = {"cpus": 0.1, "mem": 128.0}

# Marks a key that tasks run with, so that a change to it restarts a service's tasks.
LAUNCH = object()
# These two go last in an annotation, where they are checked first.
BATCH_ONLY = only_for("batch", "only a batch job has this key; a service is always kept running")
SERVICE_ONLY = only_for(
    "service", "only a service has this key; a batch job's tasks end with their run"
)

_PortNumber = Annotated[int | None, Parse(values.port_number, types.PORT_NUMBER)]
_PortMapping = Annotated[dict[types.PortName, _PortNumber], MaxKeys(MAX_PORTS)]
_PortList = Annotated[tuple[types.PortName, ...], MaxItems(MAX_PORTS, uniqueItems=True)]
_Ports = Annotated[_PortMapping, BeforeValidator(values.ports, _PortMapping | _PortList)]
_Env = Annotated[dict[types.VariableName, types.Text], MaxKeys(values.MAX_VARIABLES)]
_Labels = Annotated[dict[types.LabelName, types.Text], MaxKeys(values.MAX_LABELS)]
_Secrets = Annotated[dict[types.VariableName, types.SecretName], MaxKeys(MAX_SECRETS)]
_Needs = Annotated[tuple[Need, ...], MaxItems(MAX_DEPENDENCIES)]
_Volumes = Annotated[tuple[Volume, ...], MaxItems(MAX_VOLUMES)]
_JobNames = Annotated[tuple[types.JobName, ...], MaxItems(MAX_DEPENDENCIES, uniqueItems=True)]
_DataItems = Annotated[tuple[types.Text, ...], MaxItems(MAX_DATA_ITEMS, minItems=1)]
_Discovery = port_discovery.Discovery
_ResourceKind = Annotated[
    Literal["any", "reserved", "unreserved"], types.one_of("any", "reserved", "unreserved")
]

_JOINS_GROUP = checked_by(check_members)

_RUNNABLE_KEYS = ("command", "container", "executor")
_NOTHING_TO_RUN = FieldError(
    ("command",),
    f"{REQUIRED}, as in 'command: ./serve', unless there is a container or an executor",
)
# The normal form has these keys first, even where they have their defaults.
_ALWAYS_WRITTEN = (
    "name",
    "kind",
    "instances",
    "command",
    "resources",
    "ports",
    "env",
    "labels",
    "parallelism",
    "retries",
    "timeout",
    "replace_after",
    "stop_grace",
)


class Job(Section):
    """A service or a batch job. Building an invalid one raises InvalidJob with every error.

    Durations are seconds, and `mem` and `disk` are MiB; both also take text such as "1m30s"
    or "1GiB". A key whose value is None counts as left out.
    """

    model_config = ConfigDict(defer_build=False)

    # A key's rule may look only at the keys above it.
    name: types.JobName
    """Lower-case letters, digits, '.', '_' and '-'."""
    kind: Annotated[Literal["service", "batch"], types.one_of("service", "batch")]
    """A service is kept running. A batch job's runs end."""
    instances: Annotated[int, between(0, MAX_INSTANCES), checked_by(rules.instances)] = 1
    """The number of ranks. Only a service may have 0."""
    command: Annotated[types.Command | None, LAUNCH] = None
    """Text runs in a shell. A list does not, and $(NAME) in it is expanded."""
    executor: Annotated[Executor | None, checked_by(rules.executor), LAUNCH] = None
    """A custom executor that runs the tasks, in place of command."""
    container: Annotated[Container | None, checked_by(rules.container), LAUNCH] = None
    """The container to run in. With no command, its entrypoint runs."""
    resources: Annotated[dict[str, float], types.resources_over(DEFAULT_RESOURCES), LAUNCH] = Field(
        default_factory=DEFAULT_RESOURCES.copy
    )
    """For each task: cpus, mem, disk, gpus and any scalar that agents offer."""
    ports: Annotated[_Ports, LAUNCH] = Field(default_factory=dict)
    """As in [http] or {http: any, admin: 31005}. Each sets PORT_<NAME>."""
    env: Annotated[_Env, checked_by(rules.env), LAUNCH] = Field(default_factory=dict)
    """Environment variables."""
    labels: _Labels = Field(default_factory=dict)
    """Names and values of your own."""
    parallelism: Annotated[int | None, between(1, MAX_INSTANCES), BATCH_ONLY] = None
    """Batch only: how many of a run's ranks run at once. Left out, all do."""
    retries: Annotated[int, between(0, MAX_RETRIES), BATCH_ONLY] = 0
    """Batch only: how often a failed rank is tried again."""
    timeout: Annotated[types.PositiveDuration | None, BATCH_ONLY] = None
    """Batch only: an attempt that takes longer has failed. Left out, there is no limit."""
    replace_after: types.DurationOrNever | None = None
    """How long a task's agent may be unreachable before its rank gets another task. Left out,
    it is 5m for a service with no volumes and a rank with a retry left, and otherwise never."""
    stop_grace: types.Duration = 10.0
    """The time between SIGTERM and SIGKILL."""
    secrets: Annotated[_Secrets, checked_by(rules.secrets), LAUNCH] = Field(default_factory=dict)
    """Variables whose values are the named secrets of the job's namespace."""
    user: Annotated[types.UserName | None, LAUNCH] = None
    """The user that tasks run as, in place of the default."""
    role: Annotated[types.RoleName | None, LAUNCH] = None
    """The Mesos role whose resources the job uses."""
    workdir: Annotated[types.Line | None, checked_by(rules.workdir), LAUNCH] = None
    """The folder that a task starts in."""
    fetch: Annotated[tuple[Fetch, ...], MaxItems(MAX_FETCHES), LAUNCH] = ()
    """Files to put into the sandbox."""
    constraints: Annotated[tuple[ConstraintText, ...], MaxItems(MAX_CONSTRAINTS), LAUNCH] = ()
    """Rules for agents: an attribute or hostname, then =, !=, in, not in, like, not like,
    exists, unique or max."""
    placement: PlacementText = Placement()
    """spread, spread by ATTRIBUTE, or pack."""
    priority: Annotated[int, between(-MAX_PRIORITY, MAX_PRIORITY)] = 0
    """Within its namespace, higher is placed first, and may evict lower preemptible tasks."""
    needs: Annotated[_Needs, checked_by(rules.needs), LAUNCH] = ()
    """Services that must be ready first."""
    health: Annotated[Health | None, checked_by(rules.health), LAUNCH] = None
    """A check that decides whether a task lives: one of http, https, tcp and command."""
    ready: Annotated[Ready | None, checked_by(rules.ready), LAUNCH, SERVICE_ONLY] = None
    """Service only: a check that decides whether a task gets traffic."""
    stop_delay: Annotated[StopDelay, SERVICE_ONLY] = 5.0
    """Service only: how long a task is out of discovery before it gets SIGTERM."""
    volumes: Annotated[_Volumes, checked_by(rules.volumes), LAUNCH, SERVICE_ONLY] = ()
    """Service only: persistent volumes for each rank."""
    update: Annotated[Update, checked_by(rules.update), SERVICE_ONLY] = Update()
    """Service only: the limits within which tasks are replaced."""
    gang: Annotated[GangOrFlag, checked_by(rules.gang), BATCH_ONLY] = None
    """Batch only: all ranks start, fail and retry together."""
    schedule: Annotated[Schedule | None, BATCH_ONLY] = None
    """Batch only: when runs start."""
    after: Annotated[_JobNames, checked_by(rules.after), BATCH_ONLY] = ()
    """Batch only: the jobs whose successful runs start this one. Not with schedule."""
    data: Annotated[types.Text | None, checked_by(rules.data), LAUNCH] = None
    """Text that the executor receives with each task."""
    data_base64: Annotated[types.Base64 | None, checked_by(rules.data), LAUNCH] = None
    """Bytes that the executor receives with each task, in base64."""
    data_per_rank: Annotated[_DataItems | None, checked_by(rules.data_per_rank), LAUNCH] = None
    """One text for each rank's executor. It sets instances when that is left out."""
    namespace: types.NamespaceName = DEFAULT_NAMESPACE
    """The namespace that the job, its secrets, and the jobs that it names belong to."""
    preemptible: Annotated[types.Flag, checked_by(rules.preemptible), LAUNCH] = False
    """Its tasks may use room beyond the namespace's guarantee, and may be evicted."""
    backoff: Backoff = Backoff()
    """How long a rank waits after a failure before it is tried again."""
    expire_after: Annotated[
        types.PositiveDuration | None, checked_by(rules.expire_after), BATCH_ONLY
    ] = None
    """Batch only: the job is deleted this long after its last run has ended."""
    params: Annotated[Params | None, checked_by(check_params), BATCH_ONLY] = None
    """Batch only: variables that each trigger gives, with their defaults; null means required.
    The job then runs only when triggered, even if the mapping is empty."""

    @property
    def runs_on_apply(self) -> bool:
        """Whether it is a batch job whose creation starts a run."""
        return self.kind == "batch" and not (self.schedule or self.after) and self.params is None

    files: Annotated[inline_files.InlineFiles, checked_by(inline_files.conflicts), LAUNCH] = Field(
        default_factory=dict
    )
    """By path in the sandbox: a file's text, or {secret: NAME}."""
    limits: Annotated[LimitsIfAny | None, checked_by(limit_errors), LAUNCH] = None
    """The most cpus and mem that a task may use, beyond its resources."""
    resources_from: Annotated[_ResourceKind, checked_by(rules.resources_from), LAUNCH] = "any"
    """Whether tasks take resources that are reserved for their role, unreserved ones, or any."""
    discovery: Annotated[_Discovery, checked_by(port_discovery.conflicts), LAUNCH] = Field(
        default_factory=dict
    )
    """By port: the labels and the protocol that service discovery shows."""
    init: Annotated[tuple[Member, ...], MaxItems(MAX_MEMBERS), _JOINS_GROUP, LAUNCH] = ()
    """Steps that run one after another in each task's sandbox, before anything else."""
    sidecars: Annotated[tuple[Sidecar, ...], MaxItems(MAX_MEMBERS), _JOINS_GROUP, LAUNCH] = ()
    """Programs that run beside each task, and are restarted without it."""

    @property
    def full_name(self) -> str:
        return full_name(self.namespace, self.name)

    @property
    def predecessors(self) -> list[str]:
        """The full names of the jobs in `after`."""
        return [full_name(self.namespace, name) for name in self.after]

    @property
    def needed(self) -> list[str]:
        """The full names of the services in `needs`."""
        return [full_name(self.namespace, need.job) for need in self.needs]

    @property
    def followed(self) -> list[str]:
        """The full names of the services in `needs` whose moves restart this job's tasks."""
        return [full_name(self.namespace, need.job) for need in self.needs if need.restart]

    @property
    def members(self) -> tuple[Member, ...]:
        """Its init steps and sidecars. With any, each task is a Mesos task group."""
        return self.init + self.sidecars

    @cached_property
    def task_resources(self) -> dict[str, float]:
        """What a task holds while it runs: with its sidecars and their executor, but no step."""
        parts = [self.resources, *(sidecar.resources for sidecar in self.sidecars)]
        return total_of([*parts, EXECUTOR_RESOURCES] if self.members else parts)

    @cached_property
    def init_resources(self) -> dict[str, float]:
        """The sum, since Mesos gives all steps their resources from the start."""
        return total_of([step.resources for step in self.init])

    def as_run_by(self, member: Member) -> "Job":
        """The job as one member runs it. Without an image of its own, it is like the main task."""
        keys = {key: getattr(self, key) for key in Job.model_fields}
        own: dict[str, Any] = {"health": None, "ready": None} | dict(member)
        del own["name"]
        if member.container is None:
            env, secrets = self.env | member.env, self.secrets | member.secrets
            own |= {"container": self.container, "workdir": member.workdir or self.workdir}
            own["env"] = {name: text for name, text in env.items() if name not in member.secrets}
            own["secrets"] = {name: s for name, s in secrets.items() if name not in member.env}
        return Job.model_construct(**keys | own)

    @property
    def longest_stop_s(self) -> float:
        """Sidecars get their `stop_grace` once the main task has had its own."""
        return self.stop_grace * (2 if self.sidecars else 1)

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
    def starts_in_shell(self) -> bool:
        """Whether a shell of hasched's can prepare the sandbox before the job's program runs."""
        if self.container is None or self.members:
            return True
        command = self.executor.command if self.executor else self.command
        if self.uses_docker or command is None:
            return False
        return bool(self.workdir) or isinstance(command, str) or is_shell(command[0])

    @property
    def has_env_file(self) -> bool:
        """Whether Docker reads `secrets` from the sandbox. It starts an executor from elsewhere."""
        return bool(self.secrets) and self.uses_docker and not self.executor

    @cached_property
    def has_downloads(self) -> bool:
        """Whether its tasks' agents download files from the replica that launches them."""
        has_files = bool(self.files) and not self.starts_in_shell
        return has_files or self.has_env_file or bool(self.container and self.container.pull_secret)

    @cached_property
    def secret_names(self) -> list[str]:
        """The full names of the secrets that a launch needs, for variables, files or the image."""
        names = [*self.secrets.values(), *(file.secret for file in self.files.values())]
        names.append(self.container.pull_secret if self.container else None)
        names += [name for member in self.members for name in member.secrets.values()]
        return [full_name(self.namespace, name) for name in dict.fromkeys(names) if name]

    def protocol_of(self, port: str) -> Protocol:
        inside = self.container.ports.get(port) if self.container else None
        said = inside or self.discovery.get(port)
        return said.protocol if said else "tcp"

    @property
    def kill_grace(self) -> float:
        """The `stop_grace` to give Mesos, which rounds it down to whole seconds for Docker."""
        return math.ceil(self.stop_grace) if self.uses_docker else self.stop_grace

    @cached_property
    def spare_launch_bytes(self) -> float:
        """How many more bytes Mesos could pass to a task, besides its command and `env`."""
        if self.uses_docker:
            return math.inf
        texts = {path: file.text or "" for path, file in self.files.items()}
        return launch_size.spare_bytes(
            self.executor.command if self.executor else self.command or (),
            self.env | launch_size.as_variables(texts if self.starts_in_shell else {}),
            address_lists=0 if not self.gang else 2 if self.ports else 1,
            instances=self.instances,
            as_arguments=not (self.container or self.executor or self.members),
            copies=1 if self.executor else 2,
        )

    @cached_property
    def launch_form(self) -> dict[str, object]:
        """All that a task runs with, by key, for comparing two versions of a job.

        It is cached, and `model_copy` would carry it over: make a changed job with `parse_job`.
        """
        form = {key: getattr(self, key) for key in self.keys_marked(LAUNCH)}
        del form["data_base64"], form["data_per_rank"]
        return form | {
            "constraints": frozenset(self.constraints),
            "needs": frozenset(need.job for need in self.needs),
            "volumes": frozenset(self.volumes),
            "data": self.data_per_rank or self.data_for(0),
        }

    @cached_property
    def launch_digest(self) -> str:
        """Running tasks carry this digest and are adopted by it, so it must never change."""
        keys = self.keys_marked(LAUNCH)
        form = {key: value for key, value in self.normal_form().items() if key in keys}
        return hashlib.blake2b(json.dumps(form, sort_keys=True).encode(), digest_size=8).hexdigest()

    @property
    def arguments(self) -> Iterator[str]:
        """The words in which $(NAME) is expanded."""
        lists = (words for words in self._commands().values() if isinstance(words, tuple))
        return chain.from_iterable(lists)

    @cached_property
    def launch_cost(self) -> int:
        return cost_of_launch(self.normal_form(), self.arguments) * (1 + len(self.members))

    def normal_form(self) -> dict[str, Any]:
        """The job's canonical spelling, ready for JSON. Do not sort it: `ports` has an order."""
        form: dict[str, Any] = {key: getattr(self, key) for key in _ALWAYS_WRITTEN} | {
            "ports": {name: number or "any" for name, number in self.ports.items()},
            "retries": self.retries if self.kind == "batch" else None,
        }
        given = self.model_fields_set - form.keys()
        for key, field in type(self).model_fields.items():
            if key in given and getattr(self, key) != field.default:
                form[key] = getattr(self, key)
        for key in form.keys() & ("env", "labels", "params", "secrets"):
            form[key] = dict(sorted(form[key].items()))
        kept = (key for key, value in form.items() if value not in (None, {}) or key == "params")
        return {key: self._normalized(key, form[key]) for key in kept}

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        if "container" in keys:
            keys.setdefault("ports", {})  # so that `_complete_ports` runs
        if isinstance(items := keys.get("data_per_rank"), list | tuple) and items:
            keys.setdefault("instances", len(items))
        return keys

    @classmethod
    def _complete_schema(cls, schema: types.Schema) -> None:
        super()._complete_schema(schema)
        schema |= requires_any(*_RUNNABLE_KEYS) | {"title": "Job"}
        schema["description"] = "A service or a batch job. A key that is null counts as left out."
        schema["allOf"] = [
            {
                "if": {
                    "required": ["kind"],
                    "properties": {"kind": types.matching(types.any_case(kind))},
                },
                "then": {"properties": {key: {"type": "null"} for key in cls.keys_marked(other)}},
            }
            for kind, other in (("service", BATCH_ONLY), ("batch", SERVICE_ONLY))
        ]

    @model_validator(mode="wrap")
    @classmethod
    def _report_every_error(
        cls, data: object, build: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        errors = []
        if isinstance(data, Mapping) and all(data.get(key) is None for key in _RUNNABLE_KEYS):
            errors.append(_NOTHING_TO_RUN)
        try:
            job = build(data)
        except ValidationError as error:
            errors += explain(error, cls)
        else:
            errors += job._over_limits()
            if not errors and not is_stored(info):
                errors += job._errors_mesos_would_miss()
            if not errors:
                return job
        raise InvalidJobFields(without_duplicates(errors))

    def _commands(self) -> dict[tuple[str | int, ...], object]:
        return {
            ("command",): self.command,
            ("executor", "command"): self.executor and self.executor.command,
            ("container", "args"): self.container and self.container.args,
        } | {
            at: m.command or (m.container and m.container.args) for at, m in self._members_by_path()
        }

    def _members_by_path(self) -> Iterator[tuple[tuple[str | int, ...], Member]]:
        """Each member, with the path of its keys."""
        for key in ("init", "sidecars"):
            yield from (((key, number), each) for number, each in enumerate(getattr(self, key)))

    def _over_limits(self) -> list[FieldError]:
        lists = self._commands()
        envs = {at: self.env | member.env for at, member in self._members_by_path()}
        found = [m for at in lists for m in rules.expansion(at, lists[at], envs.get(at, self.env))]
        of_images = {
            ("container", "args"),
            *(at for at, m in self._members_by_path() if not m.command),
        }
        for at, words in lists.items() if self.params else ():
            errors = written_into_code(self.params or {}, words, has_program=at not in of_images)
            found += (FieldError(at, error) for error in errors)
        size = len(json.dumps(self.normal_form(), separators=(",", ":")))
        if size > MAX_JOB_BYTES:
            message = f"the job has {size:,} bytes as JSON, and the limit is {MAX_JOB_BYTES:,}"
            found.append(FieldError((), f"{message}; put long text in a file, and 'fetch' it"))
        elif not found and self.gang and self.instances * self.launch_cost > MAX_GANG_LAUNCH_COST:
            message = (
                f"a gang is launched all at once, so with tasks this large it has at most "
                f"{MAX_GANG_LAUNCH_COST // self.launch_cost:,} instances; 'fetch' long text, "
                "or give it fewer ports and variables"
            )
            found.append(FieldError(("gang",), message))
        return found

    def _errors_mesos_would_miss(self) -> Iterator[FieldError]:
        """Errors for a job that Mesos would accept and then fail to run."""
        if self.container:
            yield from container_rules.errors(self.container, dict(self))
        if self.uses_docker and self.resources.get("gpus"):
            why = "Mesos gives no GPU to a docker container; use 'runtime: mesos' in 'container'"
            yield FieldError(("resources", "gpus"), why)
        if self.uses_docker and self.volumes and (self.user or "").strip("0").isdecimal():
            why = "Mesos gives volumes to a user by name; name one that agents and image both have"
            yield FieldError(("user",), why)
        for at, member in self._members_by_path():
            if len(self.full_name + member.name) > MAX_NAMES_LENGTH:
                why = f"with the job's full name, this has over {MAX_NAMES_LENGTH} characters"
                yield FieldError((*at, "name"), f"{why}, which Mesos's task IDs cannot hold")
            if self.as_run_by(member).spare_launch_bytes < 0 <= self.spare_launch_bytes:
                yield FieldError(at, "its command and 'env' are more than Mesos can pass to a task")
        if (excess := -self.spare_launch_bytes) > 0:
            what = "'env' and the gang's addresses" if self.gang else "'env'"
            what = f"'files' and {what}" if self.files else what
            yield FieldError(
                ("files",) if self.files else ("env",) if self.env else (),
                f"the command and {what} are {excess:,} bytes more than Mesos can pass to a task; "
                "put long text in a file, and 'fetch' it",
            )

    @field_validator("ports")
    @classmethod
    def _complete_ports(cls, ports: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Appends the ports that only the container names. None stands for any free port."""
        if container := info.data.get("container"):
            ports |= {name: None for name in container.ports if name not in ports}
        if len(ports) > MAX_PORTS:
            raise ValueError(f"a job has at most {MAX_PORTS:,} ports")
        uses = Counter([*map(port_variable, ports), *filter(None, ports.values())])
        if shared := [str(thing) for thing, count in uses.items() if count > 1]:
            raise ValueError(f"two ports cannot share {' or '.join(shared)}")
        return ports

    @field_validator("health", "ready")
    @classmethod
    def _default_to_first_port(cls, check: Check, info: ValidationInfo) -> Check:
        if check.command or check.port:
            return check
        return check.model_copy(update={"port": next(iter(info.data.get("ports", ())), None)})


def parse_job(data: object) -> Job:
    """The job that decoded JSON describes. Raises InvalidJob with every error."""
    return Job.model_validate(data)


def placed_in(namespace: str | None, job: Job) -> Job:
    """The job in the namespace that its user has chosen, if any. Refuses one that names another."""
    if namespace in (None, ALL_NAMESPACES, job.namespace):
        return job
    if "namespace" in job.model_fields_set:
        message = (
            f"{job.name} belongs to {job.namespace!r}, but the namespace {namespace!r} was chosen; "
            f"choose {job.namespace!r} (--namespace, HASCHED_NAMESPACE), or change this key"
        )
        raise InvalidJobFields([FieldError(("namespace",), message)])
    return parse_job(job.normal_form() | {"namespace": namespace})
