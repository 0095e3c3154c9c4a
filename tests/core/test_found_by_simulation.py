"""Each of these once went wrong in the simulator."""

import math

from hasched.core import events
from hasched.core.events import Report, Window
from tests.core.driver import service


def test_a_task_stays_on_an_agent_whose_maintenance_was_called_off(cluster):
    [old] = cluster.start(service(), "a")
    cluster.wait(2)
    cluster.feed(events.InverseOffer("leave", "a", Window(cluster.now + 60, math.inf)))
    assert cluster.kills() == [old]
    cluster.report(Report.KILLED, old)
    [new] = cluster.offer("a")
    cluster.report(Report.RUNNING, new)
    cluster.wait(5)
    assert cluster.kills() == []


def test_a_stale_update_is_asked_about_until_its_false_alarm_ends(cluster):
    cluster.wait(5)
    cluster.report(Report.RUNNING, "forgotten.0.0.x")
    assert cluster.questions() == ["forgotten.0.0.x"]
    cluster.wait(2)
    assert cluster.questions() == ["forgotten.0.0.x"]
    cluster.report(Report.NOT_FOUND, "forgotten.0.0.x")
    cluster.wait(60)
    assert (cluster.questions(), cluster.scheduler.strays) == ([], {})
