"""A namespace's events and audit entries give its old and new values."""

from hasched.proto.records_pb2 import Namespace
from hasched.scheduler.model.namespace_changes import MAX_CHARACTERS, describe_changes
from tests.scheduler.test_events import latest


def test_an_event_gives_the_old_and_new_values(cluster):
    cluster.define("shop", guarantee={"cpus": 6, "mem": 64}, limit={"cpus": 6.5}, users=["a", "b"])
    cluster.define("shop", guarantee={"cpus": 3, "mem": 64}, weight=2)
    created, updated = latest(cluster).events[-2:]
    assert created.changes.startswith("guarantee.cpus none -> 6; guarantee.mem none -> 64")
    assert updated.summary == (
        "the namespace shop was changed: weight 1 -> 2; guarantee.cpus 6 -> 3; "
        "limit.cpus 6.5 -> none; users a,b -> none"
    )


def test_a_long_list_shows_what_differs_and_the_whole_is_bounded():
    users = [f"user-number-{n}" for n in range(100)]
    full, fewer = Namespace(users=users), Namespace(users=users[:-1])
    assert describe_changes(full, fewer) == (
        "users user-number-0,...,user-number-99 -> user-number-0,..."
    )
    assert len(describe_changes(full, Namespace())) == MAX_CHARACTERS
