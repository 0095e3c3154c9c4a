"""docs/api.md says what there is, and its example works."""

import os
import re
import subprocess
import sys
from pathlib import Path

from hasched import Client

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/api.md").read_text()
[EXAMPLE] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)

# Each `assert_type` fails on Any, and each `ignore` fails if there is nothing to ignore.
TYPES = """
from collections.abc import Iterator
from typing import assert_type

from hasched import documents

assert_type(client, Client)
assert_type(client.plan({"name": "web"}, rerun=True), documents.Plan)
assert_type(client.jobs(q="w", state="failed", kind="batch"), list[documents.JobStatus])
assert_type(client.versions("web"), list[documents.VersionStatus])
assert_type(client.agents().agents[0].used, dict[str, float])
assert_type(client.follow_events(client.events().cursor), Iterator[documents.Event])
client.tasks("web", state="asleep")  # type: ignore[arg-type]
client.totals().misspelt  # type: ignore[attr-defined]
"""


def test_the_page_lists_exactly_the_routes(endpoints):
    paths = endpoints["leader"]("GET /openapi.json").json["paths"]
    served = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    assert sorted(re.findall(r"`([A-Z]+ /\S*)`", PAGE)) == sorted(served)


def test_the_page_lists_exactly_the_clients_methods():
    table = PAGE.partition("| For | Methods |")[2].partition("\n\n")[0]
    public = [name for name in dir(Client) if not name.startswith("_")]
    assert sorted(re.findall(r"`(\w+)`", table)) == public


def test_the_example_runs(cluster, endpoints):
    environment = os.environ | {"HASCHED_URL": ",".join(cluster.urls)}
    printed = subprocess.check_output([sys.executable, "-c", EXAMPLE], env=environment, text=True)
    assert re.fullmatch(r"(?s)0 .*\b0\n.*1 .*\b1\n.*", printed)


def test_a_program_that_uses_the_client_passes_strict_mypy(tmp_path):
    # As a user's would be checked: without the project's settings and its pydantic plugin.
    mypy = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "--cache-dir", tmp_path]
    result = subprocess.run(
        [*mypy, "-c", EXAMPLE + TYPES], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
