"""How a replica of a framework stops, with the driver in the test's own process."""

import asyncio
import sys
import threading

import pytest

from hasched.ha import MesosSchedulerDriver, NotLeading, Scheduler
from hasched.ha.log.creation import create_store
from hasched.local.processes import wait_for


@pytest.fixture
def start(mesos, address):
    """Starts a driver whose `registered` does `action`. Returns it and that callback's driver."""
    asyncio.run(create_store(address))
    drivers = []

    def start(action=lambda driver: None):
        given = []

        class Framework(Scheduler):
            def registered(self, driver, frameworkId, masterInfo):
                given.append(driver)
                action(driver)

            def statusUpdate(self, driver, status):
                driver.state.setdefault("updates", []).append(status)

        info = {"name": "stopping", "user": "nobody"}
        drivers.append(driver := MesosSchedulerDriver(Framework, info, mesos.url, zk=str(address)))
        driver.start()
        return driver, wait_for(lambda: given, "the framework to register")

    yield start
    for driver in drivers:
        driver.abort()
        driver.join()


def test_an_exit_in_a_callback_ends_the_program_with_its_status(start, mesos):
    driver, _ = start(lambda driver: sys.exit(3))
    with pytest.raises(SystemExit, match="3"):
        driver.join()
    assert mesos.frameworks() == [driver.framework_id]


def test_an_abort_holds_though_its_callback_then_raises(start):
    driver, given = start(lambda driver: (driver.abort(), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        driver.join()
    assert len(given) == 1


def test_a_stop_that_could_not_be_stored_is_reported(start, mesos):
    go_on = threading.Event()
    driver, _ = start(lambda driver: (go_on.wait(), 1 / 0))
    driver.stop()
    go_on.set()
    with pytest.raises(NotLeading, match="the framework may still exist"):
        driver.join()
    assert mesos.frameworks() == [driver.framework_id]


def test_an_abort_does_not_wait_for_a_callback_that_is_stuck(start):
    go_on = threading.Event()
    driver, _ = start(lambda driver: go_on.wait())
    driver.abort()
    driver.join()
    go_on.set()
    assert (driver.aborted, driver.connected) == (True, False)


def test_a_stopped_driver_starts_again_and_the_old_objects_driver_stays_stopped(start):
    driver, given = start()
    driver.stop(failover=True)
    driver.start()
    wait_for(lambda: len(given) == 2, "the framework to register again")
    assert [each.aborted for each in given] == [True, False]
    with pytest.raises(NotLeading), given[0].transaction():
        given[0].state["stale"] = True


def test_a_malformed_call_raises_in_its_transaction_and_the_epoch_goes_on(start):
    driver, given = start()

    def write_and_kill():
        with driver.transaction():
            driver.state["undone"] = True
            driver.killTask("not a dict")

    with pytest.raises(TypeError, match="an ID must be"):
        write_and_kill()
    with driver.transaction():
        driver.state["kept"] = True
    assert (dict(driver.state), len(given)) == ({"kept": True}, 1)


def test_a_standby_reads_the_state_at_once_and_cannot_remove_the_framework(start, mesos, address):
    leader, _ = start(lambda driver: driver.state.update(key=1))
    wait_for(lambda: leader.state, "the commit")
    standby = MesosSchedulerDriver(Scheduler, leader.framework, mesos.url, zk=str(address))
    standby.start()
    assert dict(standby.state) == {"key": 1}
    with pytest.raises(NotLeading):
        standby.teardown()
    standby.stop()
    standby.join()
    assert mesos.frameworks() == [leader.framework_id]


def test_a_task_that_mesos_cannot_read_ends_with_its_reason(start, mesos):
    def launch(driver):
        nameless = {"task_id": {"value": "0"}, "agent_id": {"value": mesos.agent_ids()[0]}}
        driver.launchTasks({"value": "offer"}, [nameless])

    driver, given = start(launch)
    (status,) = wait_for(lambda: driver.state.get("updates"), "an update")
    assert (status["state"], len(given)) == ("TASK_ERROR", 1)
    assert "name" in status["message"]
