"""What each of an app's fields becomes."""

import pytest

from hasched.imports.marathon.conversion import convert
from hasched.spec.job import parse_job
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


def test_a_secret_volume_becomes_a_file():
    def volume(path, runtime):
        container = {"type": runtime, "volumes": [{"containerPath": path, "secret": "s"}]}
        return docker_app({}, container, secrets={"s": {"source": "tls/key"}})

    beside = volume("key.pem", "MESOS")
    assert (beside.job.files["key.pem"].secret, beside.lost) == ("tls_key", [])
    mounted = volume("/etc/key.pem", "DOCKER")
    assert list(map(str, mounted.job.container.mounts)) == ["secrets/tls_key:/etc/key.pem:ro"]
    assert (list(mounted.job.files), mounted.lost) == (["secrets/tls_key"], [])
    assert volume("/etc/key.pem", "MESOS").lost == ["container.volumes[0].secret"]


def test_dockers_other_parameters_become_options():
    pairs = [("dns", "10.0.0.2"), ("dns", "10.0.0.3"), ("ulimit", "nofile=4096"), ("net", "weave")]
    parameters = [{"key": key, "value": value} for key, value in pairs]
    external = {"name": "db", "provider": "dvdi", "options": {"dvdi/driver": "rexray"}}
    volumes = [{"containerPath": "/data", "mode": "RW", "external": external}]
    outcome = docker_app({"parameters": parameters}, {"volumes": volumes}, tty=True)
    assert outcome.job.container.options == {
        "dns": ("10.0.0.2", "10.0.0.3"),
        "ulimit": ("nofile=4096",),
        "tty": ("true",),
        "volume": ("db:/data:rw",),
        "volume-driver": ("rexray",),
    }
    assert (outcome.job.container.network, outcome.lost) == ("weave", [])


@pytest.mark.parametrize(
    "fields",
    [
        {"networks": [{"name": "overlay"}]},
        {"docker": {"network": "USER"}, "ipAddress": {"networkName": "overlay"}},
    ],
)
def test_a_named_network_maps_a_port_only_if_it_has_a_host_port(fields):
    private = docker_app(container={"portMappings": [{"containerPort": 80}]}, **fields)
    container = private.job.container
    assert (container.network, container.publish, private.lost) == ("overlay", False, [])
    assert (private.job.env["PORT0"], private.job.env["PORT_80"]) == ("80", "80")
    mappings = [{"containerPort": 80, "hostPort": 0}]
    public = docker_app(container={"portMappings": mappings}, **fields)
    assert (public.job.container.publish, public.job.env["PORT0"]) == (True, "$(PORT_PORT0)")
    mixed = docker_app(container={"portMappings": [*mappings, {"containerPort": 81}]}, **fields)
    assert mixed.lost == ["networks"]


def test_ports_keep_their_labels_and_protocols():
    labels = {"VIP_0": "/web:80"}
    outcome = app(portDefinitions=[{"name": "dns", "protocol": "udp", "labels": labels}])
    shown = outcome.job.discovery["dns"]
    assert (shown.labels, shown.protocol, outcome.lost) == (labels, "udp", [])
    mapping = {"containerPort": 53, "protocol": "udp,tcp"}
    container = {"type": "MESOS", "portMappings": [mapping]}
    outcome = docker_app({}, container, networks=[{"mode": "container/bridge"}])
    container = outcome.job.container
    assert (container.runtime, str(container.ports["port0"])) == ("mesos", "53/tcp+udp")
    assert outcome.lost == []


def test_backoff_limits_and_readiness():
    check = {"portName": "api", "path": "/ready", "httpStatusCodesForReady": [200, 302]}
    outcome = app(
        backoffSeconds=5,
        maxLaunchDelaySeconds=3600,
        resourceLimits={"cpus": "unlimited", "mem": 512},
        portDefinitions=[{}, {"name": "api"}],
        readinessChecks=[check],
    )
    job = outcome.job
    assert dict(job.backoff) == {"first": 5, "max": 3600, "factor": 1.15}
    assert dict(job.limits) == {"cpus": "unlimited", "mem": 512}
    assert (job.ready.http, job.ready.port, job.ready.statuses) == ("/ready", "api", (200, 302))
    assert outcome.lost == []


def test_decoded_json_converts_with_no_file():
    [result] = convert({"id": "/web", "cmd": "./serve", "cpus": 0.5, "storeUrls": ["http://h/a"]})
    assert (parse_job(result.job).resources["cpus"], result.id) == (0.5, "/web")
    assert [loss.field for loss in result.losses] == ["storeUrls"]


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
        ({"protocol": "HTTPS", "path": "/up"}, {"https": "/up", "port": "port0"}),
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


def test_an_update_never_goes_below_the_apps_healthy_capacity():
    unique = app(instances=3, constraints=[["rack", "MAX_PER", "2"]])
    update = unique.job.update
    assert (update.max_unavailable, update.surge_in_place, unique.lost) == (0, True, [])
    fixed = app(instances=3, ports=[31080], requirePorts=True)
    assert (fixed.job.update.max_unavailable, fixed.noted) == (0, ["upgradeStrategy"])


def test_different_secrets_get_different_files_across_apps():
    def using(name, *sources):
        env = {f"V{n}": {"secret": f"s{n}"} for n in range(len(sources))}
        secrets = {f"s{n}": {"source": source} for n, source in enumerate(sources)}
        return {"id": name, "cmd": "./serve", "env": env, "secrets": secrets}

    odd = ["shop db", ".hidden", "x" * 200, "x" * 201]
    outcome = imported([using("a", "shop/db", "shop_db"), using("b", "shop_db", "/shop/db", *odd)])
    a, b = (list(job.secrets.values()) for job in outcome.jobs.values())
    assert (a[0], a[::-1], len(set(b)), outcome.lost) == ("shop_db", b[:2], 6, [])
    assert f"store the secret 'shop_db' under the name {a[1]}\n" in outcome.text


def test_an_http_check_covers_a_tcp_check_with_the_same_port_and_timing():
    outcome = app(healthChecks=[{"protocol": "TCP"}, {"path": "/up"}])
    assert (outcome.job.health.http, outcome.lost) == ("/up", [])


def test_a_check_on_an_undeclared_port_reaches_mesos_with_its_number():
    checks = [{"protocol": "MESOS_HTTP", "port": 9200}]
    for outcome in (app(healthChecks=checks), bridged({"containerPort": 80}, healthChecks=checks)):
        planned = launch(assigned=dict.fromkeys(outcome.job.ports, 31001))
        planned.spec = outcome.job
        [task] = tasks_from(ROOMY, planned)
        assert (task.health_check.http.port, len(outcome.job.ports), outcome.lost) == (9200, 1, [])
    assert bridged(healthChecks=[{"port": 9200}]).lost == ["healthChecks[0].port"]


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
        ({"killSelection": "OLDEST_FIRST"}, "killSelection"),
        ({"readinessChecks": [{}]}, "readinessChecks[0]"),
        ({"check": {"tcp": {"portIndex": 0}}}, "check"),
        ({"resourceLimits": {"mem": 1}}, "resourceLimits"),
        ({"healthChecks": [{}, {"protocol": "TCP", "timeoutSeconds": 1}]}, "healthChecks[1]"),
        ({"healthChecks": [{"portIndex": 3}]}, "healthChecks[0]"),
        ({"healthChecks": [{"pth": "/"}]}, "healthChecks[0].pth"),
        ({"healthChecks": [{"path": "/a b"}]}, "healthChecks"),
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
        (lambda: docker_app({"network": "USER"}), "ipAddress.networkName"),
        (lambda: docker_app(networks=[{"name": "a"}, {"name": "b"}]), "networks[1]"),
        (lambda: docker_app({"parameters": [{"key": "rm"}]}), "container.docker.parameters"),
        (
            lambda: docker_app({}, {"volumes": [{"external": {"name": "a"}}]}),
            "container.volumes[0]",
        ),
        (
            lambda: docker_app({"pullConfig": {"secret": "s"}}, {"type": "MESOS"}),
            "container.docker.pullConfig",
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
