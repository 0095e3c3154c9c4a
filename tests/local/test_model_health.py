"""Health checks, with the test saying how each probe went."""

from signal import SIGTERM

import pytest

from hasched.local.mesos import model
from tests.local.scenario import Scenario

HEALTHY = "RUNNING executor TASK_HEALTH_CHECK_STATUS_UPDATED healthy"
UNHEALTHY = "RUNNING executor TASK_HEALTH_CHECK_STATUS_UPDATED unhealthy"
CHECK = {
    "type": "TCP",
    "tcp": {"port": 80},
    "delay_seconds": 2,
    "interval_seconds": 1,
    "timeout_seconds": 5,
    "grace_period_seconds": 3.5,
    "consecutive_failures": 2,
}


def at_first_probe():
    s = Scenario(pretend=False)
    s.subscribe()
    s.launch(health_check=CHECK)
    s.wait(1.5)
    assert not s.orders(model.Probe)
    s.wait(0.5)
    assert s.seen() == ["STARTING executor", "RUNNING executor"]
    return s


def answer(s, *results):
    for passed in results:
        s.mesos.probe_finished(s.orders(model.Probe)[-1].probe, passed)
        s.wait(1)
    return s.seen()


def test_failures_count_after_the_grace_period_and_enough_of_them_kill():
    s = at_first_probe()
    assert answer(s, False, False) == []
    assert answer(s, False, False) == [UNHEALTHY, UNHEALTHY, "KILLING executor"]
    s.mesos.process_exited(s.orders(model.SignalProcess)[0].process, -SIGTERM)
    assert s.seen() == ["KILLED executor unhealthy"]
    s.wait(60)
    assert len(s.orders(model.Probe)) == 4


def test_a_success_ends_the_grace_period_and_resets_the_count():
    s = at_first_probe()
    assert answer(s, True, False, True, True, False) == [HEALTHY, UNHEALTHY, HEALTHY, UNHEALTHY]


def test_a_probe_that_is_late_has_failed():
    s = at_first_probe()
    s.wait(5.5)
    assert answer(s, True) == [UNHEALTHY]


def test_a_new_master_learns_of_health_from_the_agent():
    s = at_first_probe()
    answer(s, True)
    assert s.reconcile("t") == ["RUNNING master RECONCILIATION healthy"]
    s.fail_master()
    assert s.reconcile("t") == ["RUNNING master RECONCILIATION healthy"]


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ({"type": "COMMAND"}, "field of that name"),
        ({"type": "HTTP", "http": {"port": 80, "path": "ready"}}, "start with '/'"),
        ({"interval_seconds": -1}, "negative"),
    ],
)
def test_an_invalid_check_is_refused(mistake, complaint):
    s = Scenario()
    s.subscribe()
    s.launch(health_check=CHECK | mistake)
    assert s.seen() == ["ERROR master TASK_INVALID"]
    assert complaint in s.statuses[0].message
