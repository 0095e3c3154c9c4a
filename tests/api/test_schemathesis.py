"""Schemathesis holds real replicas to their own OpenAPI document.

For a longer run, set HASCHED_TEST_SCHEMATHESIS to its flags, such as `--max-time 600`, and pass
`--timeout 0` to pytest.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import schemathesis

from hasched.local.cluster import LocalCluster
from hasched.local.processes import wait_for
from tests.api.endpoint import IDLE_SERVICE, UNPLACEABLE_BATCH, Endpoint
from tests.e2e.clusters import settle

HERE = Path(__file__).parent
BRIEF_RUN = (
    "--generation-deterministic --max-examples 3 --phases examples,coverage,fuzzing --no-shrink"
)


@pytest.fixture
def agentless(tmp_path):
    """With no agents, no generated command runs, and no generated URL is fetched."""
    # Given a token, schemathesis sends it even in the requests that it means to lack one.
    arguments = ["--takeover-after", "60s", "--insecure-no-auth"]
    with LocalCluster(tmp_path / "cluster", agents=0, replicas=2, serve_args=arguments) as cluster:
        yield Endpoint(settle(cluster).url)


@pytest.mark.long
def test_generated_requests_get_the_documented_answers(agentless, tmp_path):
    assert agentless("PUT /v1/jobs/web", IDLE_SERVICE).status == 201
    assert agentless("PUT /v1/jobs/work", UNPLACEABLE_BATCH).status == 201
    flags = os.environ.get("HASCHED_TEST_SCHEMATHESIS", BRIEF_RUN).split()
    program = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "--config-file",
        HERE / "schemathesis.toml",
    ]
    result = subprocess.run(
        [*program, "run", f"{agentless.url}/openapi.json", *flags],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(HERE.parent.parent)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr

    # It got past the refusals, and nothing that it stored has troubled the scheduler.
    answers = set((tmp_path / "answers.txt").read_text().splitlines())
    assert answers >= {"plan_job 200", "get_job 200", "hand_over 200"}
    assert answers & {"apply_job 200", "apply_job 201"}
    assert not [job for job in agentless("GET /v1/jobs").json["jobs"] if job["fault"]]

    schema = schemathesis.openapi.from_url(f"{agentless.url}/openapi.json")
    # Few generated requests name a job that is a service, and is still there.
    assert agentless("PUT /v1/jobs/scaled", IDLE_SERVICE).status == 201
    scale = schema["/v1/jobs/{name}/scale"]["POST"]
    case = scale.Case(path_parameters={"name": "scaled"}, body={"instances": 1})
    assert case.call_and_validate().status_code == 200

    case = schema["/v1/cluster/teardown-framework"]["POST"].Case()
    assert case.call_and_validate().json()["tearing_down"] is True
    wait_for(lambda: agentless("GET /v1/cluster").json["halted"], "the teardown to end")
    assert agentless("POST /v1/cluster/reset-framework").json["tearing_down"] is False
    assert agentless("POST /v1/cluster/teardown").json["tearing_down"] is True


def test_answers_about_real_tasks_are_as_documented(endpoints, job):
    """What a cluster with no agents cannot show."""
    api = endpoints["standby"]
    api(f"PUT {job}", {"kind": "batch", "command": "echo no >&2; exit 3", "ports": ["http"]})
    wait_for(lambda: api(f"GET {job}").json["state"] == "failed", "the run to fail")
    [task] = api(f"GET {job}/tasks").json["tasks"]
    known = {"name": task["job"], "task_id": task["id"], "number": 1}
    # A namespace, a secret and a webhook of the job's name, so that one name does for all routes.
    assert api(f"PUT /v1/namespaces/{task['job']}", {}).status == 201
    assert api(f"PUT /v1/secrets/{task['job']}", {"value": "sesame"}).status == 201
    silent = {"url": api.url, "kinds": ["cluster.halted"]}
    assert api(f"PUT /v1/webhooks/{task['job']}", silent).status == 201
    schema = schemathesis.openapi.from_url(f"{api.url}/openapi.json", headers=api.authorization)
    for path, operations in schema.raw_schema["paths"].items():
        if "get" in operations and path != "/v1/events":
            parameters = {key: value for key, value in known.items() if f"{{{key}}}" in path}
            case = schema[path]["GET"].Case(path_parameters=parameters)
            assert case.call_and_validate(headers=api.authorization).status_code == 200, path
