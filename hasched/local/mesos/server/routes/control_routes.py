"""The stand-in's own routes, for faults and for measuring.

POST /masters/N/FAULT and POST /agents/N/FAULT inject faults. POST /offers/withhold stops all offers
until the next SUBSCRIBE. GET /tally counts and times the work on pretended tasks, and
GET /live counts the live tasks by the part of their IDs before the first dot.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import TypeVar

from hasched.local.mesos.model import Datacenter, Host, MasterHost
from hasched.local.mesos.server.tally import Tally
from hasched.local.mesos.server.wire.http import Request, Response, document, only, text

Target = TypeVar("Target")

_ROUTES = "GET /, /tally and /live, and POST /masters/N/FAULT, /agents/N/FAULT and /offers/withhold"
_MASTER_FAULTS: Mapping[str, Callable[[MasterHost], None]] = {
    "kill": MasterHost.kill,
    "start": MasterHost.start,
    "freeze": MasterHost.freeze,
    "thaw": MasterHost.thaw,
}
_AGENT_FAULTS: Mapping[str, Callable[[Host], None]] = {
    "stop": Host.stop,
    "start": Host.start,
    "freeze": Host.freeze,
    "thaw": Host.thaw,
    "power-off": Host.power_off,
    "lose-tasks": partial(Host.power_off, lose_tasks=True),
    "lose-id": partial(Host.power_off, lose_id=True),
    "lose-disk": partial(Host.power_off, lose_disk=True),
    "partition": Host.partition,
    "heal": Host.heal,
    "reset-connection": Host.reset_connection,
    "drain": Host.drain,
    "reactivate": Host.reactivate,
    "mark-gone": Host.mark_gone,
}


def handle(model: Datacenter, tally: Tally | None, request: Request) -> Response:
    match request.path.strip("/").split("/"):
        case [""]:
            return document(_overview(model))
        case ["tally"]:
            return document(asdict(tally)) if tally else text(404, "The tally needs --pretend")
        case ["live"]:
            return document(Counter(task_id.partition(".")[0] for task_id in model.live_tasks()))
        case ["masters" | "agents", _, _] | ["offers", "withhold"] if request.method != "POST":
            return only("POST")
        case ["offers", "withhold"]:
            return Response(200) if model.withhold_offers() else text(503, "No master serves")
        case ["masters", name, fault]:
            masters = {str(master_host.index): master_host for master_host in model.masters}
            return _inject("master", masters, name, _MASTER_FAULTS, fault)
        case ["agents", name, fault]:
            hosts = {key: host for host in model.hosts for key in (str(host.index), host.agent_id)}
            return _inject("agent", hosts, name, _AGENT_FAULTS, fault)
    return text(404, f"The routes are {_ROUTES}")


def _inject(
    kind: str,
    targets: Mapping[str, Target],
    name: str,
    faults: Mapping[str, Callable[[Target], None]],
    fault: str,
) -> Response:
    if name not in targets:
        return text(404, f"There is no {kind} {name!r}. GET / lists them.")
    if fault not in faults:
        return text(404, f"There is no {kind} fault {fault!r}. Choose from: {', '.join(faults)}.")
    faults[fault](targets[name])
    return Response(200)


def _overview(model: Datacenter) -> dict[str, object]:
    return {
        "leader": model.leader.index if model.leader else None,
        "masters": [
            {"port": master_host.port, "state": master_host.state.value}
            for master_host in model.masters
        ],
        "agents": [{"id": host.agent_id, "state": host.state.value} for host in model.hosts],
    }
