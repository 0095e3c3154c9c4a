"""What the scheduler is told about each update and offer."""

import math
import signal

import pytest

from hasched.ha.tasks.status import Report, Update
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import records_pb2 as records
from hasched.proto.scheduler_pb2 import Event
from hasched.scheduler.mesos.incoming import MAX_MESSAGE_CHARS, read_update, translate
from hasched.scheduler.mesos.offers import read_offer
from hasched.scheduler.model import inputs
from hasched.scheduler.model.inputs import OperationResult
from tests.scheduler.mesos.offers import RESERVED, offer, ports, scalar


def status(state, source=None, reason=None, **more):
    return mesos.TaskStatus(
        task_id={"value": "task"},
        agent_id={"value": "agent"},
        state=f"TASK_{state}",
        source=source and f"SOURCE_{source}",
        reason=reason and f"REASON_{reason}",
        **more,
    )


@pytest.mark.parametrize(
    ("said", "report"),
    [
        ("RUNNING EXECUTOR", Report.RUNNING),
        ("FINISHED EXECUTOR", Report.FINISHED),
        ("ERROR MASTER TASK_INVALID", Report.FAILED),
        # Only the master's own refusal proves that a task never started.
        ("DROPPED MASTER INVALID_OFFERS", Report.DROPPED),
        ("DROPPED MASTER RECONCILIATION", Report.LOST),
        ("DROPPED MASTER AGENT_REREGISTERED", Report.LOST),
        ("DROPPED AGENT", Report.LOST),
        ("DROPPED", Report.LOST),
        ("LOST MASTER", Report.LOST),
        ("GONE AGENT", Report.LOST),
        ("GONE_BY_OPERATOR MASTER RECONCILIATION", Report.LOST),
        # None of these proves that it is over.
        ("GONE MASTER RECONCILIATION", Report.NOT_FOUND),
        ("UNKNOWN MASTER RECONCILIATION", Report.UNREACHABLE),
        ("UNREACHABLE MASTER", Report.UNREACHABLE),
    ],
)
def test_what_may_be_concluded(said, report):
    assert read_update(status(*said.split())).report is report


@pytest.mark.parametrize("state", mesos.TaskState.keys())
def test_every_state_can_be_acknowledged(state):
    update = read_update(status(state.removeprefix("TASK_"), uuid=b"uuid"))
    assert (update.task_id, update.agent_id, update.uuid) == ("task", "agent", b"uuid")


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        (None, records.EXITED),
        ("MAX_COMPLETION_TIME_REACHED", records.TIMED_OUT),
        ("CONTAINER_LIMITATION_MEMORY", records.OVER_LIMIT),
        ("CONTAINER_LAUNCH_FAILED", records.LAUNCH_FAILED),
        ("EXECUTOR_TERMINATED", records.EXECUTOR_LOST),
    ],
)
def test_why_a_task_failed(said, reason):
    assert read_update(status("FAILED", "AGENT", said)).reason == reason


@pytest.mark.parametrize(
    ("said", "healthy", "reason"),
    [
        ("RUNNING EXECUTOR", True, records.NO_REASON),
        ("RUNNING EXECUTOR", False, records.NO_REASON),
        ("KILLED EXECUTOR", None, records.KILLED_BY_MESOS),
        ("KILLED EXECUTOR", False, records.UNHEALTHY),
        ("KILLED EXECUTOR AGENT_DRAINING", None, records.AGENT_DRAINED),
        ("GONE_BY_OPERATOR EXECUTOR AGENT_DRAINING", None, records.AGENT_DRAINED),
        ("DROPPED AGENT EXECUTOR_TERMINATED", None, records.EXECUTOR_LOST),
        ("ERROR MASTER TASK_INVALID", None, records.LAUNCH_FAILED),
    ],
)
def test_health_and_the_reasons_for_other_ends(said, healthy, reason):
    update = read_update(status(*said.split(), healthy=healthy))
    assert (update.healthy, update.reason) == (healthy, reason)


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("Command exited with status 0", 0),
        ("Command exited with status 255", 255),
        (f"Command terminated with signal {signal.strsignal(signal.SIGKILL)}", 137),
        ("Command terminated with signal Unheard-of", None),
        ("Abnormal executor termination", None),
    ],
)
def test_the_exit_code_is_read_from_the_message(message, code):
    assert read_update(status("FAILED", message=message)).exit_code == code


def test_a_message_is_made_short_and_valid():
    wire = status("FAILED", message="?" * 5000).SerializeToString().replace(b"?", b"\xff")
    update = read_update(mesos.TaskStatus.FromString(wire))
    assert update.message == "\ufffd" * MAX_MESSAGE_CHARS


def test_a_state_of_a_newer_mesos_concludes_nothing():
    newer = mesos.TaskStatus(task_id={"value": "task"}).SerializePartialToString() + b"\x10\x63"
    assert read_update(mesos.TaskStatus.FromString(newer)).report is Report.STAGING


def test_an_offer_adds_up_its_pieces_and_leaves_out_what_a_task_cannot_simply_use():
    resources = read_offer(
        offer(
            scalar("cpus", 0.1),
            scalar("cpus", 0.2, reservations=RESERVED),
            scalar("cpus", 8, revocable={}),
            scalar("watts", 200),
            scalar("disk", 1024, disk={"persistence": {"id": "someones-data"}}),
            ports((31005, 31006), (31009, 31009)),
            ports((80, 80), reservations=RESERVED),
            ports((1, 10), name="vlans"),
        )
    ).resources
    assert resources.scalars == {"cpus": 300, "watts": 200_000}
    assert resources.reserved == {"cpus": 200}
    assert resources.ports == [(80, 80), (31005, 31006), (31009, 31009)]


@pytest.mark.parametrize(
    ("scheme", "ip", "url"),
    [
        ("http", "127.0.0.2", "http://127.0.0.2:5051"),
        ("http", "::1", "http://[::1]:5051"),
        ("http", None, "http://node-1:5051"),
        ("https", "127.0.0.2", "https://node-1:5051"),
    ],
)
def test_an_offer_says_where_its_agent_is(scheme, ip, url):
    address = {"hostname": "node-1", "ip": ip, "port": 5051}
    assert read_offer(offer(url={"scheme": scheme, "address": address})).agent_url == url


def test_each_event_becomes_as_many_of_the_cores_as_it_holds():
    offers = Event(type=Event.OFFERS, offers={"offers": [offer(), offer()]})
    rescind = Event(type=Event.RESCIND, rescind={"offer_id": {"value": "offer"}})
    assert [event.host for event in translate(offers)] == ["node-1"] * 2
    assert translate(rescind) == [inputs.Rescinded("offer")]
    assert translate(Event(type=Event.HEARTBEAT)) == translate(Event()) == []


def test_an_offer_describes_its_agent():
    spans = [{"begin": 1, "end": 3}, {"begin": 7, "end": 7}]
    attributes = [
        {"name": "text", "type": "TEXT", "text": {"value": "3.0"}},
        {"name": "whole", "type": "SCALAR", "scalar": {"value": 30}},
        {"name": "part", "type": "SCALAR", "scalar": {"value": 2.5}},
        {"name": "ranges", "type": "RANGES", "ranges": {"range": spans}},
        {"name": "set", "type": "SET", "set": {"item": ["a", "b"]}},
    ]
    down = {"start": {"nanoseconds": 5 * 10**9}, "duration": {"nanoseconds": 10**9}}
    read = read_offer(
        offer(attributes=attributes, executor_ids=[{"value": "worker"}], unavailability=down)
    )

    assert list(read.attributes.values()) == ["3.0", "30", "2.5", "[1-3, 7-7]", "{a, b}"]
    assert (read.executor_ids, read.window) == ({"worker"}, (5, 6))


@pytest.mark.parametrize(
    ("state", "result"),
    [
        ("FINISHED", OperationResult.DONE),
        ("PENDING", OperationResult.UNDER_WAY),
        ("RECOVERING", OperationResult.UNDER_WAY),
        (None, OperationResult.UNDER_WAY),  # as one of a newer Mesos reads
        *((state, OperationResult.NOT_DONE) for state in ("FAILED", "ERROR", "DROPPED", "UNKNOWN")),
        ("UNREACHABLE", OperationResult.UNREACHABLE),
        ("GONE_BY_OPERATOR", OperationResult.AGENT_GONE),
    ],
)
def test_what_became_of_an_operation(state, result):
    said = {"status": {"state": state and f"OPERATION_{state}"}}
    [update] = translate(Event(type=Event.UPDATE_OPERATION_STATUS, update_operation_status=said))
    assert update.result is result


def with_bad_bytes(kind, body):
    wire = Event(type=kind.upper(), **{kind: body}).SerializePartialToString()
    return list(translate(Event.FromString(wire.replace(b"???", b"a\xffb"))))


MARK, MENDED = {"value": "???"}, "a\ufffdb"
SENDER = {"agent_id": MARK, "executor_id": MARK}
INVERSE = {"id": MARK, "agent_id": MARK, "unavailability": {"start": {"nanoseconds": 10**9}}}
OPERATION = {"operation_id": MARK, "agent_id": MARK, "uuid": {"value": b"u"}, "message": "???"}


@pytest.mark.parametrize(
    ("kind", "body", "told"),
    [
        ("message", {**SENDER, "data": b"hi"}, [inputs.ExecutorMessage(MENDED, MENDED, b"hi")]),
        ("failure", SENDER, [inputs.ExecutorEnded(MENDED)]),
        ("failure", {"agent_id": MARK}, []),
        (
            "inverse_offers",
            {"inverse_offers": [INVERSE]},
            [inputs.InverseOffer(MENDED, MENDED, inputs.MaintenanceWindow(1, math.inf))],
        ),
        (
            "update_operation_status",
            {"status": OPERATION},
            [inputs.OperationUpdate(MENDED, MENDED, OperationResult.UNDER_WAY, b"u", MENDED)],
        ),
        (
            "update",
            {"status": {"task_id": MARK, "agent_id": MARK, "state": "TASK_RUNNING"}},
            [Update(MENDED, MENDED, Report.RUNNING)],
        ),
    ],
)
def test_other_events_reach_the_core_as_text_whatever_their_bytes(kind, body, told):
    assert with_bad_bytes(kind, body) == told


def test_an_offer_reaches_the_core_as_text_whatever_its_bytes():
    offered = offer(
        scalar("???", 1),
        attributes=[{"name": "???", "type": "TEXT", "text": MARK}],
        url={"scheme": "http", "address": {"hostname": "???", "port": 1}},
    )
    offered.hostname = "???"
    [read] = with_bad_bytes("offers", {"offers": [offered]})

    assert (read.host, read.agent_url) == (MENDED, f"http://{MENDED}:1")
    assert (read.attributes, read.resources.scalars) == ({MENDED: MENDED}, {MENDED: 1000})


def test_an_agents_refusal_by_its_acls_does_not_quote_the_tasks_variables():
    """The agent appends the whole TaskInfo, which begins on the first line."""
    task = mesos.TaskInfo(name="web")
    task.command.environment.variables.add(name="PASSWORD", value="hunter2")
    refusal = "Framework f is not authorized to launch task "
    update = read_update(status("ERROR", message=f"{refusal}{task}"))
    assert update.message == f'{refusal}name: "web"'


def test_the_dump_that_follows_a_refusal_is_not_kept():
    message = "ExecutorInfo is not compatible.\n---\nvalue: hunter2"
    assert (
        read_update(status("ERROR", message=message)).message == "ExecutorInfo is not compatible."
    )
