"""How `run`, `trigger`, `mark-succeeded` and `backfill` read what is typed."""

import pytest

from hasched.cli.jobs.run import run
from hasched.cli.jobs.run_options import job_keys
from hasched.spec.job import parse_job

OWN_OPTIONS = ("command", "name", "as_json", "url", "timeout", "namespace")


def job_of(*words):
    given = run.make_context("run", list(words)).params
    options = {key: value for key, value in given.items() if key not in OWN_OPTIONS}
    return parse_job({"name": "a", "kind": "batch", **job_keys(given["command"], options)})


def test_run_takes_what_a_job_file_does():
    words = ["--image", "shop/web:1.10", "--secret", "DB=db-main", "--role", "shop", "--cpus", "2"]
    words += ["--constraint", "rack in a,b", "--constraint", "hostname unique", "--env", "A=b=c"]
    settings = ("container.runtime=mesos", "timeout=1h", "ports=[http]", "env.app.version=1.10")
    for setting in (*settings, "resources={disk: 5}", "files.a.conf='x: 1'"):
        words += ["--set", setting]
    assert job_of(*words) == parse_job(
        {
            "name": "a",
            "kind": "batch",
            "container": {"image": "shop/web:1.10", "runtime": "mesos"},
            "secrets": {"DB": "db-main"},
            "role": "shop",
            "resources": {"cpus": 2, "disk": 5},
            "constraints": ["rack in a,b", "hostname unique"],
            "env": {"A": "b=c", "app.version": "1.10"},
            "timeout": "1h",
            "ports": ["http"],
            "files": {"a.conf": "x: 1"},
        }
    )


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("run", "Give a COMMAND"),
        ("run --cpus 1 --set resources.cpus=2 true", "'resources.cpus' is given twice"),
        ("run --set schedule=@daily true", "runs a batch job once"),
        ("run --set timeot=1h true", "did you mean 'timeout'"),
        ("run --set ports=[http true", "--set 'ports'"),
        ("trigger a --param A", "write NAME=VALUE"),
        ("trigger a --param A=1 --param A=2", "two values"),
        ("mark-succeeded a 5-3", "'5-3' is no rank"),
        ("mark-succeeded a 0-999999999", "at most 100,000"),
        ("backfill a --to 2024-03-01", "--from"),
        ("backfill a --cancel --from 2024-03-01", "takes no range"),
    ],
)
def test_bad_input_is_refused_with_no_cluster(invoke, line, problem):
    result = invoke(*line.split())
    assert (result.exit_code, problem in result.stderr) == (2, True), result.stderr
