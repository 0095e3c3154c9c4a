"""The Unix users, Mesos roles and host access that a namespace allows its jobs."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import Cluster, service
from tests.spec.test_host_access import DOCKER, REACHES_THE_AGENT, UNDER_MESOS, VOLUMES

WEB = "web@shop"


@pytest.fixture
def cluster():
    cluster = Cluster(roles=("hasched", "shop", "lab"))
    cluster.define("shop", users=["shop", "www"])
    return cluster


def web(**keys):
    return service(namespace="shop", **keys)


def refusal(cluster, spec, **options):
    status, document = cluster.send(requests.Apply(spec.full_name, spec, **options))
    assert status == 409
    assert cluster.plan(spec, **options).refusal == document["detail"]
    return document["detail"]


@pytest.mark.parametrize("key", REACHES_THE_AGENT)
def test_a_submitter_cannot_reach_the_host_through_container_options(cluster, key):
    cluster.allow_root()
    specs = [web(**keys) for keys in REACHES_THE_AGENT[key]]
    for spec in specs:
        said = refusal(cluster, spec)
        assert f"'{key}" in said.replace("[0]", "")
        assert "host_access: true" in said

    cluster.define("shop", users=["shop"], host_access=True)
    for spec in specs:
        cluster.apply(spec)


def test_root_needs_allow_root_whatever_the_namespace_allows(cluster):
    cluster.define("shop", users=["root", "shop"], host_access=True)
    privileged = web(user="shop", container=DOCKER | {"privileged": True})
    preloaded = web(user="shop", container=UNDER_MESOS, secrets={"LD_PRELOAD": "path"})
    for spec in (web(), privileged, preloaded):
        assert "--allow-root" in refusal(cluster, spec)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"user": "lab"}, "add 'lab' to 'users'"),
        ({"user": "nobody"}, "may use only 'shop', 'www'"),
        ({"user": "1001", "container": DOCKER}, "'user: 1001' is not allowed"),
        ({"role": "lab"}, "leave 'role' out"),
        ({"role": "*"}, "only the replicas' default, 'hasched'"),
        ({"labels": {"hasched.launch": "0-0"}}, "'labels'"),
        ({"preemptible": True, "stop_grace": "11m"}, "'stop_grace' is over 10m"),
    ],
)
def test_what_the_namespace_does_not_allow_is_refused_with_the_way_out(cluster, keys, said):
    assert said in refusal(cluster, web(**keys))


def test_a_borrower_cannot_get_a_long_grace_from_a_version_that_is_not_preemptible(cluster):
    [task] = cluster.start(web(preemptible=True))
    assert "'stop_grace'" in refusal(cluster, web(stop_grace="30d"))
    cluster.do(requests.Stop(WEB))
    cluster.report(Report.KILLED, task)
    cluster.apply(web(stop_grace="30d"))


def test_an_empty_list_allows_only_the_replicas_default(cluster):
    cluster.define("shop")
    assert "user" not in cluster.apply(web())["spec"]
    cluster.apply(web(user="nobody", role="hasched"))
    assert "'user: shop'" in refusal(cluster, web(user="shop"))


def test_defaults_are_stored_and_outlast_an_edit_of_the_lists(cluster):
    cluster.define("shop", users=["shop", "www"], roles=["shop", "lab"])
    assert {each.key for each in cluster.plan(web()).differences} >= {"user", "role"}
    stored = cluster.apply(web())["spec"]
    assert (stored["user"], stored["role"]) == ("shop", "shop")
    cluster.report(Report.RUNNING, *cluster.offer(role="shop"))

    cluster.define("shop", users=["www", "shop"], roles=["lab", "shop"])
    cluster.fail_over()
    plan = cluster.plan(web())
    assert (plan.change, plan.differences) == ("unchanged", [])
    assert cluster.apply(web())["change"] == "unchanged"
    cluster.wait(60)
    assert not cluster.kills()
    assert cluster.apply(web(command="other"))["spec"]["user"] == "shop"
    assert cluster.apply(web(name="new"))["spec"]["user"] == "www"

    cluster.define("shop", users=["www"], roles=["shop"])
    assert cluster.apply(web())["spec"]["user"] == "www"


def test_a_file_that_stops_naming_its_user_gets_the_first(cluster):
    cluster.apply(web(user="www"))
    assert cluster.apply(web())["spec"]["user"] == "shop"


def test_the_default_is_the_first_that_suits_the_job(cluster):
    cluster.define("shop", users=["shop", "2001"], roles=["*", "shop"])
    assert cluster.apply(web())["spec"]["user"] == "shop"
    assert cluster.apply(web(container=DOCKER))["spec"]["user"] == "2001"
    stored = cluster.apply(web(name="db", container=DOCKER, volumes=VOLUMES))["spec"]
    assert (stored["user"], stored["role"]) == ("shop", "shop")

    cluster.define("shop", roles=["*"])
    assert "it has no 'role'" in refusal(cluster, web(name="other", volumes=VOLUMES))


def test_a_tightened_namespace_keeps_a_jobs_tasks_and_starts_no_more(cluster):
    kept, dead = cluster.start(web(user="www", instances=2))
    cluster.define("shop", users=["shop"])
    cluster.report(Report.FAILED, dead)
    cluster.do(requests.Restart(WEB))
    cluster.wait(120)

    assert (cluster.offer(), cluster.kills(), cluster.running(WEB)) == ([], [], [kept])
    wait = cluster.waits(WEB)["namespace"]
    assert "'user: www'" in wait.detail
    assert "add 'www' to 'users'" in wait.next_step

    cluster.define("shop", users=["shop", "www"])
    assert len(cluster.offer()) == 1


def test_a_job_does_not_keep_the_replicas_user_once_its_namespace_lists_others(cluster):
    cluster.apply(service())
    cluster.define("default", users=["www"])
    assert not cluster.offer()
    assert "it has no 'user'" in cluster.waits("web")["namespace"].detail
    cluster.apply(service())
    assert cluster.offer()


@pytest.mark.parametrize("is_allowed", [True, False])
def test_a_rollback_goes_only_to_a_version_that_is_still_allowed(cluster, is_allowed):
    update = {"rollback": True, "deadline": 60}
    cluster.start(web(user="www", update=update))
    cluster.wait(20)
    cluster.define("shop", users=["shop", "www"] if is_allowed else ["shop"])
    cluster.apply(web(update=update))
    cluster.wait(200)
    assert cluster.job(WEB).version == (3 if is_allowed else 2)
    assert cluster.send(requests.RollBack(WEB, 1))[0] == (200 if is_allowed else 409)


def test_a_stray_is_adopted_only_if_its_version_is_allowed(cluster):
    cluster.apply(web())
    task = f"{WEB}.0.0.old-1-1"
    cluster.report(Report.RUNNING, task)
    digest = cluster.state.current_spec(WEB).launch_digest
    adopt = requests.AdoptStrays({task: requests.ListedTask("host", launch_digest=digest)})

    cluster.define("shop", users=["www"])
    assert "'user: shop'" in cluster.do(adopt)["refused"][task]
    cluster.define("shop", users=["www", "shop"])
    assert cluster.do(adopt)["done"] == [task]


@pytest.mark.parametrize("keys", [{"user": "shop"}, {"role": "shop"}, {"fetch": ["/etc/hosts"]}])
def test_an_undefined_default_allows_an_admin_all_and_a_write_token_nothing(cluster, keys):
    assert "namespace 'default'" in refusal(cluster, service(**keys), confined=True)
    cluster.apply(service(**keys))
    assert cluster.offer(role=keys.get("role", "hasched"))
    cluster.apply(service(), confined=True)
    assert cluster.send(requests.RollBack("web", 1, confined=True))[0] == 409
    cluster.do(requests.RollBack("web", 1))


def test_allow_root_gives_a_write_token_no_images_own_user(cluster):
    cluster.apply(service(container=DOCKER), confined=True)
    cluster.allow_root()
    assert "as root" in refusal(cluster, service("other", container=DOCKER), confined=True)
