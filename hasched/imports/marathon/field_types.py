"""The fields of Marathon's apps and pods, and the JSON type of each.

The importer takes "1" for 1. The API may not: it shows a definition as it was written, and one
value of the wrong type would make a typed client fail on the whole list of apps.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hasched.errors import InvalidInput
from hasched.imports.fields import printable
from hasched.spec.values import describe

MAX_DEPTH = 12
MAX_PROBLEMS = 20


class Problem(NamedTuple):
    field: str
    """As in `container.volumes[0].mode`. It is empty for the definition as a whole."""
    cause: str


class Refused(InvalidInput):
    """A definition that Marathon would refuse, or that hasched cannot honour."""

    def __init__(self, problems: list[Problem], subject: str = "") -> None:
        self.problems = [Problem(*map(printable, each)) for each in problems[:MAX_PROBLEMS]]
        lines = (f"{field}: {cause}" if field else cause for field, cause in self.problems)
        super().__init__(printable(f"{subject}: " if subject else "") + "; ".join(lines))


def refuse(field: str, cause: str, subject: str = "") -> Refused:
    return Refused([Problem(field, cause)], subject)


# A name has one type wherever it stands, apart from those that are listed twice.
_NAMES = {
    "text": """
        cmd command containerPath destPath driver endpoint executor fieldName host hostPath id image
        ipProtocol ipcMode key killSelection kind mode mountPath name network networkName operator
        outputFile path portName principal profileName protocol provider role scheme secret shell
        source taskLostBehavior type unreachableStrategy uri user value version
    """,
    "a number": """
        backoff backoffFactor backoffSeconds cpus disk killGracePeriodSeconds maxLaunchDelay
        maxLaunchDelaySeconds maximumOverCapacity mem minimumHealthCapacity
    """,
    "a whole number": """
        containerPort delaySeconds expungeAfterSeconds gpus gracePeriodSeconds hostPort
        inactiveAfterSeconds instances intervalSeconds maxConsecutiveFailures maxInstances maxSize
        number port portIndex relaunchEscalationTimeoutSeconds servicePort shmSize size
        taskKillGracePeriodSeconds timeoutSeconds
    """,
    "true or false": """
        cache executable extract forcePull forcePullImage ignoreHttp1xx legacySharedCgroups
        overrideEntrypoint preserveLastResponse privileged readOnly requirePorts shared tty
        unconfined
    """,
    "an object": """
        backoff check command container credential discovery docker env environment exec
        executorResources external healthCheck http image ipAddress ipcInfo labels lifecycle
        linuxInfo options persistent placement pullConfig residency resourceLimits resources scaling
        scheduling seccomp secrets tcp unreachableStrategy upgrade upgradeStrategy
    """,
    "a list": """
        acceptedResourceRoles args argv artifacts constraints containers dependencies endpoints
        fetch groups healthChecks httpStatusCodesForReady networkNames networks parameters
        portDefinitions portMappings ports protocol readinessChecks storeUrls uris volumeMounts
        volumes
    """,
}
_TYPES = {
    name: [kind for kind, names in _NAMES.items() if name in names.split()]
    for name in " ".join(_NAMES.values()).split()
}
# The types of a list's items, where they are not objects.
_ITEMS = {
    **dict.fromkeys(("acceptedResourceRoles", "args", "argv", "dependencies", "groups"), "text"),
    **dict.fromkeys(("networkNames", "protocol", "storeUrls", "uris"), "text"),
    "httpStatusCodesForReady": "a whole number",
    "ports": "a whole number,an object",
    "constraints": "a list,an object",
}
# The types of the values in an object whose keys the user chooses.
_VALUES = {
    **dict.fromkeys(("env", "environment"), "text,an object"),
    **dict.fromkeys(("labels", "options"), "text"),
    "resourceLimits": "a number,text",
    "secrets": "an object",
}
_OF_BOTH = "id executorResources labels networks role secrets user"
_OF_A_POD = "containers environment legacySharedCgroups linuxInfo scaling scheduling volumes"
_OF_AN_APP = """
    acceptedResourceRoles args backoffFactor backoffSeconds check cmd constraints container cpus
    dependencies disk env executor fetch gpus healthChecks instances ipAddress killSelection
    maxLaunchDelaySeconds mem portDefinitions ports readinessChecks requirePorts residency
    resourceLimits storeUrls taskKillGracePeriodSeconds tty unreachableStrategy upgradeStrategy uris
"""
# Python's `marathon` package sends this spelling.
_RESPELT = {"ignoreHttp1Xx": "ignoreHttp1xx"}


def well_typed(fields: Mapping[str, Any], subject: str, *, is_pod: bool = False) -> dict[str, Any]:
    """A copy with no nulls, and with 3 for 3.0 where a whole number belongs. Raises Refused."""
    kind, own = ("a pod", _OF_A_POD) if is_pod else ("an app", _OF_AN_APP)
    misplaced = (fields.keys() & _TYPES.keys()) - {*own.split(), *_OF_BOTH.split()}
    problems = [Problem(key, f"{kind} has no such field here") for key in sorted(misplaced)]
    checked: dict[str, Any] = _checked(fields, "", "", ["an object"], problems)
    if problems:
        raise Refused(problems, subject)
    return checked


def _checked(value: Any, name: str, path: str, types: list[str], problems: list[Problem]) -> Any:
    if path.count(".") + path.count("[") > MAX_DEPTH and name:
        problems.append(Problem(path, "it is nested too deeply"))
    elif not set(_types_of(value)) & set(types):
        problems.append(Problem(path, f"expected {' or '.join(types)}, not {describe(value)}"))
    elif isinstance(value, list):
        of_items = _ITEMS.get(name, "an object" if name else "text").split(",")
        return [_checked(v, "", f"{path}[{n}]", of_items, problems) for n, v in enumerate(value)]
    elif isinstance(value, dict):
        return dict(_members(value, name, path, problems))
    elif "a whole number" in types:
        return int(value)
    return value


def _members(
    fields: dict[str, Any], name: str, path: str, problems: list[Problem]
) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        at = f"{path}.{key[:200]}".removeprefix(".")
        if value is None:
            continue
        if name in _VALUES:
            yield key, _checked(value, "", at, _VALUES[name].split(","), problems)
        elif types := _TYPES.get(known := _RESPELT.get(key, key)):
            yield known, _checked(value, known, at, types, problems)
        else:
            problems.append(Problem(at, "Marathon has no such field; check its spelling"))


def _types_of(value: object) -> Iterator[str]:
    match value:
        case bool():
            yield "true or false"
        case int() | float() if abs(value) < math.inf:
            yield from ("a number", "a whole number") if value == int(value) else ("a number",)
        case str():
            yield "text"
        case list():
            yield "a list"
        case dict():
            yield "an object"
