"""An app's tasks, queue and events as Marathon's API shows them, and its kills."""

import json

import pytest

from hasched.api.marathon.tasks import TASK_WORDING
from hasched.ha.tasks.status import Report
from hasched.proto.records_pb2 import Events
from hasched.scheduler.commands.dispatch import Submission
from hasched.scheduler.model import app_changes as changes
from hasched.scheduler.model import apps, inputs, requests
from hasched.views.marathon.events import EventWording
from hasched.views.marathon.queue import queue_item
from hasched.views.marathon.tasks import endpoint_lines, task_fields
from tests.scheduler.driver import service
from tests.scheduler.test_apps import KEYS, POD, WEB, Marathon
from tests.scheduler.test_volumes import request, reserved_in_offer, tell

PORTS = [(31000, 32000)]
CHECKED = WEB | {
    "instances": 1,
    "portDefinitions": [{"port": 10080, "name": "http"}],
    "healthChecks": [{"protocol": "MESOS_HTTP"}],
    "readinessChecks": [{"portName": "http"}],
}


class Tasks(Marathon):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.wording = EventWording("default", dict, has_light_plans=True)
        self.position = cluster.standby.events.last_id

    def ask(self, command):
        asked = requests.Request(command, f"v2-{next(KEYS)}", by="ci")
        self.cluster.feed(Submission(asked, TASK_WORDING))
        status, body = self.cluster._answers.pop(asked)
        return status, json.loads(body)

    def kill(self, *task_ids, namespace="default", **options):
        return self.ask(requests.KillAppTasks(namespace, task_ids=task_ids, **options))

    @property
    def web(self):
        return apps.find_app(self.cluster.state, "default", "/shop/web")

    def fields(self, *embeds):
        return task_fields(self.cluster.view, self.web, set(embeds))

    def states(self):
        return {task["id"]: task["state"] for task in self.fields("tasks")["tasks"]}

    def queued(self):
        return queue_item(self.cluster.view, self.web, with_offers=True)

    def events(self, *prefixes):
        """Those since the last call."""
        state, stored = self.cluster.standby, []
        while self.position < state.events.last_id:
            row, self.position = state.events.row_with(self.position + 1)
            stored += [(1.0, event) for event in Events.FromString(row).events]
        worded = self.wording.documents(state, stored)
        return [event for event in worded if event["eventType"].startswith(prefixes or "")]

    def statuses(self):
        return [event["taskStatus"] for event in self.events("status_update")]


@pytest.fixture
def marathon(cluster):
    return Tasks(cluster)


def test_only_a_task_that_may_get_traffic_is_running_and_each_change_has_an_event(
    marathon, cluster
):
    def expect(state):
        assert (marathon.states(), marathon.statuses()) == ({task: state}, [state])
        line = endpoint_lines(cluster.state, marathon.web, set())
        address = "agent-1.test:31000\t" if state == "TASK_RUNNING" else ""
        assert line == f"shop_web\t10080\t{address}\n"

    marathon.do(changes.PutApps((CHECKED,), "create"))
    [task] = cluster.offer(ports=[(31000, 31000)])
    expect("TASK_STAGING")
    cluster.report(Report.RUNNING, task)
    cluster.report(Report.RUNNING, task, healthy=True)
    expect("TASK_STARTING")
    cluster.feed(inputs.ReadinessChanged(task, ""))
    expect("TASK_RUNNING")
    cluster.report(Report.RUNNING, task, healthy=False)
    expect("TASK_STARTING")
    assert marathon.fields("counts") == {
        "tasksStaged": 0,
        "tasksRunning": 1,
        "tasksHealthy": 0,
        "tasksUnhealthy": 1,
    }
    cluster.report(Report.RUNNING, task, healthy=True)
    expect("TASK_RUNNING")
    cluster.feed(inputs.ReadinessChanged(task, "status 503"))
    expect("TASK_STARTING")
    assert not marathon.fields("readiness")["readinessCheckResults"][0]["ready"]
    cluster.feed(inputs.ReadinessChanged(task, ""))
    expect("TASK_RUNNING")

    assert marathon.kill(task) == (200, {"ids": [task]})
    expect("TASK_KILLING")
    [shown] = marathon.fields("tasks")["tasks"]
    assert (shown["healthCheckResults"][0]["alive"], cluster.kills()) == (False, [])
    cluster.wait(6)
    assert task in cluster.kills()


@pytest.mark.parametrize("ranks", [[0], [3], [0, 2], [0, 1], [0, 1, 2, 3]])
def test_a_kill_that_scales_leaves_the_other_tasks_alone(marathon, cluster, ranks):
    marathon.create(WEB | {"instances": 4})
    before = cluster.running("shop_web")
    victims = [before[rank] for rank in ranks]
    status, answer = marathon.kill(*victims, scale=True)
    assert (status, [each["id"] for each in marathon.deployments()]) == (
        200,
        [answer["deploymentId"]],
    )
    cluster.fail_over()
    marathon.settle()
    assert marathon.states() == {task: "TASK_RUNNING" for task in before if task not in victims}
    assert (marathon.app()["instances"], len(cluster.launched)) == (4 - len(ranks), 4)

    marathon.update(instances=4)
    marathon.settle()
    assert [cluster.task(task).rank for task in cluster.running("shop_web")] == [0, 1, 2, 3]
    marathon.update(cmd="other")
    marathon.settle()
    assert set(before).isdisjoint(marathon.states())


def test_a_kill_that_scales_is_locked_by_a_deployment_unless_forced(marathon, cluster):
    marathon.create(WEB)
    first, second = cluster.running("shop_web")
    marathon.update(instances=3)
    assert marathon.kill(first, scale=True)[0] == 409
    assert set(marathon.states().values()) == {"TASK_RUNNING"}
    assert marathon.kill(first, scale=True, force=True)[0] == 200
    marathon.settle()
    assert (marathon.app()["instances"], second in marathon.states()) == (2, True)
    assert marathon.kill(second, scale=True, wipe=True)[0] == 400


def test_a_kill_reaches_only_the_apps_of_its_namespace(marathon, cluster):
    marathon.create(WEB)
    marathon.create(POD)
    [native], [pod], [task, _] = (
        cluster.start(service()),
        *map(cluster.running, ["pod", "shop_web"]),
    )
    assert marathon.kill(task, namespace="other") == (200, {"ids": []})
    assert marathon.kill(native, pod, "absent") == (200, {"ids": []})
    assert marathon.kill(pod, app_id="/shop/web")[0] == 404
    assert marathon.kill(task, on_host="elsewhere") == (200, {"ids": []})
    assert marathon.kill("absent", "\ud800", scale=True)[0] == 200
    assert marathon.kill("\ud800", app_id="/shop/web")[0] == 404
    assert not any(each.stop_reason for each in cluster.state.attempts.values())
    assert marathon.kill(pod, app_id="/pod", is_pod=True) == (200, {"ids": [pod]})


def test_a_wipe_gives_up_an_unreachable_task(marathon, cluster):
    marathon.create(WEB)
    first, _ = cluster.running("shop_web")
    cluster.report(Report.UNREACHABLE, first)
    assert marathon.states()[first] == "TASK_UNREACHABLE"
    marathon.kill(first, wipe=True)
    assert first not in marathon.states()
    assert len(cluster.offer("agent-2", ports=PORTS)) == 1


def test_the_queue_says_why_offers_did_not_fit_and_a_delay_can_be_ended(marathon, cluster):
    marathon.do(changes.PutApps((WEB | {"instances": 1, "backoffSeconds": 100},), "create"))
    cluster.offer(mem=1, ports=PORTS)
    item = marathon.queued()
    assert (item["count"], item["delay"]["overdue"]) == (1, True)
    assert [each["reason"] for each in item["lastUnusedOffers"]] == [["InsufficientMemory"]]
    [task] = cluster.offer(ports=PORTS)
    assert marathon.queued() is None
    assert marathon.ask(requests.ResetAppDelay("default", "/shop/web"))[0] == 404

    cluster.report(Report.RUNNING, task)
    cluster.report(Report.FAILED, task)
    assert marathon.fields("lastTaskFailure")["lastTaskFailure"]["taskId"] == task
    assert marathon.queued()["delay"] == {"timeLeftSeconds": 100, "overdue": False}
    assert cluster.offer(ports=PORTS) == []
    assert marathon.ask(requests.ResetAppDelay("default", "/shop/web"))[0] == 200
    assert len(cluster.offer(ports=PORTS)) == 1


def test_a_deployment_has_one_start_and_one_end_however_many_apps_it_has(marathon, cluster):
    def kinds():
        events = marathon.events("deployment", "api_post", "app_terminated")
        return [(event["eventType"], event.get("id")) for event in events]

    idle = {"id": "/shop/idle", "cmd": "x", "instances": 0}
    first = marathon.do(changes.PutApps((WEB, idle), "merge"))["deploymentId"]
    post = ("api_post_event", None)
    assert kinds() == [post, ("deployment_info", first), post]
    second = marathon.update(instances=1, force=True)[1]["deploymentId"]
    assert kinds() == [("deployment_failed", first), post, ("deployment_info", second)]
    marathon.settle()
    assert kinds() == [("deployment_step_success", second), ("deployment_success", second)]

    third = marathon.do(changes.DeleteGroup("/shop"))["deploymentId"]
    marathon.settle()
    events = marathon.events()
    assert [e["id"] for e in events if e["eventType"] == "deployment_success"] == [third]
    ended = [e["appId"] for e in events if e["eventType"] == "app_terminated_event"]
    assert ended == ["/shop/idle", "/shop/web"]
    assert [e["taskStatus"] for e in events if "taskStatus" in e] == ["TASK_KILLING", "TASK_KILLED"]


def test_events_leave_out_other_namespaces_and_native_jobs(marathon, cluster):
    cluster.start(service())
    assert marathon.events() == []
    marathon.wording = EventWording("other", dict, has_light_plans=True)
    marathon.create(WEB)
    assert marathon.events() == list(marathon.wording.reminder(cluster.state)) == []


def test_only_a_wipe_destroys_a_tasks_volume(marathon, cluster):
    def start(volume_id):
        [task] = cluster.offer("a", volume_resources=reserved_in_offer(volume_id))
        cluster.report(Report.RUNNING, task)
        return task

    disk = {"containerPath": "data", "mode": "RW", "persistent": {"size": 100}}
    app = WEB | {"instances": 1, "container": {"type": "MESOS", "volumes": [disk]}}
    marathon.do(changes.PutApps((app | {"portDefinitions": []},), "create"))
    making = request(cluster)
    tell(cluster, making.create_id, inputs.OperationResult.DONE)
    marathon.kill(first := start(making.volume.id))
    cluster.report(Report.KILLED, first)
    second = start(making.volume.id)
    marathon.update(instances=2, force=True)
    assert marathon.kill(second, scale=True, force=True)[0] == 422
    marathon.update(instances=1, force=True)
    assert not cluster.state.volumes[making.volume.id].purged_at

    marathon.kill(second, wipe=True)
    cluster.report(Report.KILLED, second)
    assert cluster.state.volumes[making.volume.id].purged_at
    assert request(cluster).volume.id != making.volume.id
