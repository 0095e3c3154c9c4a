"""Real executor processes against a scripted agent."""

import subprocess
import sys
from pathlib import Path

import pytest

from hasched.errors import InvalidInput
from hasched.executor.channel import MAX_UNACKNOWLEDGED
from hasched.ha.executor.settings import read_settings
from hasched.local.processes import wait_for
from hasched.proto.executor_pb2 import Call
from tests.executor.scripted_agent import ScriptedAgent

WORKER = Path(__file__).with_name("worker.py")
ENVIRONMENT = {
    "MESOS_AGENT_ENDPOINT": "127.0.0.1:1",
    "MESOS_FRAMEWORK_ID": "f",
    "MESOS_EXECUTOR_ID": "e",
    "MESOS_CHECKPOINT": "1",
    "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD": "10mins",
}


class Executor:
    def __init__(self, folder, environment):
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            command = [sys.executable, WORKER]
            self.process = subprocess.Popen(command, env=environment, stdout=out, stderr=err)

    def notes(self):
        return self._out.read_text().splitlines()

    def errors(self):
        return self._err.read_text()

    def exit_code(self):
        return self.process.wait(60)


@pytest.fixture
def agent():
    agent = ScriptedAgent()
    yield agent
    agent.close()


@pytest.fixture
def start(agent, tmp_path):
    started = []

    def start(**variables):
        environment = ENVIRONMENT | {"MESOS_AGENT_ENDPOINT": agent.endpoint} | variables
        started.append(Executor(tmp_path, environment))
        if Call.SUBSCRIBE not in agent.refusals:
            agent.subscription(1)
        return started[-1]

    yield start
    for executor in started:
        executor.process.kill()
        executor.process.wait()


def test_each_task_has_its_own_outcome_and_none_harms_the_executor(agent, start):
    executor = start()
    outcomes = {
        "divide": ("FAILED", "ZeroDivisionError: division by zero"),
        "exit 3": ("FAILED", "SystemExit: 3"),
        "send text": ("FAILED", "hasched.errors.InvalidInput: A message must be bytes, not str."),
        "async": (
            "FAILED",
            "TypeError: serve() needs plain functions, not async ones or generators",
        ),
        "exit 0": ("FINISHED", ""),
        "finish": ("FINISHED", ""),
    }
    for name, (state, message) in outcomes.items():
        agent.launch(name, name)
        assert agent.until(name, state).message == message
        assert agent.states(name) == ["RUNNING", state]
    agent.emit("SHUTDOWN")
    assert executor.exit_code() == 0
    assert "1 / 0" in executor.errors()


def test_a_task_sees_its_variables_and_labels_and_calls_bear_the_token(agent, start):
    start(MODE="fast", HASCHED_RANK="0", MESOS_EXECUTOR_AUTHENTICATION_TOKEN="sesame")
    agent.launch("t", "describe", {"env:HASCHED_RANK": "7", "team": "shop"})
    assert agent.message("t", 1) == b"7 fast {'team': 'shop'}"
    assert agent.authorizations == {"Bearer sesame"}
    agent.launch("curious", "variables")
    assert b"sesame" not in agent.message("curious", 1)
    assert {(c.framework_id.value, c.executor_id.value) for c in agent.calls} == {("f", "e")}


def test_an_unshared_executor_exits_once_its_last_update_is_acknowledged(agent, start):
    agent.acknowledges = False
    executor = start(HASCHED_EXECUTOR_SHARED="0")
    agent.launch("t", "finish")
    agent.acknowledge(agent.until("t", "RUNNING"))
    finished = agent.until("t", "FINISHED")
    agent.crash()
    agent.down = False
    assert [update.status for update in agent.subscription(2).unacknowledged_updates] == [finished]
    agent.acknowledge(finished)
    assert executor.exit_code() == 0
    assert executor.notes() == ["run t", "shutdown"]


def test_messages_are_applied_once_and_the_end_waits_for_their_acknowledgement(agent, start):
    start()
    agent.launch("t", "echo")
    for number, data in [(2, b"b"), (1, b"a"), (1, b"a"), (2, b"b"), (3, b"stop")]:
        agent.tell("t", number, data)
    assert [agent.message("t", 1), agent.message("t", 2, copies=2)] == [b"A", b"B"]
    assert agent.states("t") == ["RUNNING"]
    agent.tell("t", acknowledged=2)
    agent.until("t", "FINISHED")
    assert agent.envelopes("t", 2)[-1].acknowledged == 3
    assert agent.envelopes("t", 3) == []


def test_receiving_can_time_out(agent, start):
    start()
    agent.launch("t", "poll")
    assert agent.message("t", 1) == b"None"


def test_a_sender_waits_for_room_and_a_kill_frees_it(agent, start):
    start()
    for task_id in ("served", "killed"):
        agent.launch(task_id, "flood")
        agent.message(task_id, MAX_UNACKNOWLEDGED, copies=2)
        assert agent.envelopes(task_id, MAX_UNACKNOWLEDGED + 1) == []
    agent.tell("served", acknowledged=MAX_UNACKNOWLEDGED)
    assert agent.message("served", 100) == b"100"
    agent.kill("killed")
    agent.until("killed", "KILLED")


def test_a_task_reports_its_health(agent, start):
    start()
    agent.launch("t", "recover")
    wait_for(lambda: len(agent.updates("t")) == 2, "the first report")
    agent.tell("t", 1, b"")
    wait_for(lambda: len(agent.updates("t")) == 3, "the second report")
    reports = [(s.message, s.HasField("healthy"), s.healthy) for s in agent.updates("t")]
    assert reports == [("", False, False), ("warming up", True, False), ("ready", True, True)]


def test_plain_messages_reach_the_hook_even_after_it_has_raised(agent, start):
    executor = start()
    agent.emit("MESSAGE", data=b"\xff")
    agent.tell("unknown task", 1, b"not plain")
    agent.emit("MESSAGE", data=b"hello")
    assert wait_for(executor.notes, "the hook") == ["plain hello"]
    assert "UnicodeDecodeError" in executor.errors()


def test_shutdown_kills_the_tasks_and_starts_no_more(agent, start):
    agent.acknowledges = False
    executor = start()
    agent.launch("early", "echo")
    running = agent.until("early", "RUNNING")
    agent.emit("SHUTDOWN")
    agent.launch("late", "finish")
    late = agent.until("late", "RUNNING")
    agent.acknowledges = True
    agent.acknowledge(running)
    agent.acknowledge(late)
    assert executor.exit_code() == 0
    assert agent.states("early")[-1] == agent.states("late")[-1] == "KILLED"
    assert sorted(executor.notes()) == ["run early", "shutdown"]


def test_a_stuck_task_is_never_reported_killed_and_ends_the_process_once_alone(agent, start):
    executor = start()
    agent.launch("stuck", "hang")
    agent.launch("other", "echo")
    agent.kill("stuck", grace_s=0)
    agent.until("stuck", "KILLING")
    agent.tell("other", 1, b"alive")
    assert agent.message("other", 1) == b"ALIVE"
    agent.tell("other", 2, b"stop", acknowledged=1)
    assert executor.exit_code() == 1
    assert agent.states("other")[-1] == "FINISHED"
    assert agent.states("stuck") == ["RUNNING", "KILLING"]
    assert "outlasted their grace: stuck" in executor.errors()


def test_an_agents_restart_loses_nothing_and_repeats_no_task(agent, start):
    executor = start()
    agent.launch("done", "finish")
    agent.until("done", "FINISHED")
    agent.launch("known", "echo")
    agent.until("known", "RUNNING")
    agent.tell("known", 1, b"a")
    agent.message("known", 1)
    agent.acknowledges = False
    agent.launch("new", "finish")
    running = agent.until("new", "RUNNING")

    agent.refusals = {Call.SUBSCRIBE: 503}
    agent.crash()
    agent.down = False
    wait_for(lambda: any(call.type == Call.SUBSCRIBE for call in agent.refused), "a refusal")
    copies = len(agent.envelopes("known", 1))
    agent.refusals = {Call.UPDATE: 503}  # A recovering agent takes only subscriptions.
    subscribe = agent.subscription(2)
    assert [task.task_id.value for task in subscribe.unacknowledged_tasks] == ["new"]
    assert [update.status for update in subscribe.unacknowledged_updates] == [running]
    agent.acknowledge(running)
    wait_for(lambda: any(call.type == Call.UPDATE for call in agent.refused), "a refused update")
    agent.refusals, agent.acknowledges = {}, True

    assert agent.message("known", 1, copies + 1) == b"A"
    for task_id in ("done", "known", "new"):
        agent.launch(task_id, "finish")
    agent.tell("known", 1, b"a")
    agent.tell("known", 2, b"stop", acknowledged=1)
    agent.until("known", "FINISHED")
    agent.until("new", "FINISHED")
    assert executor.notes() == ["run done", "run known", "run new"]
    assert agent.envelopes("known", 2) == []


def test_an_error_or_a_damaged_stream_leads_to_a_new_subscription(agent, start):
    executor = start()
    agent.emit("ERROR", message="confused")
    agent.subscription(2)
    agent.stream.put(b"<html>")
    agent.subscription(3)
    assert "it reported 'confused'" in executor.errors()
    assert "its stream is damaged" in executor.errors()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"MESOS_CHECKPOINT": "0"}, "the framework does not checkpoint"),
        ({"MESOS_RECOVERY_TIMEOUT": "200ms"}, "within 0.2 s"),
    ],
)
def test_an_agent_that_is_lost_for_good_ends_the_executor(agent, start, variables, cause):
    executor = start(**variables)
    agent.launch("t", "wait")
    agent.until("t", "RUNNING")
    agent.crash()
    assert executor.exit_code() == 1
    assert cause in executor.errors()
    assert sorted(executor.notes()) == ["run t", "shutdown"]


def test_a_refused_subscription_is_not_repeated(agent, start):
    agent.refusals = {Call.SUBSCRIBE: 403}
    executor = start()
    assert executor.exit_code() == 1
    assert "refused this executor with 403: 'Not today'" in executor.errors()
    assert len(agent.refused) == 1


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"MESOS_AGENT_ENDPOINT": ""}, "MESOS_AGENT_ENDPOINT is not set"),
        ({"MESOS_RECOVERY_TIMEOUT": "15"}, "must be a duration such as 15mins, not '15'"),
    ],
)
def test_a_wrong_environment_is_named(variables, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_settings(ENVIRONMENT | variables)


def test_the_library_loads_none_of_the_scheduler():
    script = "import sys, hasched.executor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "requests" in loaded
    assert not {"fastapi", "kazoo", "pydantic", "hasched.scheduler"} & set(loaded)
