"""The refusals of files, limits, discovery and the keys of a container, and what reaches root."""

import pytest

from hasched.errors import InvalidJob
from hasched.spec.host_access import host_access
from hasched.spec.privileges import root_access
from tests.spec.test_workloads import BATCH, EXECUTOR, VOLUMES, container, job

REFUSALS = [
    ({"files": {"/etc/a": ""}}, "container.mounts"),
    ({"files": {"a/../../b": ""}}, "not inside the sandbox"),
    ({"files": {"./a": ""}}, "write the file's path as 'a'"),
    ({"files": {"stdout": ""}}, "the task's output"),
    ({"files": {"p" * 256: ""}}, "at most 255 bytes"),
    ({"files": {"a": "", "a/b": ""}}, "'a' is a file"),
    ({"files": {"a": None}}, 'write "" for empty text'),
    ({"files": {"a": ["line"]}}, "expected text, not a list"),
    ({"files": {"a": {"executable": True}}}, "exactly one"),
    ({"files": {"a": {"text": "", "secret": "b"}}}, "exactly one"),
    ({"files": {"a": {"txt": ""}}}, "did you mean 'text'?"),
    ({"files": dict.fromkeys("ab", "x" * 70_000)}, "more than Mesos can pass"),
    ({"files": {"data/a": ""}} | VOLUMES, "in a volume"),
    ({"files": {".docker/config.json": ""}} | container(), "container.pull_secret"),
    ({"files": {"a": ""}} | container(runtime="mesos", mounts=["a:/a"]), "only its folder"),
    ({"limits": {"cpus": 0.05}}, "limits.cpus: a limit cannot be below the 0.1"),
    ({"limits": {"mem": "lots"}}, "or write 'unlimited'"),
    ({"limits": {"cpus": 1}, "command": None, "executor": {"command": "x"}}, "has no limits"),
    ({"limits": {"disk": 1}}, "limits.disk"),
    ({"resources_from": "reserved", "role": "*"}, "reserves nothing"),
    ({"resources_from": "unreserved"} | VOLUMES, "a reservation of its own"),
    ({"discovery": {"other": {}}}, "not one of the job's 'ports'"),
    ({"discovery": {"http": {"protocol": "udp"}}, "health": {"tcp": True}}, "needs TCP"),
    ({"discovery": {"a": {"protocol": "udp"}}} | container(ports={"a": 1}), "in 'container.ports'"),
    (container(network="container:other"), "a network's name"),
    (container(network="none"), "nobody can reach 'ports'"),
    (container(network="none") | EXECUTOR | {"ports": None}, "cannot reach its agent"),
    (container(publish=True), "for a named 'network'"),
    (container(network="overlay") | BATCH | {"gang": True}, "container.publish"),
    (container(runtime="mesos", pull_secret="a"), "would show the registry's password"),
    (container(runtime="mesos", options={"dns": "a"}), "use 'runtime: docker'"),
    (container(options={"--dns": "a"}), "long name"),
    (container(options={"v": "/:/host"}), "long name"),
    (container(options={"user": "root"}), "use 'user'"),
    (container(options={"memory": "1g"}), "use 'resources' and 'limits'"),
    (container(options={"volume": "./../..:/host"}), "container.mounts"),
    (container(options={"init": False}), "sets this option for a 'command'"),
    (container(options={"dns": []}), "the list is empty"),
]


@pytest.mark.parametrize(("keys", "said"), REFUSALS, ids=[said for _, said in REFUSALS])
def test_a_refusal_names_its_cause(keys, said):
    with pytest.raises(InvalidJob) as refused:
        job(**keys)
    assert said in str(refused.value)


@pytest.mark.parametrize(
    ("options", "reaches_agent", "gives_root"),
    [
        ({"ulimit": "nofile=9", "log-driver": "local", "log-opt": "max-size=1m"}, False, False),
        ({"log-driver": "syslog"}, True, False),
        ({"cap-add": "SYS_ADMIN"}, True, True),
        ({"security-opt": "no-new-privileges=false"}, True, True),
        ({"of-a-later-docker": True}, True, True),
    ],
)
def test_how_far_an_option_reaches(options, reaches_agent, gives_root):
    boxed = job(**container(options=options))
    assert (any(host_access(boxed)), bool(root_access(boxed))) == (reaches_agent, gives_root)


def test_empty_keys_are_as_if_left_out():
    empty = job(limits={}, files={}, discovery={}, **container(options={}, publish=False))
    assert empty.launch_form == job(**container()).launch_form
    assert "publish" not in empty.normal_form()["container"]


def test_a_flag_of_dockers_takes_any_spelling_of_a_boolean():
    boxed = job(**container(options={"read-only": "Yes", "tty": False, "hostname": "no"}))
    assert boxed.container.options == {
        "hostname": ("no",),
        "read-only": ("true",),
        "tty": ("false",),
    }


def test_the_jobs_own_files_may_be_mounted_with_no_host_access():
    mounts = ["conf/a:/etc/a:ro", "conf:/etc/app"]
    assert not any(host_access(job(files={"conf/a": ""}, **container(mounts=mounts))))
