"""A job's sidecars and init steps: the other members of each task's Mesos task group."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field, field_validator

from hasched.spec import field_types as types
from hasched.spec import values
from hasched.spec.field_errors import FieldError, raise_errors
from hasched.spec.sections.base import Section, requires_any
from hasched.spec.sections.container import Container
from hasched.spec.sections.limits import Limits, limit_errors
from hasched.spec.sections.rollout import Health
from hasched.spec.units import quote

MAX_MEMBERS = 16  # of each kind
MAX_NAME_LENGTH = 63
MAX_SECRETS = 100
DEFAULT_RESOURCES = {"cpus": 0.1, "mem": 128.0}
# Mesos refuses a task group whose executor has no disk.
EXECUTOR_RESOURCES = {"cpus": 0.1, "disk": 10.0, "mem": 32.0}
# Mesos's executor keeps the members' own folders and logs under these names in the sandbox.
EXECUTOR_FOLDERS = ("containers", "tasks")
# A member's task ID holds both names and two serials, and Mesos takes 255 bytes.
MAX_NAMES_LENGTH = 170

_NAME = r"[a-z0-9][a-z0-9_-]*"
_NO_DOCKER = "Mesos runs no task group under docker; use 'runtime: mesos', which takes any image"

_Env = Annotated[dict[types.VariableName, types.Text], types.MaxKeys(values.MAX_VARIABLES)]
_Secrets = Annotated[dict[types.VariableName, types.SecretName], types.MaxKeys(MAX_SECRETS)]


def _parse_name(value: object) -> str:
    name = values.line(value)
    if not re.fullmatch(_NAME, name) or len(name) > MAX_NAME_LENGTH:
        raise ValueError(
            f"{quote(name)} is not a name; use up to {MAX_NAME_LENGTH} lower-case letters, digits, "
            "'_' and '-', starting with a letter or digit"
        )
    return name


class Member(Section):
    """A program that runs on a task's agent, in its network and its sandbox."""

    name: Annotated[str, types.Parse(_parse_name, types.name_like(_NAME))]
    """Lower-case letters, digits, '_' and '-'. It is unique among sidecars and init."""
    command: types.Command | None = None
    """Text runs in a shell. A list does not, and $(NAME) in it is expanded."""
    container: Container | None = None
    """An image of its own, under the mesos runtime. Left out, it runs in the job's container,
    with the job's env, secrets and workdir."""
    resources: Annotated[dict[str, float], types.resources_over(DEFAULT_RESOURCES)] = Field(
        default_factory=DEFAULT_RESOURCES.copy
    )
    """Its own, on top of the job's."""
    limits: Limits | None = None
    """The most cpus and mem that it may use, beyond its resources."""
    env: _Env = Field(default_factory=dict)
    """Environment variables."""
    secrets: _Secrets = Field(default_factory=dict)
    """Variables whose values are the named secrets of the job's namespace."""
    workdir: types.Line | None = None
    """The folder that it starts in."""

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        container = keys.get("container")
        if isinstance(container, Mapping) and container.get("runtime") is None:
            return keys | {"container": {**container, "runtime": "mesos"}}
        return keys

    @classmethod
    def _complete_schema(cls, schema: types.Schema) -> None:
        super()._complete_schema(schema)
        schema |= requires_any("command", "container")

    @field_validator("container")
    @classmethod
    def _join_the_group(cls, container: Container) -> Container:
        if container.runtime == "docker":
            raise_errors([FieldError(("runtime",), _NO_DOCKER)])
        if container.ports or container.network != "host":
            why = "it joins the task's network; give 'network' and 'ports' in the job's 'container'"
            raise_errors([FieldError(("ports" if container.ports else "network",), why)])
        return container

    def errors(self, *, needs_shell: bool) -> Iterator[FieldError]:
        """Those between its own keys."""
        for error in limit_errors(self.limits, dict(self)) if self.limits else ():
            yield FieldError(("limits", *error.path), error.message)
        if not self.command and not self.container:
            yield FieldError(("command",), "give a command, or a 'container' with an entrypoint")
        elif not self.command and needs_shell:
            yield FieldError(("command",), _NO_ENTRYPOINT)
        elif not self.command and self.workdir:
            yield FieldError(("workdir",), "an entrypoint starts where the image says")
        elif self.command and self.container and self.container.args:
            why = "these are for the image's entrypoint; add them to the command"
            yield FieldError(("container", "args"), why)


class Sidecar(Member):
    """A program that runs beside each task, and is started again whenever it ends."""

    health: Health | None = None
    """A health check. A sidecar that fails it is restarted. Name its port."""


_NO_ENTRYPOINT = (
    "with 'init', a shell holds each program back until the steps are done, and it cannot know an "
    "image's entrypoint; give that as the 'command'"
)


def total_of(parts: list[dict[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: round(sum(part.get(name, 0) for part in parts), 3) for name in names}


def check_members(members: tuple[Member, ...], job: Mapping[str, Any]) -> Iterator[FieldError]:
    """The rule for `init` and for `sidecars`, which comes after it."""
    if not members:
        return
    steps = job.get("init", ()) if isinstance(members[0], Sidecar) else members
    earlier = () if steps is members else steps
    if not earlier:  # or `init` has said so
        yield from (FieldError((), why) for why in _conflicts(job, has_steps=bool(steps)))
    values.refuse_repeats(member.name for member in (*earlier, *members))
    ports = set(map(values.port_variable, job.get("ports", ())))
    for number, member in enumerate(members):
        found = list(member.errors(needs_shell=bool(steps)))
        for name in sorted(member.secrets.keys() & member.env.keys()):
            found.append(FieldError(("secrets", name), "'env' sets this variable too; keep one"))
        for key, names in (("env", member.env), ("secrets", member.secrets)):
            why = "the scheduler sets this variable from 'ports'; remove it here"
            found += [FieldError((key, name), why) for name in sorted(names.keys() & ports)]
        if isinstance(member, Sidecar) and member.health and not member.health.command:
            if member.health.port is None:
                found.append(FieldError(("health", "port"), "name one of the job's 'ports'"))
            elif isinstance(port := member.health.port, str) and port not in job.get("ports", port):
                why = f"{port!r} is not one of the job's 'ports'"
                found.append(FieldError(("health", "port"), why))
        yield from (FieldError((number, *error.path), error.message) for error in found)


def _conflicts(job: Mapping[str, Any], *, has_steps: bool) -> Iterator[str]:
    container = job.get("container")
    if job.get("executor"):
        yield "a custom 'executor' runs its tasks in its own way; start these from the executor"
    elif container and container.runtime == "docker":
        yield f"{_NO_DOCKER}, in the job's 'container'"
    elif has_steps and container and job.get("command", ...) is None:
        yield _NO_ENTRYPOINT
    for volume in job.get("volumes", ()):
        if volume.path in EXECUTOR_FOLDERS:
            yield f"Mesos keeps logs in the folder {volume.path!r}; give the volume another path"
