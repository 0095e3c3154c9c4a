"""The options of `docker run` that a job may give, and how far each one reaches."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Annotated

from pydantic import AfterValidator

from hasched.spec import values
from hasched.spec.field_errors import FieldError, raise_errors
from hasched.spec.field_types import MaxKeys, Parse, name_like
from hasched.spec.units import quote

MAX_OPTIONS = MAX_OPTION_VALUES = 100


class Reach(Enum):
    CONTAINER = auto()
    AGENT = auto()  # its logs, its network or its share of the machine: needs host access
    ROOT = auto()  # needs --allow-root as well


_NAME = "[a-z][a-z0-9-]+"
_BY_ADVICE = {
    "use 'env' or 'secrets'": "env env-file",
    "use 'user'": "user",
    "use 'workdir'": "workdir",
    "use 'command'": "entrypoint",
    "use 'stop_grace'": "stop-timeout",
    "use 'container.network'": "net network",
    "use 'container.ports'": "publish publish-all",
    "use 'container.privileged'": "privileged",
    "use 'container.pull'": "pull",
    "use 'resources' and 'limits'": "cpus cpu-shares cpu-quota cpu-period memory "
    "memory-reservation oom-score-adj",
    "Mesos starts, follows and removes the container, so leave it out": "name detach attach rm "
    "restart sig-proxy help",
}
_SET_ALREADY = {name: advice for advice, names in _BY_ADVICE.items() for name in names.split()}
_FLAGS = {"init", "interactive", "no-healthcheck", "oom-kill-disable", "read-only", "tty"}
SET_FOR_A_COMMAND = ("init", "stop-signal")

# Docker itself takes only the sysctls of the container's own namespaces.
_IN_CONTAINER = re.compile(
    "(add-host|cap-drop|dns(-opt|-option|-search)?|domainname|expose|health-[a-z-]+|hostname|init"
    "|interactive|label|no-healthcheck|pids-limit|platform|read-only|shm-size|stop-signal|sysctl"
    "|tmpfs|tty)=.*"
    "|log-driver=(json-file|local|none)"
    "|log-opt=(compress|env|env-regex|labels|max-buffer-size|max-file|max-size|mode|tag)=.*"
    "|ulimit=(core|cpu|data|fsize|locks|memlock|msgqueue|nofile|nproc|rss|sigpending|stack)=.*"
    "|security-opt=no-new-privileges([:=]true)?"
)
_ON_AGENT = re.compile(
    "blkio-weight(-device)?|cpuset-(cpus|mems)|device-(read|write)-(bps|iops)|group-add|ip|ip6"
    "|link|log-driver|log-opt|mac-address|memory-swap|memory-swappiness|network-alias"
    "|oom-kill-disable|storage-opt|ulimit|volume|volume-driver"
)


def reaching(options: Mapping[str, tuple[str, ...]], *reaches: Reach) -> Iterator[str]:
    """The names of the options that have a value with one of these reaches."""
    for name, given in options.items():
        if any(_reach(name, value) in reaches for value in given):
            yield name


def _reach(name: str, value: str) -> Reach:
    """An option that hasched does not know may do anything."""
    if _IN_CONTAINER.fullmatch(f"{name}={value}"):
        return Reach.CONTAINER
    return Reach.AGENT if _ON_AGENT.fullmatch(name) else Reach.ROOT


def _parse_name(value: object) -> str:
    name = values.text(value)
    if not re.fullmatch(_NAME, name) or len(name) > values.MAX_NAME_LENGTH:
        raise ValueError(f"{quote(name)} is not an option's long name; write it as in cap-add")
    if advice := _SET_ALREADY.get(name):
        raise ValueError(f"hasched or Mesos sets this option; {advice}")
    return name


def _parse_values(value: object) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple) else [value]
    if not values.limited_list(given, MAX_OPTION_VALUES):
        raise ValueError("the list is empty; give the option a value, or true")
    return tuple(values.line(str(v).lower() if isinstance(v, int) else v) for v in given)


def _checked(options: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    if not all(volume[0].isalnum() for volume in options.get("volume", ())):
        advice = "this option is for Docker's named volumes; mount a path with 'container.mounts'"
        raise_errors([FieldError(("volume",), advice)])
    # Docker would refuse `yes` and `on`.
    for name in options.keys() & _FLAGS:
        try:
            options[name] = (str(values.flag(options[name][-1])).lower(),)
        except ValueError as error:
            raise_errors([FieldError((name,), str(error))])
    return dict(sorted(options.items()))


_VALUE = {"type": ["string", "integer", "boolean"]}
_VALUES = {"type": [*_VALUE["type"], "array"], "items": _VALUE, "maxItems": MAX_OPTION_VALUES}
DockerOptions = Annotated[
    dict[
        Annotated[str, Parse(_parse_name, name_like(_NAME))],
        Annotated[tuple[str, ...], Parse(_parse_values, _VALUES, minItems=1)],
    ],
    MaxKeys(MAX_OPTIONS),
    AfterValidator(_checked),
]
