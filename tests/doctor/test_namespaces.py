"""What `hasched doctor` finds in the definitions of namespaces."""

import pytest

from hasched.doctor.namespaces import check_guarantees, check_namespaces
from tests.scheduler.driver import Cluster, service


@pytest.fixture
def cluster():
    cluster = Cluster()
    cluster.define("shop", users=["shop"], guarantee={"cpus": 6})
    cluster.define("lab", users=["lab"], guarantee={"cpus": 2.5, "gpus": 1}, host_access=True)
    return cluster


def warnings(cluster):
    checks = check_namespaces(cluster.state, cluster.policy)
    return {check.name.partition(".")[2]: check.detail for check in checks if check.result != "ok"}


def test_a_site_with_one_team_hears_nothing_of_namespaces():
    cluster = Cluster()
    cluster.apply(service())
    assert not list(check_namespaces(cluster.state, cluster.policy))


def test_teams_that_are_kept_apart_pass(cluster):
    for namespace in ("default", "shop", "lab"):
        cluster.apply(service(namespace=namespace, container={"image": "web:1"}))
    assert warnings(cluster) == {}


def test_a_shared_user_is_found_in_lists_and_in_the_jobs_of_default(cluster):
    cluster.define("blog", users=["blog", "shop"])
    cluster.apply(service(user="lab"))
    assert warnings(cluster)["users"].endswith("lab in default, lab; shop in blog, shop")


def test_tasks_that_run_as_nobody_share_every_docker_sandbox(cluster):
    cluster.define("blog")
    assert warnings(cluster) == {}
    cluster.apply(service(namespace="shop", container={"image": "web:1"}))
    assert warnings(cluster)["users"].endswith("nobody in blog, shop")


def test_root_roles_and_jobs_that_cannot_start_are_named(cluster):
    cluster.apply(service(namespace="shop"))
    cluster.define("shop", users=["0"], roles=["hasched", "web"])
    found = {name: detail.rpartition(": ")[2] for name, detail in warnings(cluster).items()}
    assert found == {"host_access": "shop", "roles": "web in shop", "jobs": "web@shop"}


def test_guarantees_beyond_the_cluster_are_named(cluster):
    assert check_guarantees(cluster.state, {"cpus": 8.5, "gpus": 1}).result == "ok"
    assert check_guarantees(cluster.state, {"cpus": 8}).detail.endswith(
        "cpus 8.5 of 8, gpus 1 of 0"
    )
