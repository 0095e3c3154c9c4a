"""Commands as an agent would start them, run and stopped as real processes."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from hasched.local.processes import wait_for
from tests.scheduler.mesos.launches import ROOMY, environment_of, launch, tasks_from

# It counts its signals, and takes a while to finish after the first.
PROGRAM = """#!/bin/sh
trap 'echo TERM >> signals' TERM
: > started
until [ -e signals ]; do sleep 0.02; done
sleep 0.3
: > finished
"""
COMMANDS = [
    "cd . && ./program; : > went-on",
    "./program | cat",
    "./program & wait",
    "(./program; true) & sleep 600",
    "trap 'exit 0' TERM; ./program & wait",
    "exec ./program",
    ["sh", "-c", "./program; : > went-on"],
]
DOCKER = {"container": {"image": "web:1"}}


@contextmanager
def running(folder, **keys):
    [task] = tasks_from(ROOMY, launch(**keys))
    entrypoint = [p.value for p in task.container.docker.parameters if p.key == "entrypoint"]
    words = [*entrypoint, *task.command.arguments]
    process = subprocess.Popen(
        ["/bin/sh", "-c", task.command.value] if task.command.shell else words,
        cwd=folder,
        env={"PATH": os.defpath, "MESOS_SANDBOX": str(folder), **environment_of(task)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "program").write_text(PROGRAM)
    (tmp_path / "program").chmod(0o755)
    return tmp_path


@pytest.mark.parametrize("command", COMMANDS, ids=str)
@pytest.mark.parametrize("keys", [{}, {"workdir": "."}, DOCKER], ids=["host", "workdir", "docker"])
def test_a_stopped_task_ends_when_its_program_does(folder, command, keys):
    with running(folder, command=command, **keys) as process:
        wait_for((folder / "started").exists, "the program to start")
        if keys is DOCKER:  # signals the first process alone, and perhaps again
            process.terminate()
            wait_for((folder / "signals").exists, "the program to get the signal", timeout=10)
            process.terminate()
        else:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(timeout=60)

        assert (folder / "finished").exists()
        assert (folder / "signals").read_text() == "TERM\n"
        assert not (folder / "went-on").exists()


def test_a_program_in_a_session_of_its_own_is_waited_for(folder):
    with running(folder, command="setsid -w ./program; : > went-on") as process:
        wait_for((folder / "started").exists, "the program to start")
        whole_tree = psutil.Process(process.pid).children(recursive=True)
        for each in [process, *whole_tree]:  # as Mesos signals a task
            with suppress(psutil.NoSuchProcess):
                each.terminate()
        process.wait(timeout=60)
        assert (folder / "finished").exists()


def test_a_jobs_path_reaches_its_program_and_not_the_http_check(folder):
    keys = {"env": {"PATH": "/opt/app/bin"}, "ports": ["http"], "health": {"http": "/"}}
    [task] = tasks_from(ROOMY, launch(0, {"http": 31000}, command='echo "$PATH"', **keys))
    given = environment_of(task)
    assert "PATH" not in given
    assert subprocess.check_output(task.command.arguments, env=given) == b"/opt/app/bin\n"


@pytest.mark.parametrize("keys", [{}, DOCKER], ids=["host", "docker"])
@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("echo $0 $#; echo oh >&2; exit 3", (3, "sh 0\n", "oh\n")),
        ("kill -KILL $$", (137, "", "")),
        ("sleep 600 >&- 2>&- & echo left", (0, "left\n", "")),
    ],
)
def test_the_wrapper_adds_nothing_to_a_commands_result(folder, keys, command, result):
    with running(folder, command=command, **keys) as process:
        output = process.communicate(timeout=60)
        assert (process.returncode, *output) == result


def test_a_list_keeps_variables_that_a_shell_cannot_name(folder):
    keys = {"env": {"discovery.type": "it's $one"}, "secrets": {"db-key": "db-main"}}
    command = ["printenv", "discovery.type", "db-key"]
    with running(folder, command=command, workdir=".", **keys) as process:
        assert "hunter2" not in str(process.args)
        assert process.communicate(timeout=60) == ("it's $one\nhunter2\n", "")
