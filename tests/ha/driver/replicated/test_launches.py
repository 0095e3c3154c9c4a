"""Launches that are repeated, lost or refused."""

import pytest

from hasched.ha import LaunchRefused
from hasched.ha.driver.replicated import launches
from hasched.ha.driver.replicated.resources import without_launch
from hasched.ha.mesos.session_events import MasterConfirmed, Subscribed
from hasched.ha.tasks.reconciliation import END_MARKER
from hasched.proto.records_pb2 import Cluster
from tests.ha.driver.replicated.scripted import Recorder, Scripted, Tallying, resources, task

OFFER = {"id": {"value": "held"}, "agent_id": {"value": "agent-1"}}


def having_launched(*task_ids, kind=Recorder, **options):
    framework = Scripted(kind(*task_ids), **options)
    for _ in task_ids:
        framework.offer()
    assert framework.launched == list(task_ids)
    return framework


def test_repeats_start_nothing_and_one_offer_serves_them_all():
    framework = having_launched("0", "1")
    framework.update("0", "FINISHED", data="cmVzdWx0", only_in_a_later_mesos=1)
    framework.update("1", "RUNNING")
    new = framework.fail_over(Recorder("0", "1", "2"))
    offer = framework.offer()
    assert framework.launched == ["2"]
    assert new.offers == [offer] * 3
    assert new.told == [("0", "FINISHED"), ("1", "RUNNING")]
    assert (new.statuses[0]["data"], new.statuses[0]["only_in_a_later_mesos"]) == ("cmVzdWx0", 1)


@pytest.mark.parametrize("small_offers", [0, 3])
def test_an_outcome_waits_for_its_repeat_while_the_cluster_is_busy(small_offers):
    framework = having_launched("0")
    new = framework.fail_over(Recorder())
    framework.update("0", "FINISHED")
    for _ in range(small_offers):
        framework.offer(cpus=0.5)
    framework.wait(500)
    assert new.told == []
    new.to_launch.append("0")
    framework.offer()
    framework.wait(1000)
    assert (new.told, framework.launched) == ([("0", "FINISHED")], [])


@pytest.mark.parametrize(
    ("chance", "wait_s"),
    [
        (Scripted.offer, 5),
        (lambda framework: framework.offer(cpus=0.5), 605),
        (lambda framework: framework.do(lambda driver: driver.suppressOffers()), 5),
    ],
)
def test_an_object_that_lets_its_chance_to_repeat_go_by_is_told_once(chance, wait_s):
    framework = having_launched("0")
    new = framework.fail_over(Recorder())
    framework.update("0", "FINISHED")
    chance(framework)
    framework.wait(wait_s)
    assert new.told == [("0", "FINISHED")]
    new.to_launch.append("0")
    framework.offer()
    assert (len(new.told), framework.launched) == (1, [])


def test_an_object_that_has_repeated_a_launch_may_take_its_time_over_the_others():
    framework = having_launched("0", "1")
    new = framework.fail_over(Recorder("0", "new"))
    framework.update("0", "RUNNING")
    framework.update("1", "FINISHED")
    framework.offer()
    framework.wait(500)
    assert (framework.launched, new.told) == (["new"], [("0", "RUNNING")])
    new.to_launch.append("1")
    framework.offer()
    assert new.told == [("0", "RUNNING"), ("1", "FINISHED")]


def test_an_outcome_that_waited_for_a_repeat_survives_the_next_failover():
    framework = having_launched("0")
    framework.fail_over(Recorder())
    assert framework.update("0", "FINISHED") in framework.acknowledged
    last = framework.fail_over(Tallying())
    framework.offer()
    framework.wait(60)
    assert last.told == [("0", "FINISHED")]


def test_an_outcome_that_changed_the_state_is_never_told_again():
    framework = having_launched("0", kind=Tallying)
    framework.update("0", "FINISHED")
    new = framework.fail_over(Tallying("0"))
    framework.offer()
    framework.wait(60)
    assert (new.told, framework.launched, dict(framework.state)) == ([], [], {"TASK_FINISHED": 1})


def test_a_framework_that_repeats_one_task_on_every_offer_gets_no_endless_stream_of_them():
    framework = having_launched("0")
    framework.update("0", "RUNNING")
    new = framework.fail_over(Recorder(*["0"] * 10))
    framework.offer()
    assert (len(new.offers), len(framework.sent("decline"))) == (2, 1)


def test_new_tasks_beside_repeats_are_launched_alone():
    framework = having_launched("0")
    framework.do(lambda d: d.launchTasks(OFFER["id"], [task(n, OFFER) for n in "011"]))
    assert framework.launched == ["0", "1"]


@pytest.mark.parametrize(
    "other", [{"command": {"value": "other"}}, {"data": "eA=="}, {"name": "other"}]
)
def test_the_same_id_for_other_work_is_refused_with_the_whole_call(other):
    framework = having_launched("0")
    tasks = [task("1", OFFER), task("0", OFFER) | other]
    framework.do(lambda driver: driver.launchTasks(OFFER["id"], tasks))
    assert isinstance(framework.epoch.failure, LaunchRefused)
    assert "'0' was launched before for other work" in str(framework.epoch.failure)
    assert (framework.launched, list(framework.tables.tasks)) == (["0"], ["0"])


def test_another_agent_and_other_ports_are_the_same_work():
    def on(agent, port):
        docker = {"image": "web", "port_mappings": [{"host_port": port}]}
        info = task("0", {"agent_id": {"value": agent}}, cpus=port)
        return lambda d: d.launchTasks(OFFER["id"], [info | {"container": {"docker": docker}}])

    framework = Scripted(Recorder())
    framework.do(on("agent-1", 1))
    framework.do(on("agent-2", 2))
    assert (framework.epoch.failure, framework.launched) == (None, ["0"])


@pytest.mark.parametrize("master", ["master-1", "master-2"])
def test_a_launch_that_never_arrived_is_sent_again_to_its_agent(master):
    framework = having_launched("0")
    (first,) = framework.sent("accept")
    new = framework.fail_over(Recorder(), master)
    framework.offer("agent-2")
    offer = framework.offer()
    framework.deny_twice("0")
    if master == "master-2":
        assert framework.launched == []
        framework.give(MasterConfirmed(framework.effects.confirm_master))
    (again,) = framework.sent("accept")
    assert (again["offer_ids"], again["operations"]) == ([offer["id"]], first["operations"])
    assert [each["agent_id"]["value"] for each in new.offers] == ["agent-2"]
    assert new.told == []


def test_only_the_room_of_a_launch_in_doubt_is_kept_from_the_framework():
    framework = having_launched("0")
    new = framework.fail_over(Recorder())
    offer = framework.offer(cpus=3)
    assert new.offers == []
    framework.answer("0", "GONE")
    assert new.offers == [offer | {"resources": resources(2)}]
    framework.wait(2)
    framework.answer("0", "GONE")
    assert (new.rescinded, framework.launched) == ([offer["id"]["value"]], ["0"])


@pytest.mark.parametrize("state", ["STAGING", "RUNNING"])
def test_a_launch_that_did_arrive_is_not_sent_again(state):
    framework = having_launched("0")
    new = framework.fail_over(Recorder())
    offer = framework.offer()
    framework.answer("0", state)
    framework.wait(120)
    assert (new.offers, framework.launched) == ([offer], [])


def test_a_repeat_starts_a_lost_launch_wherever_it_asks():
    framework = having_launched("0")
    new = framework.fail_over(Recorder("0"))
    framework.deny_twice("0")
    framework.offer("agent-2")
    framework.offer("agent-1")
    framework.wait(120)
    assert (framework.launched, new.told) == (["0"], [])
    assert framework.tables.tasks["0"].agent_id == "agent-2"


def test_a_lost_launch_that_finds_no_room_ends_once():
    framework = having_launched("0", aware=True)
    new = framework.fail_over(Recorder())
    framework.deny_twice("0")
    framework.wait(120)
    framework.answer("0", "GONE")
    framework.offer()
    framework.wait(5)
    assert (new.told, framework.launched) == ([("0", "DROPPED")], [])


def test_offers_are_revived_for_as_long_as_a_lost_launch_waits():
    framework = having_launched("0")
    framework.fail_over(Recorder())
    framework.deny_twice("0")
    framework.do(lambda driver: driver.suppressOffers())
    framework.wait(4)
    assert len(framework.sent("revive")) == 2
    framework.offer()
    framework.wait(100)
    assert (len(framework.sent("revive")), framework.launched) == (2, ["0"])


def test_a_lost_launch_that_is_killed_never_starts():
    framework = having_launched("0")
    new = framework.fail_over(Recorder())
    framework.deny_twice("0")
    framework.do(lambda driver: driver.killTask({"value": "0"}))
    framework.offer()
    framework.wait(10)
    assert (new.told, framework.launched) == ([("0", "KILLED")], [])


def test_a_launch_that_the_master_keeps_losing_ends_in_the_end():
    framework = having_launched("0")
    for stream in range(2, 10):
        framework.give(Subscribed(stream, "master-1"))
        framework.offer()
        framework.deny_twice("0")
    assert (framework.launched, framework.scheduler.told) == (["0"] * 6, [("0", "LOST")])


def test_a_dropped_launch_starts_again_only_for_an_object_that_knows_of_the_drop():
    framework = having_launched("0")
    framework.answer("0", "DROPPED", "REASON_INVALID_OFFERS")
    new = framework.fail_over(Recorder("0"))
    framework.offer()
    assert (new.told, framework.launched) == ([("0", "LOST")], [])
    new.to_launch.append("0")
    framework.offer()
    assert framework.launched == ["0"]


def test_after_a_restore_offers_wait_until_running_tasks_have_been_adopted():
    framework = Scripted(Recorder())
    framework.tables.put_cluster(Cluster(expects_strays=True))
    new = framework.fail_over(Recorder("0", "1"))
    framework.offer()
    framework.answer("0", "RUNNING")
    assert new.offers == []
    framework.answer(END_MARKER, "UNKNOWN")
    assert framework.launched == ["1"]


def test_ids_past_the_limit_are_refused_unless_old_ones_can_go(monkeypatch):
    monkeypatch.setattr(launches, "KEEP_LAUNCHES", 2)
    monkeypatch.setattr(launches, "MAX_LAUNCHES", 3)
    framework = having_launched("0", "1", "2")
    framework.do(lambda driver: driver.forget({"value": "1"}))
    for task_id in "012":
        framework.update(task_id, "FINISHED")
    assert list(framework.tables.launches) == ["0", "2"]
    framework.scheduler.to_launch += "34"
    framework.offer()
    framework.offer()
    assert framework.launched == list("0123")
    assert "driver.forget" in str(framework.epoch.failure)


def ports(*spans):
    ranges = [{"begin": begin, "end": end} for begin, end in spans]
    return {"name": "ports", "ranges": {"range": ranges}}


def cpus(value, **more):
    return {"name": "cpus", "scalar": {"value": value}, **more}


@pytest.mark.parametrize(
    ("offered", "needed", "left"),
    [
        ([cpus(0.3)], [cpus(0.1), cpus("0.2")], []),
        ([cpus(1)], [cpus(1.001)], None),
        ([cpus(1, role="web")], [cpus(1)], None),
        ([cpus(1, role="*"), cpus(1, role="web")], cpus(1), [cpus(1, role="web")]),
        ([cpus(1, reservations=[{"role": "web"}])], [cpus(1, role="web")], []),
        ([ports((1, 9))], [ports((3, 4), (9, 9))], [ports((1, 2), (5, 8))]),
        ([ports((1, 3))], [ports((3, 4))], None),
        ([cpus(1)], [{"name": "cpus"}], None),
    ],
)
def test_what_a_launch_leaves_of_an_offer(offered, needed, left):
    launch = {"type": "LAUNCH", "launch": {"task_infos": [{"resources": needed}]}}
    rest = without_launch({"resources": offered}, launch)
    assert rest == (None if left is None else {"resources": left})
