"""Each of these once went wrong in the simulator."""

import math

from hasched.ha.tasks.status import Report, Update
from hasched.proto import records_pb2 as records
from hasched.scheduler.model import inputs, requests
from hasched.scheduler.model.effects import ReconcileOperation
from hasched.scheduler.model.inputs import MaintenanceWindow, OperationResult
from tests.scheduler.driver import Cluster, batch, service
from tests.scheduler.test_task_groups import SHIPPER, launch
from tests.scheduler.test_volumes import db, operations, request, reserved_in_offer, tell


def test_a_task_stays_on_an_agent_whose_maintenance_was_called_off(cluster):
    [old] = cluster.start(service(), "a")
    cluster.wait(2)
    cluster.feed(inputs.InverseOffer("leave", "a", MaintenanceWindow(cluster.now + 60, math.inf)))
    cluster.offer("b")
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
    assert (cluster.questions(), cluster.state.strays) == ([], {})


def deny(cluster):
    """Mesos answers the questions about operations: it has heard of none."""
    cluster.wait(4)
    [question] = cluster.take(ReconcileOperation)
    cluster.feed(inputs.OperationUpdate(question.operation_id, "a", OperationResult.NOT_DONE))


def test_the_offer_of_a_lost_call_to_make_a_volume_is_given_back(cluster):
    cluster.apply(db())
    request(cluster)
    deny(cluster)
    assert cluster.wants_new_stream


def test_the_offer_of_a_lost_call_to_release_a_volume_is_given_back(cluster):
    cluster.apply(db())
    making = request(cluster)
    tell(cluster, making.create_id, OperationResult.DONE)
    cluster.do(requests.Delete("db", purge=True))
    cluster.offer("a", volume_resources=reserved_in_offer(making.volume.id))
    assert len(operations(cluster)) == 1
    deny(cluster)
    assert cluster.wants_new_stream


def test_a_refused_operation_costs_no_stream(cluster):
    cluster.apply(db())
    making = request(cluster)
    cluster.feed(inputs.OperationUpdate(making.reserve_id, "a", OperationResult.NOT_DONE))
    cluster.feed(inputs.OperationUpdate(making.create_id, "a", OperationResult.NOT_DONE))
    assert not cluster.wants_new_stream


def test_an_agent_that_drops_launches_while_draining_is_left_to_finish(cluster):
    cluster.apply(service(instances=2))
    dropped = cluster.offer()
    for task in dropped:
        cluster.feed(Update(task, "agent-1", Report.LOST, reason=records.AGENT_DRAINED))
    assert cluster.offer() == []
    assert len(cluster.offer("agent-2", cpus=0.1)) == 1
    cluster.wait(2)
    assert len(cluster.offer()) == 1


def test_a_deleted_jobs_task_that_returns_before_it_has_started_is_stopped(cluster):
    cluster.apply(batch(replace_after="1s"))
    [task] = cluster.offer()
    cluster.report(Report.UNREACHABLE, task)
    cluster.do(requests.Delete("work"))
    cluster.wait(5)
    assert not cluster.state.jobs
    cluster.kills()
    cluster.report(Report.STARTING, task)
    cluster.report(Report.RUNNING, task)
    assert task in cluster.kills()


def test_a_canary_whose_restart_waits_for_crashing_ranks_can_be_promoted(cluster):
    update = {"canary": 1, "deadline": "30s", "rollback": False}
    first, second = cluster.start(service(instances=2, update=update))
    cluster.wait(15)
    cluster.apply(service(instances=2, update=update, command="mended"))
    cluster.report(Report.KILLED, first)
    cluster.report(Report.RUNNING, *cluster.offer())
    cluster.report(Report.FAILED, second)
    cluster.do(requests.Restart("web"))
    cluster.wait(60)
    assert cluster.job("web").rollout.state == "awaiting_promotion"


def test_a_surplus_rank_that_was_surging_does_not_keep_a_lower_one_from_opening():
    cluster, update = Cluster(vacant_ranks_per_run=1), {"max_surge": 3, "max_unavailable": 0}
    cluster.apply(service(instances=3, update=update))
    tasks = [task for _ in range(3) for task in cluster.offer()]
    cluster.report(Report.RUNNING, *tasks)
    cluster.wait(15)
    cluster.report(Report.FAILED, *tasks[:2])
    cluster.apply(service(instances=3, update=update, command="new"))
    cluster.do(requests.Scale("web", 1))
    cluster.offer()
    cluster.do(requests.Scale("web", 2))
    cluster.wait(1)
    assert [cluster.task(task).rank for task in cluster.offer()] == [1]


def test_an_abandoned_tasks_sidecar_gets_one_kill_if_the_master_has_forgotten_its_agent(cluster):
    def deny(task_id):
        cluster.feed(
            Update(task_id, "agent-1", Report.UNREACHABLE, reason=records.UNKNOWN_TO_MASTER)
        )

    task, shipper = launch(cluster, service(sidecars=[SHIPPER]))
    cluster.do(requests.KillTask(task))
    deny(task)
    deny(shipper)
    cluster.calls.clear()
    cluster.do(requests.AbandonTask(task))
    for task_id in (task, shipper):
        assert cluster.kills() == [task_id]
        deny(task_id)
    cluster.wait(60)
    assert (cluster.kills(), list(cluster.state.index.task_groups)) == ([], [])
    cluster.report(Report.RUNNING, shipper)
    assert cluster.kills() == [shipper]
