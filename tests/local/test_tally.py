"""The stand-in's tally notices what would make a figure worthless."""

from hasched.local.mesos.server.tally import TallyObserver
from hasched.proto.mesos_pb2 import TASK_FAILED, TASK_FINISHED


def test_an_id_that_is_used_again_is_counted_even_after_its_task_has_ended():
    observer = TallyObserver()
    for end in (TASK_FINISHED, TASK_FAILED):
        observer.launched("a")
        observer.acknowledged("a", end)
    tally = observer.tally
    assert (tally.launched, tally.launched_again, tally.finished, tally.failed) == (2, 1, 1, 1)


def test_reconciliation_is_full_only_when_no_live_task_is_left_out():
    observer = TallyObserver()
    observer.subscribed({"a": object(), "b": object()})
    for task_id in ("a", "a", "stranger"):
        observer.reconciled(task_id)
    assert observer.tally.reconciled_at is None
    observer.reconciled("b")
    assert observer.tally.reconciled_at >= observer.tally.subscribed_at
