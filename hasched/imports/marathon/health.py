"""An app's health checks. A job has one, and Mesos runs it."""

import shlex
from typing import Any

from hasched.imports.fields import Fields
from hasched.imports.marathon.ports import MAX_PORT, Network, Port
from hasched.spec.sections.rollout import MAX_FAILURES
from hasched.spec.units import format_duration
from hasched.spec.values import port_variable

_PROTOCOLS = ("HTTP", "HTTPS", "TCP", "COMMAND", "MESOS_HTTP", "MESOS_HTTPS", "MESOS_TCP")


def read_health(job: dict[str, Any], app: Fields, network: Network) -> dict[str, Any]:
    app.lose_if_set("readinessChecks", "a task is ready once it passes 'health'; check it there")
    app.lose_if_set("check", "a job has only 'health', which also kills a task that fails it")
    health: dict[str, Any] = {}
    for check in app.sections("healthChecks"):
        if health:
            check.lose("", "a job has one health check; join them in a 'command' check")
            continue
        protocol = check.word("protocol", _PROTOCOLS)
        if probe := _probe(job, check, protocol, network):
            health = probe | _timing(check, protocol)
    return health


def _probe(job: dict[str, Any], check: Fields, protocol: str, network: Network) -> dict[str, Any]:
    check.skip("path", "command", "port", "portIndex")  # Each protocol ignores the others'.
    if check.flag("ignoreHttp1xx"):
        check.lose("ignoreHttp1xx", "only a status from 200 to 399 passes")
    if check.word("ipProtocol", ("IPv4", "IPv6")) == "IPv6":
        check.lose("ipProtocol", "the check uses IPv4; use a 'command' check for IPv6")
    if protocol == "COMMAND":
        return {"command": check.section("command").text("value")}
    number = check.whole("port", 0, MAX_PORT)
    path = "/" + check.text("path").removeprefix("/")
    port = _checked_port(check, number, network, from_inside=protocol.startswith("MESOS_"))
    if port is None and number and not network.is_bridge:
        return {"command": _command_for_port(job, check, protocol, number, path)}
    if port is None and number:
        port = _map_port(job, check, number)
    if port is None:
        check.lose("", "it checks none of the job's ports; add that port, or use a 'command' check")
        return {}
    if protocol.endswith("HTTP"):
        return {"http": path, "port": port.name}
    if protocol.endswith("HTTPS"):
        check.lose("protocol", "the job only checks that the port is open; use a 'command' for TLS")
    return {"tcp": True, "port": port.name}


def _command_for_port(
    job: dict[str, Any], check: Fields, protocol: str, number: int, path: str
) -> str:
    """A command that checks a port which the app uses without requesting it from Mesos."""
    if protocol.endswith("TCP"):
        words = ["bash", "-c", f": < /dev/tcp/127.0.0.1/{number}"]
    else:
        url = f"{protocol.removeprefix('MESOS_').lower()}://127.0.0.1:{number}{path}"
        # As Mesos does: follow redirects, and take any certificate.
        words = ["curl", "-fsSLkg", "--noproxy", "*", "-o", "/dev/null", url]
    cause = f"{number} is not one of the app's ports, so a command checks it"
    if "container" in job:
        check.lose("port", f"{cause}; that runs in the container, so the image needs {words[0]}")
    else:
        check.note("port", f"{cause}; the agents need {words[0]}")
    return shlex.join(words)


def _map_port(job: dict[str, Any], check: Fields, number: int) -> Port:
    taken = {*job["env"], *job["secrets"], *map(port_variable, job["ports"])}
    name = "health"
    while port_variable(name) in taken:
        name += "_"
    job["ports"][name], job["container"]["ports"][name] = "any", number
    check.lose("port", f"a job checks only its own ports, so {number} is mapped to the host too")
    return Port(inside=number, name=name)


def _checked_port(check: Fields, number: int, network: Network, from_inside: bool) -> Port | None:
    if number:
        outer = [port for port in network.ports if port.host == number]
        inner = [port for port in network.ports if port.inside == number]
        # Marathon's own checks mean the inner port when the task has an address of its own.
        return next(iter(inner if from_inside and network.is_bridge else outer + inner), None)
    index = check.whole("portIndex", 0)
    return network.ports[index] if index < len(network.ports) else None


def _timing(check: Fields, protocol: str) -> dict[str, Any]:
    grace, delay = check.whole("gracePeriodSeconds", 300), check.whole("delaySeconds", 15)
    if protocol not in ("HTTP", "HTTPS", "TCP"):
        # A job's checks begin at once, so the grace must cover the time in which none ran.
        grace = max(grace, delay)
    return {
        "interval": format_duration(check.whole("intervalSeconds", 60)),
        "timeout": format_duration(check.whole("timeoutSeconds", 20)),
        "grace": format_duration(grace),
        # To Marathon, 0 means that the task is never killed.
        "failures": min(check.whole("maxConsecutiveFailures", 3) or MAX_FAILURES, MAX_FAILURES),
    }
