"""Custom executors, played by the test with no process."""

import uuid
from signal import SIGKILL

import pytest
from google.protobuf.json_format import ParseDict

from hasched.local.mesos import model
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.executor_pb2 import Call, Event
from tests.local import calls
from tests.local.scenario import Scenario

EXECUTOR = {
    "executor_id": {"value": "e"},
    "command": {"value": "worker"},
    "resources": [calls.scalar("cpus", 1)],
}


class Played:
    """A scenario with task "t" launched on executor "e", which has yet to subscribe."""

    def __init__(self):
        self.s = Scenario(pretend=False)
        self.s.subscribe()
        self.s.launch(executor=EXECUTOR)
        [self.start] = self.s.orders(model.StartExecutor)
        self._heard = 0

    def call(self, kind, **body):
        """The status of the answer, or None for a broken connection."""
        call = Call(type=kind, **{kind.lower(): body})
        call.framework_id.value, call.executor_id.value = calls.FRAMEWORK, "e"
        self.s.mesos.submit_executor_call(0, call, request=call)
        [answer] = [o.answer for o in self.s.orders(model.Answered) if o.request is call]
        return answer and answer.status

    def heard(self):
        events = self.s.orders(model.ExecutorEvent)[self._heard :]
        self._heard += len(events)
        return [Event.Type.Name(output.event.type) for output in events]

    def exit(self, code):
        self.s.mesos.process_exited(self.start.process, code)
        return self.s.seen()

    def was_killed(self):
        return model.SignalProcess(self.start.process, SIGKILL) in self.s.orders(
            model.SignalProcess
        )

    def tell(self, data):
        call = calls.call(
            "MESSAGE", agent_id={"value": self.s.agent_id}, executor_id={"value": "e"}
        )
        call.message.data = data
        self.s.send(call)


def status(state, task_id="t"):
    content = {"task_id": {"value": task_id}, "state": f"TASK_{state}", "source": "SOURCE_EXECUTOR"}
    return ParseDict(content, mesos.TaskStatus(uuid=uuid.uuid4().bytes))


@pytest.fixture
def e():
    played = Played()
    assert played.call("UPDATE", status=status("RUNNING")) == 403
    assert played.call("SUBSCRIBE") == 200
    assert played.call("UPDATE", status=status("RUNNING")) == 202
    assert played.heard() == ["SUBSCRIBED", "LAUNCH", "ACKNOWLEDGED"]
    assert played.s.seen() == ["RUNNING executor"]
    return played


def free_cpus_and_executors(s):
    offer = s.whole_offer()
    cpus = model.Resources.from_proto(offer.resources).total("cpus") / 1000
    return cpus, [executor.value for executor in offer.executor_ids]


def test_an_executor_is_shared_paid_for_once_and_outlives_its_tasks_and_its_master(e):
    e.s.launch("u", executor=EXECUTOR)
    assert e.heard() == ["LAUNCH"]
    assert free_cpus_and_executors(e.s) == (2.8, ["e"])
    for task_id in "tu":
        e.call("UPDATE", status=status("FINISHED", task_id))
    e.s.fail_master()
    assert free_cpus_and_executors(e.s) == (3, ["e"])
    assert e.exit(3)[-1] == "FAILURE e 768"
    e.s.subscribe()
    assert free_cpus_and_executors(e.s) == (4, [])


def test_the_same_id_with_another_command_is_refused(e):
    e.s.launch("u", executor=EXECUTOR | {"command": {"value": "other"}})
    assert e.s.seen() == ["ERROR master TASK_INVALID"]
    assert e.s.statuses[-1].message.startswith("ExecutorInfo is not compatible with existing")


def test_a_kill_is_only_a_request_but_a_shutdown_is_enforced(e):
    e.s.kill()
    e.s.wait(100)
    assert (e.heard(), e.was_killed(), e.s.seen()) == (["KILL"], False, [])
    e.s.send(calls.call("SHUTDOWN", agent_id={"value": e.s.agent_id}, executor_id={"value": "e"}))
    e.s.launch("u", executor=EXECUTOR)
    assert (e.heard(), e.s.seen()) == (["SHUTDOWN"], ["DROPPED agent EXECUTOR_TERMINATED"])
    e.s.wait(5)
    assert e.was_killed()
    assert e.exit(-SIGKILL) == ["FAILED agent EXECUTOR_TERMINATED", "FAILURE e 9"]


def test_an_executor_that_never_subscribes_is_killed():
    e = Played()
    e.s.wait(59)
    assert not e.was_killed()
    e.s.wait(1)
    assert e.was_killed()
    assert e.exit(-SIGKILL)[0] == "FAILED agent EXECUTOR_REGISTRATION_TIMEOUT"


def test_an_executor_whose_only_task_was_killed_early_is_shut_down():
    e = Played()
    e.s.kill()
    assert e.s.seen() == ["KILLED agent TASK_KILLED_DURING_LAUNCH"]
    e.call("SUBSCRIBE")
    assert e.heard() == ["SHUTDOWN"]


def test_messages_pass_only_while_everything_is_connected(e):
    e.tell(b"ping")
    e.call("MESSAGE", data=b"pong")
    assert (e.heard(), e.s.seen()) == (["MESSAGE"], [b"pong"])
    e.s.mesos.close_stream(e.s.stream)
    assert e.call("MESSAGE", data=b"lost") == 202
    e.s.subscribe()
    e.s.host.delay(1)
    e.tell(b"lost")
    e.s.host.reset_connection()
    e.s.wait(10)
    assert e.heard() == []
    assert b"lost" not in e.s.seen()


def test_after_an_agents_restart_it_subscribes_again_with_what_is_unconfirmed(e):
    e.s.launch("missed", executor=EXECUTOR)
    e.s.host.stop()
    finished = status("FINISHED")
    assert e.call("UPDATE", status=finished) is None
    assert len(e.s.orders(model.ExecutorStreamEnded)) == 1
    e.s.host.start()
    assert e.call("SUBSCRIBE", unacknowledged_updates=[{"status": finished}] * 2) == 200
    assert e.call("MESSAGE", data=b"early") == 503
    e.s.wait(3)
    assert e.s.seen() == ["FINISHED executor", "DROPPED agent AGENT_RESTARTED"]
    assert not e.was_killed()


def test_an_executor_that_is_slow_to_return_is_killed(e):
    e.s.host.stop()
    e.s.host.start()
    e.s.wait(2)
    assert e.was_killed()
    assert "GONE agent EXECUTOR_REREGISTRATION_TIMEOUT" in e.exit(-SIGKILL)


@pytest.mark.parametrize("fault", ["stop", "power_off"])
def test_no_failure_event_comes_for_an_executor_that_ended_while_its_agent_was_down(e, fault):
    getattr(e.s.host, fault)()
    e.exit(1)
    e.s.host.start()
    e.s.wait(3)
    assert [seen for seen in e.s.seen() if seen != "RESCIND"] == [
        "FAILED agent EXECUTOR_TERMINATED"
    ]
    assert free_cpus_and_executors(e.s) == (4, [])


def test_teardown_shuts_an_executor_down(e):
    e.s.send(calls.call("TEARDOWN"))
    e.s.wait(5)
    assert (e.heard(), e.was_killed()) == (["SHUTDOWN"], True)


@pytest.mark.parametrize(
    "mistake", [{"uuid": b"short"}, {"source": "SOURCE_AGENT"}, {"state": "TASK_STAGING"}]
)
def test_an_invalid_update_is_refused(e, mistake):
    invalid = status("FINISHED")
    invalid.MergeFrom(mesos.TaskStatus(**mistake))
    assert e.call("UPDATE", status=invalid) == 400


def launch_group(scenario, *task_ids, cpus=0.1, kind="CUSTOM"):
    offer = scenario.whole_offer()
    resources = [calls.scalar("cpus", cpus)]
    launches = [calls.launching(offer, name, "true", resources=resources) for name in task_ids]
    own = [calls.scalar(name, 1 if name == "cpus" else 32) for name in ("cpus", "mem", "disk")]
    group = {
        "executor": EXECUTOR | {"type": kind, "resources": own},
        "task_group": {"tasks": [launch["launch"]["task_infos"][0] for launch in launches]},
    }
    scenario.send(calls.accept(offer, {"type": "LAUNCH_GROUP", "launch_group": group}))


@pytest.fixture
def subscribed():
    scenario = Scenario(pretend=False, resources="cpus:4;mem:4096;disk:100")
    scenario.subscribe()
    return scenario


def test_a_task_group_reaches_its_executor_in_one_event(subscribed):
    launch_group(subscribed, "a", "b")
    ids = {"framework_id": {"value": calls.FRAMEWORK}, "executor_id": {"value": "e"}}
    call = Call(type=Call.SUBSCRIBE, subscribe={}, **ids)
    subscribed.mesos.submit_executor_call(0, call, request=call)
    launch_group(subscribed, "c", "d")
    _, *events = (output.event for output in subscribed.orders(model.ExecutorEvent))
    groups = [[task.name for task in event.launch_group.task_group.tasks] for event in events]
    assert groups == [["a", "b"], ["c", "d"]]
    assert len(subscribed.orders(model.StartExecutor)) == 1


@pytest.mark.parametrize("fault", [{"cpus": 2}, {"kind": "DEFAULT"}])
def test_an_invalid_task_group_starts_nothing(subscribed, fault):
    launch_group(subscribed, "a", "b", **fault)
    assert subscribed.seen() == ["ERROR master TASK_GROUP_INVALID"] * 2
    assert not subscribed.orders(model.StartExecutor)


def test_a_kill_before_delivery_ends_the_whole_task_group(subscribed):
    launch_group(subscribed, "a", "b")
    subscribed.kill("b")
    assert subscribed.seen() == ["KILLED agent TASK_KILLED_DURING_LAUNCH"] * 2
