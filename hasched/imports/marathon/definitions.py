"""An app's or a pod's definition as the API keeps it: as written, with Marathon's defaults.

Marathon 1.5 moved the network and the port mappings. A definition stays in the form that it was
written in, since Marathon's clients and proxies read both.
"""

import copy
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from hasched.imports.marathon.apps import DEFAULT_RESOURCES, STATUS
from hasched.imports.marathon.field_types import refuse
from hasched.imports.marathon.files import absolute_id
from hasched.spec.units import quote

Definition = dict[str, Any]

SERVICE_PORTS = range(10_000, 20_001)
MAX_ID_LENGTH = 1_000

_WORD = "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_STEP = re.compile(rf"{_WORD}(\.{_WORD})*")
_ROUTE_WORDS = ("restart", "tasks", "versions")

_APP: Definition = {
    "instances": 1,
    **DEFAULT_RESOURCES,
    "gpus": 0,
    "executor": "",
    "env": {},
    "labels": {},
    "constraints": [],
    "dependencies": [],
    "fetch": [],
    "healthChecks": [],
    "readinessChecks": [],
    "requirePorts": False,
    "backoffSeconds": 1,
    "backoffFactor": 1.15,
    "maxLaunchDelaySeconds": 300,
    "killSelection": "YOUNGEST_FIRST",
}
_HEALTH = {
    "protocol": "HTTP",
    "gracePeriodSeconds": 300,
    "intervalSeconds": 60,
    "timeoutSeconds": 20,
    "maxConsecutiveFailures": 3,
}
_READINESS = {
    "name": "readinessCheck",
    "protocol": "HTTP",
    "path": "/",
    "portName": "http-api",
    "intervalSeconds": 30,
    "timeoutSeconds": 10,
    "httpStatusCodesForReady": [200],
    "preserveLastResponse": False,
}
# Each pair says one thing in two ways, so an update that gives one removes the other.
_ALTERNATIVES = (("uris", "fetch"), ("ports", "portDefinitions"), ("ipAddress", "networks"))


def checked_id(written: object, base: str = "/") -> str:
    """The absolute ID of an app, a pod or a group other than the root. Raises Refused."""
    if not isinstance(written, str) or (full := absolute_id(written, base)) == "/":
        raise refuse("id", 'an ID is needed, as in "/shop/web"')
    if len(full) > MAX_ID_LENGTH:
        raise refuse("id", f"an ID has at most {MAX_ID_LENGTH:,} characters")
    if not all(map(_STEP.fullmatch, full[1:].split("/"))):
        rule = "lower-case letters and digits, with '-' or '.' between them"
        raise refuse("id", f"each part of {quote(full)} must be {rule}")
    if (last := full.rpartition("/")[2]) in _ROUTE_WORDS:
        raise refuse("id", f"an ID cannot end in {quote(last)}, which names a route")
    return full


def without_status(given: Mapping[str, Any]) -> Definition:
    """Without what an answer adds, so that it can be sent back."""
    return {k: v for k, v in given.items() if k not in (*STATUS, "version") and v is not None}


def merged(present: Definition, given: Definition) -> Definition:
    """A partial update: each top-level field that is given replaces the present one whole."""
    changes = {key: value for key, value in given.items() if value != present.get(key)}
    result = copy.deepcopy(present | changes)
    for one, other in (*_ALTERNATIVES, *(pair[::-1] for pair in _ALTERNATIVES)):
        if one in changes and other not in changes:
            result.pop(other, None)
    # The network outlives a change of container, as it does since Marathon 1.5.
    docker, network = _docker(result), _docker(present).get("network")
    if "networks" in changes:
        if docker.get("network") == network:
            docker.pop("network", None)
    elif docker.get("network", network) != network:
        result.pop("networks", None)
    elif docker and network:
        docker.setdefault("network", network)
    return result


def with_defaults(given: Definition, *, is_pod: bool) -> Definition:
    """Takes a definition whose types have been checked, and returns a copy. Raises Refused."""
    if is_pod:
        return _pod_with_defaults(copy.deepcopy(given))
    app = copy.deepcopy(given | {key: value for key, value in _APP.items() if key not in given})
    if (container := app.get("container")) is not None:
        _fill(container, {"type": "DOCKER" if "docker" in container else "MESOS", "volumes": []})
        if docker := _docker(app):
            _fill(docker, {"forcePullImage": False, "privileged": False, "parameters": []})
    is_resident = any("persistent" in each for each in (container or {}).get("volumes", ()))
    _fill(app.setdefault("upgradeStrategy", {}), _upgrade(is_resident))
    app.setdefault("unreachableStrategy", _unreachable(is_resident))
    for artifact in app["fetch"]:
        _fill(artifact, {"extract": True, "executable": False, "cache": False})
    for check in app["readinessChecks"]:
        _fill(check, _READINESS)
    for check in app["healthChecks"]:
        _fill(check, _HEALTH)
        if check["protocol"] != "COMMAND" and "port" not in check:
            check.setdefault("portIndex", 0)
    if not (app.get("networks") or "ipAddress" in app or "network" in _docker(app)):
        app["networks"] = [{"mode": "host"}]
    _complete_ports(app)
    return app


def instances_of(definition: Definition) -> int:
    return int(definition.get("scaling", definition)["instances"])


def with_instances(definition: Definition, instances: int) -> Definition:
    if "scaling" in definition:
        return definition | {"scaling": definition["scaling"] | {"instances": instances}}
    return definition | {"instances": instances}


def service_ports(definition: Definition) -> list[int]:
    return [port[key] for port, key in _service_port_fields(definition)]


def assign_service_ports(app: Definition, before: list[int], taken: Container[int]) -> None:
    """Replaces each 0 with one of the numbers that the app had, or else with a free one."""
    if 0 not in (asked := service_ports(app)):
        return
    kept = [number for number in before if number in SERVICE_PORTS and number not in asked]
    free = (n for n in SERVICE_PORTS if n not in taken and n not in asked and n not in before)
    for port, key in _service_port_fields(app):
        if port[key] == 0:
            port[key] = kept.pop(0) if kept else next(free, 0)
        if port[key] == 0:
            raise refuse(key, "every service port from 10000 to 20000 is taken", app["id"])
    if "ports" in app:
        app["ports"] = service_ports(app)


def _service_port_fields(app: Definition) -> Iterator[tuple[dict[str, Any], str]]:
    yield from ((port, "port") for port in app.get("portDefinitions", ()))
    yield from ((port, "servicePort") for port in _mapping_owner(app).get("portMappings", ()))


def _complete_ports(app: Definition) -> None:
    """Leaves port definitions on the host's network, and port mappings on any other."""
    if not all(isinstance(number, int) for number in app.get("ports", ())):
        raise refuse("ports", "expected a list of numbers", app["id"])
    if "ports" in app and not app.get("portDefinitions"):
        app["portDefinitions"] = [{"port": number} for number in app["ports"]]
    for port in app.get("portDefinitions", ()):
        _fill(port, {"port": 0, "protocol": "tcp", "labels": {}})
    numbers = [port["port"] for port in app.get("portDefinitions", ())]
    if (app.get("ports") or numbers) != numbers:
        raise refuse("ports", "it differs from portDefinitions; give one of them", app["id"])
    mode, container = _network_mode(app), app.get("container", {})
    if container.get("portMappings") and _docker(app).get("portMappings"):
        cause = "container.docker has portMappings too; give one of them"
        raise refuse("container.portMappings", cause, app["id"])
    owner = _mapping_owner(app)
    for other in (container, _docker(app)):
        if other is not owner or mode == "host":
            other.pop("portMappings", None)
    if mode == "host":
        default = {"port": 0, "name": "default", "protocol": "tcp", "labels": {}}
        app.setdefault("portDefinitions", [default])
        return
    app.pop("ports", None)
    defined = app.pop("portDefinitions", [])
    if mode == "none" or app.get("ipAddress", {}).get("discovery", {}).get("ports"):
        return
    mappings = owner.setdefault("portMappings", [{"name": "default"}])
    mappings += [{"servicePort": port.pop("port"), **port} for port in defined[len(mappings) :]]
    for mapping in mappings:
        _fill(mapping, {"containerPort": 0, "servicePort": 0, "protocol": "tcp", "labels": {}})
        if mode.endswith("bridge"):
            mapping.setdefault("hostPort", 0)


def _network_mode(app: Definition) -> str:
    if networks := app.get("networks"):
        return str(networks[0].get("mode", "container")).lower()
    return str(_docker(app).get("network", "user")).lower()


def _mapping_owner(app: Definition) -> dict[str, Any]:
    container: dict[str, Any] = app.get("container", {})
    docker = _docker(app)
    is_older = docker.get("portMappings") or ("network" in docker and "networks" not in app)
    return docker if is_older and not container.get("portMappings") else container


def _docker(app: Definition) -> dict[str, Any]:
    docker: dict[str, Any] = app.get("container", {}).get("docker", {})
    return docker


def _pod_with_defaults(pod: Definition) -> Definition:
    pod["networks"] = pod.get("networks") or [{"mode": "host"}]
    _fill(pod.setdefault("scaling", {}), {"kind": "fixed", "instances": 1})
    _fill(pod.setdefault("executorResources", {}), {"cpus": 0.1, "mem": 32, "disk": 10})
    is_resident = any("persistent" in volume for volume in pod.get("volumes", ()))
    policy = pod.setdefault("scheduling", {})
    backoff = {"backoff": 1, "backoffFactor": 1.15, "maxLaunchDelay": 300}
    _fill(policy, {"backoff": backoff, "killSelection": "YOUNGEST_FIRST"})
    _fill(policy.setdefault("upgrade", {}), _upgrade(is_resident))
    policy.setdefault("unreachableStrategy", _unreachable(is_resident))
    for container in pod.get("containers", ()):
        if not container.get("name"):
            raise refuse("containers", "each container needs a name", pod["id"])
        _fill(container.setdefault("resources", {}), DEFAULT_RESOURCES | {"gpus": 0})
    return pod


def _upgrade(is_resident: bool) -> dict[str, float]:
    healthy, extra = (0.5, 0) if is_resident else (1, 1)
    return {"minimumHealthCapacity": healthy, "maximumOverCapacity": extra}


def _unreachable(is_resident: bool) -> object:
    """Marathon 1.4's default. Later releases replace a task at once, which a brief cut doubles."""
    return "disabled" if is_resident else {"inactiveAfterSeconds": 300, "expungeAfterSeconds": 600}


def _fill(fields: dict[str, Any], defaults: Mapping[str, Any]) -> None:
    for key, value in defaults.items():
        fields.setdefault(key, copy.deepcopy(value))
