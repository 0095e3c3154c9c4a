"""Which updates a replicated framework gets, and what its callbacks commit."""

import contextlib

import pytest

from hasched.errors import InvalidInput
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.mesos.session_events import FrameworkRemoved, MasterConfirmed, Unsubscribed
from hasched.ha.tasks.calls import Kill
from hasched.proto.driver_pb2 import Framework
from hasched.proto.records_pb2 import Epoch
from hasched.scheduler.model.state import State
from tests.ha.driver.replicated.scripted import Recorder, Scripted, Tallying, task


def running(scheduler=None, **options):
    framework = Scripted(scheduler or Tallying(), **options)
    framework.scheduler.to_launch = ["0"]
    framework.offer()
    framework.update("0", "RUNNING")
    framework.scheduler.statuses.clear()
    return framework


def kills(framework):
    return [call.task_id for call in framework.calls if isinstance(call, Kill)]


def test_a_repeated_update_and_a_second_end_are_only_acknowledged():
    framework = running()
    uuid = framework.update("0", "FINISHED")
    framework.fail_over(Tallying())
    framework.update("0", "FINISHED", uuid)
    second = framework.update("0", "FAILED")
    assert framework.acknowledged == [uuid, second]
    assert dict(framework.state) == {"TASK_FINISHED": 1, "TASK_RUNNING": 1}


def test_a_callback_that_raises_stores_launches_kills_and_acknowledges_nothing():
    class Failing(Tallying):
        def statusUpdate(self, driver, status):
            super().statusUpdate(driver, status)
            driver.launchTasks({"value": "held"}, [task("1", status)])
            driver.killTask({"value": "0"})
            raise RuntimeError

    framework = running()
    framework.fail_over(Failing())
    before = list(framework.tables.export())
    uuid = framework.update("0", "KILLING")
    assert list(framework.tables.export()) == before
    assert (framework.launched, kills(framework), framework.acknowledged) == ([], [], [])
    new = framework.fail_over(Tallying())
    framework.update("0", "KILLING", uuid)
    assert new.told == [("0", "KILLING")]


def test_the_drivers_own_reconciliation_is_not_passed_on_and_the_frameworks_is():
    framework = running()
    framework.answer("0", "RUNNING")
    assert framework.scheduler.told == []
    framework.do(lambda d: d.reconcileTasks([{"task_id": {"value": name}} for name in "0x"]))
    framework.answer("0", "RUNNING")
    framework.answer("x", "UNKNOWN")
    assert framework.scheduler.told == [("0", "RUNNING"), ("x", "LOST")]


def test_the_agents_own_last_update_is_preferred_to_the_masters_copy():
    framework = running()
    framework.answer("0", "FINISHED")
    framework.update("0", "FINISHED", data="cmVzdWx0")
    framework.wait(60)
    assert [status.get("data") for status in framework.scheduler.statuses] == ["cmVzdWx0"]


@pytest.mark.parametrize("then", [lambda f: f.wait(60), lambda f: f.answer("0", "UNREACHABLE")])
def test_the_masters_copy_of_an_outcome_serves_if_the_agent_sends_none(then):
    framework = running()
    framework.answer("0", "FINISHED")
    then(framework)
    assert framework.scheduler.told == [("0", "FINISHED")]


def test_an_unreachable_task_is_lost_once_and_killed_if_it_returns():
    framework = running()
    new = framework.fail_over(Tallying(), "master-2")
    framework.answer("0", "UNREACHABLE")
    assert new.told == []  # that master may have been deposed
    framework.give(MasterConfirmed(framework.effects.confirm_master))
    framework.update("0", "RUNNING")
    assert kills(framework)
    framework.update("0", "KILLED")
    assert new.told == [("0", "LOST")]


@pytest.mark.parametrize(("said", "told"), [("UNREACHABLE", "UNREACHABLE"), ("GONE", "UNKNOWN")])
def test_a_partition_aware_framework_hears_of_a_partition_and_of_its_end(said, told):
    framework = running(aware=True)
    for state in (said, said, "RUNNING"):
        framework.answer("0", state)
    framework.update("0", "FINISHED")
    assert framework.scheduler.told == [("0", told), ("0", "RUNNING"), ("0", "FINISHED")]
    assert kills(framework) == []


def test_a_kill_is_repeated_by_the_next_leader_until_the_task_ends():
    framework = running()
    framework.do(lambda driver: driver.killTask({"value": "0"}))
    framework.fail_over(Tallying())
    framework.wait(3)
    framework.update("0", "KILLED")
    framework.wait(600)
    assert kills(framework) == ["0", "0"]


def test_an_explicit_acknowledgement_waits_for_the_framework():
    framework = running(Recorder(), implicit=False)
    uuid = framework.update("0", "FINISHED")
    framework.update("0", "FINISHED", uuid)
    assert (framework.scheduler.told, framework.acknowledged) == ([("0", "FINISHED")], [])

    new = framework.fail_over(Recorder("0"))
    framework.offer()
    framework.update("0", "FINISHED", uuid)
    assert (new.told, framework.acknowledged) == ([("0", "FINISHED")], [])
    framework.do(lambda driver: driver.acknowledgeStatusUpdate(new.statuses[0]))
    assert len(framework.sent("acknowledge")) == 1
    framework.update("0", "FINISHED", uuid)
    assert (len(new.told), framework.acknowledged) == (1, [uuid])


def test_an_unacknowledged_update_waits_for_a_new_object_to_repeat_the_launch():
    framework = running(Recorder(), implicit=False)
    uuid = framework.update("0", "FINISHED")
    new = framework.fail_over(Recorder("0"))
    framework.update("0", "FINISHED", uuid)
    assert (new.told, framework.acknowledged) == ([], [uuid])
    framework.offer()
    assert new.told == [("0", "FINISHED")]


def test_the_wait_for_a_repeated_launch_does_not_run_without_a_subscription():
    framework = running(Recorder())
    new = framework.fail_over(Recorder())
    framework.update("0", "FINISHED")
    framework.give(Unsubscribed())
    framework.wait(60)
    assert new.told == []


def test_an_unacknowledged_update_that_changed_the_state_is_not_given_again():
    framework = running(implicit=False)
    uuid = framework.update("0", "FINISHED")
    new = framework.fail_over(Tallying())
    framework.update("0", "FINISHED", uuid)
    assert (new.told, framework.acknowledged) == ([], [uuid])


def test_a_removed_framework_ends_each_of_its_tasks():
    framework = running()
    framework.give(FrameworkRemoved())
    assert framework.scheduler.told == [("0", "LOST")]
    assert framework.scheduler.errors == ["Framework has been removed"]
    assert framework.tables.cluster.halted


def test_a_list_in_the_state_can_be_changed_in_place_and_a_key_deleted():
    framework = Scripted(Recorder())
    framework.do(lambda driver: driver.state.update(done=[1], old=True))
    framework.do(lambda driver: (driver.state["done"].append(2), driver.state.pop("old")))
    framework.fail_over(Recorder())
    assert dict(framework.state) == {"done": [1, 2]}
    with pytest.raises(RuntimeError, match="only in a callback"):
        framework.state["done"] = []


def test_an_exception_undoes_a_transaction_within_a_callback_and_no_more():
    def work(driver):
        driver.state["kept"] = [1]
        with contextlib.suppress(ValueError), driver.transaction():
            driver.state["kept"].append(2)
            driver.state["undone"] = 1
            driver.reviveOffers()
            raise ValueError

    framework = Scripted(Recorder())
    framework.do(work)
    assert (dict(framework.state), framework.sent("revive")) == ({"kept": [1]}, [])


@pytest.mark.parametrize(
    ("key", "value", "refusal"),
    [
        (1, 1, TypeError),
        ("k" * 1025, 1, TypeError),
        ("set", {1}, TypeError),
        ("numbers as keys", [{1: "x"}], TypeError),
        ("nan", float("nan"), ValueError),
        ("large", "x" * 2**20, InvalidInput),
    ],
    ids=lambda given: repr(given)[:20],
)
def test_a_value_that_would_not_read_back_the_same_is_refused(key, value, refusal):
    framework = Scripted(Recorder())
    framework.do(lambda driver: driver.state.update({key: value}))
    assert (type(framework.epoch.failure), dict(framework.state)) == (refusal, {})


def test_a_framework_and_the_job_scheduler_each_refuse_the_others_store():
    frameworks, jobs = FrameworkTables(), State()
    frameworks.frameworks.put("", Framework(name="render"))
    jobs.epochs.put("1", Epoch(number=1))
    assert (frameworks.other_owner(), jobs.other_owner()) == (None, None)
    for reader, writer in ((State(), frameworks), (FrameworkTables(), jobs)):
        reader.apply(writer.uncommitted())
        assert reader.other_owner()
