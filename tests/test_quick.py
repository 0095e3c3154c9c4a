"""`make quick` runs a test that starts no process, and stops one that would before it does."""

import subprocess
import sys
from pathlib import Path

TESTS = """
import subprocess

import pytest


@pytest.fixture(scope="module")
def daemon():
    subprocess.run(["touch", MARK])


def test_plain(): pass
def test_in_its_body(): subprocess.run(["touch", MARK])
def test_in_a_fixture(daemon): pass
def test_in_a_shared_fixture(daemon): pass
def test_failing(): assert False
"""


def test_only_tests_with_no_process_are_run(tmp_path):
    mark = tmp_path / "started"
    (tmp_path / "test_sample.py").write_text(f"MARK = {str(mark)!r}\n{TESTS}")
    command = [sys.executable, "-m", "pytest", "-p", "tests.quick", "--quick", str(tmp_path)]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "1 failed, 1 passed, 3 left for `make test`" in result.stdout
    assert not mark.exists()
