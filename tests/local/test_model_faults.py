"""What a scheduler sees when agents, masters and the links between them fail."""

import random
from dataclasses import replace

import pytest

from hasched.local.mesos import model
from tests.local import calls
from tests.local.scenario import TIMINGS, Scenario, with_running_task

GONE = ["GONE master RECONCILIATION"]
UNKNOWN = ["UNKNOWN master RECONCILIATION"]
RUNNING = ["RUNNING master RECONCILIATION"]
UNREACHABLE = ["UNREACHABLE master RECONCILIATION"]
AGENT_REMOVED = ["UNREACHABLE master AGENT_REMOVED", "RESCIND", "FAILURE"]
KILLED = ["KILLING executor", "KILLED executor"]


def fail_master(s):
    s.mesos.masters[0].kill()
    s.mesos.masters[0].start()
    s.wait(3)


def test_a_frozen_agent_becomes_unreachable_and_a_kill_is_forgotten():
    s = with_running_task()
    s.host.freeze()
    s.wait(3)
    assert s.seen() == []
    s.wait(2)
    assert s.seen() == AGENT_REMOVED
    assert s.reconcile("t", s.agent_id) == UNREACHABLE
    assert s.reconcile("t") == UNKNOWN
    assert s.reconcile() == []
    s.kill()
    assert s.seen() == UNREACHABLE
    s.host.thaw()
    s.wait(60)
    assert s.seen() == ["RUNNING master AGENT_REREGISTERED"]


def test_a_short_silence_goes_unnoticed():
    s = with_running_task()
    s.host.partition()
    s.wait(3)
    s.host.heal()
    s.wait(60)
    assert s.seen() == []


def test_a_task_that_ends_while_unreachable_is_reported_by_master_and_executor():
    s = with_running_task()
    s.host.freeze()
    s.wait(2000)
    s.host.thaw()
    assert s.seen() == [*AGENT_REMOVED, "FINISHED master AGENT_REREGISTERED", "FINISHED executor"]


def test_tasks_and_kills_outlast_a_restart_of_the_agent():
    s = with_running_task()
    s.host.stop()
    assert s.seen() == ["RESCIND"]
    assert s.reconcile() == RUNNING
    s.kill()
    s.wait(1)
    assert s.seen() == []
    s.host.start()
    assert s.seen() == KILLED
    assert s.offers


def test_a_framework_without_checkpoints_loses_its_tasks_with_the_agent():
    s = Scenario()
    s.subscribe(checkpoint=False)
    s.launch()
    s.host.stop()
    assert s.seen()[-1] == "LOST master AGENT_DISCONNECTED"


def test_an_acknowledgement_is_dropped_while_the_agent_is_disconnected():
    s = Scenario()
    s.acknowledges = False
    s.subscribe()
    s.launch()
    s.host.stop()
    s.wait(1)
    s.send(calls.acknowledge(s.statuses[0]))
    s.host.start()
    s.wait(1)
    assert s.statuses == [s.statuses[0]] * 2


@pytest.mark.parametrize(
    ("loss", "report", "afterwards"),
    [
        ({}, ["FAILED agent EXECUTOR_TERMINATED"], GONE),
        ({"lose_tasks": True}, ["DROPPED agent RECONCILIATION"], GONE),
        ({"lose_id": True}, ["LOST master AGENT_REMOVED", "FAILURE"], UNKNOWN),
    ],
)
def test_a_reboot(loss, report, afterwards):
    s = with_running_task()
    s.host.power_off(**loss)
    s.wait(1)
    s.host.start()
    assert s.seen() == ["RESCIND", *report]
    assert s.reconcile("t", s.agent_id) == afterwards


def test_draining_kills_tasks_and_ends_offers():
    s = with_running_task()
    s.host.drain()
    s.wait(10)
    assert s.seen() == ["RESCIND", *(f"{state} AGENT_DRAINING" for state in KILLED)]
    assert not s.offers


def test_an_agent_marked_gone_stays_gone_under_the_next_master():
    s = with_running_task()
    s.host.mark_gone()
    assert s.seen() == ["GONE_BY_OPERATOR master AGENT_REMOVED_BY_OPERATOR", "RESCIND", "FAILURE"]
    fail_master(s)
    s.subscribe()
    assert s.reconcile("t", s.agent_id) == ["GONE_BY_OPERATOR master RECONCILIATION"]


def test_a_launch_lost_with_its_connection_is_dropped_by_the_agent():
    s = Scenario()
    s.subscribe()
    s.host.delay(0.25)
    s.launch()
    s.host.reset_connection()
    s.wait(2)
    assert s.seen() == ["DROPPED agent RECONCILIATION"]


def test_followers_point_at_a_dead_leader_until_its_session_ends():
    s = Scenario(masters=3)
    s.mesos.masters[0].kill()
    assert s.subscribe(0) is None
    assert s.subscribe(2) == model.Answer(307, leader=0)
    s.wait(TIMINGS.master_session)
    assert s.subscribe(2) == model.Answer(307, leader=1)
    assert s.subscribe(1).status == 503
    s.wait(TIMINGS.master_recovery)
    assert s.subscribe(1).status == 200
    first, second = [o.info.id for o in s.outputs if isinstance(o, model.LeaderChanged)]
    assert first != second


def test_a_new_master_is_silent_about_an_agent_that_is_not_back():
    s = with_running_task()
    s.host.partition()
    fail_master(s)
    s.subscribe()
    assert s.reconcile("t", s.agent_id) == s.reconcile("t") == s.reconcile() == []
    assert s.reconcile("t", "another agent") == UNKNOWN
    s.host.heal()
    assert s.seen() == []
    assert s.reconcile("t", s.agent_id) == RUNNING


def test_a_new_master_gives_up_on_an_agent_that_never_returns():
    s = with_running_task()
    s.host.power_off()
    fail_master(s)
    s.subscribe()
    s.wait(TIMINGS.agent_return_timeout)
    assert s.seen() == ["FAILURE"]
    assert s.reconcile("t", s.agent_id) == UNREACHABLE


def test_a_new_agent_ignores_a_launch_that_was_meant_for_the_old_one():
    s = Scenario()
    s.subscribe()
    s.host.power_off(lose_id=True)
    s.host.delay(1)
    s.host.start()
    s.launch()
    s.wait(3)
    assert [seen.split()[0] for seen in s.seen()] == ["LOST", "FAILURE"]


def test_gone_is_wrong_when_a_launch_crosses_a_registration():
    s = Scenario()
    s.subscribe()
    s.host.partition()
    s.launch()
    s.wait(5)
    assert s.seen() == AGENT_REMOVED
    s.host.heal()
    assert s.seen() == ["STARTING executor", "RUNNING executor"]
    assert s.reconcile("t", s.agent_id) == GONE
    s.kill()
    assert s.seen() == GONE
    s.send(calls.call("SHUTDOWN", executor_id={"value": "t"}, agent_id={"value": s.agent_id}))
    assert s.seen() == KILLED


def test_gone_is_wrong_from_a_master_that_does_not_know_it_was_deposed():
    s = Scenario(masters=3)
    s.mesos.masters[0].freeze()
    s.wait(3)
    s.subscribe(1)
    s.launch()
    s.mesos.masters[0].thaw()
    assert s.subscribe(0).status == 200
    assert s.reconcile("t", s.agent_id) == GONE
    s.wait(TIMINGS.deposed_master_lingers)
    assert s.subscribe(0) == model.Answer(307, leader=1)
    s.subscribe(1)
    assert s.reconcile("t", s.agent_id) == RUNNING


def test_gone_is_wrong_when_the_next_master_forgets_a_removal():
    s = with_running_task()
    s.mesos.close_stream(s.stream)
    assert s.mesos.teardown(calls.FRAMEWORK)
    s.subscribe()
    assert s.seen() == ["Framework has been removed"]
    fail_master(s)
    s.subscribe()
    assert s.reconcile("t", s.agent_id) == GONE


def test_a_frozen_master_answers_when_it_thaws_and_never_if_it_dies():
    s = with_running_task()
    master_host = s.mesos.masters[0]
    for request, fate in (("thawed", master_host.thaw), ("killed", master_host.kill)):
        master_host.freeze()
        s.mesos.submit(0, calls.call("SUPPRESS"), s.stream, request=request)
        assert not [o for o in s.mesos.drain() if isinstance(o, model.Answered)]
        fate()
        answer = model.Answer(202) if request == "thawed" else None
        assert model.Answered(request, answer) in s.mesos.drain()


def run_storm(seed):
    chance = random.Random(seed)
    timings = replace(TIMINGS, link_latency=0.05, executor_start=0.2, agent_return_timeout=8)
    s = Scenario(agents=3, masters=3, seed=seed, timings=timings)
    host_faults = ("freeze", "thaw", "stop", "start", "partition", "heal", "reset_connection")
    for step in range(80):
        host = chance.choice(s.mesos.hosts)
        getattr(host, chance.choice([*host_faults, "power_off"]))()
        if chance.random() < 0.3:
            getattr(chance.choice(s.mesos.masters), chance.choice(("kill", *host_faults[:2])))()
            chance.choice(s.mesos.masters).start()
        if s.mesos.leader and chance.random() < 0.5:
            s.subscribe(s.mesos.leader.index)
        if s.offers:
            s.launch(f"t{step}", f"sleep {chance.randrange(10)}")
        s.kill(f"t{chance.randrange(step + 1)}")
        s.wait(chance.random() * 2)
    for member in (*s.mesos.masters, *s.mesos.hosts):
        member.thaw()
        member.start()
    for host in s.mesos.hosts:
        host.heal()
    s.wait(30)
    s.subscribe(s.mesos.leader.index)
    s.wait(30)
    return s


@pytest.mark.parametrize("seed", range(20))
def test_after_a_storm_of_faults_every_task_ends_and_all_is_on_offer(seed):
    s = run_storm(seed)
    assert s.reconcile() == []
    resources = [resource for offer in s.offers.values() for resource in offer.resources]
    assert str(model.Resources.from_proto(resources)) == "cpus:12;mem:12288"


def test_a_seed_replays_exactly():
    first, again, other = (run_storm(seed).statuses for seed in (1, 1, 2))
    assert first == again != other
