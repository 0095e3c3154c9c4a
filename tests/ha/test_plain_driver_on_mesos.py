"""Both drivers without `zk=`, on the stand-in or, with HASCHED_TEST_MESOS_BIN, on real Mesos."""

import getpass
import shlex
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from hasched.ha import MesosSchedulerDriver, Scheduler, decode_data, encode_data
from hasched.local.mesos_cluster import MesosSecurity, StandInMesos, local_mesos
from hasched.local.processes import wait_for
from tests.ha.mesos.authority import Authority
from tests.ha.recorder import Recorder
from tests.local.calls import scalar
from tests.local.subscriber import BIN_DIR

HERE = Path(__file__).parent
SHIM = {"name": "PYTHONPATH", "value": str(HERE.parents[1] / "deploy/pymesos")}
EXECUTOR = {
    "executor_id": {"value": "echo"},
    "source": "a test",
    "command": {
        "value": shlex.join([sys.executable, "-P", str(HERE / "echo_executor.py")]),
        "environment": {"variables": [SHIM]},
    },
}
RESOURCES = [scalar("cpus", 0.1), scalar("mem", 32), scalar("disk", 1)]


class Framework:
    """A driver that a test steers from its own thread."""

    def __init__(self, master, info, **options):
        self.callbacks = Recorder(Scheduler)
        info = {"name": "plain", "user": getpass.getuser(), "checkpoint": True, **info}
        self.driver = MesosSchedulerDriver(self.callbacks, info, master, True, **options)

    def offer(self):
        return self.callbacks.first("resourceOffers")[0][0]

    def launch(self, **task):
        offer = self.offer()
        self.driver.launchTasks(offer.id, [new_task(offer, "t", **task)], {"refuse_seconds": 0})
        return offer

    def until(self, state):
        while (status := self.callbacks.first("statusUpdate")[0]).state != f"TASK_{state}":
            assert status.state in ("TASK_STARTING", "TASK_RUNNING"), status
        return status


def new_task(offer, name, **fields):
    ids = {"task_id": {"value": name}, "agent_id": offer.agent_id}
    return {"name": name, **ids, "resources": RESOURCES, **fields}


@contextmanager
def running(master, info=(), **options):
    framework = Framework(master, dict(info), **options)
    framework.driver.start()
    try:
        yield framework
    finally:
        framework.driver.teardown()
        framework.driver.join()


@pytest.fixture(scope="module")
def mesos(tmp_path_factory):
    with local_mesos(tmp_path_factory.mktemp("mesos"), bin_dir=BIN_DIR, agents=1) as cluster:
        yield cluster


@pytest.fixture
def framework(mesos):
    with running(mesos.url.removeprefix("http://")) as framework:
        yield framework


def test_a_task_runs_and_stop_removes_the_framework(mesos, framework):
    framework.launch(command={"value": "true"})
    framework.until("FINISHED")
    assert mesos.frameworks() == [framework.driver.framework_id]
    framework.driver.stop()
    framework.driver.join()
    wait_for(lambda: not mesos.frameworks(), "the teardown")


def test_a_scheduler_and_its_executor_exchange_data_labels_and_messages(framework):
    labels = {"labels": [{"key": "k", "value": "é"}]}
    offer = framework.launch(executor=EXECUTOR, data=encode_data(b"\xff"), labels=labels)
    status = framework.until("RUNNING")
    assert (decode_data(status.data), status.labels, status.message) == (b"\xff", labels, "a test")
    assert "executor_id" not in status  # Mesos leaves that to the executor.
    sender = [EXECUTOR["executor_id"], offer.agent_id]
    framework.driver.sendFrameworkMessage(*sender, encode_data(b"hi"))
    assert framework.callbacks.first("frameworkMessage") == [*sender, encode_data(b"echo hi")]
    framework.driver.killTask(status.task_id)
    framework.until("KILLED")
    assert framework.callbacks.first("executorLost") == [*sender, 0]


def test_a_task_group_reaches_its_executor(framework):
    offer = framework.offer()
    group = {
        "executor": EXECUTOR | {"type": "CUSTOM", "resources": RESOURCES},
        "task_group": {"tasks": [new_task(offer, name) for name in "ab"]},
    }
    group["executor"]["framework_id"] = offer.framework_id
    framework.driver.acceptOffers(offer.id, [{"type": "LAUNCH_GROUP", "launch_group": group}])
    ends = [framework.until("FINISHED") for _ in "ab"]
    assert {end.task_id.value: end.message for end in ends} == dict.fromkeys("ab", "one of 2")


def test_an_executor_survives_a_restart_of_its_agent(mesos, framework):
    offer = framework.launch(executor=EXECUTOR, data="", labels={})
    framework.until("RUNNING")
    mesos.restart_agent(offer.agent_id.value)
    while framework.until("RUNNING").message != "back":
        pass


def test_a_launch_that_mesos_cannot_read_is_reported_with_the_cause(framework):
    framework.launch(command={"value": 7})
    assert "number for field 'value'" in framework.until("ERROR").message


def test_operations_are_reported_acknowledged_and_reconciled(mesos):
    with running(mesos.url, {"role": "r", "principal": "p"}) as framework:
        cpus = scalar("cpus", 1) | {"role": "r", "reservation": {"principal": "p"}}
        for kind in ("RESERVE", "UNRESERVE"):
            operation = {"type": kind, kind.lower(): {"resources": [cpus]}, "id": {"value": kind}}
            framework.driver.acceptOffers(framework.offer().id, [operation], {"refuse_seconds": 0})
            [status] = framework.callbacks.first("operationStatusUpdate")
            assert (status.operation_id.value, status.state) == (kind, "OPERATION_FINISHED")

        def is_forgotten():
            framework.driver.reconcileOperations([status])
            return framework.callbacks.first("operationStatusUpdate")[0].state.endswith("UNKNOWN")

        wait_for(is_forgotten, "the master to get the acknowledgement")


def test_maintenance_brings_an_inverse_offer(mesos, framework):
    offer = framework.offer()
    mesos.schedule_maintenance(offer.agent_id.value, start=time.time() + 3600)
    try:
        assert framework.callbacks.first("offerRescinded") == [offer.id]
        [[inverse]] = framework.callbacks.first("inverseOffers")
        assert inverse.agent_id == offer.agent_id
    finally:
        mesos.clear_maintenance()
    assert framework.callbacks.first("inverseOfferRescinded") == [inverse.id]


def test_a_task_outlives_a_master_failover(server, tmp_path):
    with (
        local_mesos(tmp_path, bin_dir=BIN_DIR, agents=1, masters=3, zk=server.hosts) as mesos,
        running(mesos.url.replace("zk://", "zoo://")) as framework,
    ):
        framework.launch(command={"value": "sleep 600"})
        status, first_master = framework.until("RUNNING"), framework.driver.master
        mesos.fail_master()
        framework.callbacks.first("disconnected")
        [new_master] = framework.callbacks.first("reregistered")
        assert first_master != framework.driver.master == mesos.leading_master().split("/")[-1]
        # The agent is back by the time that the new master offers it.
        wait_for(lambda: framework.offer().id.value.startswith(new_master.id), "a new offer")
        framework.driver.killTask(status.task_id)
        framework.until("KILLED")


def test_a_master_that_wants_a_credential_refuses_a_wrong_one(tmp_path):
    security = MesosSecurity(credentials={"p": "sesame"})
    with local_mesos(tmp_path, bin_dir=BIN_DIR, agents=0, security=security) as mesos:
        with running(mesos.url, principal="p", secret="guess") as framework:
            [message] = framework.callbacks.next("error")
            assert "401" in message
            assert "guess" not in message
        with running(mesos.url, principal="p", secret="sesame") as framework:
            framework.callbacks.next("registered")
            framework.driver.reconcileTasks([{"task_id": {"value": "t"}}])
            framework.until("LOST")


def test_both_drivers_speak_tls_and_the_master_is_verified(tmp_path):
    authority, stranger = Authority(tmp_path / "ca.pem"), Authority(tmp_path / "other.pem")
    security = MesosSecurity(tls_cert=authority.issue(tmp_path / "own.pem"), tls_ca=authority.path)
    with StandInMesos(tmp_path / "mesos", agents=1, security=security) as mesos:
        with running(mesos.url, mesos_ca=stranger.path) as framework:
            [message] = framework.callbacks.next("error")
            assert "not trusted" in message
            assert "HASCHED_MESOS_CA" in message
        with running(mesos.url.removeprefix("https://"), mesos_ca=authority.path) as framework:
            framework.launch(executor=EXECUTOR, data="", labels={})
            framework.until("RUNNING")
