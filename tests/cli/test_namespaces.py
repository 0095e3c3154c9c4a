"""Jobs of one name in `default` and in `shop`: no command may take one for the other."""

import json
import re
import shlex

import pytest
from click.testing import CliRunner

from hasched import Client, InvalidJob, Job
from hasched.api.access.tokens_editing import add_token
from hasched.cli import main
from hasched.local.processes import wait_for
from tests.e2e.clusters import running_cluster

SMALL = {"resources": {"cpus": 0.01, "mem": 8}}
WEB = {
    "name": "web",
    "kind": "service",
    "command": "echo in ${HASCHED_NAMESPACE:-default}; sleep 999",
}
BOTH = ("web", "web@shop")


def batch(name, namespace, command="true", **keys):
    return {"name": name, "namespace": namespace, "kind": "batch", "command": command, **keys}


def service(name, namespace, **keys):
    return WEB | {"name": name, "namespace": namespace, "instances": 0, **keys}


class Site:
    def __init__(self, url, tokens):
        self.url, self.tokens = url, tokens
        self.admin = Client(url, token=tokens["admin"], namespace="*")

    def __call__(self, line, *items, token="admin", chosen=None, exit_code=0):
        """Runs a command with `items` as its standard input and `chosen` as HASCHED_NAMESPACE."""
        env = {"HASCHED_URL": self.url, "HASCHED_TOKEN": self.tokens[token]}
        env["HASCHED_NAMESPACE"] = chosen
        words, stdin = shlex.split(line), json.dumps(items)
        result = CliRunner().invoke(main, words, input=stdin, env=env, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    def json(self, line, *items, **settings):
        return json.loads(self(f"{line} --json", *items, **settings).stdout)

    def task_of(self, job):
        return self.admin.tasks(job)[-1].id


@pytest.fixture(scope="module")
def hasched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    tokens = {
        "admin": add_token(folder / "tokens", "admin", "admin"),
        "shop": add_token(folder / "tokens", "shop-ci", "write", frozenset({"shop"})),
        "shpo": add_token(folder / "tokens", "misspelt", "write", frozenset({"shpo"})),
    }
    flags = ["--tokens-file", str(folder / "tokens")]
    with running_cluster(folder / "cluster", agents=1, replicas=1, serve_args=flags) as cluster:
        site = Site(cluster.urls[0], tokens)
        with site.admin as admin:
            admin.apply_namespace({"name": "shop", "limit": {"cpus": 2}})
            admin.apply(WEB | SMALL)
            admin.apply(WEB | SMALL | {"namespace": "shop"})
            for job in BOTH:
                admin.wait(job, timeout=60)
            wait_for(lambda: all(admin.output(site.task_of(job)).text for job in BOTH), "output")
            yield site


@pytest.mark.parametrize(
    ("line", "chosen", "namespace"),
    [
        ("{} web", None, "default"),
        ("{} web", "shop", "shop"),
        ("{} web --namespace '*'", "shop", "default"),
        ("{} web --namespace shop", None, "shop"),
        ("--namespace shop {} web", "default", "shop"),
        ("{} web --namespace default", "shop", "default"),
        ("{} web@shop", None, "shop"),
        ("{} web@default", "shop", "default"),
        ("{} {default}", "shop", "default"),
        ("{} {shop}", None, "shop"),
    ],
)
def test_each_way_to_name_a_job_reaches_only_that_job(hasched, line, chosen, namespace):
    ids = {"default": hasched.task_of("web"), "shop": hasched.task_of("web@shop")}
    status = hasched.json(line.format("status", **ids), chosen=chosen)
    assert (status["name"], status["namespace"]) == ("web", namespace)
    assert [task["id"] for task in status["tasks"]] == [ids[namespace]]
    assert hasched.json(line.format("why", **ids), chosen=chosen)["namespace"] == namespace
    assert hasched(line.format("logs", **ids), chosen=chosen).stdout == f"in {namespace}\n"


def test_lists_hold_the_chosen_namespace_or_else_default(hasched):
    def listed(line, **settings):
        return sorted(job["namespace"] for job in hasched.json(line, **settings))

    assert listed("jobs web") == ["default"]
    assert listed("jobs web -A", chosen="shop") == ["default", "shop"]
    assert (
        listed("--namespace '*' jobs web") == listed("jobs web", chosen="*") == ["default", "shop"]
    )
    assert "not both" in hasched("jobs --namespace shop -A", exit_code=2).stderr
    assert listed("jobs web", chosen="shop") == listed("jobs web", token="shop") == ["shop"]
    assert "NAMESPACE" in hasched("jobs web -A").stdout
    assert "NAMESPACE" not in hasched("jobs web").stdout
    for line in ("events --json", "events web --json"):
        events = map(json.loads, hasched(line, chosen="shop").stdout.splitlines())
        assert {event["namespace"] for event in events} == {"shop"}


def test_a_program_that_knows_no_namespaces_sees_only_default_and_the_cluster(hasched):
    with Client(hasched.url, token=hasched.tokens["admin"]) as client:
        assert [job.full_name for job in client.jobs(q="web")] == ["web"]
        assert {event.namespace for event in client.events(limit=1000).events} == {None, "default"}
    everything = hasched.admin.events(limit=1000).events
    assert {event.namespace for event in everything} >= {None, "default", "shop"}


def test_the_table_of_jobs_says_how_many_it_leaves_out(hasched):
    count = len(hasched.json("jobs", chosen="shop"))
    assert re.search(f"have {count} jobs?; `hasched jobs -A`", hasched("jobs").stderr)
    for line in ("jobs -A", "jobs --json", "jobs --namespace default"):
        assert "Other namespaces" not in hasched(line).stderr
    assert "Other namespaces" not in hasched("jobs", token="shop").stderr


def test_the_list_of_secrets_says_how_many_it_leaves_out(hasched):
    hasched.admin.set_secret("db@shop", "sesame")
    assert "no secrets in default" in (said := hasched("secrets").stderr)
    assert "have 1 secret; `hasched secrets -A`" in said
    assert "Other namespaces" not in hasched("secrets", token="shop").stderr
    hasched.admin.delete_secret("db@shop")


@pytest.mark.parametrize("line", ["jobs", "secrets", "volumes -A"])
def test_a_token_of_a_namespace_that_does_not_exist_is_told_so(hasched, line):
    assert "no namespace of this token exists" in hasched(line, token="shpo", exit_code=1).stderr


def test_doctor_tells_a_team_that_the_scope_is_the_trouble(hasched):
    [check] = hasched.json("doctor", token="shop", exit_code=1)["checks"]
    assert "works only in shop" in check["detail"]
    assert "no --namespace" in check["advice"]


def test_a_run_over_the_guarantee_names_the_flag(hasched):
    hasched.admin.apply_namespace({"name": "spare", "guarantee": {"cpus": 0}})
    assert "--preemptible" in hasched("run true", chosen="spare", exit_code=1).stderr
    hasched.admin.delete_namespace("spare")


def test_a_pause_waits_for_every_namespace(hasched):
    hasched("apply -", batch("slow", "shop", "sleep 999", **SMALL))
    wait_for(lambda: hasched.admin.tasks("slow@shop", state="running"), "the task to run")
    try:
        result = hasched("pause --wait --timeout 1s", chosen="default", exit_code=1)
    finally:
        hasched("resume")
        hasched("delete slow@shop --wait")
    assert "waiting for 1 batch task" in result.stderr


def test_a_misspelt_namespace_is_not_an_empty_one(hasched):
    assert "no namespace named 'shpo'" in hasched("jobs", chosen="shpo", exit_code=1).stderr
    assert "HASCHED_NAMESPACE: 'Shop'" in hasched("jobs", chosen="Shop", exit_code=2).stderr
    assert "--namespace" in hasched("stop web --namespace ''", exit_code=2).stderr
    assert "such as web or web@shop" in hasched("stop web@", exit_code=2).stderr


@pytest.mark.parametrize(
    "line",
    ["status web", "logs web", "delete web", "volumes web", "run true", "apply -", "kill web"],
)
def test_a_team_that_forgets_its_namespace_is_told_so(hasched, line):
    message = hasched(line, WEB, token="shop", exit_code=1).stderr
    assert "in shop" in message.replace("'", "")
    assert "--namespace shop" in message
    assert "write" not in message


def test_a_team_that_has_chosen_its_namespace_is_told_what_else_is_wrong(hasched):
    def error(line):
        return hasched(line, token="shop", chosen="shop", exit_code=1).stderr

    assert "`hasched stop web@shop`" in error("kill web")
    assert "no task has that ID either" in error("status wbe")
    assert "--namespace" not in error("kill wbe")


def test_a_name_that_only_another_namespace_has_is_pointed_out(hasched):
    hasched("apply -", service("cart", "shop"))
    assert "Did you mean cart@shop?" in hasched("stop cart", exit_code=1).stderr
    assert not hasched.admin.job("cart@shop").stopped


@pytest.mark.parametrize(
    ("stop", "chosen", "job"),
    [("stop idle --namespace shop", None, "idle@shop"), ("stop idle@default", "shop", "idle")],
)
def test_a_suggested_command_works_when_pasted(hasched, stop, chosen, job):
    def stopped():
        return [each.full_name for each in hasched.admin.jobs(q="idle") if each.stopped]

    hasched("apply -", service("idle", "default"), service("idle", "shop"))
    shown = hasched(stop, chosen=chosen).stdout
    assert stopped() == [job]
    shown += hasched(stop.replace("stop", "why"), chosen=chosen).stdout
    suggested = re.findall(r"`hasched (start [^`]+)`", shown)
    assert len(suggested) == 2
    assert len(set(suggested)) == 1
    hasched(suggested[0], chosen=chosen)
    assert stopped() == []


def test_a_file_for_another_namespace_is_refused(hasched):
    for namespace in ("labs", "default"):
        refusal = hasched("apply -", service("x", namespace), chosen="shop", exit_code=2).stderr
        assert f":1: namespace: x belongs to '{namespace}'" in refusal
    assert (
        hasched("apply -", WEB | SMALL, chosen="shop").stdout == "web@shop: unchanged, version 1\n"
    )


def test_one_file_holds_pipelines_that_would_be_a_cycle_in_one_namespace(hasched):
    jobs = [
        batch("a", "default"),
        batch("b", "default", after=["a"]),
        batch("b", "shop"),
        batch("a", "shop", "exit 3", after=["b"]),
    ]
    plans = hasched.json("apply - --dry-run", *jobs)
    assert [(p["job"], p["namespace"], p["refusal"]) for p in plans] == [
        (job["name"], job["namespace"], None) for job in jobs
    ]
    result = hasched("apply - --wait --timeout 60s", *jobs, exit_code=1)
    ends = re.findall(r"^(\S+) run 1: (succeeded|failed)", result.stderr, re.M)
    assert dict(ends) == {
        "a": "succeeded",
        "b": "succeeded",
        "b@shop": "succeeded",
        "a@shop": "failed",
    }
    assert "Warning" not in result.stderr
    with Client(hasched.url, token=hasched.tokens["shop"], namespace="shop") as shop:
        [follower] = shop.wait("b", followers=True, timeout=60).followers
    assert (follower.full_job, follower.state) == ("a@shop", "failed")


def test_a_dependency_is_not_met_by_another_namespace(hasched):
    jobs = service("db", "default"), service("app", "shop", needs=["db"])
    warning = hasched("apply - --dry-run", *jobs).stderr
    assert "app@shop needs db@shop, which neither exists nor is in the files" in warning


def test_run_and_the_audit_record_of_its_deleted_job(hasched):
    team = {"token": "shop", "chosen": "shop"}
    assert hasched("run --name once -- 'echo $HASCHED_NAMESPACE'", **team).stdout == "shop\n"
    hasched("delete once --wait", **team)
    changes = hasched.json("audit once", **team)
    assert {each["by"] for each in changes} == {"shop-ci"}
    assert changes[0]["kind"] == "job.created"
    assert hasched.json("audit once -n 1", **team) == changes[-1:] != changes
    assert hasched.json("audit once") == hasched.json("audit once --by admin", **team) == []


def test_volumes_are_listed_and_purged_in_their_own_namespace(hasched):
    def listed(line, **settings):
        return [volume["namespace"] for volume in hasched.json(line, **settings)]

    keys = SMALL | {"instances": 1, "volumes": [{"path": "data", "size": 1}]}
    hasched("apply -", service("disk", "default", **keys), service("disk", "shop", **keys))
    for job in ("disk", "disk@shop"):
        hasched.admin.wait(job, timeout=60)
    assert (listed("volumes"), listed("volumes -A")) == (["default"], ["default", "shop"])
    assert listed("volumes", chosen="shop") == listed("volumes disk", chosen="shop") == ["shop"]
    assert listed(f"volumes {hasched.task_of('disk')}", chosen="shop") == ["default"]
    assert listed(f"volumes {hasched.task_of('disk@shop')}") == ["shop"]
    hasched("delete disk@default --purge --wait --timeout 60s", chosen="shop")
    assert listed("volumes -A") == ["shop"]
    assert "have 1 volume; `hasched volumes -A`" in hasched("volumes").stderr
    hasched("delete disk --purge --wait --timeout 60s", chosen="shop")
    assert listed("volumes -A") == []


@pytest.mark.parametrize("line", ["pause", "drain h1", "token add ci --scope read"])
def test_a_namespace_is_refused_where_it_would_confine_nothing(hasched, line):
    assert "would not confine it" in hasched(f"--namespace shop {line}", exit_code=2).stderr


def test_a_namespace_is_defined_changed_shown_and_deleted(hasched):
    labs = {"name": "labs", "guarantee": {"cpus": 1, "mem": "2GiB"}, "weight": 2}
    assert "labs: would be created" in hasched("namespace apply - --dry-run", labs).stdout
    hasched("namespace show labs", exit_code=1)
    assert hasched("namespace apply -", labs).stdout == "labs: created\n"
    [plan] = hasched.json("namespace apply - --dry-run", labs)
    assert (plan["change"], plan["differences"], plan["refusal"]) == ("unchanged", [], None)
    larger = labs | {"guarantee": {"cpus": 1, "mem": "3GiB"}}
    assert "~ guarantee.mem: 2GiB -> 3GiB" in hasched("namespace apply - --dry-run", larger).stdout
    assert hasched.json("namespace show labs")["guarantee"] == {"cpus": 1, "mem": 2048}
    rows = [line.split() for line in hasched("namespaces", chosen="shop").stdout.splitlines()]
    assert ["labs", "mem", "0", "2GiB", "-", "0", "0"] in rows
    assert [each["name"] for each in hasched.json("namespaces", token="shop")] == ["shop"]
    hasched("namespace delete labs", token="shop", exit_code=1)
    assert hasched.json("namespace delete labs")["change"] == "deleted"
    assert "still has jobs" in hasched("namespace delete shop", exit_code=1).stderr


def test_a_quota_below_the_present_use_is_warned_of(hasched):
    result = hasched("namespace apply - --dry-run", {"name": "shop", "limit": {"mem": 4}})
    assert "shop uses 8MiB mem, over its limit of 4MiB" in result.stderr


def test_a_definition_that_bars_a_job_needs_force_and_applies_no_other(hasched):
    narrower = {"name": "shop", "users": ["till"], "limit": {"cpsu": 2}}
    dry = hasched("namespace apply - --dry-run", narrower, exit_code=1)
    real = hasched("namespace apply -", {"name": "first"}, narrower, exit_code=1)
    assert "@shop (it has no 'user'" in real.stderr
    assert real.stderr in dry.stderr
    assert "names cpsu, which no active agent has" in dry.stderr
    hasched("namespace show first", exit_code=1)
    try:
        assert "start no task: " in hasched("namespace apply - --force", narrower).stderr
    finally:
        hasched.admin.apply_namespace({"name": "shop", "limit": {"cpus": 2}})


def test_the_client_keeps_to_its_namespace(hasched, monkeypatch):
    monkeypatch.setenv("HASCHED_NAMESPACE", "shop")
    with Client(hasched.url, token=hasched.tokens["admin"]) as client:
        assert [job.full_name for job in client.jobs(q="web")] == ["web@shop"]
        assert client.wait("web@default", timeout=60).namespace == "default"
        assert client.plan(Job(**WEB, **SMALL)).full_job == "web@shop"
        assert next(client.follow_events(after=0, timeout=60)).namespace == "shop"
        with pytest.raises(InvalidJob, match="web belongs to 'default'"):
            client.apply(WEB | {"namespace": "default"})
