"""Whatever is in a file, the answer is a valid job file or a clear error."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from hasched.errors import InvalidInput, InvalidJob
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
FULL_GROUP = {"id": "/g", "dependencies": ["/h"], "apps": [FULL_APP, {"id": "db", "cmd": "db"}]}


def slots(value):
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from slots(value[key])


@st.composite
def damaged_groups(draw):
    group = copy.deepcopy(FULL_GROUP)
    places = list(slots(group))
    for index in draw(st.lists(st.integers(0, len(places) - 1), min_size=1, max_size=5)):
        owner, key = places[index]
        owner[key] = draw(scalars | json_values)
    return group


@settings(max_examples=60, deadline=None)
@given(st.one_of(damaged_groups(), damaged_groups().map(lambda group: [group]), json_values))
def test_any_json_gives_valid_jobs_or_an_error(data):
    try:
        outcome = imported(data)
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
