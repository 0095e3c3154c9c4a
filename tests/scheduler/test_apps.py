"""Changes through Marathon's API, as the scheduler carries them out."""

import itertools
import json

import pytest

from hasched.api.marathon.answers import DEPLOYMENT
from hasched.ha.tasks.status import Report
from hasched.scheduler.commands import app_commands
from hasched.scheduler.commands.dispatch import Submission
from hasched.scheduler.model import app_changes as changes
from hasched.scheduler.model import apps, requests
from hasched.spec.job import parse_job
from hasched.views.marathon.apps import definition_document, group_document
from hasched.views.marathon.deployments import running_deployments
from hasched.views.marathon.pods import pod_status
from tests.scheduler.driver import service

WEB = {"id": "/shop/web", "cmd": "serve", "cpus": 0.5, "instances": 2}
POD = {
    "id": "/pod",
    "containers": [
        {
            "name": "main",
            "exec": {"command": {"shell": "serve"}},
            "resources": {"cpus": 0.1, "mem": 32},
            "endpoints": [{"name": "http", "hostPort": 0}],
        }
    ],
}
KEYS = itertools.count()


class Marathon:
    def __init__(self, cluster):
        self.cluster = cluster

    def request(self, change, key=None, **options):
        command = requests.Deploy("default", change, **options)
        return requests.Request(command, key or f"v2-{next(KEYS)}", b"same")

    def send(self, change, **options):
        [answer] = self.together(self.request(change, **options))
        return answer

    def together(self, *asked):
        self.cluster.feed(*[Submission(each, DEPLOYMENT) for each in asked])
        answers = [self.cluster._answers.pop(each) for each in asked]
        return [(status, json.loads(body)) for status, body in answers]

    def do(self, change, **options):
        status, document = self.send(change, **options)
        assert status < 300, document
        return document

    def create(self, app):
        self.do(changes.PutApps((app,), "create", is_pod="containers" in app))
        self.settle()

    def update(self, app_id="/shop/web", *, force=False, **fields):
        return self.send(changes.PutApps(({"id": app_id, **fields},), "merge"), force=force)

    def settle(self):
        """Plays Mesos until every deployment has ended."""
        cluster = self.cluster
        for _ in range(20):
            if not self.deployments():
                return
            cluster.report(Report.RUNNING, *cluster.offer(ports=[(31000, 32000)]))
            cluster.wait(6)
            tasks = cluster.state.attempts.values()
            cluster.report(
                Report.KILLED, *[t.id for t in tasks if t.stop_reason and not t.ended_at]
            )
        raise AssertionError(self.deployments())

    def deployments(self):
        return running_deployments(self.cluster.standby, "default")

    def app(self, app_id="/shop/web"):
        app = apps.app_if_any(self.cluster.standby, "default", app_id)
        return app and definition_document(app)

    def ids(self):
        return [app.id for app in apps.apps_in(self.cluster.standby, "default")]

    def spec(self, name="shop_web"):
        return self.cluster.standby.current_spec(name)


@pytest.fixture
def marathon(cluster):
    return Marathon(cluster)


@pytest.fixture
def web(marathon):
    marathon.create(WEB)
    return marathon.cluster.running("shop_web")


def idle(app_id, **fields):
    return {"id": app_id, "cmd": "serve", "instances": 0, **fields}


def test_an_app_reads_back_as_written_with_defaults(marathon):
    status, answer = marathon.send(changes.PutApps((WEB,), "create"))
    app = marathon.app()
    assert status == 201
    assert answer["definition"].items() >= app.items() >= WEB.items()
    assert (app["mem"], app["networks"]) == (128, [{"mode": "host"}])
    assert app["portDefinitions"][0]["port"] == 10000
    assert marathon.spec().env["MARATHON_APP_VERSION"] == app["version"] == answer["version"]
    assert marathon.send(changes.PutApps((WEB,), "create"))[0] == 409


def test_a_deployment_lasts_until_the_tasks_run_and_never_comes_back(marathon, cluster):
    answer = marathon.do(changes.PutApps((WEB,), "create"))
    cluster.fail_over()
    [deployment] = marathon.deployments()
    assert (deployment["id"], deployment["affectedApps"]) == (answer["deploymentId"], ["/shop/web"])
    marathon.settle()
    assert cluster.job("shop_web").counts.ready == 2
    cluster.report(Report.FAILED, cluster.running("shop_web")[0])
    assert not marathon.deployments()


def test_scaling_restarts_nothing_and_a_label_restarts_everything(marathon, cluster, web):
    configured = marathon.app()["versionInfo"]["lastConfigChangeAt"]
    for size in (3, 2):
        marathon.update(instances=size)
        assert marathon.deployments()[0]["currentActions"][0]["action"] == "ScaleApplication"
        marathon.settle()
        assert cluster.running("shop_web")[:2] == web
        assert len(cluster.running("shop_web")) == marathon.spec().update.max_surge == size
    assert marathon.app()["versionInfo"]["lastConfigChangeAt"] == configured
    marathon.update(labels={"a": "b"})
    marathon.settle()
    assert len({*web, *cluster.running("shop_web")}) == 4


@pytest.mark.parametrize("env", [{}, {"MARATHON_APP_VERSION": "mine"}])
def test_a_restart_replaces_every_task(marathon, cluster, env):
    marathon.create(WEB | {"env": env})
    before = cluster.running("shop_web")
    marathon.do(changes.RestartApp("/shop/web"))
    marathon.settle()
    assert len({*before, *cluster.running("shop_web")}) == 4


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_sending_an_app_again_changes_nothing(marathon, web, mode):
    app = marathon.app()
    for same in (WEB, {key: value for key, value in app.items() if key != "version"}):
        marathon.do(changes.PutApps((same,), mode))
        assert (marathon.app(), marathon.deployments()) == (app, [])


def test_a_change_that_no_task_would_notice_restarts_none(marathon, cluster, web):
    assert marathon.update(fetch=[], uris=[], backoffSeconds=2, mem=128.0)[0] == 200
    marathon.settle()
    assert (marathon.app()["uris"], marathon.spec().backoff.first) == ([], 2)
    assert cluster.running("shop_web") == web


def test_a_deploying_app_is_locked_unless_forced(marathon, web):
    first = marathon.update(cmd="two")[1]["deploymentId"]
    status, refusal = marathon.update(cmd="three")
    assert (status, refusal["deployments"]) == (409, [{"id": first}])
    second = marathon.update(cmd="three", force=True)[1]["deploymentId"]
    assert [each["id"] for each in marathon.deployments()] == [second]
    assert marathon.send(changes.CancelDeployment(second))[0] == 202
    assert marathon.send(changes.CancelDeployment(second))[0] == 404
    assert marathon.update(cmd="four")[0] == 200


def test_two_updates_in_one_step_both_take_effect_under_their_own_versions(marathon, web):
    fields = ({"mem": 64}, {"env": {"A": "1"}})
    puts = (changes.PutApps(({"id": "/shop/web", **each},), "merge") for each in fields)
    (_, one), (_, two) = marathon.together(*[marathon.request(put, force=True) for put in puts])
    assert marathon.app().items() >= (WEB | fields[0] | fields[1]).items()
    assert one["version"] < two["version"]


def test_a_repeat_gets_the_first_answer_from_the_next_leader(marathon, cluster):
    create = changes.PutApps((WEB,), "create")
    first = marathon.send(create, key="once")
    marathon.update(cmd="two", force=True)
    cluster.fail_over()
    assert marathon.send(create, key="once") == first
    assert marathon.app()["cmd"] == "two"


def test_rolling_a_deployment_back_keeps_the_old_tasks(marathon, cluster, web):
    deployment = marathon.update(cmd="broken", instances=3)[1]["deploymentId"]
    marathon.do(changes.RollBackDeployment(deployment))
    marathon.settle()
    assert marathon.app().items() >= WEB.items()
    assert cluster.running("shop_web") == web


def test_rolling_back_a_creation_deletes_and_a_deletion_restores(marathon, cluster, web):
    created = marathon.update("/other", cmd="serve")[1]["deploymentId"]
    deleted = marathon.do(changes.DeleteApp("/shop/web"))["deploymentId"]
    assert marathon.ids() == ["/other"]
    for deployment in (created, deleted):
        marathon.do(changes.RollBackDeployment(deployment))
    marathon.settle()
    assert marathon.ids() == ["/shop/web"]
    assert cluster.job("shop_web").counts.ready == 2


def test_an_app_can_be_made_again_while_it_is_being_deleted(marathon, cluster, web):
    marathon.do(changes.DeleteApp("/shop/web"))
    again = changes.PutApps((WEB | {"cmd": "new"},), "create")
    assert marathon.send(again)[0] == 409
    assert marathon.send(again, force=True)[0] == 201
    marathon.settle()
    assert len({*web, *cluster.running("shop_web")}) == 4
    app = apps.find_app(cluster.standby, "default", "/shop/web")
    assert len(apps.versions_of(cluster.standby, app)) == 1


def test_a_version_is_rolled_back_to_by_its_time(marathon, web):
    first = marathon.app()["version"]
    marathon.update(cmd="two", instances=1)
    assert marathon.update(version=first, cmd="x", force=True)[0] == 422
    assert marathon.update(version="2020-01-01T00:00:00Z", force=True)[0] == 404
    assert marathon.update(version=first, force=True)[0] == 200
    assert marathon.app().items() >= WEB.items()
    assert marathon.app()["version"] > first


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"id": "/Shop"}, "/id"),
        ({"id": "/a/tasks"}, "/id"),
        ({"id": "/shop"}, "/id"),
        ({"id": "/shop/web/inner"}, "/id"),
        ({"cpus": "1"}, "/cpus"),
        ({"cpus": float("nan")}, "/cpus"),
        ({"instances": -1}, "/instances"),
        ({"labels": {"a": 1}}, "/labels/a"),
        ({"cdm": ""}, "/cdm"),
        ({"scaling": {}}, "/scaling"),
        ({"cmd": None}, "/cmd"),
        ({"executor": "/bin/mine"}, "/executor"),
        ({"killSelection": "OLDEST_FIRST"}, "/killSelection"),
        ({"constraints": [["rack", "CLUSTER"]]}, "/constraints(0)"),
        ({"healthChecks": [{"ipProtocol": "IPv6"}]}, "/healthChecks(0)/ipProtocol"),
        ({"ports": [1], "portDefinitions": [{"port": 2}]}, "/ports"),
        ({"user": "root"}, "/user"),
        ({"cmd": "x" * 300_000}, "/"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_field(marathon, fields, path):
    marathon.create(idle("/shop/web"))
    status, refusal = marathon.send(changes.PutApps((idle("/new") | fields,), "create"))
    assert (status, refusal["details"][0]["path"]) == (422, path)
    assert marathon.ids() == ["/shop/web"]


def test_service_ports_are_unique_and_kept(marathon):
    def ports(app_id):
        return [each["port"] for each in marathon.app(app_id)["portDefinitions"]]

    listed = (idle("/a", ports=[0, 0]), idle("/b", portDefinitions=[{"port": 10001}, {}]))
    marathon.do(changes.PutApps(listed, "merge"))
    assert (ports("/a"), ports("/b")) == ([10000, 10002], [10001, 10003])
    marathon.update("/a", ports=[0, 0, 0])
    assert ports("/a") == marathon.app("/a")["ports"] == [10000, 10002, 10004]
    marathon.do(changes.DeleteApp("/b"))
    marathon.create(idle("/c"))
    assert ports("/c") == [10001]


def test_either_form_of_a_network_reads_back_and_outlives_a_new_container(marathon):
    older = {"image": "one", "network": "BRIDGE", "portMappings": [{"containerPort": 80}]}
    marathon.create(idle("/shop/web", container={"docker": older}))
    marathon.update(container={"docker": {"image": "two", "portMappings": older["portMappings"]}})
    docker = marathon.app()["container"]["docker"]
    assert (docker["network"], docker["portMappings"][0]["servicePort"]) == ("BRIDGE", 10000)
    newer = {"docker": {"image": "three"}, "portMappings": [{"containerPort": 81}]}
    marathon.update(container=newer, networks=[{"mode": "container/bridge"}])
    assert marathon.app()["container"]["portMappings"][0]["servicePort"] == 10000
    assert "network" not in marathon.app()["container"]["docker"]
    assert marathon.spec().container.network == "bridge"


def test_a_native_service_is_not_shown_and_not_overwritten(marathon, cluster):
    cluster.apply(service("shop_web"))
    assert marathon.ids() == []
    assert marathon.update(cmd="other", force=True)[0] == 409
    assert marathon.send(changes.DeleteApp("/shop/web"))[0] == 404


def test_native_scale_stop_and_rollback_show(marathon, cluster, web):
    cluster.do(requests.Scale("shop_web", 3))
    marathon.update(cmd="two")
    assert (marathon.app()["instances"], cluster.job("shop_web").instances) == (3, 3)
    cluster.do(requests.RollBack("shop_web", to=1))
    assert (marathon.app()["cmd"], marathon.app()["labels"]) == ("serve", {})
    cluster.do(requests.Stop("shop_web"))
    assert marathon.app()["instances"] == 0
    marathon.update(instances=2, force=True)
    assert not cluster.job("shop_web").stopped


def test_a_native_edit_is_flagged_and_not_undone_in_silence(marathon, cluster):
    marathon.create(idle("/shop/web"))
    cluster.apply(parse_job(marathon.spec().normal_form() | {"priority": 5}))
    assert marathon.app()["labels"] == {apps.EDITED_LABEL: "true"}
    assert marathon.update(cmd="two")[0] == 409
    assert marathon.update(instances=1)[0] == 200
    assert marathon.spec().priority == 5
    marathon.do(changes.PutApps((idle("/shop/web"),), "replace"), force=True)
    assert (marathon.spec().priority, marathon.app()["labels"]) == (0, {})


SHOP = {
    "apps": [idle("cache")],
    "groups": [
        {"id": "data", "apps": [idle("db")]},
        {"id": "front", "dependencies": ["../data"], "apps": [idle("web", instances=3)]},
    ],
}
SHOP_IDS = ["/shop/cache", "/shop/data/db", "/shop/front/web"]


def test_a_group_is_one_deployment_and_its_dependencies_hold(marathon, cluster):
    assert marathon.send(changes.PutGroup("/shop", SHOP, must_be_new=True))[0] == 201
    assert marathon.send(changes.PutGroup("/shop", SHOP, must_be_new=True))[0] == 409
    assert marathon.deployments()[0]["affectedApps"] == marathon.ids() == SHOP_IDS
    assert marathon.update("/shop/cache", cmd="two")[0] == 409  # though its own part has ended
    marathon.update("/shop/front/api", cmd="serve")
    for name in ("shop_front_web", "shop_front_api"):
        assert marathon.spec(name).needed == ["shop_data_db"]
    members = [(app, definition_document(app)) for app in apps.apps_in(cluster.state, "default")]
    [shop] = group_document("/", members, {"apps", "groups"})["groups"]
    assert [group["dependencies"] for group in shop["groups"]] == [[], ["../data"]]
    assert marathon.send(changes.DeleteGroup("/shop/data"), force=True)[0] == 409
    marathon.do(changes.DeleteGroup("/shop"), force=True)
    assert marathon.ids() == []


def test_a_group_changes_wholly_or_not_at_all(marathon, monkeypatch):
    marathon.do(changes.PutGroup("/shop", SHOP))
    bad = {"apps": [idle("new"), idle("worse", user="root")], "groups": []}
    assert marathon.send(changes.PutGroup("/shop", bad), force=True)[0] == 422
    assert marathon.send(changes.PutGroup("/empty", {}))[0] == 422
    monkeypatch.setattr(app_commands, "MAX_APPS_CHANGED", 1)
    assert marathon.send(changes.PutGroup("/big", {"apps": [idle("a"), idle("b")]}))[0] == 422
    assert (marathon.ids(), len(marathon.deployments())) == (SHOP_IDS, 1)
    marathon.do(changes.PutGroup("/shop", {"apps": [idle("new")]}), force=True)
    assert marathon.ids() == [*SHOP_IDS[1:], "/shop/new"]
    marathon.do(changes.PutGroup("/shop", {"groups": [{"id": "data"}]}), force=True)
    assert marathon.ids() == ["/shop/data/db", "/shop/new"]


def test_a_group_is_scaled_and_rolled_back(marathon, cluster):
    first = marathon.do(changes.PutGroup("/shop", SHOP))["version"]
    marathon.do(changes.PutGroup("/shop", {"scaleBy": 1.5}), force=True)
    assert marathon.app("/shop/front/web")["instances"] == 5
    cluster.wait(1)
    marathon.update("/shop/late", cmd="serve")
    marathon.do(changes.PutGroup("/shop", {"version": first}), force=True)
    assert (marathon.ids(), marathon.app("/shop/front/web")["instances"]) == (SHOP_IDS, 3)


def test_an_adopted_app_keeps_its_version_and_can_be_scaled_despite_a_loss(marathon):
    times = {"lastScalingAt": "2020-02-01T00:00:00.000Z"}
    times["lastConfigChangeAt"] = "2020-01-01T00:00:00.123Z"
    theirs = WEB | {"killSelection": "OLDEST_FIRST", "portDefinitions": [{"port": 10007}]}
    theirs |= {"version": times["lastScalingAt"], "versionInfo": times}
    root = {"id": "/", "groups": [{"id": "/shop", "apps": [theirs]}, {"id": "/empty"}]}
    marathon.do(changes.PutGroup("/", root | {"version": theirs["version"]}), adopting=True)
    app = marathon.app()
    assert (app["version"], app["versionInfo"]) == (theirs["version"], times)
    assert (app["portDefinitions"][0]["port"], marathon.deployments()) == (10007, [])
    assert marathon.update(instances=3)[0] == marathon.update(cmd="two", force=True)[0] == 200


def test_a_group_does_not_go_back_to_a_time_before_an_adopted_apps_version(marathon):
    older, newer = "2020-01-01T00:00:00.000Z", "2020-02-01T00:00:00.000Z"
    theirs = {"apps": [idle("a", version=older), idle("b", version=newer)]}
    marathon.do(changes.PutGroup("/", theirs), adopting=True)
    assert marathon.send(changes.PutGroup("/", {"version": older}))[0] == 404
    assert marathon.ids() == ["/a", "/b"]


def test_a_pod_runs_and_has_a_status(marathon, cluster):
    marathon.create(POD)
    pod = apps.find_app(cluster.state, "default", "/pod", is_pod=True)
    status = pod_status(cluster.view, pod, definition_document(pod))
    [instance] = status["instances"]
    assert status["status"] == instance["status"] == "STABLE"
    assert instance["containers"][0]["endpoints"][0]["allocatedHostPort"] >= 31000
    assert marathon.update("/pod", cmd="serve")[0] == 409
    marathon.do(changes.PutApps((POD | {"scaling": {"instances": 2}},), "replace", is_pod=True))
    marathon.settle()
    assert cluster.running("pod")[0] == instance["id"]
    marathon.do(changes.PutGroup("/", {"apps": [], "pods": []}))
    assert marathon.ids() == ["/pod"]
