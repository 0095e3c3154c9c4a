"""The keys beyond a plain command: what they become, and what is refused."""

import json
from pathlib import Path

import pytest

from hasched import InvalidJob, Job, load_jobs
from hasched.spec.job import parse_job
from hasched.spec.sections.container import ContainerPort, Mount

GOLDEN = Path(__file__).parents[1] / "golden"
SERVICE = {"name": "a", "kind": "service", "command": "x", "ports": ["http", "admin"]}
BATCH = {"kind": "batch"}
EXECUTOR = {"command": None, "executor": {"command": "x"}}
SHARED = {"command": None, "executor": {"command": "x", "shared": True}}
VOLUMES = {"volumes": [{"path": "data", "size": 1}]}


def job(**keys):
    return parse_job(SERVICE | keys)


def container(**keys):
    return {"container": {"image": "nginx"} | keys}


def test_the_normal_form_of_every_key_is_pinned_because_it_is_stored():
    jobs = load_jobs(GOLDEN / "job-file-format-1.yaml")
    stored = json.loads((GOLDEN / "job-file-format-1.json").read_text())
    assert [parse_job(each).normal_form() for each in stored] == stored
    del stored[0]["update"]["min_ready"]  # The file leaves it out, and its default is not stored.
    assert json.dumps([each.normal_form() for each in jobs]) == json.dumps(stored)
    assert list(map(parse_job, stored)) == jobs


def test_keys_at_their_defaults_are_not_stored():
    defaults = {"priority": 0, "placement": "spread", "update": {}, "needs": [], "secrets": {}}
    defaults |= {"namespace": "default", "preemptible": False}
    assert job(**defaults).normal_form() == job().normal_form()
    assert job(**BATCH, gang=False).normal_form() == job(**BATCH).normal_form()


def test_a_container_brings_its_ports_and_a_bridge():
    web = job(ports=None, **container(ports={"dns": "53/UDP", "http": 80}, mounts=["/a:/b:ro"]))
    assert list(web.ports.items()) == [("dns", None), ("http", None)]
    assert web.container.ports == {"dns": ContainerPort(53, "udp"), "http": ContainerPort(80)}
    assert web.container.mounts == (Mount("/a", "/b", read_only=True),)
    assert (web.container.network, job(**container()).container.network) == ("bridge", "host")


@pytest.mark.parametrize(
    ("health", "tcp", "port"),
    [
        ({"http": "/"}, False, "http"),
        ({"http": "/", "port": "admin"}, False, "admin"),
        ({"tcp": "true"}, True, "http"),
        ({"tcp": "admin"}, True, "admin"),
        ({"command": "true"}, False, None),
    ],
)
def test_the_port_of_a_health_check(health, tcp, port):
    check = job(health=health).health
    assert (check.tcp, check.port) == (tcp, port)


def test_no_unavailable_rank_implies_a_surge():
    assert job(update={"max_unavailable": "0"}).update.max_surge == 1
    assert job(update={"max_unavailable": 0, "max_surge": 3}).update.max_surge == 3
    assert job(update={"max_unavailable": 1}).update.max_surge == 0


def test_each_rank_gets_its_data():
    assert job(**EXECUTOR).data_for(0) == b""
    assert job(**EXECUTOR, data="é").data_for(7) == "é".encode()
    assert job(**EXECUTOR, data_base64="AP\n8=").data_for(7) == b"\0\xff"
    listed = job(**EXECUTOR, data_per_rank=["a", "b"])
    assert (listed.instances, *map(listed.data_for, range(3))) == (2, b"a", b"b", b"")


RESTARTS = {
    "init": [{"name": "first", "command": "x"}],
    "sidecars": [{"name": "beside", "command": "x"}],
    "command": "y",
    "resources": {"cpus": 1},
    "ports": ["other"],
    "env": {"A": "1"},
    "secrets": {"A": "a"},
    "user": "nobody",
    "role": "shop",
    "workdir": "/srv",
    "fetch": ["/tool"],
    "constraints": ["rack exists"],
    "needs": ["db"],
    "health": {"tcp": True},
    "ready": {"tcp": True},
    "preemptible": True,
    "files": {"app.conf": ""},
    "limits": {"cpus": 2},
    "resources_from": "reserved",
    "discovery": {"http": {"labels": {"a": "b"}}},
    **container(),
    **VOLUMES,
}
RESTARTS_AN_EXECUTOR = {
    "executor": {"command": "y"},
    "data": "a",
    "data_base64": "AP8=",
    "data_per_rank": ["a"],
}
KEEPS_RUNNING = {
    "instances": 9,
    "labels": {"a": "b"},
    "priority": 1,
    "placement": "pack",
    "update": {"canary": 1},
    "replace_after": "never",
    "stop_grace": 1,
    "stop_delay": 1,
    "backoff": {"first": 9},
}


def test_the_launch_form_follows_what_a_task_runs_with():
    for key, value in RESTARTS.items():
        assert job(**{key: value}).launch_form != job().launch_form, key
    for key, value in RESTARTS_AN_EXECUTOR.items():
        assert job(**EXECUTOR | {key: value}).launch_form != job(**EXECUTOR).launch_form, key
    assert job(**KEEPS_RUNNING).launch_form == job().launch_form
    reordered = job(needs=["c", {"job": "b", "restart": True}])
    assert reordered.launch_form == job(needs=["b", "c"]).launch_form
    others = Job.model_fields.keys() - {*RESTARTS, *RESTARTS_AN_EXECUTOR, *KEEPS_RUNNING}
    batch_only = {
        "params",
        "expire_after",
        "parallelism",
        "retries",
        "timeout",
        "gang",
        "schedule",
        "after",
    }
    assert others == {"name", "namespace", "kind", *batch_only}


def test_a_cached_launch_form_does_not_change_equality():
    used = job()
    assert used.launch_form is used.launch_form
    assert used == job()


REFUSALS = [
    ({"executor": {"command": "x"}}, "executor: an executor runs the tasks"),
    (EXECUTOR | {"executor": {}}, "executor.command: this key is required"),
    (EXECUTOR | {"executor": {"command": "x", "resources": {"mem": 0}}}, "resources.mem: every"),
    (EXECUTOR | {"executor": {"command": "x", "shared": 1}}, "expected true or false"),
    ({"image": "nginx"}, "did you mean 'container.image'?"),
    ({"container": "nginx"}, "container: expected a mapping"),
    (container(image="--rm"), "not an image's name"),
    (container(runtime="doker"), "did you mean 'docker'?"),
    (container(args=["a"]), "container.args: these are for the image's entrypoint"),
    (container(args="a"), "expected a list"),
    (container(ports={"http": 80}, network="host"), "container.ports: the host's network"),
    (container(ports={"http": "80/sctp"}), "container.ports.http: expected a port"),
    (container(ports={"http": 0}), "expected a port"),
    (container(ports={"HTTP": 80}), "cannot share PORT_HTTP"),
    (container(ports={f"p{n}": 1 for n in range(251)}), "the limit is 250"),
    (container(ports={"b": 1}) | {"env": {"PORT_B": "1"}}, "sets PORT_B"),
    (container(ports={"http": 80}) | SHARED, "a shared executor's container"),
    (container(runtime="mesos", network="none"), "container.network: the mesos runtime"),
    (container(runtime="mesos", privileged=True), "no privileged mode"),
    (container(runtime="mesos") | {"command": None, "workdir": "/a"}, "workdir: the mesos"),
    (container(mounts=["/a"]), "container.mounts.0: '/a' is not a mount"),
    (container(mounts=["/a:b"]), "must be absolute"),
    (container(mounts=["/a:/"]), "not '/' itself"),
    (container(mounts=["../a:/b"]), "not inside the sandbox"),
    (container(mounts=["/a:/c", "/b:/c/"]), "'/c' is named twice"),
    ({"secrets": {"A": "db@shop"}}, "secrets.A: expected a secret's name: leave out '@'"),
    ({"secrets": {"A": "a/b"}}, "secrets.A: expected a secret's name"),
    ({"secrets": {"A": ".."}}, "expected a secret's name"),
    ({"secrets": {"A": "a"}, "env": {"A": "1"}}, "secrets.A: 'env' sets this"),
    ({"secrets": {"PORT_HTTP": "a"}}, "from 'ports'"),
    ({"secrets": {"HASCHED_JOB": "a"}}, "set by the scheduler"),
    ({"user": "-u root"}, "user: '-u root' is not a valid name"),
    *(({"role": role}, "role: ") for role in ("", "a b", "/a", "a/", "a//b", "..", "a/*", "-a")),
    ({"workdir": "a\nb"}, "one line"),
    ({"workdir": "a" * 4_001}, "the limit is 4,000"),
    ({"fetch": ["https://example.org/"]}, "names no file"),
    ({"fetch": ["/it's"]}, "%27"),
    ({"fetch": [{"url": "/a", "uri": "/a"}]}, "did you mean 'uri'?"),
    ({"fetch": [{"uri": "/a", "output_file": "/b"}]}, "not inside the sandbox"),
    ({"fetch": ["/a"] * 101}, "the limit is 100"),
    ({"constraints": ["rack"]}, "not a constraint"),
    ({"constraints": [["rack", "UNIQUE"]]}, "expected text"),
    ({"constraints": ["rack = a,b"]}, "takes one value"),
    ({"constraints": ["rack = a*"]}, "use 'like'"),
    ({"constraints": ["rack in a,"]}, "'' is not a value"),
    ({"constraints": ["rack like (a|b)"]}, "not a regular expression"),
    ({"constraints": ["rack like " + "a," * 10 + "a"]}, "at most 10 values"),
    ({"constraints": ["rack = " + "a" * 256]}, "at most 255 characters"),
    ({"constraints": ["rack exists"] * 33}, "the limit is 32"),
    ({"placement": "pack by rack"}, "placement: expected 'spread'"),
    ({"priority": 1.5}, "whole number"),
    ({"needs": ["a"]}, "cannot need itself"),
    ({"needs": ["b", {"job": "b"}]}, "named twice"),
    ({"needs": ["b-c", "b.c"]}, "collide in the variables HASCHED_SERVICE_B_C__*"),
    ({"needs": ["b--c", "b"]}, "collide"),
    ({"health": {}}, "exactly one"),
    ({"health": {"http": "/", "tcp": True}}, "exactly one"),
    ({"health": {"http": "up"}}, "starts with '/'"),
    ({"health": {"command": " "}}, "nothing to run"),
    ({"health": {"command": "x", "port": "http"}}, "a command has no port"),
    ({"health": {"tcp": "http", "port": "admin"}}, "in place of 'port'"),
    ({"health": {"tcp": "web"}}, "'web' is not one of the job's 'ports'"),
    ({"health": {"tcp": True}, "ports": None}, "no port to check"),
    ({"health": {"tcp": "dns"}} | container(ports={"dns": "53/udp"}), "a UDP port"),
    ({"health": {"tcp": "dns"}} | container(ports={"dns": 0}), "container.ports.dns"),
    ({"health": {"tcp": True, "interval": 0}}, "at least 1ms"),
    ({"health": {"tcp": True, "failures": 0}}, "from 1 to"),
    ({"health": {"tcp": True, "intervall": 1}}, "did you mean 'interval'?"),
    ({"health": {"tcp": True}} | EXECUTOR, "no health check for a custom executor"),
    ({"health": {"http": "/", "https": "/"}}, "exactly one"),
    ({"ready": {"http": "/"}} | BATCH, "ready: only a service"),
    ({"ready": {"https": "/"}, "ports": None}, "no port to check"),
    ({"ready": {"http": "/a\r\nb"}}, "one line"),
    ({"ready": {"http": "/", "timeout": "61s"}}, "at most 1m"),
    ({"ready": {"http": "/", "statuses": [99]}}, "from 200 to 599"),
    ({"ready": {"tcp": True, "statuses": [200]}}, "gets a status"),
    ({"ready": {"command": "x", "failures": 2}}, "first failure"),
    ({"ready": {"command": "x"}} | container(), "only a health check in a docker container"),
    ({"ready": {"command": "x"}} | EXECUTOR, "no check for a custom executor"),
    ({"stop_delay": "61m"}, "at most 1h"),
    ({"stop_delay": 1} | BATCH, "stop_delay: only a service"),
    ({"update": {}} | BATCH, "update: only a service"),
    ({"update": {"max_unavailable": 0, "max_surge": 0}}, "no task could be replaced"),
    ({"update": {"max_surge": 1}} | VOLUMES, "cannot share a rank's volumes"),
    ({"update": {"max_unavailable": 0}} | VOLUMES, "cannot share a rank's volumes"),
    ({"update": {"deadline": 0}}, "at least 1ms"),
    (VOLUMES | {"preemptible": True}, "preemptible: a rank keeps its room"),
    ({"preemptible": 1}, "preemptible: expected true or false"),
    ({"namespace": "Shop"}, "namespace: 'Shop' is not a valid name"),
    ({"namespace": "shop.eu"}, "namespace: 'shop.eu' is not a valid name"),
    ({"name": "a@shop"}, "the key 'namespace' holds for every name"),
    ({"needs": ["db@shop"]}, "the key 'namespace' holds for every name"),
    (VOLUMES | BATCH, "volumes: only a service"),
    (VOLUMES | {"replace_after": 0}, "write 'never'"),
    (VOLUMES | {"role": "*"}, "reserves nothing"),
    (VOLUMES | SHARED, "cannot be shared"),
    (VOLUMES | EXECUTOR | container(), "mounts no volume for a custom executor"),
    ({"volumes": VOLUMES["volumes"] * 2}, "named twice"),
    *(({"volumes": [{"path": p, "size": 1}]}, "volumes.0.path") for p in ("a/b", "..", "stdout")),
    ({"volumes": [{"path": "a", "size": 0}]}, "at least 1 MiB"),
    ({"volumes": [{"path": "a"}]}, "as in 'size: 1GiB'"),
    ({"gang": True}, "gang: only a batch job"),
    (BATCH | {"gang": "all"}, "expected true, false or"),
    (BATCH | {"gang": True, "instances": 1_001}, "at most 1,000 instances"),
    (BATCH | {"gang": {"ends_with": 2}, "instances": 2}, "gang.ends_with: the ranks are 0 to 1"),
    (BATCH | {"gang": True, "instances": 2, "parallelism": 1}, "remove 'parallelism'"),
    ({"schedule": "@daily"}, "schedule: only a batch job"),
    (BATCH | {"schedule": "* * * * * *"}, "five fields"),
    (BATCH | {"schedule": "@reboot"}, "five fields"),
    (BATCH | {"schedule": "60 * * * *"}, "bad minute"),
    (BATCH | {"schedule": "0 0 30 2 *"}, "never fires"),
    (BATCH | {"schedule": "0 0 */31 * 1#2"}, "never fires"),
    (BATCH | {"schedule": "0," * 300 + "0 * * * *"}, "at most 500 characters"),
    (BATCH | {"schedule": {"cron": "@daily", "timezone": "Berlin"}}, "mean 'Europe/Berlin'?"),
    (BATCH | {"schedule": {"cron": "@daily", "timezone": "../zones"}}, "not a time zone"),
    (BATCH | {"schedule": {"cron": "@daily", "missed": "run_once"}}, "mean 'run-once'?"),
    ({"after": ["b"]}, "after: only a batch job"),
    (BATCH | {"after": ["a"]}, "after itself"),
    (BATCH | {"after": ["b", "b"]}, "named twice"),
    (BATCH | {"after": ["b"], "schedule": "@daily"}, "not both"),
    ({"data": "a"}, "only an 'executor'"),
    (EXECUTOR | {"data": "", "data_base64": ""}, "keep one"),
    (EXECUTOR | {"data_base64": "", "data_per_rank": ["a"]}, "keep one"),
    (EXECUTOR | {"data_base64": "é"}, "not base64"),
    (EXECUTOR | {"data_per_rank": []}, "the list is empty"),
    (EXECUTOR | {"data_per_rank": ["a", "b"], "instances": 3}, "2 items for 3 instances"),
]


@pytest.mark.parametrize(("keys", "problem"), REFUSALS)
def test_a_mistake_names_its_place_and_cause(keys, problem):
    with pytest.raises(InvalidJob) as caught:
        job(**keys)
    [found] = caught.value.problems
    assert problem in found


def test_a_secret_written_in_place_of_its_name_is_not_shown():
    with pytest.raises(InvalidJob) as caught:
        job(secrets={"A": "hunter2!"})
    assert "hunter2" not in str(caught.value)
