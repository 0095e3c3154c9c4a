"""Where `hasched secret` takes a value from, and that it never repeats one."""

import json
import os
import pty
import subprocess
import sys

import pytest

from hasched import Client
from hasched.documents import ChangedSecret

CREATED = ChangedSecret(
    name="db",
    source="stored",
    version=1,
    usable=True,
    jobs=[],
    job_count=0,
    change="created",
    restarted=[],
)


@pytest.fixture
def sent(monkeypatch):
    values = []
    monkeypatch.setattr(
        Client, "set_secret", lambda _, name, value: values.append(value) or CREATED
    )
    return values


@pytest.mark.parametrize(
    ("given", "value"),
    [
        (b"hunter2", "hunter2"),
        (b"hunter2\n", "hunter2"),
        (b"\xef\xbb\xbfhunter2\r\n", "hunter2"),
        (" é\r\nb \n\n".encode(), " é\r\nb \n"),
    ],
)
def test_a_value_loses_only_what_an_editor_adds(invoke, sent, tmp_path, given, value):
    (file := tmp_path / "value").write_bytes(given)

    assert invoke("secret", "set", "db", stdin=given).stdout == "db: created, at version 1\n"
    invoke("secret", "set", "db", "--file", file)
    assert sent == [value, value]


@pytest.mark.parametrize(
    ("words", "stdin", "said"),
    [
        (["db", "hunter2"], b"x", "only the secret's name"),
        (["db=hunter2"], b"x", "only the secret's name"),
        (["db", "--value=hunter2"], b"x", "only the secret's name"),
        (["db", "--file", "hunter2"], b"x", "cannot read the --file"),
        (["hunter2!"], b"x", "expected a secret's name"),
        (["db@hunter2!"], b"x", "the name of a namespace"),
        (["db"], b"\n", "empty"),
        (["db"], b"hunter2\0", "NUL"),
        (["db"], b"hunter2\xff", "not UTF-8"),
        pytest.param(["db"], b"hunter2" * 20_000, "more than 122,880 bytes", id="large"),
    ],
)
def test_a_mistake_is_refused_without_being_quoted(invoke, sent, words, stdin, said):
    result = invoke("secret", "set", *words, stdin=stdin)

    assert (result.exit_code, sent) == (2, [])
    assert said in result.stderr
    assert "hunter2" not in result.output


def test_a_terminal_does_not_show_the_value(replicas):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "hasched", "--url", replicas.dead(), "secret", "set", "db"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(command, start_new_session=True, **streams)
    shown = b""
    try:
        for prompt in (b"Value of db", b"confirmation", b"cannot reach"):
            while prompt not in shown:
                shown += os.read(ours, 1024)
            if prompt != b"cannot reach":
                os.write(ours, b"hunter2\n")
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
    assert b"hunter2" not in shown


def test_a_key_is_made_where_the_config_says_and_only_its_id_is_shown(invoke, tmp_path):
    path, config = tmp_path / "key", tmp_path / "hasched.toml"
    config.write_text(f'secrets_key_file = "{path}"\n')

    added = invoke("secret", "key", "add", "--config", config).output
    [listed] = json.loads(
        invoke("secret", "key", "list", "--secrets-key-file", path, "--json").stdout
    )

    assert listed["id"] in added
    assert path.read_text().split()[0] not in added
