"""An app's or a container's checks, as a job's `health` and `ready`."""

import shlex
from collections.abc import Sequence

from hasched.imports.fields import Fields
from hasched.imports.marathon.ports import MAX_PORT, Network
from hasched.imports.results import Keys
from hasched.spec.sections.rollout import MAX_FAILURES
from hasched.spec.units import format_duration

_PROTOCOLS = ("HTTP", "HTTPS", "TCP", "COMMAND", "MESOS_HTTP", "MESOS_HTTPS", "MESOS_TCP")
NO_CHECK = "Marathon only reports its result; write it as 'ready' if it should decide on traffic"


def read_health(app: Fields, network: Network) -> Keys:
    app.lose_if_set("check", NO_CHECK)
    usable = []
    for check in app.sections("healthChecks"):
        protocol = check.word("protocol", _PROTOCOLS)
        if probe := _probe(check, protocol, network):
            by_mesos = protocol not in ("HTTP", "HTTPS", "TCP")
            usable.append((check, probe | _timing(check, by_mesos)))
    needed = [pair for pair in usable if not any(_implies(other, pair[1]) for _, other in usable)]
    for check, _ in needed[1:]:
        check.lose("", "a job has one health check; join them in a 'command' check")
    return needed[0][1] if needed else {}


def _implies(request: Keys, connection: Keys) -> bool:
    """A request fails whenever a connection to its port would, if their timing is the same."""
    is_request = "http" in request or "https" in request
    shared = (key for key in connection if key != "tcp")
    return is_request and "tcp" in connection and all(request[k] == connection[k] for k in shared)


def read_container_health(container: Fields, network: Network) -> Keys:
    """For a container of a pod."""
    container.lose_if_set("check", NO_CHECK)
    if not (check := container.section("healthCheck")):
        return {}
    if "exec" in check:
        command = check.section("exec").section("command")
        probe: Keys = {"command": command.text("shell") or shlex.join(command.texts("argv"))}
    else:
        target = check.section("tcp" if "tcp" in check else "http")
        scheme = "TCP" if "tcp" in check else target.word("scheme", ("HTTP", "HTTPS"))
        port = network.name_of(target.text("endpoint"))
        probe = _request(target, scheme, port) if port else _no_port(check)
    return probe and probe | _timing(check, by_mesos=True)


def read_ready(app: Fields, network: Network) -> Keys:
    checks = app.sections("readinessChecks")
    for extra in checks[1:]:
        extra.lose("", "a job has one readiness check")
    if not checks:
        return {}
    check = checks[0]
    check.skip("name", "preserveLastResponse")  # They only change what a deployment shows.
    if not (port := network.name_of(check.text("portName", "http-api"))):
        return _no_port(check)
    check.note("", "'ready' goes on after a rollout, and keeps a task that fails it from traffic")
    return _request(check, check.word("protocol", ("HTTP", "HTTPS")), port) | {
        "interval": format_duration(check.whole("intervalSeconds", 30)),
        "timeout": format_duration(check.whole("timeoutSeconds", 10)),
        "statuses": list(_statuses(check.items("httpStatusCodesForReady"))),
    }


def _statuses(codes: Fields) -> Sequence[int]:
    return [codes.whole(index, 200) for index in codes] or [200]


def _probe(check: Fields, protocol: str, network: Network) -> Keys:
    check.skip("path", "command", "port", "portIndex")  # Each protocol ignores the others'.
    if check.flag("ignoreHttp1xx"):
        check.lose("ignoreHttp1xx", "only a status from 200 to 399 passes")
    if check.word("ipProtocol", ("IPv4", "IPv6")) == "IPv6":
        check.lose("ipProtocol", "the check uses IPv4; use a 'command' check for IPv6")
    if protocol == "COMMAND":
        return {"command": check.section("command").text("value")}
    port = _checked_port(check, network, from_inside=protocol.startswith("MESOS_"))
    return _request(check, protocol.removeprefix("MESOS_"), port) if port else _no_port(check)


def _request(check: Fields, protocol: str, port: str | int) -> Keys:
    if protocol == "TCP":
        return {"tcp": True, "port": port}
    return {protocol.lower(): "/" + check.text("path").removeprefix("/"), "port": port}


def _no_port(check: Fields) -> Keys:
    check.lose("", "it checks none of the job's ports; add that port, or use a 'command' check")
    return {}


def _checked_port(check: Fields, network: Network, from_inside: bool) -> str | int | None:
    """A port's name, or a number in the task's network."""
    if not (number := check.whole("port", 0, MAX_PORT)):
        index = check.whole("portIndex", 0)
        return network.ports[index].name if index < len(network.ports) else None
    outer = [port.name for port in network.ports if port.host == number]
    inner = [port.name for port in network.ports if port.inside == number]
    if network.name == "bridge" and not (from_inside or outer or inner):
        check.lose("port", f"Marathon checked {number} on the agent; the job does, inside")
    # Marathon's own checks mean the inner port when the task has an address of its own.
    names = inner if from_inside and network.is_own else outer + inner
    return names[0] if names else number


def _timing(check: Fields, by_mesos: bool) -> Keys:
    grace, delay = check.whole("gracePeriodSeconds", 300), check.whole("delaySeconds", 15)
    return {
        "interval": format_duration(check.whole("intervalSeconds", 60)),
        "timeout": format_duration(check.whole("timeoutSeconds", 20)),
        # A job's checks begin at once, so the grace must cover the time in which none ran.
        "grace": format_duration(max(grace, delay) if by_mesos else grace),
        # To Marathon, 0 means that the task is never killed.
        "failures": min(check.whole("maxConsecutiveFailures", 3) or MAX_FAILURES, MAX_FAILURES),
    }
