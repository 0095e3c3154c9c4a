"""A master's operator API: listing, draining and removing agents, maintenance, quotas, weights."""

from collections.abc import Callable
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal

from google.protobuf.json_format import ParseDict, ParseError
from pydantic import BaseModel, Field, ValidationError

from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.master.records import Schedule
from hasched.local.mesos.model.messages import Drain
from hasched.local.mesos.model.resources.amounts import MAX_SCALAR
from hasched.local.mesos.server.routes import agent_list, framework_list, task_list
from hasched.local.mesos.server.wire import formats
from hasched.local.mesos.server.wire.http import Request, Response, document, only, text
from hasched.local.mesos.server.wire.mesos_json import to_json
from hasched.proto import operator_pb2
from hasched.proto.mesos_pb2 import Unavailability

_OK = Response(200)
_LISTS = {
    operator_pb2.Call.GET_AGENTS: agent_list.answer,
    operator_pb2.Call.GET_FRAMEWORKS: framework_list.answer,
    operator_pb2.Call.GET_TASKS: task_list.answer,
}


class _Machine(BaseModel):
    hostname: str = ""
    ip: IPv4Address | Literal[""] = ""


class _Window(BaseModel):
    machine_ids: Annotated[list[_Machine], Field(min_length=1)]
    unavailability: dict[str, Any]


class _Schedule(BaseModel):
    windows: list[_Window] = []


class _ScheduleUpdate(BaseModel):
    schedule: _Schedule


class _Id(BaseModel):
    value: str


class _Duration(BaseModel):
    seconds: int = 0
    nanos: int = 0


class _AboutAgent(BaseModel):
    agent_id: _Id
    max_grace_period: _Duration | None = None
    mark_gone: bool = False


class _Scalar(BaseModel):
    value: Annotated[float, Field(ge=0, le=MAX_SCALAR)]


class _Quota(BaseModel):
    role: str
    limits: dict[str, _Scalar] = {}
    guarantees: dict[str, _Scalar] = {}


class _QuotaUpdate(BaseModel):
    quota_configs: list[_Quota] = []


class _Weight(BaseModel):
    role: str
    weight: Annotated[float, Field(gt=0)]


class _WeightsUpdate(BaseModel):
    weight_infos: list[_Weight] = []


class _Call(BaseModel):
    type: Literal[
        "DRAIN_AGENT",
        "REACTIVATE_AGENT",
        "MARK_AGENT_GONE",
        "GET_MAINTENANCE_SCHEDULE",
        "UPDATE_MAINTENANCE_SCHEDULE",
        "UPDATE_QUOTA",
        "UPDATE_WEIGHTS",
    ]
    drain_agent: _AboutAgent | None = None
    reactivate_agent: _AboutAgent | None = None
    mark_agent_gone: _AboutAgent | None = None
    update_maintenance_schedule: _ScheduleUpdate | None = None
    update_quota: _QuotaUpdate | None = None
    update_weights: _WeightsUpdate | None = None


def schedule(master: Master, request: Request) -> Response:
    """Answer /maintenance/schedule."""
    if request.method == "GET":
        return document(_describe_schedule(master))
    if request.method != "POST":
        return only("GET, POST")
    return _or_refusal(lambda: _set_schedule(master, _Schedule.model_validate_json(request.body)))


def call(master: Master, request: Request) -> Response:
    """Answer /api/v1."""
    if request.method != "POST":
        return only("POST")
    asked = formats.read_call(request, operator_pb2.Call)
    if not isinstance(asked, Response) and asked.type in _LISTS:
        return _LISTS[asked.type](master, request)
    if request.headers.get("content-type") != formats.JSON:
        return text(415, f"But for its lists, the stand-in takes these calls as {formats.JSON}")
    return _or_refusal(lambda: _dispatch(master, _Call.model_validate_json(request.body)))


def _or_refusal(action: Callable[[], Response]) -> Response:
    try:
        return action()
    except ValidationError as error:
        first = error.errors()[0]
        return text(400, f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}")
    except ParseError as error:
        return text(400, f"unavailability: {error}")


def _dispatch(master: Master, call: _Call) -> Response:
    cluster = master.cluster
    match call:
        case _Call(type="GET_MAINTENANCE_SCHEDULE"):
            body = {"schedule": _describe_schedule(master)}
            return document({"type": call.type, "get_maintenance_schedule": body})
        case _Call(type="UPDATE_MAINTENANCE_SCHEDULE", update_maintenance_schedule=update) if (
            update
        ):
            return _set_schedule(master, update.schedule)
        case _Call(type="UPDATE_QUOTA", update_quota=quotas) if quotas:
            for quota in quotas.quota_configs:
                limits, guarantees = map(_in_thousandths, (quota.limits, quota.guarantees))
                master.allocator.set_quota(quota.role, limits, guarantees)
        case _Call(type="UPDATE_WEIGHTS", update_weights=weights) if weights:
            for each in weights.weight_infos:
                master.allocator.set_weight(each.role, each.weight)
        case _Call(type="DRAIN_AGENT", drain_agent=about) if about:
            grace = about.max_grace_period
            seconds = max(grace.seconds + grace.nanos / 1e9, 0) if grace else None
            if problem := cluster.drain(about.agent_id.value, Drain(seconds, about.mark_gone)):
                return text(400, problem)
        case _Call(type="REACTIVATE_AGENT", reactivate_agent=about) if about:
            if problem := cluster.reactivate(about.agent_id.value):
                return text(400, problem)
        case _Call(type="MARK_AGENT_GONE", mark_agent_gone=about) if about:
            if cluster.knows(about.agent_id.value):
                cluster.mark_gone(about.agent_id.value)
            elif not cluster.is_gone(about.agent_id.value):
                return text(404, f"There is no agent {about.agent_id.value}")
        case _:
            return text(400, f"'{call.type.lower()}' is missing")
    return _OK


def _in_thousandths(amounts: dict[str, _Scalar]) -> dict[str, int]:
    return {name: round(amount.value * 1000) for name, amount in amounts.items()}


def _set_schedule(master: Master, given: _Schedule) -> Response:
    windows: Schedule = {}
    for window in given.windows:
        unavailability = ParseDict(window.unavailability, Unavailability())
        if not unavailability.IsInitialized() or unavailability.duration.nanoseconds < 0:
            return text(400, "A window needs a 'start', and its 'duration' cannot be negative")
        for machine in window.machine_ids:
            key = machine.hostname.lower(), str(machine.ip)
            if not any(key):
                return text(400, "A machine needs a 'hostname' or an 'ip'")
            if key in windows:
                return text(400, f"The machine {key} appears more than once in the schedule")
            windows[key] = unavailability
    master.maintenance.set_schedule(windows)
    return _OK


def _describe_schedule(master: Master) -> dict[str, object]:
    windows = [
        {"machine_ids": [{"hostname": name, "ip": ip}], "unavailability": to_json(window)}
        for (name, ip), window in master.maintenance.schedule.items()
    ]
    return {"windows": windows} if windows else {}
