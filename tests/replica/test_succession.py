"""How long a replica that has just started waits for a leader that it has never seen beat."""

from types import SimpleNamespace

import pytest

from hasched.ha.election.election import Survey
from hasched.ha.election.failover_policy import Succession
from hasched.ha.replica.dependencies import Tuning
from hasched.proto.store_pb2 import Beat, Candidate, Term

OLD, ME = Candidate(start_id="old"), Candidate(start_id="me")


@pytest.mark.parametrize(
    ("beat_version", "never_answered", "lost_contact", "due_at"),
    [
        pytest.param(7, {"old"}, False, 101, id="gone"),
        pytest.param(8, {"old"}, False, 105, id="beating behind a firewall"),
        pytest.param(7, set(), False, 105, id="answering"),
        pytest.param(7, {"old"}, True, 105, id="ZooKeeper was away"),
    ],
)
def test_a_cold_start(beat_version, never_answered, lost_contact, due_at):
    succession = Succession(ME, Tuning(takeover_after_s=3))
    succession.starting(100, beat_version=7)
    if lost_contact:
        succession.lost_contact()
    term = Term(leader=OLD, leader_node="c-1")
    survey = Survey(4, term, {"c-1": OLD, "c-2": ME}, Beat(epoch=4), beat_version)
    roster = SimpleNamespace(crashed=set(), never_answered=never_answered)
    plan = succession.plan(102, survey, "c-2", roster)
    assert (plan.at, plan.if_silent) == (due_at, True)
