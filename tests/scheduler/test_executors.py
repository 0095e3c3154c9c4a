"""Custom executors: sharing them, shutting them down, and the messages to and from them."""

import pytest

from hasched import views
from hasched.envelope import Envelope, unwrap, wrap
from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.status import Report, Update
from hasched.proto import records_pb2 as records
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import SendMessage
from tests.scheduler.driver import Cluster, batch


def pool(shared=True, **keys):
    executor = {"command": "worker", "shared": shared, "resources": {"cpus": 1}}
    return batch(command=None, executor=executor, resources={"cpus": 1}, **keys)


def executor_of(cluster, task):
    return cluster.task(task).executor_id


def hear(cluster, task, data):
    raw = wrap(data) if isinstance(data, Envelope) else data
    cluster.feed(inputs.ExecutorMessage(executor_of(cluster, task), "agent-1", raw))


def sent(cluster):
    return [unwrap(call.data) for call in cluster.take(SendMessage)]


def messages(cluster):
    found = (views.message(cluster.standby, each) for each in cluster.standby.messages.values())
    return [(message.text, message.state) for message in found]


def test_a_shared_executor_is_paid_for_once_on_each_agent(cluster):
    cluster.apply(pool(instances=9))
    first = cluster.offer(cpus=4)
    assert [launch.pays_for_executor for launch in cluster.launches()] == [True, False, False]
    cluster.fail_over()
    [later] = cluster.offer(cpus=1, executor_ids=frozenset([executor_of(cluster, first[0])]))
    [elsewhere] = cluster.offer("agent-2", cpus=2)
    assert len({executor_of(cluster, task) for task in [*first, later]}) == 1
    assert executor_of(cluster, elsewhere) != executor_of(cluster, later)


def test_an_executor_that_the_offer_does_not_list_is_left_alone(cluster):
    cluster.apply(pool(instances=3))
    [first] = cluster.offer(cpus=2)
    [second] = cluster.offer(cpus=2)
    [third] = cluster.offer(cpus=1, executor_ids=frozenset([executor_of(cluster, second)]))
    assert executor_of(cluster, first) != executor_of(cluster, second)
    assert executor_of(cluster, third) == executor_of(cluster, second)
    assert cluster.take(ShutDownExecutor) == []


def test_a_task_that_cannot_join_gets_a_fresh_executor_and_keeps_its_retries(cluster):
    cluster.apply(pool(instances=2))
    [first] = cluster.offer(cpus=2)
    [refused] = cluster.offer(cpus=1, executor_ids=frozenset([executor_of(cluster, first)]))
    cluster.feed(Update(refused, "agent-1", Report.FAILED, reason=records.LAUNCH_FAILED))
    [again] = cluster.offer(cpus=2)
    assert executor_of(cluster, again) != executor_of(cluster, first)
    assert cluster.take(ShutDownExecutor) == []
    cluster.feed(Update(again, "agent-1", Report.FAILED, reason=records.LAUNCH_FAILED))
    assert cluster.run("work", 1).counts.failed == 1


@pytest.mark.parametrize("shared", [True, False])
def test_an_idle_executor_is_told_to_shut_down_until_it_is_seen_gone(cluster, shared):
    [task] = cluster.start(pool(shared))
    executor = executor_of(cluster, task)
    cluster.wait(60)
    assert cluster.take(ShutDownExecutor) == []
    cluster.report(Report.FINISHED, task)
    cluster.do(requests.Delete("work"))
    cluster.fail_over()
    cluster.wait(20)
    cluster.offer(executor_ids=frozenset([executor]))
    assert len(cluster.take(ShutDownExecutor)) > 1
    assert list(cluster.standby.executors) == [executor]
    cluster.offer()
    cluster.wait(60)
    assert (cluster.take(ShutDownExecutor), cluster.standby.executors) == ([], {})


def test_the_scheduler_keeps_the_timeout_and_it_counts_as_a_failure(cluster):
    [task] = cluster.start(pool(timeout="1m"))
    cluster.fail_over()
    cluster.wait(61)
    assert cluster.kills() == [task]
    cluster.report(Report.KILLED, task)
    assert (cluster.task(task).reason, cluster.run("work", 1).state) == ("timed_out", "failed")


def test_messages_are_resent_in_order_by_any_leader_until_acknowledged(cluster):
    [task] = cluster.start(pool())
    for data in (b"one", b"two"):
        cluster.do(requests.Send(task, data))
    assert [envelope.number for envelope in sent(cluster)] == [1, 2]
    hear(cluster, task, Envelope(task, acknowledged=1))
    cluster.fail_over()
    cluster.wait(1.5)
    assert sent(cluster) == [Envelope(task, 2, b"two")] * 2
    assert messages(cluster) == [("one", "delivered"), ("two", "pending")]
    cluster.report(Report.FAILED, task)
    cluster.wait(60)
    assert (sent(cluster), messages(cluster)[1]) == ([], ("two", "unconfirmed"))


def test_a_repeat_is_dropped_even_after_the_message_was_forgotten():
    cluster = Cluster(messages_per_task=2)
    [task] = cluster.start(pool())
    for number in (1, 3, 2, 2, 3, 1):
        hear(cluster, task, Envelope(task, number, b"%d" % number))
        assert sent(cluster)[0].acknowledged == cluster.standby.attempts[task].received
        cluster.fail_over()
    hear(cluster, task, b"plain")
    assert [text for text, _ in messages(cluster)] == ["3", "plain"]


def test_a_backlog_pushes_back_and_the_same_request_passes_later():
    cluster = Cluster(undelivered_per_task=1, message_bytes=1)
    [task] = cluster.start(pool())
    cluster.do(requests.Send(task, b"one"))
    assert cluster.send(requests.Send(task, b"two"), key="key")[0] == 429
    hear(cluster, task, Envelope(task, acknowledged=1))
    assert cluster.send(requests.Send(task, b"two"), key="key")[0] == 202
    assert messages(cluster) == [("two", "pending")]
