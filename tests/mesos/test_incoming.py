"""What the core is told about each update and offer."""

import signal

import pytest

from hasched.core import events
from hasched.core.events import Report
from hasched.mesos.incoming import MAX_MESSAGE_CHARS, read_update, translate
from hasched.mesos.offers import read_offer
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import records_pb2 as records
from hasched.proto.scheduler_pb2 import Event
from tests.mesos.offers import RESERVED, offer, ports, scalar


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
    assert translate(rescind) == [events.Rescinded("offer")]
    assert translate(Event(type=Event.HEARTBEAT)) == translate(Event()) == []
