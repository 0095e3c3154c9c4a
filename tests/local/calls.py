"""Builders of scheduler calls, for the tests of the stand-in."""

import getpass

from google.protobuf.json_format import ParseDict

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call

FRAMEWORK = "test-framework"
CAPABILITIES = ("MULTI_ROLE", "PARTITION_AWARE", "TASK_KILLING_STATE", "RESERVATION_REFINEMENT")


def call(kind, framework=FRAMEWORK, **body):
    content = {"type": kind, "framework_id": {"value": framework}}
    if kind != "TEARDOWN":
        content[kind.lower()] = body
    return ParseDict(content, Call())


def subscribe(framework=FRAMEWORK, capabilities=CAPABILITIES, **overrides):
    info = {
        "id": {"value": framework},
        "user": getpass.getuser(),
        "name": "test",
        "roles": ["test"],
        "checkpoint": True,
        "failover_timeout": 1e6,
        "capabilities": [{"type": name} for name in capabilities],
    }
    return call("SUBSCRIBE", framework, framework_info=info | overrides)


def scalar(name, value):
    return {"name": name, "type": "SCALAR", "scalar": {"value": value}}


def reserved(name, value, role="test", **labels):
    reservation = {"type": "DYNAMIC", "role": role}
    if labels:
        reservation["labels"] = {"labels": [{"key": k, "value": v} for k, v in labels.items()]}
    return scalar(name, value) | {"reservations": [reservation]}


def volume(disk, volume_id="v", path="data"):
    mount = {"container_path": path, "mode": "RW"}
    return disk | {"disk": {"persistence": {"id": volume_id}, "volume": mount}}


def operation(kind, *resources, name=None):
    field = "volumes" if kind in ("CREATE", "DESTROY") else "resources"
    feedback = {"id": {"value": name}} if name else {}
    return {"type": kind, kind.lower(): {field: resources}, **feedback}


def launching(offer, task_id, line, **overrides):
    task = {
        "name": task_id,
        "task_id": {"value": task_id},
        "agent_id": {"value": offer.agent_id.value},
        "resources": [scalar("cpus", 0.1), scalar("mem", 32)],
        "command": None if "executor" in overrides else {"value": line},
    }
    return {"type": "LAUNCH", "launch": {"task_infos": [task | overrides]}}


def accept(offer, *operations, refuse_seconds=0):
    return call(
        "ACCEPT",
        offer.framework_id.value,
        offer_ids=[{"value": offer.id.value}],
        operations=operations,
        filters={"refuse_seconds": refuse_seconds},
    )


def launch(offer, task_id, line, **overrides):
    return accept(offer, launching(offer, task_id, line, **overrides))


def acknowledge_operation(status):
    acknowledgement = Call(
        type=Call.ACKNOWLEDGE_OPERATION_STATUS, framework_id={"value": FRAMEWORK}
    )
    body = acknowledgement.acknowledge_operation_status
    body.agent_id.value, body.operation_id.value = status.agent_id.value, status.operation_id.value
    body.uuid = status.uuid.value
    return acknowledgement


def operation_gist(status):
    """Such as "r FINISHED uuid"."""
    state = mesos.OperationState.Name(status.state).removeprefix("OPERATION_")
    return f"{status.operation_id.value} {state}{' uuid' * status.HasField('uuid')}"


def about(task_id, agent_id=None):
    return {
        "task_id": {"value": task_id},
        **({"agent_id": {"value": agent_id}} if agent_id else {}),
    }


def acknowledge(status, framework=FRAMEWORK):
    body = Call.Acknowledge(agent_id=status.agent_id, task_id=status.task_id, uuid=status.uuid)
    return Call(type=Call.ACKNOWLEDGE, framework_id={"value": framework}, acknowledge=body)


def gist(status):
    """Such as "FAILED agent EXECUTOR_TERMINATED"."""
    words = [
        mesos.TaskState.Name(status.state).removeprefix("TASK_"),
        status.Source.Name(status.source).removeprefix("SOURCE_").lower(),
    ]
    if status.HasField("reason"):
        words.append(status.Reason.Name(status.reason).removeprefix("REASON_"))
    if status.HasField("healthy"):
        words.append("healthy" if status.healthy else "unhealthy")
    return " ".join(words)
