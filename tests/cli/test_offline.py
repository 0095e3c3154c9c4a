"""What the commands do with no cluster: help, validation and bad input."""

import json
import os
import subprocess
import sys

import pytest

import hasched
from hasched.cli import main

WEB = "name: web\nkind: service\ncommand: serve\n"


def test_version(invoke):
    assert invoke("--version").stdout == f"hasched {hasched.__version__}\n"


def test_help_lists_every_command(invoke):
    shown = invoke("--help").stdout
    assert [name for name in main.list_commands(None) if f"\n  {name} " not in shown] == []


def test_validate_prints_the_normal_form_of_standard_input(invoke):
    result = invoke("validate", "--json", "-", stdin=WEB + "stop_grace: 90\n")
    assert [job["stop_grace"] for job in json.loads(result.stdout)] == ["1m30s"]


def test_a_bad_file_applies_none_of_the_jobs(invoke, replicas, tmp_path):
    file = tmp_path / "jobs.yaml"
    file.write_text(f"{WEB}---\nname: b\nkind: batch\ncommand: x\nretrys: 1\n")
    server = replicas.answering()
    result = invoke("apply", file, server=server)
    assert (result.exit_code, result.stdout, server.received) == (2, "", [])
    assert result.stderr == f"{file}:8: retrys: unknown key; did you mean 'retries'?\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["aply"], "Did you mean 'apply'?"),
        (["validate", "."], ".: this is a folder"),
        (["jobs", "--url", "ftp://localhost"], "must start with http"),
        (["--url", "ftp://localhost", "jobs"], "must start with http"),
        (["jobs", "--timeout", "soon"], "'soon' is not a duration"),
        (["jobs", "--timeout", "0"], "more than 0"),
        (["scale", "web", "many"], "'many' is not a valid integer"),
        (["status", "a/b"], "not a job's name"),
        (["trigger", "web", "--at", "yesterday"], "'yesterday' is not a time"),
        (["trigger", "web", "--at", "0001-01-01T00:00+01:00"], "year 1 is out of range"),
        (["rollback", "web", "--to", "0"], "--to"),
        (["send", "t0", "hi", "--plain", "--wait"], "never confirmed"),
        (["send", "t0", "hi", "--file", __file__], "not both"),
        (["send", "t0", "--file", "absent"], "No such file"),
        (["send", "t0", "x" * 65_537], "at most 65,536 bytes"),
        (["volumes", "prge", "db.0"], "`purge ID`"),
        (["apply", "-", "--dry-run", "--wait"], "nothing to --wait for"),
        (["jobs", "--state", "happy"], "'happy' is not one of"),
        (["logs", "web", "--tail", "-1"], "--tail"),
        (["completion", "csh"], "'csh' is not one of"),
        (["run"], "Give a COMMAND"),
        (["run", "--env", "A", "true"], "write NAME=VALUE"),
        (["run", "--mem", "lots", "true"], "'lots' is not a size"),
        (["run", "-n", "0", "true"], "instances: a batch job has at least 1"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(invoke, arguments, cause):
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_no_cluster_exits_1_and_says_how_to_start_one(invoke):
    result = invoke("jobs", "--timeout", "100ms")
    assert result.exit_code == 1
    assert "hasched dev" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(flags):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "hasched", "validate", *flags, "-"]
        result = subprocess.run(command, input=WEB.encode(), stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")
