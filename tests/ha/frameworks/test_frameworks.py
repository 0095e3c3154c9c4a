"""Toil and task_processing, unmodified, with `pymesos` resolving to our drivers.

`make test-frameworks` runs these on the stand-in, or with HASCHED_TEST_MESOS_BIN on real Mesos.
Each test runs in a network namespace of its own, since Toil looks for the machine's public address.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[2]
# The extra requires pymesos, so pip itself checks that our distribution can take its place.
PACKAGES = ("toil==9.6.0", "task-processing[mesos_executor]==1.4.0")


@pytest.fixture(scope="module")
def bin_dir():
    """An environment that is kept between runs, with the frameworks and this checkout."""
    home = REPOSITORY / ".venv/frameworks"
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    ours = ("--editable", REPOSITORY, REPOSITORY / "deploy/pymesos")
    subprocess.run([home / "bin/pip", "install", "--quiet", *ours, *PACKAGES], check=True)
    return home / "bin"


def run_on_mesos(bin_dir, program, folder):
    """Returns the JSON that the program prints."""
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    command = ["unshare", "--net", *as_user, bin_dir / "python", HERE / "with_mesos.py"]
    path = f"{bin_dir}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [*command, HERE / program],
        cwd=folder,
        env=os.environ | {"PATH": path, "HOME": str(folder)},  # Toil keeps files in HOME.
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(result.stdout)


def test_toil_finishes_a_workflow_and_retries_a_failed_job(bin_dir, tmp_path):
    result = run_on_mesos(bin_dir, "toil_workflow.py", tmp_path)
    assert result["primes"] == 1229  # below 10,000
    assert result["jobs_in_a_mesos_sandbox"] == 4
    assert (tmp_path / "failed-once").exists()
    assert result["driver"].startswith("hasched.ha.")


def test_task_processing_runs_fails_and_kills_tasks(bin_dir, tmp_path):
    result = run_on_mesos(bin_dir, "yelp_tasks.py", tmp_path)
    assert result["outcomes"] == {"sum": "finished", "fail": "failed", "sleep": "killed"}
    assert (tmp_path / "sum").read_text() == "5050\n"
    assert result["driver"].startswith("hasched.ha.")
