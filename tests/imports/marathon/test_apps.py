"""What each of an app's fields becomes."""

import subprocess
from urllib.parse import urlsplit

import pytest

from tests.client.scripted import Replicas
from tests.imports.marathon.importing import app, docker_app, imported
from tests.scheduler.mesos.launches import ROOMY, environment_of, launch, tasks_from

PERSISTENT = {"containerPath": "data", "mode": "RW", "persistent": {"size": 512}}


def bridged(*mappings, **fields):
    return docker_app({"network": "BRIDGE", "portMappings": list(mappings)}, **fields)


def test_marathons_defaults_are_spelt_out():
    outcome = app(healthChecks=[{}])
    job, health = outcome.job, outcome.job.health
    assert (outcome.lost, outcome.noted) == ([], [])
    assert (job.kind, job.instances, job.resources) == ("service", 1, {"cpus": 1, "mem": 128})
    assert job.ports == {"default": None}
    assert (health.http, health.interval, health.timeout, health.grace) == ("/", 60, 20, 300)


def test_nulls_and_what_the_api_fills_in_are_no_loss():
    answer = {
        **dict.fromkeys(("args", "user", "container", "ipAddress", "residency", "whatever")),
        **{key: [] for key in ("uris", "fetch", "storeUrls", "readinessChecks", "dependencies")},
        "id": "/web",
        "cmd": "./serve",
        "executor": "",
        "role": "*",
        "acceptedResourceRoles": ["*"],
        "ports": [10007],
        "portDefinitions": [{"port": 10007, "protocol": "tcp", "name": "default", "labels": {}}],
        "networks": [{"mode": "host"}],
        "requirePorts": False,
        "backoffSeconds": 1,
        "backoffFactor": 1.15,
        "maxLaunchDelaySeconds": 3600,
        "killSelection": "YOUNGEST_FIRST",
        "unreachableStrategy": {"inactiveAfterSeconds": 300, "expungeAfterSeconds": 600},
        "version": "2019-04-01T10:00:00.000Z",
        "versionInfo": {"lastScalingAt": "2019-04-01T10:00:00.000Z"},
        "tasksRunning": 1,
        "tasks": [{"id": "web.1"}],
    }
    outcome = imported({"app": answer})
    assert outcome.lost == []
    assert outcome.job.env["MARATHON_APP_VERSION"] == "2019-04-01T10:00:00.000Z"
    assert imported({"apps": [answer]}).jobs == imported([answer]).jobs == outcome.jobs


def test_ports_are_service_ports_unless_required():
    outcome = app(ports=[8080, 0])
    assert (outcome.job.ports, outcome.noted) == ({"port0": None, "port1": None}, ["ports"])
    required = app(ports=[8080, 0], requirePorts=True).job
    assert (required.ports, required.env["PORT0"]) == ({"port0": 8080, "port1": None}, "8080")
    assert app(ports=[]).job.ports == {}


def test_old_and_new_forms_of_a_bridge_give_one_job():
    mappings = [
        {"containerPort": 80, "name": "http"},
        {"containerPort": 53, "hostPort": 31053, "protocol": "udp"},
        {"containerPort": 0, "hostPort": 0},
    ]
    old = bridged(*mappings).job
    new = docker_app({}, {"portMappings": mappings}, networks=[{"mode": "container/bridge"}]).job
    assert old == new
    assert old.ports == {"http": None, "port1": 31053, "port2": None}
    assert old.normal_form()["container"]["ports"] == {"http": "80/tcp", "port1": "53/udp"}


def test_mappings_mean_nothing_on_the_hosts_network():
    outcome = docker_app({"portMappings": [{"containerPort": 80}]})
    assert outcome.job.container.network == "host"
    assert "container.docker.portMappings" in outcome.noted


@pytest.mark.parametrize("kind", [app, docker_app])
def test_a_task_gets_marathons_variables(kind):
    ports = [{"port": 9000}, {"port": 0, "name": "admin"}]
    outcome = kind(portDefinitions=ports, labels={"a.b": "c"})
    planned = launch(assigned={"port0": 31001, "admin": 31002})
    planned.spec = outcome.job
    [task] = tasks_from(ROOMY, planned)
    expected = {"PORT": "31001", "PORT0": "31001", "PORT1": "31002", "PORTS": "31001,31002"}
    expected |= {"PORT_9000": "31001", "PORT_ADMIN": "31002", "HOST": "node-1"}
    expected |= {"MESOS_TASK_ID": "task-0", "MARATHON_APP_LABEL_A_B": "c"}
    assert expected.items() <= environment_of(task).items()
    assert outcome.lost == []


def test_the_apps_own_variables_win():
    env = {"PORT": "80", "PORT_HTTP": "81", "MARATHON_APP_ID": "x"}
    job = app(env=env, portDefinitions=[{"name": "http"}]).job
    assert env.items() <= job.env.items()
    assert list(job.ports) == ["port0"]


def test_a_value_that_hasched_would_expand_is_a_loss():
    assert app(ports=[0], env={"A": "$(PORT_PORT0)"}).lost == ["env.A"]
    assert app(env={"A": "$(date)"}).lost == []


def test_args_go_to_the_entrypoint_and_parameters_to_their_keys():
    assert docker_app(args=["-v", "1"]).job.container.args == ("-v", "1")
    pairs = {"user": "app", "workdir": "/srv", "env": "A=b=c", "volume": "/a:/b", "entrypoint": "x"}
    parameters = [{"key": key, "value": value} for key, value in pairs.items()]
    outcome = docker_app({"parameters": parameters, "forcePullImage": True}, args=["-v"])
    job = outcome.job
    assert (job.user, job.workdir, job.env["A"], job.command) == ("app", "/srv", "b=c", ("x", "-v"))
    assert (list(map(str, job.container.mounts)), job.container.pull) == (["/a:/b:rw"], "always")
    assert outcome.lost == []


def test_files_come_from_either_list_once():
    fetch = [{"uri": "http://h/a.zip", "extract": False, "destPath": "b.zip"}]
    first, second = app(fetch=fetch, uris=["http://h/a.zip", "http://h/c.tgz"]).job.fetch
    assert (first.extract, first.output_file) == (False, "b.zip")
    assert (second.uri, second.extract) == ("http://h/c.tgz", True)


def test_a_secret_becomes_a_file_name():
    outcome = app(env={"PW": {"secret": "s"}}, secrets={"s": {"source": "/shop/db"}})
    assert (outcome.job.secrets, outcome.lost, outcome.noted) == ({"PW": "shop_db"}, [], ["env.PW"])


def test_secrets_of_a_docker_app_are_a_loss_since_apply_refuses_them():
    keys = {"env": {"PW": {"secret": "s"}}, "secrets": {"s": {"source": "db"}}}
    assert "secrets" in app(container={"docker": {"image": "web"}}, **keys).lost


def test_a_persistent_volume_is_mounted_and_never_shared():
    mount = {"containerPath": "/var/db", "hostPath": "data", "mode": "RW"}
    outcome = docker_app({}, {"volumes": [PERSISTENT, mount]}, instances=4)
    job = outcome.job
    assert [(volume.path, volume.size) for volume in job.volumes] == [("data", 512)]
    assert list(map(str, job.container.mounts)) == ["data:/var/db:rw"]
    assert (job.update.max_unavailable, job.update.max_surge, outcome.lost) == (2, 0, [])


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ({"path": "up", "portIndex": 1}, {"http": "/up", "port": "port1"}),
        ({"protocol": "TCP", "port": 31001}, {"tcp": True, "port": "port1"}),
        ({"protocol": "MESOS_HTTP", "port": 81}, {"http": "/", "port": "port1"}),
        ({"protocol": "MESOS_TCP", "gracePeriodSeconds": 5, "delaySeconds": 40}, {"grace": 40}),
        ({"maxConsecutiveFailures": 0}, {"failures": 1_000_000}),
    ],
)
def test_health_checks(check, expected):
    ports = [{"containerPort": 80}, {"containerPort": 81, "hostPort": 31001}]
    outcome = bridged(*ports, healthChecks=[check])
    assert expected.items() <= dict(outcome.job.health).items()
    assert outcome.lost == []


@pytest.mark.parametrize(
    ("instances", "healthy", "extra", "limits"),
    [
        (4, 1, 1, (0, 4)),
        (5, 0.5, 0.3, (2, 1)),
        (3, 1, 0, (0, 1)),
        (1, 0, 0, (1, 0)),
        (1, 0, 1, (1, 0)),
        (4, 0, 0.5, (4, 0)),
        (0, 1, 1, (0, 1)),
    ],
)
def test_upgrade_ratios_become_counts(instances, healthy, extra, limits):
    strategy = {"minimumHealthCapacity": healthy, "maximumOverCapacity": extra}
    update = app(instances=instances, upgradeStrategy=strategy).job.update
    assert (update.max_unavailable, update.max_surge) == limits


@pytest.mark.parametrize(
    "fields",
    [
        {"constraints": [["hostname", "UNIQUE"]]},
        {"constraints": [["rack", "MAX_PER", "2"]]},
        {"ports": [31080], "requirePorts": True},
    ],
)
def test_an_app_that_may_fill_its_agents_can_be_updated(fields):
    remark = ["upgradeStrategy.minimumHealthCapacity"]
    outcome = app(instances=3, **fields)
    assert (outcome.job.update.max_unavailable, outcome.lost, outcome.noted) == (1, [], remark)
    strict = app(instances=3, upgradeStrategy={"minimumHealthCapacity": 1}, **fields)
    assert (strict.job.update.max_unavailable, strict.lost) == (1, remark)
    lenient = app(instances=3, upgradeStrategy={"minimumHealthCapacity": 0.5}, **fields)
    assert (lenient.job.update.max_unavailable, lenient.lost, lenient.noted) == (1, [], [])


def test_different_secrets_get_different_files_across_apps():
    def using(name, *sources):
        env = {f"V{n}": {"secret": f"s{n}"} for n in range(len(sources))}
        secrets = {f"s{n}": {"source": source} for n, source in enumerate(sources)}
        return {"id": name, "cmd": "./serve", "env": env, "secrets": secrets}

    odd = ["shop db", ".hidden", "x" * 200, "x" * 201]
    outcome = imported([using("a", "shop/db", "shop_db"), using("b", "shop_db", "/shop/db", *odd)])
    a, b = (list(job.secrets.values()) for job in outcome.jobs.values())
    assert (a[0], a[::-1], len(set(b)), outcome.lost) == ("shop_db", b[:2], 6, [])
    assert f"put the secret 'shop_db' into the file {a[1]} " in outcome.text


@pytest.mark.parametrize("protocol", ["HTTP", "MESOS_HTTP", "TCP", "MESOS_TCP"])
def test_a_check_on_an_undeclared_port_becomes_a_command_that_checks_it(protocol):
    def passes(url, path):
        port = urlsplit(url).port
        outcome = app(healthChecks=[{"protocol": protocol, "port": port, "path": path}])
        assert (outcome.lost, outcome.noted) == ([], ["healthChecks[0].port"])
        assert outcome.job.ports == {"default": None}
        check = ["sh", "-c", outcome.job.health.command]
        return subprocess.run(check, capture_output=True, check=False).returncode == 0

    with Replicas() as servers:
        server = servers.answering(routes={"/it's;up": [{}]})
        assert passes(server.url, "/it's;up")
        assert passes(server.url, "/missing") == protocol.endswith("TCP")
        assert not passes(servers.dead(), "/it's;up")


def test_a_container_keeps_its_check_on_an_undeclared_port_with_a_remark():
    checks = [{"protocol": "MESOS_HTTP", "port": 9200}]
    outcome = bridged({"containerPort": 80, "name": "health"}, healthChecks=checks)
    job = outcome.job
    assert (job.container.ports[job.health.port].number, len(job.ports)) == (9200, 2)
    assert (job.env["PORTS"], outcome.lost) == ("$(PORT_HEALTH)", ["healthChecks[0].port"])
    outcome = docker_app(healthChecks=checks)
    assert "127.0.0.1:9200/" in outcome.job.health.command
    assert outcome.lost == ["healthChecks[0].port"]


def test_names_that_collide_are_noted():
    outcome = app(portDefinitions=[{"name": "a-b"}, {"name": "a.b"}])
    assert (list(outcome.job.ports), outcome.noted) == (["a-b", "port1"], ["port 1"])
    outcome = app(labels={"a.b": "1", "a_b": "2"})
    assert (outcome.job.env["MARATHON_APP_LABELS"], outcome.noted) == ("A_B", ["labels.a_b"])


def test_what_needs_root_or_no_longer_has_it_is_noted():
    for outcome in (app(user="root"), docker_app({"privileged": True})):
        assert (outcome.lost, outcome.noted) == ([], ["user"])
        assert "so the replicas need --allow-root" in outcome.text
    assert "runs as nobody" in docker_app().text
    assert docker_app({"parameters": [{"key": "user", "value": "app"}]}).noted == []


def test_gpus_are_lost_only_under_docker():
    assert docker_app(gpus=1).lost == ["gpus"]
    assert docker_app({}, {"type": "MESOS"}, gpus=1).job.resources["gpus"] == 1


def test_stopping_and_replacing():
    job = app(taskKillGracePeriodSeconds=90, unreachableStrategy={"inactiveAfterSeconds": 30}).job
    assert (job.stop_grace, job.replace_after) == (90, 30)
    assert app(unreachableStrategy="disabled").job.replace_after == "never"


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"cpu": 2}, "cpu"),
        ({"cpus": "{{cpus}}"}, "cpus"),
        ({"cpus": 0}, "cpus"),
        ({"instances": True}, "instances"),
        ({"args": ["x"]}, "args"),
        ({"cmd": None, "args": ["echo", "$(A)"], "env": {"A": "b"}}, "args"),
        ({"cmd": "echo $MARATHON_APP_VERSION"}, "$MARATHON_APP_VERSION"),
        ({"env": {"a b": "c"}}, "env.a b"),
        ({"labels": {"<<": "a"}}, "labels.<<"),
        ({"env": {"A": {"secret": "none"}}}, "env.A"),
        ({"uris": ["http://host/"]}, "fetch"),
        ({"backoffSeconds": 30}, "backoffSeconds"),
        ({"killSelection": "OLDEST_FIRST"}, "killSelection"),
        ({"readinessChecks": [{}]}, "readinessChecks"),
        ({"healthChecks": [{}, {"protocol": "TCP"}]}, "healthChecks[1]"),
        ({"healthChecks": [{"protocol": "HTTPS"}]}, "healthChecks[0].protocol"),
        ({"healthChecks": [{"portIndex": 3}]}, "healthChecks[0]"),
        ({"healthChecks": [{"pth": "/"}]}, "healthChecks[0].pth"),
        ({"healthChecks": [{"path": "/a b"}]}, "healthChecks"),
        ({"portDefinitions": [{"labels": {"VIP_0": "/web:80"}}]}, "portDefinitions[0].labels"),
        ({"networks": [{"mode": "container/bridge"}]}, "networks"),
        ({"container": {"volumes": [{"hostPath": "/a"}]}}, "container.volumes[0]"),
    ],
)
def test_a_loss_is_named_and_the_job_is_still_valid(fields, field):
    outcome = app(**fields)
    assert outcome.lost == [field]
    assert outcome.job.name == "web"
    assert f"\n# not carried over: {field}: " in outcome.text


@pytest.mark.parametrize(
    ("outcome", "field"),
    [
        (lambda: docker_app(user="app"), "user"),
        (lambda: docker_app({"network": "USER"}), "container.docker.network"),
        (lambda: docker_app(networks=[{"name": "overlay"}]), "networks[0]"),
        (lambda: docker_app({"parameters": [{"key": "dns"}]}), "container.docker.parameters[0]"),
        (
            lambda: docker_app({}, {"volumes": [{"external": {"name": "a"}}]}),
            "container.volumes[0]",
        ),
        (
            lambda: bridged({"containerPort": 53, "protocol": "udp,tcp"}),
            "container.docker.portMappings[0].protocol",
        ),
        (
            lambda: docker_app({}, {"type": "MESOS"}, networks=[{"mode": "container/bridge"}]),
            "container.type",
        ),
    ],
)
def test_what_a_container_loses(outcome, field):
    assert outcome().lost == [field]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"cmd": None}, "cmd"),
        ({"cmd": "a\0b", "container": {"docker": {"image": "a"}}}, "cmd"),
        ({"container": {"docker": {"image": "${IMAGE}"}}}, "container"),
        ({"container": {"docker": {"privileged": True}}}, "container"),
        ({"executor": "/opt/executor"}, "executor"),
        ({"containers": [{"name": "a"}]}, "containers"),
    ],
)
def test_no_job_is_better_than_one_that_runs_something_else(fields, field):
    outcome = app(**fields)
    assert (outcome.jobs, outcome.lost) == ({}, [field])
