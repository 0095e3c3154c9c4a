"""What holds for all commands alike, so that a new one cannot be left out."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import get_args

import click
import pytest

from hasched import documents
from hasched.cli import main
from hasched.cli.jobs import status
from hasched.cli.output.suggested_commands import JOB_COMMANDS
from tests.client.scripted import cluster, job, task

PAGE = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
# These print a file, a script or a log, or only lead to other commands.
WITHOUT_JSON = {
    "completion",
    "dev",
    "import chronos",
    "import marathon",
    "init",
    "serve",
    "state dump",
}
WITHOUT_JSON |= {"framework", "import", "namespace", "secret", "secret key", "state", "token"}
WITHOUT_JSON |= {"haproxy", "migrate", "webhook"}
# The manual names these once, for all the commands that take them.
SHARED = {
    "-A",
    "--all-namespaces",
    "--json",
    "--url",
    "--timeout",
    "--config",
    "--tokens-file",
    "--zk-auth-file",
}
SHARED |= {"--namespace", "--zk-tls-ca", "--zk-tls-cert", "--zk-tls-key", "--zk-sasl-file"}
LIBRARIES = {"pydantic", "requests", "rich", "ruamel", "google", "fastapi", "kazoo", "asyncio"}


def commands(group=main, above=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield " ".join([*above, name]), command
        if isinstance(command, click.Group):
            yield from commands(command, (*above, name))


COMMANDS = dict(commands())
each_command = pytest.mark.parametrize("name", COMMANDS)


def flags(name):
    options = [each for each in COMMANDS[name].params if isinstance(each, click.Option)]
    return {option.name: max(option.opts, key=len) for option in options}.values()


def parse(words, command=main, parent=None):
    """Raises what running it would raise for its arguments, and runs nothing."""
    if not isinstance(command, click.Group):
        command.make_context("hasched", words, parent).close()
        return
    start = next((n for n, word in enumerate(words) if not word.startswith("-")), len(words))
    if start == len(words):
        command.make_context("hasched", words, parent).close()
        return
    context = click.Context(command, parent)
    parse(words[start + 1 :], command.resolve_command(context, words[start:])[1], context)


@each_command
def test_help_has_an_example_that_parses(invoke, name):
    shown = invoke(*name.split(), "--help").stdout
    section = re.search(r"Examples?:\n(.*?)\n\n", shown, re.DOTALL)[1]
    examples = re.findall(r"\bhasched ((?:'[^']*'|[^'|&>)#\n])*)", section)
    assert any(example.startswith(name) for example in examples)
    for example in examples:
        parse(shlex.split(example))


@pytest.mark.parametrize("example", ["jobs --colour", "framework reset now", "scale web"])
def test_a_wrong_example_would_be_noticed(example):
    with pytest.raises(click.UsageError):
        parse(example.split())


@each_command
def test_the_usual_flags_are_there(name):
    given = set(flags(name))
    assert ("--json" in given) == (name not in WITHOUT_JSON)
    if given & {"--wait", "--follow", "--url"} and name != "token show":  # it only reads a file
        assert {"--timeout", "--url"} <= given


@each_command
def test_a_command_about_jobs_takes_a_namespace_and_suggestions_know_it(name):
    arguments = [each for each in COMMANDS[name].params if isinstance(each, click.Argument)]
    spelling = " ".join(each.metavar or each.name.upper() for each in arguments)
    assert "--namespace" in flags(name) or not re.search("JOB|TASK", spelling)
    assert (name in JOB_COMMANDS) == ("JOB" in spelling)


@each_command
def test_the_manual_has_the_command_and_its_flags(name):
    rows = [line for line in PAGE.splitlines() if re.match(rf"\|[^|]*`{name}\b", line)]
    assert rows
    if name not in ("dev", "init", "serve", "migrate marathon"):  # which have their own pages
        own = set(flags(name)) - SHARED
        options = [each for each in COMMANDS[name].params if own & set(each.opts)]
        text = " ".join(rows)
        assert [
            o.name for o in options if not any(re.search(rf"[\[ ]{flag}", text) for flag in o.opts)
        ] == []


def test_the_choices_are_the_documents():
    assert get_args(documents.JobState) == status.JOB_STATES
    assert get_args(documents.TaskState) == status.TASK_STATES


def loaded_by(*lines):
    """The modules in a new process, after it has run those commands."""
    script = (
        "import sys; from hasched.cli import main\n"
        "for line in sys.argv[1:]: assert not main(line.split(), standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, *lines]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return set(result.stderr.split())


def test_help_loads_no_large_library():
    lines = [f"{name} --help" for name in COMMANDS]
    assert loaded_by("--help", *lines) & LIBRARIES == set()


def test_looking_loads_only_the_client(replicas):
    routes = {
        "/v1/jobs": [{"jobs": [job()], "next": None}],
        "/v1/jobs/web": [job()],
        "/v1/jobs/web/tasks": [{"tasks": [task()], "next": None}],
        "/v1/cluster": [cluster()],
    }
    url = replicas.answering(routes=routes).url
    loaded = loaded_by(f"jobs --url {url}", f"status web --url {url}")
    assert loaded & LIBRARIES == {"pydantic", "requests"}
    assert loaded.isdisjoint({"hasched.spec.job", "hasched.scheduler"})
