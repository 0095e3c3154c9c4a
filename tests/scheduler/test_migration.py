"""What Marathon has left on the model of Mesos, taken over by the scheduler."""

import asyncio
from dataclasses import replace

import pytest
from starlette.datastructures import QueryParams

from chaos.sim.migration import leftovers
from chaos.sim.migration.leftovers import FORMS, Instance
from hasched.api.access.authorization import authorize
from hasched.api.access.rights import Rights
from hasched.api.access.rules import Rule, Subject
from hasched.backup.jobs import contradictions
from hasched.errors import Denied
from hasched.local.mesos import model
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler import migration
from hasched.scheduler.memory.prerequisites import Policy
from hasched.scheduler.mesos.outgoing import Framework, subscribe_call
from hasched.scheduler.model import inputs, marathon_ids, requests
from hasched.scheduler.model.app_changes import PutApps
from hasched.scheduler.model.apps import find_app
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.model.lookup import find_task_or_member, job_with
from hasched.server.readiness.probe import REFUSED, Outcome
from hasched.server.readiness.prober import Prober
from hasched.server.sandbox import _folder_of
from hasched.spec.namespace import parse_namespace
from hasched.views.events import EventFilter, events_in
from hasched.views.marathon.tasks import task_document, tasks_of
from hasched.views.why.explanation import explain
from tests.scheduler import on_mesos
from tests.scheduler.driver import from_snapshot, service

FRAMEWORK_ID = "framework-1"
SMALL = {"resources": {"cpus": 0.1, "mem": 32}, "ports": {"main": "any"}}
DATA = [{"path": "data", "size": leftovers.VOLUME_MIB}]
SIDECAR = {"name": "proxy", "command": "proxy", "resources": SMALL["resources"]}


def app(**keys):
    return service(**SMALL, **keys)


class Site(on_mesos.ClusterOnMesos):
    """Marathon has launched `instances` of /shop/web, and has stopped."""

    framework = Framework("someone", principal=leftovers.PRINCIPAL)

    def __init__(self, *instances):
        super().__init__(on_mesos.AGENT, on_mesos.AGENT)
        self.calls.clear()
        self.mesos.drain()
        self.mesos.submit(0, leftovers.subscribe_call(FRAMEWORK_ID), None, request="marathon")
        waiting, stream_id = list(instances), None
        for _ in range(12):
            for output in self.mesos.drain():
                if isinstance(output, model.Answered) and output.request == "marathon":
                    stream_id = output.answer.stream_id
                elif not isinstance(output, model.StreamEvent):
                    self._carry_out(output)
                elif (status := output.event.update.status).uuid:
                    call = leftovers.acknowledge_call(FRAMEWORK_ID, status)
                    self.mesos.submit(0, call, stream_id, request="call")
                elif waiting and output.event.offers.offers:
                    call = leftovers.accept_call(output.event.offers.offers[0], waiting)
                    self.mesos.submit(0, call, stream_id, request="call")
                    waiting = []
            self.mesos.advance(self.mesos.now + on_mesos.TICK_S)
        self.mesos.close_stream(stream_id)
        self.tasks, self.agents = leftovers.listed(self.mesos.leader.master, instances)
        self.ids = [task_id for instance in instances for task_id in instance.task_ids]
        assert sorted(self.live()) == sorted(self.ids)

    def live(self):
        return [env["HASCHED_TASK_ID"] for env in self.processes.values()]

    def records(self, spec, jobs=None):
        commands = [requests.Apply(spec.full_name, spec)]
        if spec.namespace != "default":
            namespace = parse_namespace({"name": spec.namespace})
            commands.insert(0, requests.ApplyNamespace(spec.namespace, namespace, force=True))
        state = migration.new_records(leftovers.migration(FRAMEWORK_ID), commands, self.now)
        jobs = {"/shop/web": spec.full_name} if jobs is None else jobs
        return state, migration.adopt(state, jobs, self.tasks, self.agents, self.now)

    def migrate(self, spec):
        state, problems = self.records(spec)
        assert problems == list(contradictions(state)) == []
        return self.lead_from(state)

    def lead_from(self, state):
        self.framework = self.framework.after(state.cluster.migration)
        self.policy = Policy(self.framework.roles)
        self.state, self.standby = state, from_snapshot(state)
        self.fail_over()
        return self

    def reservations(self):
        return [each for resources in self.reserved.values() for each in resources]

    def roll(self, spec):
        self.apply(spec)
        self.settle(spec.full_name)
        self.run_until(lambda: not set(self.live()) & set(self.ids))


def instances(count, **keys):
    forms = [*FORMS]
    return [Instance("/shop/web", n, forms[n % len(forms)], **keys) for n in range(count)]


def labels(resource):
    return {label.key for each in resource.reservations for label in each.labels.labels}


UUID = "4455cb85-0c16-490d-b84e-481f8321fb43"


@pytest.mark.parametrize(
    ("text", "container"),
    [
        *((form, "") for form in (*FORMS, *FORMS.values(), "{app}_{uuid}.3")),
        ("{app}.instance-{uuid}.side-car", "side-car"),
        ("{app}.instance-{uuid}.7.12", "7"),
        ("{app}.marathon-{uuid}_web", "web"),
    ],
)
def test_each_form_of_id_names_its_app_and_instance(text, container):
    parsed = marathon_ids.parse(text.format(app="shop_web.1.2", uuid=UUID))
    assert parsed == ("/shop/web.1.2", UUID, container)
    assert marathon_ids.parse("web.0.3.5107e000-1-2") is None


def test_tasks_are_ready_at_once_and_outlast_a_failover_and_the_same_file():
    spec = app(instances=5, health={"tcp": True}, ready={"tcp": True})
    site = Site(*instances(5))
    state, _ = site.records(spec)
    assert sorted(task.id for task in state.attempts.values() if is_ready(task)) == sorted(site.ids)
    site.migrate(spec).run_for(5)
    site.fail_over()
    site.apply(spec)
    site.run_for(5)
    assert (site.launched, sorted(site.live())) == ([], sorted(site.ids))
    assert site.job("web").rollout.state == "complete"


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_putting_the_same_app_again_restarts_nothing(mode):
    site = Site(*instances(2))
    given = {"id": "/shop/web", "cmd": "serve", "instances": 2, "cpus": 0.1, "mem": 32}
    given |= {"portDefinitions": [{"port": 10001}], "healthChecks": [{"protocol": "HTTP"}]}
    listed = given | {"version": "2019-05-01T10:00:00.000Z"}
    deploy = requests.Deploy("default", PutApps((listed,), "create"), adopting=True)
    state = migration.new_records(leftovers.migration(FRAMEWORK_ID), [deploy], site.now)
    jobs = {"/shop/web": find_app(state, "default", "/shop/web").job.name}
    assert migration.adopt(state, jobs, site.tasks, site.agents, site.now) == []
    site.lead_from(state).run_for(2)
    site.scheduler.carry_out(site.now, requests.Deploy("default", PutApps((given,), mode)))
    site.run_for(15)
    assert (site.launched, sorted(site.live())) == ([], sorted(site.ids))
    assert sorted(site.state.index.with_leader_check) == sorted(site.ids)


def test_marathons_api_shows_them_and_can_kill_one_to_scale_down():
    site = Site(*instances(3))
    given = {"id": "/shop/web", "cmd": "serve", "instances": 3, "cpus": 0.1, "mem": 32}
    deploy = requests.Deploy("default", PutApps((given,), "create"), adopting=True)
    state = migration.new_records(leftovers.migration(FRAMEWORK_ID), [deploy], site.now)
    web = find_app(state, "default", "/shop/web")
    migration.adopt(state, {web.id: web.job.name}, site.tasks, site.agents, site.now)
    site.lead_from(state).run_for(2)
    first, *others = shown = [task_document(site.state, web, t) for t in tasks_of(site.state, web)]
    assert {(t["id"], t["state"], len(t["ports"])) for t in shown} == {
        (task_id, "TASK_RUNNING", 1) for task_id in site.ids
    }
    kill = requests.KillAppTasks("default", web.id, (first["id"],), scale=True)
    site.scheduler.carry_out(site.now, kill)
    site.run_for(15)
    assert (site.launched, set(site.live())) == ([], {task["id"] for task in others})


def test_they_are_scaled_drained_and_rolled_like_any_others():
    site = Site(*instances(3)).migrate(app(instances=3))
    site.do(requests.Scale("web", 2))
    site.run_until(lambda: len(site.live()) == 2)
    assert not site.launched
    host = site.state.attempts[site.live()[0]].host
    site.do(requests.SetDrained(host, True))
    site.run_until(lambda: len(site.live()) == 2 and not set(site.live()) & set(site.ids))
    assert {site.state.attempts[task_id].host for task_id in site.live()} == {"a", "b"} - {host}


def test_a_task_that_ends_after_the_listing_is_replaced_and_one_that_was_missed_is_a_stray():
    site = Site(*instances(3))
    missed, ended = site.tasks.pop().id, site.tasks[0].id
    [process] = [p for p, env in site.processes.items() if env["HASCHED_TASK_ID"] == ended]
    del site.processes[process]
    site.mesos.process_exited(process, 1)
    site.migrate(app(instances=2)).run_until(lambda: site.launched and site.state.strays)
    assert (site.task(ended).state, list(site.state.strays)) == ("failed", [missed])


def test_the_subscription_keeps_the_principal_and_every_role():
    taken = migration.Migration(principal="old", roles=["prod", "dev"], at=1)
    for given, roles in ((("hasched",), []), (("dev", "batch"), ["batch"])):
        framework = Framework("someone", roles=given).after(taken)
        info = subscribe_call(framework, FRAMEWORK_ID).subscribe.framework_info
        assert (info.principal, list(info.roles)) == ("old", ["prod", "dev", *roles])


def test_volumes_are_used_grown_and_purged_and_new_ones_get_no_label_of_marathons():
    kept = instances(5, volume="data")
    kept[0].is_idle = True
    site = Site(*kept).migrate(app(instances=5, volumes=DATA))
    site.roll(app(instances=6, volumes=[{"path": "data", "size": 25}], env={"NEW": "1"}))
    disks = {each.disk.persistence.id: each for each in site.reservations() if each.disk.ByteSize()}
    old = [disks.pop(instance.fill_in("{app}#data#{uuid}")) for instance in kept]
    assert [disk.scalar.value for disk in old] == [25] * 5
    assert [labels(disk) for disk in disks.values()] == [{"hasched.volume"}]
    ports = {int(env["PORT_MAIN"]) for env in site.processes.values()}
    assert ports >= {instance.port for instance in kept}
    site.do(requests.Delete("web", purge=True))
    site.run_until(lambda: not site.state.volumes)
    assert site.reservations() == []


def test_a_pod_is_one_task_whose_volume_moves_to_the_path_of_its_mount():
    pod = Instance("/shop/web", 0, volume="state", containers=["main", "proxy"])
    site = Site(pod).migrate(app(volumes=DATA, sidecars=[SIDECAR]))
    site.run_for(5)
    assert (list(site.state.attempts), site.launched) == (site.ids[:1], [])
    assert not site.state.strays
    folder = _folder_of(find_task_or_member(site.state, site.ids[1]))
    assert folder == f"{pod.executor_id}/runs/latest/tasks/{site.ids[1]}"
    sent = []
    site.tamper = lambda call: sent.append(call) or call
    site.roll(app(volumes=DATA, sidecars=[SIDECAR], env={"NEW": "1"}))
    groups = (each.launch_group for call in sent for each in call.accept.operations)
    disks = {
        (each.disk.persistence.id, each.disk.volume.container_path)
        for group in groups
        for each in group.executor.resources
        if each.HasField("disk")
    }
    assert disks == {(pod.fill_in("{app}#state#{uuid}"), "data")}


def test_a_pod_whose_sidecar_fails_is_replaced_whole():
    site = Site(Instance("/shop/web", 0, containers=["main", "proxy"]))
    site.migrate(app(sidecars=[SIDECAR])).run_for(1)
    [process] = [p for p, env in site.processes.items() if env["HASCHED_TASK_ID"] == site.ids[1]]
    del site.processes[process]
    site.mesos.process_exited(process, 1)
    site.run_until(lambda: len(site.live()) == 2 and not set(site.live()) & set(site.ids))
    assert len(site.launched) == 1


def test_the_leader_stops_a_task_only_after_its_failures_in_a_row():
    site = Site(*instances(1)).migrate(app(health={"tcp": True, "failures": 2}))
    [task_id] = site.ids
    for has_passed in (False, True, False):
        site.feed(inputs.HealthChecked(task_id, has_passed))
        assert is_ready(site.state.attempts[task_id]) == has_passed
    site.fail_over()
    assert site.kills() == []
    site.feed(inputs.HealthChecked(task_id, False))
    assert site.kills() == [task_id]


def test_a_refused_connection_counts_only_once_the_leader_has_reached_that_host():
    state, _ = Site(*instances(1)).records(app(health={"http": "/", "interval": "10ms"}))
    outcomes, reports = [Outcome(REFUSED), Outcome(REFUSED), Outcome(), Outcome(REFUSED)], []

    async def check():
        async def probe(host, port, check):
            assert (port, check.http) == (leftovers.FIRST_PORT, "/")
            return outcomes.pop(0)

        reported = asyncio.Event()
        prober = Prober(state, probe, lambda result: (reports.append(result), reported.set()))
        prober.follow_records()
        await asyncio.wait_for(reported.wait(), 60)
        prober.close()

    asyncio.run(check())
    assert (outcomes, [report.has_passed for report in reports]) == ([], [False])


def test_a_young_task_has_its_grace_and_one_that_mesos_checks_is_left_to_mesos():
    site = Site(Instance("/shop/web", 0), Instance("/shop/web", 1, has_mesos_check=True))
    site.tasks = [replace(task, healthy=None) for task in site.tasks]
    site.migrate(app(instances=2, health={"tcp": True, "failures": 1, "grace": "10s"}))
    assert list(site.state.index.with_leader_check) == site.ids[:1]
    site.feed(inputs.HealthChecked(site.ids[0], False))
    assert site.state.attempts[site.ids[0]].health == Attempt.AWAITED
    site.wait(11)
    site.feed(inputs.HealthChecked(site.ids[0], False))
    assert site.kills() == site.ids[:1]


def test_events_and_rights_follow_the_jobs_namespace_and_not_the_id():
    [instance] = instances(1, volume="data")
    site = Site(instance).migrate(app(namespace="shop", volumes=DATA))

    def ask(team, subject):
        path, rights = {"task_id": site.ids[0], "volume_id": instance.label}, team_rights(team)
        rule, lookup = Rule("write", subject), lambda name: job_with(site.state, name)
        return authorize(team, rights, rule, path, QueryParams(), b"", lookup).target

    assert [ask("shop", Subject.TASK), ask("shop", Subject.VOLUME)] == [*site.ids, instance.label]
    for subject in (Subject.TASK, Subject.VOLUME):
        with pytest.raises(Denied):
            ask("default", subject)
    site.do(requests.Delete("web@shop", purge=True))
    site.run_until(lambda: not site.state.jobs)

    def seen(wanted):
        rows = site.state.events.rows.values()
        return [e for row in rows for e in events_in(row, "store", wanted) if e.task or e.volume]

    ours = [(e.kind, e.job, e.rank) for e in seen(EventFilter("web@shop")) if e.task]
    assert ours == [(f"task.{kind}", "web", 0) for kind in ("adopted", "stopping", "killed")]
    assert seen(EventFilter(readable=frozenset({"default"}))) == []


def team_rights(team):
    return Rights("write", frozenset({team}))


@pytest.mark.parametrize(
    ("keys", "jobs", "detail"),
    [
        ({"instances": 1, "volumes": DATA}, None, "2 live instances and asks for 1"),
        ({"instances": 2}, None, "has the volumes data, but the job would have none"),
        ({"instances": 2, "volumes": DATA, "role": "x"}, None, "reserved for the role 'marathon'"),
        ({"instances": 2, "volumes": DATA}, {}, "belongs to no app that carries over"),
    ],
)
def test_what_would_kill_a_task_or_strand_data_is_a_problem(keys, jobs, detail):
    _, problems = Site(*instances(2, volume="data")).records(app(**keys), jobs)
    assert {(each.app_id, detail in each.detail) for each in problems} == {("/shop/web", True)}


def test_a_task_that_marathon_was_killing_goes_and_takes_no_place():
    site = Site(*instances(2))
    site.tasks = sorted(site.tasks, key=lambda task: task.id)
    site.tasks[0] = replace(site.tasks[0], state=mesos.TASK_KILLING)
    site.migrate(app()).run_until(lambda: site.live() == [site.tasks[1].id])
    assert not site.launched


def test_a_marathon_that_is_back_halts_the_cluster_until_a_resume():
    site = Site(*instances(1)).migrate(app())
    site.feed(inputs.RivalFound("'marathon'"))
    assert site.state.cluster.halted
    why = explain(site.view, site.state.jobs["web"]).model_dump_json()
    assert "a Marathon has taken the framework back ('marathon')" in why
    for command in (requests.ResetFramework("new"), requests.TearDown()):
        assert site.send(command)[0] == 409
    site.do(requests.SetPaused(False))
    assert not site.state.cluster.halted
    assert site.state.cluster.migration.takes_back
    site.subscribe()
    assert not site.state.cluster.migration.takes_back
    events = [e for row in site.state.milestones.rows.values() for e in events_in(row, "store")]
    kinds = [(e.kind, e.alarming) for e in events if e.kind.startswith("cluster.")]
    assert kinds == [
        ("cluster.migrated", False),
        ("cluster.yielded", True),
        ("cluster.resumed", False),
    ]
