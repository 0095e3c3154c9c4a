"""What `namespace apply` refuses and warns of. Its dry run must say the same."""

from functools import partial

import pytest

from hasched.doctor.namespace_changes import plan_namespace
from hasched.ha.tasks.status import Report
from hasched.scheduler.model.requests import ApplyNamespace
from hasched.spec.namespace import parse_namespace
from tests.scheduler.driver import Cluster, batch, service

SHOP = {"name": "shop", "users": ["shop"], "roles": ["shop"], "host_access": True}


@pytest.fixture
def cluster():
    cluster = Cluster(roles=("hasched", "shop"))
    cluster.define(**SHOP)
    return cluster


def apply(cluster, keys, force=False):
    """Returns the refusal or the warnings."""
    command = ApplyNamespace(keys["name"], parse_namespace(keys), force, {"cpus": 12, "mem": 64})
    before = dict(cluster.state.namespaces)
    plan = plan_namespace(cluster.state, partial(cluster.scheduler.dry_run, cluster.now), command)
    assert dict(cluster.state.namespaces) == before
    status, answer = cluster.send(command)
    if plan.refusal:
        assert (status, answer["detail"]) == (409, plan.refusal)
        assert dict(cluster.state.namespaces) == before
        return plan.refusal
    assert (answer["change"], answer["warnings"]) == (plan.change, plan.warnings)
    return plan.warnings


@pytest.mark.parametrize(
    ("key", "said"),
    [("users", "'user: shop'"), ("roles", "'role: shop'"), ("host_access", "'fetch")],
)
def test_taking_away_what_a_job_needs_takes_force(cluster, key, said):
    cluster.apply(service(namespace="shop", fetch=["file:///srv/site.tar"]))
    shorter = {name: value for name, value in SHOP.items() if name != key}
    assert f"web@shop ({said}" in apply(cluster, shorter)
    assert "start no task: web@shop" in apply(cluster, shorter, force=True)[0]
    # A job that is barred already does not hold up the next change.
    assert "start no task: web@shop" in apply(cluster, shorter | {"weight": 2})[0]


def test_the_first_definition_of_default_is_checked_too(cluster):
    cluster.apply(service(user="www"))
    assert "web ('user: www'" in apply(cluster, {"name": "default"})


def test_a_batch_job_counts_while_it_has_more_to_run(cluster):
    cluster.define("shop", users=["shop"])
    [task] = cluster.start(batch("once", namespace="shop"))
    other_user = {"name": "shop", "users": ["till"]}
    assert "once@shop (" in apply(cluster, other_user)
    cluster.report(Report.FINISHED, task)
    assert apply(cluster, other_user) == []
    cluster.apply(batch("nightly", namespace="shop", schedule="@daily"))
    assert "nightly@shop (" in apply(cluster, SHOP)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"users": ["shop"]}, "shop in ml, shop"),
        ({"users": ["root"]}, "`host_access: false` is void: ml"),
        ({"roles": ["mll"]}, "mll in ml"),
        ({"guarantee": {"cpus": 30}}, "cpus 30 of 12"),
        ({"limit": {"cpsu": 4}}, "names cpsu, which no active agent has"),
    ],
)
def test_a_doubtful_definition_is_warned_of_and_no_other_is(cluster, keys, said):
    [warning] = apply(cluster, {"name": "ml", "users": ["ml"]} | keys)
    assert said in warning
    assert apply(cluster, {"name": "blog", "users": ["blog"], "limit": {"cpus": 99}}) == []


def test_a_quota_that_no_task_of_a_job_fits_is_warned_of(cluster):
    cluster.apply(service(namespace="shop", resources={"cpus": 2}))
    [warning] = apply(cluster, SHOP | {"limit": {"cpus": 1}})
    assert "larger than the quota: web@shop" in warning
