"""Maintenance windows, inverse offers and draining."""

from signal import SIGKILL, SIGTERM

import pytest

from hasched.local.mesos import model
from hasched.proto.mesos_pb2 import Unavailability
from tests.local import calls
from tests.local.scenario import Scenario, with_running_task
from tests.local.test_model_executors import EXECUTOR, Played, status

WINDOW = Unavailability(start={"nanoseconds": 10 * 10**9})


def asked_to_leave():
    s = with_running_task()
    s.mesos.schedule_maintenance({0: WINDOW})
    assert s.seen() == ["RESCIND", "INVERSE_OFFERS"]
    return s


def answer(s, kind, seconds):
    offer_ids = [{"value": s.inverse_offers[-1].id.value}]
    s.send(calls.call(kind, inverse_offer_ids=offer_ids, filters={"refuse_seconds": seconds}))


def test_a_window_marks_offers_asks_once_kills_nothing_and_forbids_a_drain():
    s = asked_to_leave()
    [offer] = s.offers.values()
    assert s.inverse_offers[0].unavailability == offer.unavailability == WINDOW
    s.host.drain()
    s.wait(100)
    assert s.seen() == []
    s.mesos.schedule_maintenance({})
    assert s.seen() == ["RESCIND_INVERSE_OFFER", "RESCIND"]
    assert not s.whole_offer().HasField("unavailability")


@pytest.mark.parametrize("kind", ["ACCEPT_INVERSE_OFFERS", "DECLINE_INVERSE_OFFERS"])
def test_either_answer_holds_until_its_filter_ends_or_a_revive(kind):
    s = asked_to_leave()
    s.send(calls.call("SUPPRESS"))
    s.decline_all()
    answer(s, kind, 30)
    s.wait(29)
    assert s.seen() == []
    s.wait(2)
    assert s.seen() == ["INVERSE_OFFERS"]
    answer(s, kind, 30)
    s.send(calls.call("REVIVE"))
    s.wait(1)
    assert s.seen() == ["INVERSE_OFFERS"]


def test_a_framework_with_nothing_there_is_not_asked():
    s = Scenario()
    s.subscribe()
    s.send(calls.call("SUPPRESS"))
    s.decline_all()
    s.mesos.schedule_maintenance({0: WINDOW})
    s.wait(10)
    assert s.seen() == []


def test_a_new_subscriber_and_a_new_master_ask_again():
    s = asked_to_leave()
    for change in (s.subscribe, s.fail_master):
        change()
        s.wait(1)
        assert "INVERSE_OFFERS" in s.seen()


def test_by_default_a_command_keeps_the_grace_period_of_its_launch():
    s = Scenario(pretend=False)
    s.subscribe()
    s.launch(kill_policy={"grace_period": {"nanoseconds": 100 * 10**9}})
    s.host.drain(2)
    s.wait(99)
    assert [order.signal for order in s.orders(model.SignalProcess)] == [SIGTERM]


def test_a_drain_caps_the_grace_period_and_ends_only_once_the_tasks_have():
    s = Scenario(pretend=False)
    s.subscribe()
    over_http = {"variables": [{"name": "MESOS_HTTP_COMMAND_EXECUTOR", "value": "1"}]}
    command = {"value": "sleep 1000", "environment": over_http}
    s.launch(command=command, kill_policy={"grace_period": {"nanoseconds": 100 * 10**9}})
    s.host.drain(2)
    s.host.reactivate()
    s.wait(2)
    signals = s.orders(model.SignalProcess)
    assert [order.signal for order in signals] == [SIGTERM, SIGKILL]
    s.mesos.process_exited(signals[0].process, -SIGKILL)
    s.wait(5)
    assert (s.seen()[-1], s.offers) == ("KILLED executor AGENT_DRAINING", {})
    s.host.reactivate()
    s.launch("u")
    assert s.seen()[-1] == "RUNNING executor"


def test_a_drain_can_end_with_the_agent_gone():
    s = with_running_task()
    s.host.drain(mark_gone=True)
    assert s.seen() == ["RESCIND", "GONE_BY_OPERATOR executor AGENT_DRAINING", "FAILURE"]


def test_an_idle_executor_keeps_a_reactivated_agent_draining():
    e = Played()
    e.call("SUBSCRIBE")
    e.s.host.drain()
    e.s.wait(1)
    e.call("UPDATE", status=status("KILLED"))
    assert e.s.seen()[-1] == "KILLED executor AGENT_DRAINING"
    e.s.host.reactivate()
    e.s.launch("u", executor=EXECUTOR)
    assert e.s.seen() == ["DROPPED agent AGENT_DRAINING"]
