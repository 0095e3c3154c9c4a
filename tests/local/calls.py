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


def launch(offer, task_id, line, **overrides):
    task = {
        "name": task_id,
        "task_id": {"value": task_id},
        "agent_id": {"value": offer.agent_id.value},
        "resources": [scalar("cpus", 0.1), scalar("mem", 32)],
        "command": {"value": line},
    }
    return call(
        "ACCEPT",
        offer.framework_id.value,
        offer_ids=[{"value": offer.id.value}],
        operations=[{"type": "LAUNCH", "launch": {"task_infos": [task | overrides]}}],
        filters={"refuse_seconds": 0},
    )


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
