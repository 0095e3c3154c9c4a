"""Calls as pymesos frameworks write them. HASCHED_TEST_MESOS_BIN runs these on real Mesos."""

import getpass
import json

import pytest
import requests

from hasched.ha.mesos import recordio
from hasched.local.mesos_cluster import local_mesos
from hasched.proto.scheduler_pb2 import Call
from tests.local.calls import scalar
from tests.local.subscriber import BIN_DIR, PROTOBUF

ID = {"value": "x"}


class JsonScheduler:
    """Has no ID and no capabilities, like most frameworks that use pymesos."""

    def __init__(self, master, **info):
        self.url = f"{master}/api/v1/scheduler"
        self.http = requests.Session()
        self.http.trust_env = False
        info = {"user": getpass.getuser(), "name": "json", **info}
        call = {"type": "SUBSCRIBE", "subscribe": {"framework_info": info}}
        self.stream = self.http.post(self.url, json=call, stream=True, timeout=60)
        self.http.headers["Mesos-Stream-Id"] = self.stream.headers["Mesos-Stream-Id"]
        decoder, chunks = recordio.Decoder(), self.stream.iter_content(None)
        self._events = (json.loads(record) for chunk in chunks for record in decoder.feed(chunk))
        self.id = self.next("SUBSCRIBED")["framework_id"]

    def next(self, kind):
        return next(event for event in self._events if event["type"] == kind)[kind.lower()]

    def send(self, kind, body):
        call = json.dumps({"type": kind, "framework_id": self.id, kind.lower(): body})
        headers = {"Content-Type": "application/json"}
        return self.http.post(self.url, call, headers=headers, timeout=60).status_code


@pytest.fixture(scope="module")
def mesos(tmp_path_factory):
    with local_mesos(tmp_path_factory.mktemp("mesos"), bin_dir=BIN_DIR, agents=1) as cluster:
        yield cluster


@pytest.fixture
def scheduler(mesos):
    scheduler = JsonScheduler(mesos.leading_master())
    yield scheduler
    assert scheduler.send("TEARDOWN", None) == 202


def kill_within(nanoseconds):
    return "KILL", {"task_id": ID, "kill_policy": {"grace_period": {"nanoseconds": nanoseconds}}}


def refuse_for(seconds):
    return "DECLINE", {"filters": {"refuse_seconds": seconds}}


def message(data, agent="agent_id"):
    return "MESSAGE", {agent: ID, "executor_id": ID, "data": data}


def running(**command):
    task = {"name": "t", "task_id": ID, "agent_id": ID, "command": command}
    return "ACCEPT", {"operations": {"type": "LAUNCH", "launch": {"task_infos": task}}}


def with_resource(resource):
    return "ACCEPT", {"operations": {"type": "RESERVE", "reserve": {"resources": resource}}}


ACCEPTED = {
    "an unknown field": ("KILL", {"task_id": ID, "colour": ["red"]}),
    "slave_id where the agent is optional": ("KILL", {"task_id": ID, "slave_id": 7}),
    "a null": ("KILL", {"task_id": ID, "agent_id": None}),
    "one value for a list": ("DECLINE", {"offer_ids": ID}),
    "nested lists with nulls": ("DECLINE", {"offer_ids": [[ID, None], ID]}),
    "an empty message": ("RECONCILE", {}),
    "a request": ("REQUEST", {"requests": [{"resources": [scalar("cpus", 1)]}]}),
    "an integer as text": kill_within("5"),
    "a fraction for an integer": kill_within(5.5),
    "a double as text": refuse_for("1e1"),
    "infinity as text": refuse_for("Infinity"),
    "a boolean as text": running(shell="false"),
    "an unknown optional enum": running(
        environment={"variables": {"name": "A", "value": "b", "type": "NEW"}}
    ),
    "base64 without padding, in lines": message("aG\nk"),
}
REFUSED = {
    "slave_id where the agent is required": message("aGk=", "slave_id"),
    "a name in camel case": ("KILL", {"taskId": ID}),
    "a null for a required field": ("KILL", {"task_id": None}),
    "a list for one value": ("KILL", {"task_id": [ID]}),
    "text for a message": ("KILL", {"task_id": "x"}),
    "a number for text": ("KILL", {"task_id": {"value": 1}}),
    "an object for text": ("KILL", {"task_id": {"value": {}}}),
    "a word for a number": refuse_for("soon"),
    "a boolean for a number": refuse_for(True),
    "not a number": refuse_for(float("nan")),
    "a number for a boolean": running(shell=0),
    "a number for an enum": with_resource(scalar("cpus", 1) | {"type": 0}),
    "an unknown required enum": with_resource(scalar("cpus", 1) | {"type": "NEW"}),
    "text that is not base64": message("h!"),
    "a request without a body": ("REQUEST", None),
}


def test_json_is_read_by_the_rules_of_mesos(scheduler):
    statuses = {name: scheduler.send(*call) for name, call in (ACCEPTED | REFUSED).items()}
    assert statuses == dict.fromkeys(ACCEPTED, 202) | dict.fromkeys(REFUSED, 400)


def test_a_json_subscription_also_takes_protobuf_calls(scheduler):
    call = Call(type=Call.RECONCILE, framework_id=scheduler.id)
    call.reconcile.tasks.add(task_id=ID)
    scheduler.http.post(scheduler.url, call.SerializeToString(), headers={"Content-Type": PROTOBUF})
    assert scheduler.next("UPDATE")["status"]["state"] == "TASK_LOST"


def test_an_empty_framework_id_asks_for_a_new_one(mesos):
    info = {"user": "u", "name": "n", "id": {"value": ""}}
    scheduler = JsonScheduler(mesos.leading_master(), **info)
    assert scheduler.id["value"]
    scheduler.send("TEARDOWN", None)


def test_a_task_in_the_old_format_runs_on_the_hosts_network(scheduler):
    [offer] = scheduler.next("OFFERS")["offers"]
    assert {resource["role"] for resource in offer["resources"]} == {"*"}
    mapping = {"host_port": 31000, "container_port": 80}
    task = {
        "name": "t",
        "task_id": ID,
        "agent_id": offer["agent_id"],
        "resources": [scalar(*each) | {"role": "*"} for each in (("cpus", "1"), ("gpus", 0))],
        "command": {"value": "true"},
        "container": {"type": "MESOS", "network_infos": {"port_mappings": mapping}},
    }
    launch = {"type": "LAUNCH", "launch": {"task_infos": task}}
    assert scheduler.send("ACCEPT", {"offer_ids": offer["id"], "operations": launch}) == 202
    for state in ("TASK_STARTING", "TASK_RUNNING", "TASK_FINISHED"):
        status = scheduler.next("UPDATE")["status"]
        assert status["state"] == state
        assert scheduler.send("ACKNOWLEDGE", status) == 202


def test_an_agent_serves_its_state_and_a_master_its_version(mesos, scheduler):
    [offer] = scheduler.next("OFFERS")["offers"]
    agent = f"http://127.0.0.1:{offer['url']['address']['port']}"
    state = scheduler.http.get(f"{agent}/state", timeout=60).json()
    assert (state["id"], state["hostname"]) == (offer["agent_id"]["value"], offer["hostname"])
    version = scheduler.http.get(f"{mesos.leading_master()}/version", timeout=60).json()
    assert version["version"] == state["version"]
