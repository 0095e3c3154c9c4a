"""The stand-in's allocator: quotas, dominant shares, regions and static reservations."""

import pytest

from hasched.local.mesos import model
from tests.local import calls
from tests.local.scenario import Scenario


def cpus(s):
    offers = s.offers.values()
    return sorted(model.Resources.from_proto(o.resources).total("cpus") / 1000 for o in offers)


def test_offers_are_trimmed_to_what_a_quota_has_left():
    s = Scenario(agents=3)
    s.mesos.leader.master.allocator.set_quota("test", {"cpus": 6000})
    s.subscribe()
    s.wait(3)
    assert cpus(s) == [0, 2, 4]


def test_another_roles_guarantee_is_kept_back():
    s = Scenario(agents=3)
    s.mesos.leader.master.allocator.set_quota("other", {}, {"cpus": 5000})
    s.subscribe()
    s.wait(3)
    assert cpus(s) == [0, 3, 4]


@pytest.mark.parametrize(("weight", "agents"), [(1, 4), (3, 6)])
def test_the_roles_of_one_framework_are_offered_agents_by_their_weights(weight, agents):
    s = Scenario(agents=8)
    s.mesos.leader.master.allocator.set_weight("test", weight)
    s.subscribe(roles=["test", "other"])
    s.wait(3)
    assert [offer.allocation_info.role for offer in s.offers.values()].count("test") == agents


def test_a_remote_agent_is_offered_only_to_a_framework_that_is_aware_of_regions():
    s = Scenario(attributes="rack:a;@domain:far/b")
    s.subscribe()
    s.wait(3)
    assert cpus(s) == []
    s.subscribe(capabilities=(*calls.CAPABILITIES, "REGION_AWARE"))
    assert s.whole_offer().domain.fault_domain.region.name == "far"


def test_a_static_reservation_is_offered_only_to_its_role():
    s = Scenario(resources="cpus:1;cpus(test):2;cpus(other):4")
    s.subscribe()
    s.wait(3)
    assert cpus(s) == [3]
