"""Frameworks with `zk=`, as real processes on a real ZooKeeper."""

import asyncio
import time

import pytest

from hasched.errors import HaschedError
from hasched.ha import MesosSchedulerDriver, NotLeading, Scheduler
from hasched.ha.log.creation import create_store

EACH_ONCE = list(range(12))


def started(replicas):
    return sorted(map(int, replicas.lines("started")))


def wait_until_started(replicas, count):
    replicas.wait_for(lambda: len(started(replicas)) >= count, f"{count} tasks to start")


def let_all_end(replicas):
    for wave in range(3):
        replicas.allow(f"end-{wave}")


@pytest.mark.parametrize("scheduler", ["Counter", "Stateful"])
def test_each_task_runs_once_through_a_crash_and_a_freeze(replicas, mesos, scheduler):
    replicas.start(scheduler, "abc", takeover_after=2)
    replicas.allow("end-0")
    wait_until_started(replicas, 8)
    replicas.leader(1).kill()
    replicas.allow("end-1")
    wait_until_started(replicas, 12)
    frozen = replicas.leader(count := len(replicas.facts("registered")))
    frozen.freeze()
    replicas.allow("end-2")
    replicas.leader(count + 1)
    frozen.thaw()

    endings = list(replicas.ended().values())
    assert started(replicas) == EACH_ONCE
    assert [sorted(state.get("finished", EACH_ONCE)) for state in endings] == [EACH_ONCE] * 2
    assert {framework for _, framework in replicas.facts("registered")} == {replicas.framework_id}
    assert mesos.frameworks() == []

    replicas.start(scheduler, "d")
    assert isinstance(replicas.ended()["d"], dict)
    assert "this framework has finished" in replicas.log_of("d").read_text()
    assert started(replicas) == EACH_ONCE


def test_a_callback_that_raises_is_undone_and_a_new_object_goes_on(replicas):
    let_all_end(replicas)
    replicas.start("Failing", "a")
    assert sorted(replicas.ended()["a"]["finished"]) == EACH_ONCE
    assert started(replicas) == EACH_ONCE
    assert len(replicas.facts("registered")) == 3
    assert "RuntimeError: after counting" in replicas.log_of("a").read_text()


def test_an_object_that_raises_ends_its_program_and_launches_nothing(replicas, mesos):
    replicas.start("Failing", "a", as_object=True)
    assert replicas.ended() == {"a": "RuntimeError: after launching"}
    assert started(replicas) == []
    assert mesos.frameworks() == [replicas.framework_id]


def test_a_deposed_object_raises_and_a_signal_leaves_the_tasks_running(replicas, mesos):
    replicas.start("Counter", as_object=True, takeover_after=1.5)
    wait_until_started(replicas, 4)
    first = replicas.leader(1)
    first.freeze()
    second = replicas.leader(2)
    first.thaw()
    replicas.wait_for(lambda: not first.alive(), "the deposed leader to end")
    second.terminate()
    endings = replicas.ended()
    assert endings[first.name].startswith("NotLeading: this replica no longer leads")
    assert endings[second.name] == {}
    assert mesos.frameworks() == [replicas.framework_id]

    let_all_end(replicas)
    replicas.start("Counter", "c")
    assert replicas.ended()["c"] == {}
    assert started(replicas) == EACH_ONCE


@pytest.mark.long
def test_a_slow_callback_keeps_the_leader_its_seat(replicas):
    let_all_end(replicas)
    replicas.start("Waiting", takeover_after=2)
    replicas.wait_for((replicas.folder / "waiting").exists, "the callback to begin")
    time.sleep(5)  # the slowness under test
    replicas.allow("go-on")
    replicas.ended()
    assert len(replicas.facts("registered")) == 1
    assert started(replicas) == EACH_ONCE


def test_a_stuck_callback_costs_the_seat_and_can_change_nothing_later(replicas):
    replicas.start("Waiting", callback_timeout=2)
    replicas.leader(2)
    wait_until_started(replicas, 4)
    replicas.allow("go-on")
    ((_, raised),) = replicas.wait_for(lambda: replicas.facts("returned"), "it to return")
    assert raised.startswith("NotLeading")
    let_all_end(replicas)
    assert [sorted(state["finished"]) for state in replicas.ended().values()] == [EACH_ONCE] * 2
    assert started(replicas) == EACH_ONCE


def test_transactions_on_other_threads_take_turns_and_an_exception_undoes_one(replicas):
    replicas.start("Adding", "a")
    assert replicas.ended() == {"a": {"sum": 20}}


def test_every_replica_stops_when_an_operator_removes_the_framework(replicas, mesos):
    replicas.start("Stateful")
    wait_until_started(replicas, 4)
    mesos.teardown(replicas.framework_id)
    endings = replicas.ended().values()
    assert ["Mesos has removed the framework" in ending for ending in endings] == [True, True]


def driver_for(address, **framework):
    return MesosSchedulerDriver(
        Scheduler, {"name": "idle", "user": "", **framework}, "127.0.0.1:1", zk=str(address)
    )


def test_a_missing_store_is_named_and_never_made(address, operator):
    with pytest.raises(HaschedError, match="hasched init"):
        driver_for(address).run()
    assert not operator.exists(address.path)


def test_an_id_that_is_not_the_stores_is_refused(address):
    asyncio.run(create_store(address))
    with pytest.raises(HaschedError, match="the framework's `id` is 'mine'"):
        driver_for(address, id={"value": "mine"}).run()


def test_a_replica_that_does_not_lead_has_no_transaction(address):
    with pytest.raises(NotLeading):
        driver_for(address).transaction()
