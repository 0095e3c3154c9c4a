"""How long a replica that has just started waits for the leader's next heartbeat."""

from types import SimpleNamespace

import pytest

from hasched.ha.election.election import ElectionState
from hasched.ha.election.failover_policy import FailoverPolicy
from hasched.ha.tuning import Tuning
from hasched.proto.store_pb2 import Candidate, Heartbeat, Term

OLD, ME = Candidate(start_id="old"), Candidate(start_id="me")


@pytest.mark.parametrize(
    ("heartbeat_version", "never_answered", "lost_contact", "due_at"),
    [
        pytest.param(7, {"old"}, False, 101, id="gone"),
        pytest.param(8, {"old"}, False, 105, id="beating behind a firewall"),
        pytest.param(7, set(), False, 105, id="answering"),
        pytest.param(7, {"old"}, True, 105, id="ZooKeeper was away"),
    ],
)
def test_a_cold_start(heartbeat_version, never_answered, lost_contact, due_at):
    failover_policy = FailoverPolicy(ME, Tuning(takeover_after_s=3))
    failover_policy.starting(100, heartbeat_version=7)
    if lost_contact:
        failover_policy.lost_contact()
    term = Term(leader=OLD, leader_node="c-1")
    election_state = ElectionState(
        4, term, {"c-1": OLD, "c-2": ME}, Heartbeat(epoch=4), heartbeat_version
    )
    peer_monitor = SimpleNamespace(crashed=set(), never_answered=never_answered)
    plan = failover_policy.plan(102, election_state, "c-2", peer_monitor)
    assert (plan.at, plan.if_silent) == (due_at, True)
