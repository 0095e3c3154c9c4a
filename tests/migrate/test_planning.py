"""What a migration makes of what Marathon and Mesos say, and what stops it. No process runs."""

import pytest

from hasched.errors import HaschedError
from hasched.migrate.marathon import Reading
from hasched.migrate.mesos import Listing
from hasched.migrate.planning import plan_migration
from hasched.migrate.steps import quiet_s
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import operator_pb2 as operator
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.migration import Agent
from tests.migrate.marathon import ROLE, Instance, app, documents

NOW = 1_800_000_000.0


class Site:
    """Marathon's and the master's views of an app with two tasks, for a test to pull apart."""

    def __init__(self, **fields):
        self.definitions, self.deployments, self.config = [app("/shop/web", 2, **fields)], [], {}
        self.info = mesos.FrameworkInfo(name="marathon", user="svc", principal="marathon")
        self.info.checkpoint, self.info.failover_timeout = True, 604800
        self.info.roles[:] = ["other", ROLE]
        self.listing = Listing(None, agents=[Agent("agent", "host")])
        self.instances = [self.launch(31000), self.launch(31001)]
        self.principal = "marathon"

    def launch(self, port, definition=None):
        """Only Mesos knows of the task."""
        instance = Instance(definition or self.definitions[0], "1.8", launches=1, port=port)
        instance.states[task_id := instance.new_task()] = "TASK_RUNNING"
        task = operator.Task(state=mesos.TASK_RUNNING)
        task.task_id.value, task.agent_id.value = task_id, "agent"
        task.discovery.ports.ports.add(number=port, name="http", protocol="tcp")
        task.discovery.ports.ports.add(number=port, name="http", protocol="udp")
        for name in ("cpus", "mem"):
            task.resources.add(name=name).scalar.value = instance.definition[name]
        for key, value in instance.definition["labels"].items():
            task.labels.labels.add(key=key, value=value)
        self.listing.tasks.append(task)
        return instance

    def reading(self):
        known = documents("id", self.instances, self.definitions, self.deployments, **self.config)
        parts = {name: known[f"/v2/{name}"] for name in ("info", "groups", "deployments")}
        return Reading(url="http://m", at=NOW, pods=[], **known["/v2/tasks"], **parts)

    def outcome(self):
        self.listing.framework = operator.Framework(framework_info=self.info)
        return plan_migration(self.reading(), self.listing, self.principal, NOW)


def test_the_store_has_marathons_identity_apps_and_tasks():
    site = Site(check="HTTP")
    outcome = site.outcome()
    [planned], kept = outcome.plan.apps, outcome.state.cluster.migration
    assert outcome.plan.obstacles == []
    assert (planned.job, planned.tasks, planned.losses, planned.notes) == ("shop_web", 2, [], [])
    assert (kept.framework_id, kept.principal, kept.roles) == ("id", "marathon", [ROLE, "other"])
    assert outcome.state.jobs["shop_web"].app.service_ports == [10_000]
    found = {a.id: (a.ports[0].number, a.health) for a in outcome.state.attempts.values()}
    assert found == {next(iter(i.states)): (i.port, Attempt.PASSING) for i in site.instances}


@pytest.mark.parametrize("end", [mesos.TASK_FAILED, mesos.TASK_KILLED])
def test_a_task_that_has_ended_since_the_reading_gives_way_to_one_that_has_started(end):
    site = Site(check="HTTP")
    site.listing.tasks[0].state = end
    [started], [kept] = site.launch(31002).states, site.instances[1].states
    outcome = site.outcome()
    assert outcome.plan.obstacles == []
    assert outcome.state.attempts.keys() == {started, kept}
    new = outcome.state.attempts[started]
    assert ([port.number for port in new.ports], new.health) == ([31002], Attempt.AWAITED)


def replace_with(site, **fields):
    site.listing.tasks[0].state = mesos.TASK_KILLED
    site.launch(31002, site.definitions[0] | fields)


def lose_agent(site):
    site.instances[0].states = dict.fromkeys(site.instances[0].states, "TASK_UNREACHABLE")
    del site.listing.tasks[0]


HAZARDS = {
    "d-1 of /shop/web is under way": lambda site: site.deployments.append(
        {"id": "d-1", "affectedApps": ["/shop/web"]}
    ),
    "no checkpointing": lambda site: setattr(site.info, "checkpoint", False),
    "kills every task 1m after": lambda site: setattr(site.info, "failover_timeout", 60),
    "would refuse its framework to 'hasched'": lambda site: setattr(site, "principal", "hasched"),
    "Marathon has no principal": lambda site: site.info.ClearField("principal"),
    "run under /bin/own": lambda site: site.config.update(executor="/bin/own"),
    "what runs on far": lambda site: site.listing.awaited_hosts.append("far"),
    "the master does not list": lambda site: site.listing.tasks.pop(),
    "is unreachable": lambda site: setattr(site.listing.tasks[0], "state", mesos.TASK_UNREACHABLE),
    "may still run": lose_agent,
    "no agent shows the volume v": lambda site: setattr(site.instances[0], "volume_id", "v"),
    "has 3 live instances": lambda site: site.launch(31002),
    "belongs to no app": lambda site: site.launch(31002, app("/unseen")),
    "of another version": lambda site: replace_with(site, mem=64),
    "than Marathon had": lambda site: replace_with(site, labels={"HAPROXY_GROUP": "internal"}),
    "/own: it cannot become a job": lambda site: site.definitions.append(
        app("/own", 0, port=10_001, executor="/bin/own")
    ),
}


@pytest.mark.parametrize("expected", HAZARDS)
def test_what_would_kill_or_double_a_task_or_strand_data_is_an_obstacle(expected):
    HAZARDS[expected](site := Site())
    [obstacle] = site.outcome().plan.obstacles
    assert expected in str(obstacle)


def test_with_no_credential_marathons_principal_is_claimed():
    site = Site()
    site.principal = None
    plan = site.outcome().plan
    assert (plan.obstacles, plan.principal) == ([], "marathon")


def test_a_master_that_does_not_know_the_framework_is_named():
    with pytest.raises(HaschedError, match="does not list Marathon's framework, id"):
        plan_migration(Site().reading(), Listing(None), None, NOW)


def test_a_marathon_with_no_app_can_be_taken_over():
    site = Site()
    site.definitions, site.instances, site.listing.tasks = [], [], []
    plan = site.outcome().plan
    assert (plan.apps, plan.obstacles) == ([], [])


@pytest.mark.parametrize(
    ("marathons", "own", "user", "needs_root"),
    [("svc", None, "svc", False), ("root", None, "root", True), ("root", "web", "web", False)],
)
def test_new_tasks_run_as_the_user_that_the_old_ones_did(marathons, own, user, needs_root):
    site = Site(user=own)
    site.info.user = marathons
    outcome = site.outcome()
    assert outcome.state.current_spec("shop_web").user == user
    assert outcome.plan.apps[0].needs_root == needs_root


def test_a_docker_image_keeps_its_own_user():
    outcome = Site(container={"type": "DOCKER", "docker": {"image": "nginx"}}).outcome()
    assert outcome.state.current_spec("shop_web").user is None
    assert outcome.plan.apps[0].needs_root


def test_losses_secrets_and_outdated_tasks_are_named_and_variables_are_not():
    later = {"lastConfigChangeAt": "2024-04-01T00:00:00.000Z"}
    env, secrets = {"KEY": "hunter2", "DB": {"secret": "s"}}, {"s": {"source": "shop/db"}}
    site = Site(env=env, secrets=secrets, storeUrls=["http://x/y"], versionInfo=later)
    plan = site.outcome().plan
    [planned] = plan.apps
    assert plan.obstacles == []
    assert planned.secrets == ["shop_db"]
    assert [loss.partition(":")[0] for loss in planned.losses] == ["storeUrls"]
    assert "an earlier version runs in 2 of its tasks" in planned.notes[-1]
    assert "hunter2" not in plan.model_dump_json()


def test_a_standby_is_awaited_for_longer_than_its_zookeeper_session():
    reading = Site().reading()
    reading.info.zookeeper_config.zk_session_timeout = 10_000
    assert quiet_s(reading) == 15
    reading.info.marathon_config.ha = False
    assert quiet_s(reading) == 2
