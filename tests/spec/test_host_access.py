"""Every key of a job is classified by what it can reach, so that a new one cannot be forgotten."""

from typing import get_args

import pytest

from hasched.spec.host_access import host_access
from hasched.spec.job import Job, parse_job
from hasched.spec.sections.base import Section

DOCKER = {"image": "web:1"}
UNDER_MESOS = DOCKER | {"runtime": "mesos"}
VOLUMES = [{"path": "data", "size": 1}]
HTTP_CHECK = {"ports": ["http"], "health": {"http": "/"}}
ARCHIVE = "https://files.test/app.tgz"


def mounting(mount):
    return {"container": DOCKER | {"mounts": [mount]}, "volumes": VOLUMES}


# By the key that the refusal names: jobs that reach the agent through it.
REACHES_THE_AGENT = {
    "container.privileged": [{"container": DOCKER | {"privileged": True}}],
    "container.options": [
        {"container": DOCKER | {"options": {name: value}}}
        for name, value in (
            ("cap-add", "NET_ADMIN"),
            ("log-driver", "syslog"),
            ("log-opt", ["max-size=1m", "syslog-address=unix:///run/log"]),
            ("ulimit", "rtprio=99"),
            ("volume", "shared:/data"),
            ("of-a-later-docker", True),
        )
    ],
    "container.image": [{"container": UNDER_MESOS | {"image": "a/../../../srv/other"}}],
    "container.mounts": [
        mounting(mount)
        for mount in (
            "/etc/ssl:/ssl:ro",
            "/data:/data",
            "link:/x",
            "data/link:/x",
            "data:/../../x",
        )
    ],
    "fetch.uri": [
        {"fetch": [uri]}
        for uri in (
            "/etc/passwd",
            "etc/passwd",
            "localhost/etc/passwd",
            "file:///etc/passwd",
            "file://localhost/etc/passwd",
            "file:/etc/passwd",
            " file:///etc/passwd",
            "FILE:///etc/passwd",
            "/tmp/http://../../etc/passwd",
            "har:///etc/files.har/passwd",
            "jar:file:///etc/files.jar",
            "http:/etc/passwd",
        )
    ],
    "fetch.extract": [
        {"container": DOCKER, "fetch": [ARCHIVE]},
        {"container": DOCKER, "fetch": [{"uri": "https://f.test/a", "output_file": "a.zip"}]},
    ],
    "fetch.output_file": [
        {"container": DOCKER, "fetch": [file]}
        for file in (
            "https://f.test/.dockercfg",
            {"uri": "https://f.test/a", "output_file": "./.docker/config.json"},
        )
    ],
    "health.command": [{"container": UNDER_MESOS, "health": {"command": "id"}}],
    "ready.command": [{"container": UNDER_MESOS, "ready": {"command": "id"}}],
    "env": [
        *(
            {"container": UNDER_MESOS, "env": {name: "./mine"}}
            for name in ("LD_PRELOAD", "OPENSSL_CONF", "GLOG_log_dir", "MESOS_EXECUTOR_ID")
        ),
        *({"container": UNDER_MESOS, "env": {n: "."}, **HTTP_CHECK} for n in ("PATH", "HOME")),
    ],
    "secrets": [{"container": UNDER_MESOS, "secrets": {"LD_AUDIT": "path"}}],
}

# By reason: the keys that do not.
STAYS_INSIDE = {
    "it fills the task's own sandbox": "files.text files.secret files.executable",
    "Docker gets only the credentials in it": "container.pull_secret",
    "it takes only what the agent has to spare, or narrows the role": "limits.cpus limits.mem "
    "resources_from",
    "Mesos only publishes it": "discovery.labels discovery.protocol",
    "the namespace limits it by a list or a rule of its own": "user role labels stop_grace",
    "the namespace's quota counts it": "instances resources executor.resources volumes.size "
    "preemptible",
    "it names something of the same namespace": "name namespace needs.job after",
    "only the task's own processes get it": "command workdir container.args executor.command "
    "data data_base64 data_per_rank params",
    "it reaches no further than a plain command, which has the agent's network": "ports "
    "container.network container.ports container.publish container.pull container.runtime "
    "executor.shared "
    "health.http health.tcp health.port",
    "it checks the job's own port, or says when the task gets traffic": "health.https stop_delay "
    "ready.http ready.https ready.tcp ready.port ready.interval ready.timeout ready.failures "
    "ready.statuses",
    "it is a path that the parser keeps in the sandbox": "volumes.path",
    "it concerns a file that the same job has fetched": "fetch.executable fetch.cache",
    "it says only when or where the job's own tasks run": "kind parallelism retries timeout "
    "replace_after constraints placement priority needs.restart gang.ends_with health.interval "
    "health.timeout health.grace health.failures update.max_unavailable update.max_surge "
    "update.canary update.deadline update.rollback update.min_ready schedule.cron "
    "update.surge_in_place "
    "schedule.every schedule.from_ schedule.until schedule.start_deadline expire_after "
    "backoff.first backoff.max backoff.factor "
    "schedule.timezone schedule.overlap schedule.missed",
}


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return [annotation]
    return [section for part in get_args(annotation) for section in sections_in(part)]


def keys_of(model):
    for key, field in model.model_fields.items():
        inner = [each for section in sections_in(field.annotation) for each in keys_of(section)]
        yield from [f"{key}.{each}" for each in inner] or [key]


def job(keys):
    return parse_job({"name": "web", "kind": "service", "command": "serve", **keys})


def test_every_key_is_classified_once():
    """For a new key, read what Mesos does with it. If it reaches the agent, see host_access.py."""
    harmless = [key for keys in STAYS_INSIDE.values() for key in keys.split()]
    # A step's or a sidecar's keys are the job's own over again.
    keys = {key.removeprefix("init.").removeprefix("sidecars.") for key in keys_of(Job)}
    assert sorted([*REACHES_THE_AGENT, *harmless]) == sorted(keys)


@pytest.mark.parametrize(
    ("key", "keys"), [(key, keys) for key, jobs in REACHES_THE_AGENT.items() for keys in jobs]
)
def test_what_reaches_the_agent_is_named_by_its_key(key, keys):
    [found] = host_access(job(keys))
    assert found.key.replace("[0]", "").startswith(key)


@pytest.mark.parametrize(
    "keys",
    [
        {"fetch": [ARCHIVE, "hdfs://name/a", "s3a://bucket/a", {"uri": ARCHIVE, "cache": True}]},
        {"container": DOCKER, "fetch": [{"uri": ARCHIVE, "extract": False}, "http://f.test/a.gz"]},
        mounting("./data/:/var/lib/data"),
        {"container": DOCKER, "env": {"LD_PRELOAD": "x"}, "health": {"command": "id"}},
        {"container": UNDER_MESOS, "env": {"PATH": "/opt/bin", "HOME": "/app"}, "fetch": [ARCHIVE]},
        {"env": {"LD_LIBRARY_PATH": "lib"}, "workdir": "/tmp", **HTTP_CHECK},
    ],
)
def test_ordinary_jobs_need_no_host_access(keys):
    assert not list(host_access(job(keys)))
