"""Jobs that run on request, and the way of their parameters from a trigger to a process."""

import subprocess

import pytest

from hasched import InvalidJob
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.requests import Retry, Trigger
from hasched.views.why.explanation import explain
from tests.scheduler.driver import batch, from_snapshot
from tests.scheduler.mesos.launches import (
    ROOMY,
    environment_of,
    operations_on,
    tasks_from,
    variables,
)
from tests.scheduler.mesos.offers import offer, scalar
from tests.scheduler.test_recovery import adopt, restore, stray
from tests.scheduler.test_reruns import TIME, YEARLY, states, work
from tests.scheduler.test_retry import refusal

PARAMS = {"CUSTOMER": None, "FORMAT": "pdf"}
AWKWARD = "a b'\"; echo pwned `id` $(FORMAT) $(HASCHED_RANK) $HOME ${{ x }} \\n*\n-ü"


def trigger(cluster, job="work", at=None, **params):
    return cluster.do(Trigger(job, at, params))


def given(cluster):
    return [(launch.attempt.job, dict(launch.params)) for launch in cluster.launches()]


def task_of(cluster, follower=None, **keys):
    """The last task of a chain that was triggered with an awkward value."""
    if follower:
        cluster.apply(batch("next", after=["work"], **follower))
    cluster.apply(batch(params=PARAMS, **keys))
    trigger(cluster, CUSTOMER=AWKWARD)
    work(cluster)
    [task] = tasks_from(ROOMY, cluster.launches()[-1])
    return task


def output_of(task, folder):
    environment = variables(task.command) | {"PATH": "/usr/bin:/bin"}
    return subprocess.run(
        task.command.arguments, env=environment, cwd=folder, capture_output=True, text=True
    ).stdout


@pytest.mark.parametrize("params", [{}, {"FORMAT": "pdf"}])
def test_a_job_with_params_runs_only_when_triggered(cluster, params):
    assert "hasched trigger work" in cluster.plan(batch(params=params)).notes[0]
    cluster.apply(batch(params=params))
    assert (cluster.offer(), cluster.job("work").spec["params"]) == ([], params)
    assert "trigger work" in explain(cluster.view, cluster.state.jobs["work"]).next_step
    trigger(cluster)
    work(cluster)
    assert given(cluster) == [("work", params)]


@pytest.mark.parametrize(
    ("params", "problem"),
    [
        ({}, "needs a value for CUSTOMER"),
        ({"CUSTOMER": "a", "LD_PRELOAD": "/x"}, "no parameter 'LD_PRELOAD'; it has CUSTOMER, F"),
        ({"CUSTOMER": "x" * 16_384}, "the limit is 16,384"),
        ({"CUSTOMER": "x" * 11_000}, "would add over 32,768 bytes"),
    ],
)
def test_a_trigger_gives_what_is_declared_and_nothing_else(cluster, params, problem):
    cluster.apply(batch("next", after=["work"], command=["echo", *["$(CUSTOMER)"] * 3]))
    cluster.apply(batch(params=PARAMS))
    assert problem in refusal(cluster, Trigger("work", None, params))
    assert cluster.state.jobs["work"].runs == 0


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"kind": "service"}, "only a batch job"),
        ({"schedule": "@daily"}, "runs only when triggered"),
        ({"after": ["other"]}, "declare them in that job"),
        ({"env": {"FORMAT": "x"}}, "'env' sets this variable too"),
        ({"secrets": {"FORMAT": "x"}}, "'secrets' sets this variable too"),
        ({"params": {"HASCHED_TIMEZONE": "x"}}, "the scheduler's variable"),
        ({"params": {"LD_PRELOAD": None}}, "decides what code runs"),
        ({"params": {"BASH_ENV": None}}, "decides what code runs"),
        ({"params": {"a-b": "x"}}, "not a valid name"),
        ({"command": ["$(FORMAT)"]}, "as a program"),
        ({"command": ["sh", "-c", "echo $(FORMAT)"]}, "as shell text"),
        ({"command": ["env", "/bin/bash", "-eco", "pipefail", "--", "$(FORMAT)"]}, "shell text"),
        ({"init": [{"name": "a", "command": ["sh", "-c", "$(FORMAT)"]}]}, "as shell text"),
        ({"command": ["ssh", "host", "cat", "$(FORMAT)"]}, "as shell text"),
        ({"command": None, "container": {"image": "x", "args": ["-c", "$(FORMAT)"]}}, "shell"),
    ],
)
def test_a_job_that_could_not_keep_its_parameters_as_data_is_refused(keys, problem):
    with pytest.raises(InvalidJob, match=problem):
        batch(**{"params": PARAMS} | keys)


@pytest.mark.parametrize(
    "command",
    [
        'printf %s "$CUSTOMER"',
        ["printf", "%s", "$(CUSTOMER)"],
        ["sh", "-c", 'printf %s "$1"', "sh", "$(CUSTOMER)"],
    ],
    ids=["text", "list", "argument of a script"],
)
def test_a_value_arrives_as_it_was_given(cluster, tmp_path, command):
    assert output_of(task_of(cluster, command=command), tmp_path) == AWKWARD


def test_an_inherited_value_is_not_written_into_a_script_and_overrides_nothing(cluster):
    follower = {"command": ["sh", "-c", "echo $(CUSTOMER)"], "env": {"FORMAT": "own"}}
    task = task_of(cluster, follower)
    assert task.command.arguments[-1] == "echo $(CUSTOMER)"
    assert environment_of(task).items() >= {"CUSTOMER": AWKWARD, "FORMAT": "own"}.items()


def test_init_steps_and_sidecars_get_the_values_unless_they_set_their_own(cluster):
    sidecar = {"name": "b", "command": "x", "env": {"FORMAT": "own"}}
    cluster.apply(batch(params=PARAMS, init=[{"name": "a", "command": "x"}], sidecars=[sidecar]))
    trigger(cluster, CUSTOMER=AWKWARD)
    cluster.offer(disk=1_000)
    roomy = offer(*(scalar(name, 1_000) for name in ("cpus", "mem", "disk")))
    operations = operations_on(roomy, cluster.launches(), [])
    tasks = [task for each in operations for task in each.launch_group.task_group.tasks]
    seen = sorted((env["CUSTOMER"], env["FORMAT"]) for env in map(environment_of, tasks))
    assert seen == [(AWKWARD, "own"), (AWKWARD, "pdf"), (AWKWARD, "pdf")]


def test_under_docker_a_value_reaches_the_container_and_not_the_executor_on_the_host(cluster):
    task = task_of(cluster, container={"image": "x"})
    assert environment_of(task)["CUSTOMER"] == AWKWARD
    assert "CUSTOMER" not in variables(task.command)


def test_runs_with_different_parameters_go_down_a_diamond_apart(cluster):
    for name, after in (("join", ["left", "right"]), ("left", ["work"]), ("right", ["work"])):
        cluster.apply(batch(name, after=after))
    cluster.apply(batch(params=PARAMS))
    for customer in "ab":
        trigger(cluster, at=TIME, CUSTOMER=customer)
        work(cluster, failing=["right"])
    assert "different parameters have failed (1, 2)" in refusal(cluster, Retry("right"))
    cluster.do(Retry("right", 2))
    work(cluster)
    assert cluster.do(Retry("right"))["number"] == 1
    work(cluster)
    joined = [params for job, params in given(cluster) if job == "join"]
    assert joined == [{"CUSTOMER": customer, "FORMAT": "pdf"} for customer in "ba"]


def test_a_run_without_parameters_completes_a_join_for_each_set_that_waits(cluster):
    cluster.apply(batch("join", after=["work", "nightly"]))
    cluster.apply(batch("nightly", schedule=YEARLY))
    cluster.apply(batch(params={"CUSTOMER": None}))
    for customer in "aba":
        trigger(cluster, CUSTOMER=customer)
        work(cluster)
    trigger(cluster, "nightly")
    work(cluster)
    joined = [params["CUSTOMER"] for job, params in given(cluster) if job == "join"]
    assert sorted(joined) == ["a", "b"]
    assert not cluster.state.jobs["join"].outcomes


def test_two_heads_are_joined_only_where_their_parameters_agree(cluster):
    cluster.apply(batch("join", after=["one", "two"]))
    for name, customers in (("one", "ab"), ("two", "cb")):
        cluster.apply(batch(name, params={"CUSTOMER": None, name: "x"}))
        for customer in customers:
            trigger(cluster, name, CUSTOMER=customer)
    work(cluster)
    joined = [params for job, params in given(cluster) if job == "join"]
    assert joined == [{"CUSTOMER": "b", "one": "x", "two": "x"}]


def test_a_trigger_repeats_only_a_failure_with_the_same_parameters(cluster):
    cluster.apply(batch(params=PARAMS))
    trigger(cluster, at=TIME, CUSTOMER="a")
    work(cluster, failing=["work"])
    assert trigger(cluster, CUSTOMER="b")["scheduled_at"] is None
    assert trigger(cluster, CUSTOMER="a")["scheduled_at"] is not None


def test_a_correction_keeps_a_runs_values_and_cannot_leave_a_required_one_out(cluster):
    cluster.apply(batch(params=PARAMS))
    trigger(cluster, CUSTOMER="a")
    cluster.report(Report.FAILED, *cluster.offer())
    cluster.apply(batch(params={"REGION": None}))
    assert "requires REGION" in refusal(cluster, Retry("work"))
    rerun = requests.Apply("work", batch(params={"REGION": None}), rerun=True)
    assert "--rerun cannot start a run" in refusal(cluster, rerun)
    cluster.apply(batch(params={"CUSTOMER": "z", "REGION": "eu"}))
    cluster.do(Retry("work"))
    work(cluster)
    assert given(cluster)[-1] == ("work", {"CUSTOMER": "a", "REGION": "eu"})
    assert states(cluster, "work") == ["succeeded"]


def test_a_run_whose_parameters_were_lost_is_not_made_up_from_its_stray(cluster):
    cluster.apply(spec := batch(params=PARAMS, instances=2))
    restore(cluster, from_snapshot(cluster.state))
    task = stray(cluster, "work.1.0.store-9-9")
    assert "parameters of its run were lost" in adopt(cluster, spec, task)["refused"][task]
