"""A plan changes nothing, and says what applying then really does."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import inputs, requests
from hasched.spec.job import Job
from tests.scheduler.driver import Cluster, batch, contents, service

ROOM = {"disk": 1000, "ports": [(31000, 31999)], "attributes": {"rack": "a"}}
WORKER = {"command": "worker"}
NIGHTLY = {"cron": "0 3 * * *"}

# Key -> what a service of three has before and after.
SERVICE_CHANGES = {
    "instances": ({}, {"instances": 5}),
    "command": ({}, {"command": "serve --fast"}),
    "executor": ({"executor": WORKER}, {"executor": {"command": "other"}}),
    "container": ({}, {"container": {"image": "nginx"}}),
    "resources": ({}, {"resources": {"mem": 256}}),
    "ports": ({"ports": ["a"]}, {"ports": ["a", "b"]}),
    "env": ({"env": {"A": "1"}}, {"env": {"A": "2"}}),
    "labels": ({}, {"labels": {"team": "shop"}}),
    "replace_after": ({}, {"replace_after": "1m"}),
    "stop_grace": ({}, {"stop_grace": "1m"}),
    "backoff": ({}, {"backoff": {"first": "30s"}}),
    "secrets": ({}, {"secrets": {"PASSWORD": "db-main"}}),
    "user": ({}, {"user": "nobody"}),
    "role": ({}, {"role": "hasched"}),
    "workdir": ({}, {"workdir": "/srv"}),
    "fetch": ({}, {"fetch": ["https://example.org/a.tar"]}),
    "constraints": ({}, {"constraints": ["rack in a,b"]}),
    "placement": ({}, {"placement": "pack"}),
    "priority": ({}, {"priority": 5}),
    "needs": ({}, {"needs": ["db"]}),
    "health": ({}, {"health": {"command": "true"}}),
    "ready": ({}, {"ready": {"command": "true"}}),
    "stop_delay": ({}, {"stop_delay": 1}),
    "volumes": ({}, {"volumes": [{"path": "data", "size": 8}]}),
    "update": ({}, {"update": {"max_surge": 1}}),
    "files": ({"files": {"a": "1"}}, {"files": {"a": "2"}}),
    "limits": ({}, {"limits": {"mem": "unlimited"}}),
    "resources_from": ({}, {"resources_from": "unreserved"}),
    "discovery": ({"ports": ["a"]}, {"discovery": {"a": {"protocol": "udp"}}}),
    "init": ({}, {"init": [{"name": "first", "command": "x"}]}),
    "sidecars": ({}, {"sidecars": [{"name": "beside", "command": "x"}]}),
    "preemptible": ({}, {"preemptible": True}),
    "data": ({"executor": WORKER}, {"data": "x"}),
    "data_base64": ({"executor": WORKER}, {"data_base64": "eA=="}),
    "data_per_rank": ({"executor": WORKER}, {"data_per_rank": ["a", "b", "c"]}),
}
BATCH_CHANGES = {
    "parallelism": 2,
    "retries": 1,
    "expire_after": "7d",
    "timeout": "1h",
    "gang": True,
    "schedule": NIGHTLY,
    "after": ["other"],
    "params": {"FORMAT": "pdf"},
}


def planned(cluster, spec, **options):
    before, deadline = contents(cluster.standby), cluster.scheduler.next_deadline
    outline = cluster.plan(spec, **options)
    assert contents(cluster.state) == before
    assert (cluster.state.savepoint(), cluster.scheduler.next_deadline) == (0, deadline)
    return outline


def settle(cluster):
    """Plays a Mesos in which every launch and every kill works."""
    for _ in range(12):
        started = cluster.offer(**ROOM)
        members = [each.id for task in started for each in cluster.state.attempts[task].members]
        cluster.report(Report.RUNNING, *started, *members, healthy=True)
        cluster.report(Report.FINISHED, *(each for each in members if "_first_" in each))
        cluster.report(Report.RUNNING, *started, check_problem="")
        cluster.wait(10)
        cluster.report(Report.KILLED, *set(cluster.kills()))


def ranks(cluster, name):
    return {cluster.task(task_id).rank: task_id for task_id in cluster.running(name)}


def really(cluster, spec):
    """The starts, restarts and stops that follow from applying it."""
    before = ranks(cluster, spec.full_name)
    cluster.apply(spec)
    settle(cluster)
    after = ranks(cluster, spec.full_name)
    replaced = [rank for rank in before.keys() & after.keys() if before[rank] != after[rank]]
    return len(after.keys() - before.keys()), len(replaced), len(before.keys() - after.keys())


def counts(outline):
    return outline.starts, outline.restarts, outline.stops


def running(*specs):
    cluster = Cluster(compare_each_step=False)
    cluster.feed(inputs.SecretsListed(frozenset({"db-main"})))
    for spec in specs:
        cluster.apply(spec)
    settle(cluster)
    return cluster


def web(**keys):
    keys = {"instances": 3, **keys}
    return service(**keys, command=None) if "executor" in keys else service(**keys)


def test_every_key_is_covered():
    identity = {"name", "namespace", "kind"}  # a change to one of these is another job, or refused
    assert {*identity, *SERVICE_CHANGES, *BATCH_CHANGES} == Job.model_fields.keys()


@pytest.mark.parametrize("key", sorted(SERVICE_CHANGES.keys() - {"volumes"}))
def test_a_change_to_a_service_does_what_was_planned(key):
    before, change = SERVICE_CHANGES[key]
    cluster = running(service("db", ports=["sql"]), web(**before))
    outline = planned(cluster, web(**before | change))
    assert {difference.key.split(".")[0] for difference in outline.differences} == {key}
    assert counts(outline) == really(cluster, web(**before | change))
    assert any(difference.restarts for difference in outline.differences) == bool(outline.restarts)
    assert (outline.change, outline.version) == ("updated", cluster.job("web").version)


def test_new_volumes_replace_the_tasks():
    cluster, spec = running(web()), web(**SERVICE_CHANGES["volumes"][1])
    first = cluster.running("web")[0]
    assert counts(planned(cluster, spec)) == (0, 3, 0)
    cluster.apply(spec)
    cluster.offer(disk=100)
    assert cluster.kills() == [first]


@pytest.mark.parametrize("rerun", [False, True])
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("key", BATCH_CHANGES)
def test_a_batch_job_runs_when_planned(cluster, key, exists, rerun):
    if exists:
        cluster.apply(batch(instances=2))
    spec = batch(instances=2, **{key: BATCH_CHANGES[key]})
    outline = planned(cluster, spec, rerun=rerun)
    assert cluster.apply(spec, rerun=rerun)["change"] == outline.change
    new = [run for number, run in cluster.state.index.jobs["work"].runs.items() if number > exists]
    assert [(run.number, run.size) for run in new] == [(outline.run, 2)] * bool(outline.starts)
    assert any(difference.key.startswith(key) for difference in outline.differences)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {}, (0, 0, 0)),
        ({}, {"instances": 1}, (0, 0, 2)),
        ({}, {"instances": 2, "command": "new"}, (0, 2, 1)),
        ({}, {"instances": 4, "command": "new", "update": {"max_surge": 2}}, (1, 3, 0)),
        ({"ports": ["a", "b"]}, {"ports": ["b", "a"]}, (0, 0, 0)),
        ({"needs": ["db"]}, {"needs": [{"job": "db", "restart": True}]}, (0, 3, 0)),
        ({"needs": [{"job": "db", "restart": True}]}, {"needs": ["db"]}, (0, 0, 0)),
    ],
)
def test_changes_that_are_easy_to_get_wrong(before, after, expected):
    cluster = running(service("db", ports=["sql"]), web(**before))
    outline = planned(cluster, web(**after))
    assert counts(outline) == really(cluster, web(**after)) == expected
    assert bool(outline.differences) == (before != after)
    assert any(difference.restarts for difference in outline.differences) == bool(outline.restarts)


def test_a_new_service(cluster):
    outline = planned(cluster, web())
    assert (outline.change, counts(outline)) == ("created", really(cluster, web()))


def test_a_job_of_another_namespace_is_another_job():
    cluster, db = running(web()), {"name": "db", "namespace": "shop", "ports": ["sql"]}
    cluster.define("shop")
    spec = web(namespace="shop", needs=[{"job": "db", "restart": True}])
    really(cluster, service(**db))
    outline = planned(cluster, spec)
    assert (outline.job, outline.namespace, outline.change) == ("web", "shop", "created")
    assert counts(outline) == really(cluster, spec) == (3, 0, 0)
    assert planned(cluster, service(**db, instances=2)).dependents == ["web"]


def test_a_scale_is_undone():
    cluster = running(web())
    cluster.do(requests.Scale("web", 5))
    settle(cluster)
    outline = planned(cluster, web())
    assert [(d.key, d.before, d.after) for d in outline.differences] == [("instances", 5, 3)]
    assert outline.notes == ["This undoes the `scale` to 5."]
    assert counts(outline) == really(cluster, web()) == (0, 0, 2)


def test_a_stopped_job_stays_stopped():
    cluster = running(web())
    cluster.do(requests.Stop("web", None))
    settle(cluster)
    outline = planned(cluster, web(command="new", instances=4))
    assert counts(outline) == really(cluster, web(command="new", instances=4)) == (0, 0, 0)
    assert "hasched start web" in outline.notes[0]


def test_canaries_go_first_and_going_back_restarts_only_them():
    cluster, spec = running(web()), web(command="new", update={"canary": 1})
    outline = planned(cluster, spec)
    assert (outline.canaries, outline.restarts) == (1, 3)
    assert really(cluster, spec) == (0, 1, 0)
    assert counts(planned(cluster, web())) == really(cluster, web()) == (0, 1, 0)


def test_dependents_that_restart_are_named():
    db = {"name": "db", "ports": ["sql"]}
    eager = web(needs=[{"job": "db", "restart": True}])
    cluster = running(service(**db), eager, service("calm", needs=["db"]))
    assert planned(cluster, service(**db, labels={"a": "b"})).dependents == []
    assert planned(cluster, service(**db, instances=2)).dependents == ["web"]
    before = set(cluster.running("web") + cluster.running("calm"))
    really(cluster, service(**db, instances=2))
    assert before & set(cluster.running("web") + cluster.running("calm")) == {
        *cluster.running("calm")
    }


def test_a_queued_run_and_a_missing_secret_are_noted(cluster):
    cluster.apply(batch(schedule=NIGHTLY), rerun=True)
    outline = planned(cluster, batch(schedule=NIGHTLY, secrets={"A": "absent"}), rerun=True)
    assert "Run 2 is queued until run 1 has ended." in outline.notes
    assert "'absent'" in outline.notes[-1]


@pytest.mark.parametrize(
    ("spec", "rerun"),
    [(batch("web"), False), (service("db", needs=["web"]), False), (batch("halted"), True)],
)
def test_a_refusal_is_the_one_that_applying_gets(cluster, spec, rerun):
    cluster.apply(web(needs=["db"]))
    cluster.apply(batch("halted"))
    cluster.do(requests.Stop("halted", None))
    outline = planned(cluster, spec, rerun=rerun)
    status, problem = cluster.send(requests.Apply(spec.name, spec, None, rerun))
    assert (status, problem["detail"]) == (409, outline.refusal)
    assert counts(outline) == (0, 0, 0)
