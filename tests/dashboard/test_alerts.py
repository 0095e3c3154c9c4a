"""What the dashboard says in outages, which are written into a real replica's answer."""

import pytest
from playwright.sync_api import expect

from hasched.documents import ClusterStatus

OUTAGES = {
    "No store": ({"zookeeper": False, "leader": None, "store_error": "it is <b>gone"}, "<b>gone"),
    "Halted": ({"halted": "the framework was removed", "subscribed": False}, "was removed"),
    "No leader": ({"leader": None, "subscribed": False}, "Tasks go on running"),
    "No Mesos": ({"subscribed": False, "mesos_error": "it refuses us"}, "it refuses us"),
    "Tearing down": ({"tearing_down": True, "paused": True}, "Every task is being stopped"),
    "Strays": ({"strays": 2}, "2 tasks with no record"),
}


@pytest.mark.parametrize("title", OUTAGES)
@pytest.mark.long
def test_an_outage_raises_its_own_alert_and_no_other(page, client, title):
    fields, cause = OUTAGES[title]
    assert fields.keys() <= ClusterStatus.model_fields.keys()
    status = client.cluster().model_dump(mode="json") | fields
    page.route("**/v1/cluster", lambda route: route.fulfill(json=status))
    page.goto("/")
    alerts = page.get_by_role("status", name="Cluster alerts").locator("> *")
    expect(alerts).to_contain_text([title])
    expect(alerts).to_have_count(1)
    expect(alerts).to_contain_text(cause)
    expect(page.get_by_text("ZooKeeper connected")).to_be_visible()
