"""An error in a setting names the place where it was given: a file and key, or a variable."""

import os

import pytest
from click.testing import CliRunner

from hasched.cli import main

# Every mistake is found before any connection is made.
SOUND = {"zk": '"zk://127.0.0.1:1/hasched"', "master": '"http://127.0.0.1:1"'}


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HASCHED_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def config(tmp_path):
    return tmp_path / "hasched.toml"


def complaint(config, command, keys, *flags, env=None):
    keys = SOUND | {"listen": '"127.0.0.1:0"'} | keys
    config.write_text("".join(f"{key} = {value}\n" for key, value in keys.items()))
    arguments = [*command.split(), "--config", str(config), *flags]
    result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
    assert result.exit_code == 2, result.output
    return result.stderr


@pytest.mark.parametrize(
    ("command", "key", "value"),
    [
        ("serve", "takeover_after", '"soon"'),
        ("serve", "takeover-after", '"1ms"'),
        ("serve", "takeover_after", "3s"),
        ("serve", "name", "7"),
        ("serve", "roles", "[]"),
        ("serve", "roles", "true"),
        ("serve", "allow-root", '"maybe"'),
        ("serve", "listen", "8470"),
        ("serve", "tokens_file", '"missing"'),
        ("serve", "tokens_file", "7"),
        ("serve", "tls_cert", '"alone"'),
        ("serve", "zk_auth_file", '"missing"'),
        ("serve", "mesos_ca", '"missing"'),
        ("doctor", "log_format", '"xml"'),
        ("init", "zk", '"zk1:2181"'),
        ("init", "insecure_open_store", '"perhaps"'),
        ("state verify", "zk_tls_ca", '"missing"'),
        ("token list", "tokens-file", '"missing"'),
    ],
)
def test_a_mistake_in_the_file_names_the_file_and_key(config, command, key, value):
    message = complaint(config, command, {key: value})
    assert str(config) in message
    assert f"`{key}`" in message
    assert "--" + key.replace("_", "-") not in message


def test_each_mistake_names_the_source_that_is_in_force(config):
    keys = {"name": '"fine"', "roles": '"fine"', "log_format": '"xml"'}
    message = complaint(config, "serve", keys, "--name= ", env={"HASCHED_ROLES": "a b"})
    sources = [line.split(": ")[0] for line in message.removeprefix("Error: ").splitlines()]
    assert sources == ["--name", "HASCHED_ROLES", f"`log_format` in {config}"]


def test_a_key_in_both_spellings_is_refused(config):
    keys = {"log-format": '"json"', "log_format": '"xml"'}
    assert "'log_format' is set twice" in complaint(config, "serve", keys)
