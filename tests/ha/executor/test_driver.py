"""The pymesos-style executor driver, against a scripted agent."""

import json
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from hasched.errors import Unavailable
from hasched.ha.dicts import encode_data
from hasched.ha.executor.driver import MesosExecutorDriver
from hasched.ha.executor.interface import Executor
from hasched.ha.mesos import recordio
from hasched.local.processes import is_running, wait_for
from hasched.proto.executor_pb2 import Call
from tests.executor.scripted_agent import ScriptedAgent
from tests.executor.test_serve import ENVIRONMENT
from tests.ha.mesos.authority import Authority
from tests.ha.recorder import Recorder


def status(state, task_id="t", **fields):
    return {"task_id": {"value": task_id}, "state": f"TASK_{state}", **fields}


def emit_json(agent, event):
    agent.stream.put(recordio.encode(json.dumps(event).encode()))


@pytest.fixture
def agent():
    agent = ScriptedAgent()
    yield agent
    agent.close()


@pytest.fixture
def make_driver(agent, monkeypatch):
    drivers = []

    def make_driver(executor, variables=(), **options):
        # MESOS_LOCAL keeps the driver from killing this process's group.
        own = {"MESOS_AGENT_ENDPOINT": agent.endpoint, "MESOS_LOCAL": "1"}
        for name, value in (ENVIRONMENT | own | dict(variables)).items():
            monkeypatch.setenv(name, str(value))
        drivers.append(MesosExecutorDriver(executor, **options))
        return drivers[-1]

    yield make_driver
    for driver in drivers:
        driver.stop()


@pytest.fixture
def start(agent, make_driver):
    """Starts a driver, and launches the task "t" on it."""

    def start(variables=(), **hooks):
        driver = make_driver(executor := Recorder(Executor, **hooks), variables)
        driver.start()
        executor.next("registered")
        agent.launch("t", "")
        executor.next("launchTask")
        return driver, executor

    return start


def test_each_event_reaches_its_callback(agent, make_driver):
    driver = make_driver(executor := Recorder(Executor), use_addict=True)
    seen, on_event = [], driver.on_event
    driver.on_event = lambda event: (seen.append(event["type"]), on_event(event))
    assert (driver.aborted, driver.connected) == (True, False)
    driver.start()
    executor_info, framework_info, agent_info = executor.next("registered")
    assert (executor_info.executor_id.value, framework_info.name) == ("e", "n")
    assert agent_info.hostname == "h"
    assert (driver.aborted, driver.connected, driver.master) == (False, True, agent.endpoint)
    assert (driver.framework_id, driver.executor_id) == ({"value": "f"}, {"value": "e"})

    agent.launch("t", "work")
    assert executor.next("launchTask")[0].data == encode_data(b"work")
    group = [{"task_id": {"value": name}} for name in "ab"]
    emit_json(agent, {"type": "LAUNCH_GROUP", "launch_group": {"task_group": {"tasks": group}}})
    assert [task.task_id.value for task in executor.next("launchTaskGroup")[0]] == ["a", "b"]
    assert list(driver.tasks) == ["t", "a", "b"]
    emit_json(agent, {"type": "HEARTBEAT"})
    emit_json(agent, {"type": "FROM_A_LATER_RELEASE"})
    agent.kill("t")
    assert executor.next("killTask")[0].value == "t"
    agent.emit("MESSAGE", data=b"\xff")
    assert executor.next("frameworkMessage") == ["/w=="]
    agent.emit("ERROR", message="oops")
    assert executor.next("error") == ["oops"]
    agent.emit("SHUTDOWN")
    executor.next("shutdown")
    assert driver.join() is None
    assert (driver.aborted, driver.connected) == (True, False)
    assert seen[:4] == ["SUBSCRIBED", "LAUNCH", "LAUNCH_GROUP", "HEARTBEAT"]


def test_messages_pass_through_untouched(agent, start):
    driver, executor = start()
    task = {"task_id": {"value": "u"}, "new": [{"big": 2**63 - 1}]}
    emit_json(agent, {"type": "LAUNCH", "launch": {"task": task}})
    [received] = executor.next("launchTask")
    assert (received, type(received)) == (task, dict)
    given = status("RUNNING", new="é", timestamp=5, labels={"labels": {"key": "k"}})
    driver.sendStatusUpdate(given)
    sent = agent.documents[-1]["update"]["status"]
    assert sent == given | {"uuid": sent["uuid"], "source": "SOURCE_EXECUTOR"}
    driver.sendFrameworkMessage("aGk=")
    assert agent.calls[-1].message.data == b"hi"


def test_a_status_that_is_used_again_is_a_new_update(agent, start):
    driver, _ = start()
    driver.sendStatusUpdate(update := status("RUNNING"))
    update["state"] = "TASK_FINISHED"
    driver.sendStatusUpdate(update)
    assert agent.states("t") == ["RUNNING", "FINISHED"]
    wait_for(lambda: not driver.updates and not driver.tasks, "the acknowledgements")


def test_a_restarted_agent_is_told_what_it_had_not_acknowledged(agent, start):
    driver, executor = start(launchTask=lambda _, task: task.get("labels", {}).update(labels=7))
    driver.sendStatusUpdate(status("RUNNING"))
    agent.launch("new", "")
    executor.next("launchTask")
    agent.acknowledges = False
    driver.sendStatusUpdate(status("FAILED", message="kept"))
    driver.sendStatusUpdate(status("FINISHED"))  # Toil sends a second terminal update.
    agent.crash()
    executor.next("disconnected")
    agent.down = False
    executor.next("reregistered")
    subscribe = agent.subscription(2)
    assert [task.name for task in subscribe.unacknowledged_tasks] == ["new"]
    assert [update.status.message for update in subscribe.unacknowledged_updates] == ["kept"]


def test_an_update_waits_for_the_agent_and_a_message_does_not(agent, start):
    driver, executor = start()
    agent.crash()
    executor.next("disconnected")
    driver.sendFrameworkMessage("aGk=")
    sender = threading.Thread(target=driver.sendStatusUpdate, args=[status("FINISHED")])
    sender.start()
    agent.refusals[Call.UPDATE] = 503  # A restarted agent answers this until it has recovered.
    agent.down = False
    wait_for(lambda: agent.refused, "a first try")
    agent.refusals.clear()
    sender.join()
    assert agent.until("t", "FINISHED").uuid == agent.refused[0].update.status.uuid
    assert Call.MESSAGE not in [call.type for call in agent.calls]


def test_a_busy_callback_does_not_delay_the_new_subscription(agent, start):
    release = threading.Event()
    start(launchTask=lambda *_: release.wait(60))
    agent.stream.put(None)
    assert [task.name for task in agent.subscription(2).unacknowledged_tasks] == ["t"]
    release.set()


def test_an_invalid_update_raises_and_is_not_repeated(agent, start):
    driver, _ = start()
    agent.refusals[Call.UPDATE] = 400
    with pytest.raises(RuntimeError, match="400: 'Not today'"):
        driver.sendStatusUpdate(status("STAGING"))
    agent.stream.put(None)
    assert not agent.subscription(2).unacknowledged_updates


def test_stop_releases_an_update_that_waits_for_the_agent(agent, start):
    driver, executor = start(disconnected=lambda driver: driver.sendStatusUpdate(status("KILLED")))
    agent.crash()
    executor.next("disconnected")
    driver.stop()
    with pytest.raises(RuntimeError, match="not running"):
        driver.join()


def test_the_shutdown_callback_can_still_report(agent, start):
    driver, _ = start(shutdown=lambda driver: driver.sendStatusUpdate(status("KILLED")))
    agent.emit("SHUTDOWN")
    driver.join()
    assert (agent.states("t"), driver.updates) == (["KILLED"], {})


@pytest.mark.parametrize("variables", [{"MESOS_CHECKPOINT": 0}, {"MESOS_RECOVERY_TIMEOUT": "1ms"}])
def test_an_agent_that_is_lost_for_good_shuts_the_executor_down(agent, start, variables):
    driver, executor = start(variables)
    agent.crash()
    executor.next("disconnected")
    executor.next("shutdown")
    assert driver.join() is None


def test_an_exception_in_a_callback_is_raised_by_join(start):
    driver, _ = start(launchTask=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        driver.join()


def test_a_refused_subscription_is_raised_by_run(agent, make_driver):
    agent.refusals[Call.SUBSCRIBE] = 401
    with pytest.raises(Unavailable, match="refused this executor with 401"):
        make_driver(Executor()).run()


def test_a_stopped_driver_closes_its_stream_and_can_start_again(start):
    before = set(threading.enumerate())
    driver, executor = start()
    [reader] = [t for t in set(threading.enumerate()) - before if t.name == "agent events"]
    driver.abort()
    driver.join()
    wait_for(lambda: not reader.is_alive(), "the stream to close")
    driver.start()
    executor.next("reregistered")


def test_it_speaks_tls_and_shows_its_token(make_driver, tmp_path):
    authority = Authority(tmp_path / "ca.pem")
    agent = ScriptedAgent(authority.serving("127.0.0.1"))
    variables = {
        "MESOS_AGENT_ENDPOINT": agent.endpoint,
        "MESOS_EXECUTOR_AUTHENTICATION_TOKEN": "sesame",
        "LIBPROCESS_SSL_ENABLED": 1,
        "LIBPROCESS_SSL_VERIFY_SERVER_CERT": 1,
        "LIBPROCESS_SSL_HOSTNAME_VALIDATION_SCHEME": "openssl",
        "LIBPROCESS_SSL_CA_FILE": authority.path,
    }

    def report_and_stop(driver, *_):
        driver.sendStatusUpdate(status("RUNNING"))
        driver.stop()

    make_driver(Recorder(Executor, registered=report_and_stop), variables).run()
    agent.close()
    assert (agent.states("t"), agent.authorizations) == (["RUNNING"], {"Bearer sesame"})


STUBBORN = """
import signal, subprocess, sys, time
from hasched.ha.executor.driver import Executor, MesosExecutorDriver
before = signal.getsignal(signal.SIGINT)
MesosExecutorDriver(Executor()).start()
assert signal.getsignal(signal.SIGINT) is before
assert "google.protobuf" not in sys.modules and "kazoo" not in sys.modules
print(subprocess.Popen(["sleep", "120"]).pid, flush=True)
time.sleep(120)
"""


def test_a_process_that_outlasts_its_grace_is_killed_with_its_tasks(agent):
    own = {"MESOS_AGENT_ENDPOINT": agent.endpoint, "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD": "10ms"}
    with subprocess.Popen(
        [sys.executable, "-c", STUBBORN],
        env=ENVIRONMENT | own | {"PATH": os.defpath},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        task = psutil.Process(int(process.stdout.readline()))
        agent.subscription(1)
        agent.emit("SHUTDOWN")
        assert process.wait(60) == -signal.SIGKILL
    wait_for(lambda: not is_running(task), "the task to die")
