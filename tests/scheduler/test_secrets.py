"""Stored secrets: who waits for one, whom a rotation restarts, and what is refused."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import inputs, requests
from hasched.views.secrets import secret_names, secret_status
from tests.scheduler.driver import Cluster, batch, service

USES_DB = {"secrets": {"PASSWORD": "db"}}


def holding(cluster, *, keys=("k1",), files=()):
    cluster.feed(inputs.SecretsListed(frozenset(files), frozenset(keys)))
    return cluster


def put(name, ciphertext=b"one", key="k1", **options):
    return requests.SetSecret(name, key, ciphertext, **options)


def refusal(cluster, command):
    status, problem = cluster.send(command)
    return status, problem["detail"]


@pytest.fixture
def cluster():
    cluster = holding(Cluster())
    cluster.define("shop")
    return cluster


def test_a_job_starts_once_its_own_namespace_has_the_secret(cluster):
    holding(cluster, files=["db", "db@lab"])
    cluster.do(put("db"))
    cluster.apply(service(namespace="shop", **USES_DB))
    assert cluster.offer() == []
    assert "hasched secret set db@shop" in cluster.waits("web@shop")["secret"].next_step

    cluster.do(put("db@shop"))
    assert len(cluster.offer()) == 1


def test_a_leader_without_the_key_waits_and_does_not_take_the_file(cluster):
    cluster.do(put("db"))
    cluster.fail_over()
    holding(cluster, keys=["other"], files=["db"])
    cluster.apply(service(**USES_DB))

    assert cluster.offer() == []
    assert "lacks the key k1" in cluster.waits("web")["secret"].detail
    holding(cluster, keys=["other", "k1"], files=["db"])
    assert len(cluster.offer()) == 1


def test_only_a_new_value_is_a_new_version(cluster):
    answers = [cluster.send(put("db", value), by="ann") for value in (b"one", b"one", b"two")]

    told = [(status, said["change"], said["version"], said["by"]) for status, said in answers]
    assert told == [
        (201, "created", 1, "ann"),
        (200, "unchanged", 1, "ann"),
        (200, "updated", 2, "ann"),
    ]


def test_a_rotation_rolls_a_service_once_within_its_limits_through_failovers(cluster):
    cluster.do(put("db"))
    old = cluster.start(
        service(instances=3, update={"max_unavailable": 1, "max_surge": 0}, **USES_DB)
    )
    cluster.wait(60)
    cluster.do(put("db", b"two"))
    cluster.wait(60)
    assert cluster.kills() == []

    stopped = []
    for _ in range(4):
        assert cluster.send(put("db", b"two", rotate=True), key="once")[1]["restarted"] == ["web"]
        cluster.fail_over()
        holding(cluster).report(Report.RUNNING, *cluster.running("web"), from_master=True)
        cluster.wait(60)
        kills = set(cluster.kills())
        assert len(kills) <= 1
        stopped += kills
        cluster.report(Report.KILLED, *kills)
        cluster.report(Report.RUNNING, *cluster.offer())

    assert sorted(stopped) == sorted(old)
    assert len(set(cluster.running("web")) - set(old)) == 3


def test_a_rotation_restarts_only_the_services_that_run_with_the_secret(cluster):
    cluster.do(put("db"))
    cluster.do(put("db@shop"))
    for spec in (
        service("user", **USES_DB),
        service("plain"),
        service("neighbour", namespace="shop", **USES_DB),
        service("idle", instances=0, **USES_DB),
        batch("report", **USES_DB),
        service("midway", **USES_DB),
    ):
        cluster.start(spec)
    cluster.do(requests.SetPaused(True))
    cluster.apply(service("midway"))

    assert cluster.do(put("db", b"two", rotate=True))["restarted"] == ["midway", "user"]
    assert {job.name for job in cluster.state.jobs.values() if job.restarts} == {"midway", "user"}


def test_a_rotation_takes_over_from_a_file_but_makes_no_secret_of_a_misspelt_name(cluster):
    holding(cluster, files=["db"]).start(service(**USES_DB))

    assert cluster.send(put("bd", rotate=True))[0] == 404
    rotated = cluster.do(put("db", rotate=True))
    assert (rotated["source"], rotated["hides_file"], rotated["restarted"]) == (
        "stored",
        True,
        ["web"],
    )


@pytest.mark.parametrize("source", ["stored", "folder"])
def test_a_task_joins_a_shared_executor_only_while_its_secrets_are_the_same(cluster, source):
    def give(value):
        if source == "stored":
            cluster.do(put("db", bytes([value])))
        else:
            cluster.feed(inputs.SecretsListed(frozenset({"db"}), changed_at_ns={"db": value}))

    give(1)
    cluster.apply(batch(command=None, executor={"command": "run", "shared": True}, **USES_DB))
    executors = []
    for value in (1, 1, 2, 2):
        give(value)
        [task] = cluster.offer(executor_ids=frozenset(executors))
        executors.append(cluster.state.attempts[task].executor_id)
        cluster.do(requests.Trigger("work"))

    assert executors[0] == executors[1] != executors[2] == executors[3]


def test_a_secret_is_not_deleted_while_a_job_could_launch_with_it(cluster):
    cluster.do(put("db"))
    [task] = cluster.start(batch(**USES_DB))
    cluster.apply(batch())
    status, detail = refusal(cluster, requests.DeleteSecret("db"))
    assert (status, "is used by 'work'" in detail) == (409, True)

    cluster.report(Report.FINISHED, task)
    assert cluster.do(requests.DeleteSecret("db"))["change"] == "deleted"
    assert secret_names(cluster.view) == set()


def test_a_forced_deletion_stops_nothing_and_waiting_ranks_stay_waiting(cluster):
    cluster.do(put("db"))
    cluster.start(service(**USES_DB))
    cluster.do(requests.Scale("web", 2))

    cluster.do(requests.DeleteSecret("db", force=True))

    assert (cluster.offer(), cluster.kills(), list(cluster.waits("web"))) == ([], [], ["secret"])
    status = secret_status(cluster.view, "db")
    assert (status.source, status.usable, status.jobs) == ("missing", False, ["web"])


def test_a_secret_needs_its_namespace_and_keeps_it_from_being_deleted(cluster):
    assert cluster.send(put("db@lab"))[0] == 404
    cluster.do(put("db@shop"))
    assert "still has secrets" in refusal(cluster, requests.DeleteNamespace("shop"))[1]
    cluster.do(requests.DeleteSecret("db@shop"))
    cluster.do(requests.DeleteNamespace("shop"))


@pytest.mark.parametrize(
    ("limit", "said", "spares_others"),
    [
        ({"secrets_per_namespace": 1}, "namespace 'default' holds at most 1 secrets", True),
        ({"secret_bytes_per_namespace": 5}, "namespace 'default' holds at most 5 bytes", True),
        ({"secrets": 1}, "a cluster holds at most 1 secrets", False),
        ({"secret_bytes": 5}, "a cluster holds at most 5 bytes", False),
    ],
)
def test_a_limit_refuses_more_but_never_a_rotation_of_the_same_size(limit, said, spares_others):
    cluster = holding(Cluster(**limit))
    cluster.define("shop")
    cluster.do(put("a"))

    assert said in refusal(cluster, put("b"))[1]
    cluster.do(put("a", b"two", rotate=True))
    assert (cluster.send(put("b@shop"))[0] == 201) == spares_others


def test_a_rekey_keeps_versions_and_does_not_put_back_a_value_that_was_replaced(cluster):
    for name in ("kept", "replaced", "deleted"):
        cluster.do(put(name))
    read = tuple((name, b"one", b"uno") for name in cluster.state.secrets)
    cluster.do(put("replaced", b"two"))
    cluster.do(requests.DeleteSecret("deleted"))

    assert cluster.do(requests.RekeySecrets("k2", read)) == {"key": "k2", "secrets": 1, "left": 1}
    stored = {s.name: (s.version, s.key_id, s.ciphertext) for s in cluster.standby.secrets.values()}
    assert stored == {"kept": (1, "k2", b"uno"), "replaced": (2, "k1", b"two")}


def test_a_rotation_does_not_say_that_a_barred_service_restarts(cluster):
    cluster.do(put("db@shop"))
    cluster.start(service(namespace="shop", **USES_DB))
    cluster.define("shop", users=["till"])

    rotated = cluster.do(put("db@shop", b"two", rotate=True))
    assert rotated["restarted"] == []
    assert "may use only 'till'" in rotated["blocked"]["web"]
    cluster.define("shop")
    assert cluster.kills() or cluster.offer()
