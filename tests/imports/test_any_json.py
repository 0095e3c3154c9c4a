"""Whatever is in a file, the answer is a valid job file or a clear error."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from hasched.errors import InvalidInput, InvalidJob
from tests.imports.chronos import importing as chronos
from tests.imports.marathon.importing import app, imported

AWKWARD = [
    *("", " ", "no", "1.10", "010", "1:30", "~", "null", "<<", "=", "2020-01-01", "-", "..", "/"),
    *("a: b", "a #b", "a\n---\nb", "a\n\n", "a\n b\n", "\x1b[2J", "a\u2028b", "a\x85b", "é😀"),
]
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-1, 70_000)
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from([*AWKWARD, "\0", "\ud800", "x" * 101, "HOST", "MESOS", "udp", "TCP"])
)
names = st.sampled_from(["id", "app", "apps", "groups", "cmd", "secret", "\ud800", *AWKWARD])
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)

FULL_APP = {
    "id": "web",
    "cmd": None,
    "args": ["sh", "-c", "./serve"],
    "instances": 2,
    "cpus": 0.5,
    "gpus": 1,
    "user": "app",
    "role": "shop",
    "acceptedResourceRoles": ["*", "shop"],
    "env": {"A": "b", "PW": {"secret": "s"}},
    "secrets": {"s": {"source": "db"}},
    "labels": {"team": "shop"},
    "uris": ["http://h/a.tgz"],
    "fetch": [{"uri": "http://h/b", "destPath": "c"}],
    "ports": [0, 10000],
    "requirePorts": True,
    "networks": None,
    "ipAddress": None,
    "dependencies": ["../db"],
    "constraints": [["rack", "LIKE", "a.*"], ["row", "GROUP_BY"], ["a", "IS", "1"]],
    "healthChecks": [{"protocol": "HTTP", "path": "/", "portIndex": 0, "intervalSeconds": 5}],
    "upgradeStrategy": {"minimumHealthCapacity": 0.5},
    "unreachableStrategy": "disabled",
    "taskKillGracePeriodSeconds": 5,
    "container": {
        "type": "DOCKER",
        "docker": {
            "image": "a",
            "network": "BRIDGE",
            "portMappings": [{"containerPort": 80, "hostPort": 0, "name": "a", "protocol": "tcp"}],
            "parameters": [{"key": "user", "value": "app"}, {"key": "env", "value": "B=c"}],
        },
        "volumes": [
            {"containerPath": "data", "persistent": {"size": 10}},
            {"containerPath": "/data", "hostPath": "data", "mode": "RO"},
        ],
    },
}
FULL_CONTAINER = {
    "name": "a",
    "image": {"id": "a"},
    "exec": {"command": {"argv": ["a"]}},
    "resources": {"cpus": 1},
    "resourceLimits": {"cpus": 2},
    "environment": {"A": "b"},
    "endpoints": [{"name": "a", "containerPort": 80, "protocol": ["tcp"], "labels": {"a": "b"}}],
    "healthCheck": {"http": {"endpoint": "a", "path": "/"}},
    "volumeMounts": [{"name": "v", "mountPath": "/v"}],
}
FULL_POD = {
    "id": "pod",
    "containers": [FULL_CONTAINER, copy.deepcopy(FULL_CONTAINER) | {"name": "b"}],
    "volumes": [{"name": "v"}],
    "networks": [{"name": "overlay"}],
    "scheduling": {"backoff": {"backoff": 1, "backoffFactor": 2}},
}
FULL_GROUP = {
    "id": "/g",
    "dependencies": ["/h"],
    "apps": [FULL_APP, {"id": "db", "cmd": "db"}],
    "pods": [FULL_POD],
}
FULL_JOBS = [
    {
        "name": "a",
        "command": "a",
        "shell": False,
        "arguments": ["b"],
        "schedule": "R5/2020-01-01T00:00:00Z/P1M",
        "scheduleTimeZone": "PST",
        "epsilon": "PT1M",
        "executor": None,
        "environmentVariables": [{"name": "A", "value": "b"}],
        "constraints": [["rack", "UNLIKE", "a"]],
        "container": {"image": "a", "parameters": [{"key": "net", "value": "b"}]},
    },
    {"name": "b", "command": "b", "parents": ["a", "c"], "lastSuccess": "2020", "disabled": True},
    {
        "id": "c",
        "run": {"cmd": "c", "docker": {"image": "a"}, "volumes": [{"secret": "s"}]},
        "schedules": [{"cron": "0 0 * * *", "startingDeadlineSeconds": 60}],
    },
]


def slots(value):
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from slots(value[key])


@st.composite
def damaged(draw, whole):
    group = copy.deepcopy(whole)
    places = list(slots(group))
    for index in draw(st.lists(st.integers(0, len(places) - 1), min_size=1, max_size=5)):
        owner, key = places[index]
        owner[key] = draw(scalars | json_values)
    return group


@pytest.mark.parametrize(("read", "whole"), [(imported, FULL_GROUP), (chronos.imported, FULL_JOBS)])
@settings(max_examples=40, deadline=None)
@given(st.data())
def test_any_json_gives_valid_jobs_or_an_error(read, whole, data):
    try:
        outcome = read(data.draw(damaged(whole) | damaged(whole) | json_values))
    except InvalidJob:
        raise
    except InvalidInput as error:
        printed = str(error)
    else:
        assert outcome.jobs or outcome.lost
        printed = outcome.text
    assert printed.replace("\n", "").isprintable()


texts = st.sampled_from(AWKWARD) | st.text(" \n\t-:#'\"\\a1{,", max_size=8)


@settings(max_examples=60, deadline=None)
@given(texts, texts)
def test_text_stays_text_in_any_version_of_yaml(text, field):
    label = field if field.isprintable() and field not in ("", "<<") else "a"
    outcome = app(env={"A": text}, labels={label: text}, **{f"x{field}": 1})
    assert (outcome.job.env["A"], outcome.job.labels) == (text, {label: text})
    older = YAML(typ="safe", pure=True).load("%YAML 1.1\n---\n" + outcome.text)
    assert (older["env"]["A"], older["labels"]) == (text, {label: text})
