"""The stand-in's HTTP surface and its real processes."""

import json
import re
import socket
import tarfile

import pytest
import requests

from hasched.errors import HaschedError
from hasched.ha.mesos import recordio
from hasched.local.loopback import ask
from hasched.local.mesos_cluster import StandInMesos
from hasched.local.processes import is_running, wait_for
from tests.local import calls
from tests.local.subscriber import PROTOBUF, Subscriber


@pytest.fixture(scope="module")
def mesos(tmp_path_factory):
    with StandInMesos(tmp_path_factory.mktemp("mesos"), agents=1) as cluster:
        yield cluster


@pytest.fixture
def scheduler(mesos):
    return Subscriber(mesos.url)


def exchange(url, data):
    """Sends raw bytes, and returns the status of each answer up to the connection's end."""
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 30) as connection:
        connection.sendall(data)
        answers = connection.makefile("rb").read()
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", answers)]


def test_a_task_runs_in_its_sandbox(scheduler):
    variables = [{"name": "WORD", "value": "héllo"}]
    line = 'test "$PWD" = "$MESOS_SANDBOX" && echo $WORD; echo oops >&2; exit 3'
    scheduler.launch("a", "", command={"value": line, "environment": {"variables": variables}})
    assert scheduler.until("FAILED").message == "Command exited with status 3"
    assert scheduler.read("a", "stdout", offset=0).json() == {"data": "héllo\n", "offset": 0}
    assert scheduler.read("a", "stderr", offset=1, length=2).json()["data"] == "op"
    assert scheduler.read("a", "stderr").json() == {"data": "", "offset": 5}


def test_only_regular_files_inside_sandboxes_are_served(scheduler, tmp_path):
    (tmp_path / "outside").write_text("private")
    scheduler.launch("b", f"ln -s {tmp_path}/outside link; mkfifo pipe")
    scheduler.until("FINISHED")
    names = {"link": 400, "pipe": 400, "../" * 7 + "id": 400, "absent": 404, "nul\0": 404}
    assert {name: scheduler.read("b", name, offset=0).status_code for name in names} == names


def test_a_program_that_does_not_exist_fails_and_says_why(scheduler):
    scheduler.launch("c", "", command={"shell": False, "value": "no-such-program"})
    scheduler.until("FAILED")
    assert "no-such-program" in scheduler.read("c", "stderr", offset=0).json()["data"]


def test_a_kill_reaches_every_process_of_a_stubborn_task(scheduler, tmp_path):
    sleeper = scheduler.launch_sleeper("d", tmp_path)
    scheduler.send(calls.call("KILL", **calls.about("d")))
    assert scheduler.until("KILLED").message == "Command terminated with signal Killed"
    wait_for(lambda: not is_running(sleeper), "the background process to die")


def test_an_archive_cannot_write_outside_the_sandbox(scheduler, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"))
    uris = [{"value": f"{tmp_path}/a.tar"}]
    scheduler.launch("f", "", command={"value": "true", "uris": uris})
    assert "'../escaped' leads out of the sandbox" in scheduler.until("FAILED").message


def test_a_task_fails_when_its_time_is_up(scheduler):
    scheduler.launch("e", "sleep 600", max_completion_time={"nanoseconds": 10**8})
    assert calls.gist(scheduler.until("FAILED")) == "FAILED executor MAX_COMPLETION_TIME_REACHED"


def test_pipelined_calls_are_answered_in_order(mesos, scheduler):
    def request(body, connection="keep-alive"):
        return (
            f"POST /api/v1/scheduler HTTP/1.1\r\nHost: localhost\r\nContent-Type: {PROTOBUF}\r\n"
            f"Mesos-Stream-Id: {scheduler.stream_id}\r\nConnection: {connection}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        ).encode() + body

    good = calls.call("SUPPRESS").SerializeToString()
    data = (request(good) + request(b"\xff")) * 500 + request(good, "close")
    assert exchange(mesos.url, data) == [202, 400] * 500 + [202]
    assert exchange(mesos.url, request(good) + b"not HTTP\r\n\r\n") == [202, 400]


def test_json_wins_when_both_forms_are_accepted(scheduler):
    body, accept = calls.subscribe().SerializeToString(), f"{PROTOBUF}, application/json"
    with scheduler.http.post(scheduler.url, body, headers={"Accept": accept}, stream=True) as r:
        first = json.loads(recordio.Decoder().feed(next(r.iter_content(None)))[0])
    assert first["subscribed"]["framework_id"] == {"value": calls.FRAMEWORK}


@pytest.mark.parametrize(
    ("headers", "body", "status", "complaint"),
    [
        ({"Origin": "http://example.test"}, "{}", 403, "origin"),
        ({"Host": "example.test"}, "{}", 403, "Host"),
        ({"Content-Type": "text/plain"}, "{}", 415, "Content-Type"),
        ({}, "[1]", 400, "not a call"),
        ({}, b"\xff", 400, "not a call"),
        ({}, '{"type": "UPDATE_FRAMEWORK"}', 400, "does not support"),
        ({}, '{"type": "KILL", "kill": {}}', 400, "kill.task_id"),
    ],
)
def test_bad_requests_are_refused(scheduler, headers, body, status, complaint):
    headers = {"Content-Type": "application/json", **headers}
    response = scheduler.http.post(scheduler.url, body, headers=headers, timeout=30)
    assert response.status_code == status
    assert complaint in response.text


WINDOW = {"machine_ids": [{"hostname": "h"}], "unavailability": {"start": {"nanoseconds": 1}}}


@pytest.mark.parametrize(
    ("route", "body", "complaint"),
    [
        ("maintenance/schedule", {"windows": [WINDOW, WINDOW]}, "more than once"),
        ("maintenance/schedule", {"windows": [WINDOW | {"machine_ids": []}]}, "machine_ids"),
        ("maintenance/schedule", {"windows": [WINDOW | {"unavailability": {}}]}, "'start'"),
        ("api/v1", {"type": "DRAIN_AGENT"}, "'drain_agent' is missing"),
        ("api/v1", {"type": "DRAIN_AGENT", "drain_agent": {"agent_id": {"value": "x"}}}, "Unknown"),
        ("api/v1", {"type": "GET_STATE"}, "DRAIN_AGENT"),
    ],
)
def test_an_operators_bad_requests_are_refused(mesos, route, body, complaint):
    response = ask("POST", f"{mesos.url}/{route}", document=body)
    assert response.status_code == 400
    assert complaint in response.text


def test_a_frozen_master_acts_on_a_call_whose_sender_gave_up(mesos, scheduler):
    mesos.inject("masters/0/freeze")
    body, headers = calls.call("TEARDOWN").SerializeToString(), {}
    headers["Mesos-Stream-Id"] = scheduler.stream_id
    with pytest.raises(requests.ReadTimeout):
        scheduler.http.post(scheduler.url, body, headers=headers, timeout=(30, 0.1))
    mesos.inject("masters/0/thaw")
    wait_for(lambda: not mesos.frameworks(), "the teardown")
    mesos.fail_master()  # The next one accepts the framework's ID again.


def test_an_unknown_fault_lists_the_known_ones(mesos):
    with pytest.raises(HaschedError, match="Choose from: stop, start, freeze"):
        mesos.inject("agents/0/melt")
