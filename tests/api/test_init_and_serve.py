"""`init` and `serve` meet a mistake with a message that names it, and never with a traceback."""

import os
import socket
import uuid

import pytest
from click.testing import CliRunner

from hasched.api.server import main as server
from hasched.api.settings import Settings
from hasched.cli import main
from hasched.ha.log import creation
from hasched.local.ports import lease_free_port


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HASCHED_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def zk(cluster):
    """A path with no store. So a `serve` that wrongly accepts its settings still ends."""
    return f"zk://{cluster.zookeeper.hosts}/store-{uuid.uuid4().hex}"


@pytest.fixture
def serve(cluster, zk):
    return ["serve", "--zk", zk, "--master", cluster.master_url, "--listen", "127.0.0.1:0"]


def hasched(*arguments, env=None):
    return CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)


def complaint(exit_code, *arguments, env=None):
    result = hasched(*arguments, env=env)
    assert result.exit_code == exit_code, result.output
    assert result.stderr.startswith("Error: ")
    return result.stderr


def test_init_is_harmless_when_repeated(zk):
    first = hasched("init", "--zk", zk, "--framework-id", "ours", "--insecure-open-store")
    assert "Created a store" in first.stdout

    again = hasched("init", env={"HASCHED_ZK": zk})
    assert again.exit_code == 0
    assert "already a store" in again.stdout
    assert "framework ID is ours" in again.stdout
    assert "ours already" in complaint(1, "init", "--zk", zk, "--framework-id", "another")


def test_init_refuses_a_bad_framework_id_and_creates_nothing(zk):
    assert "--framework-id" in complaint(2, "init", "--zk", zk, "--framework-id", "a/b")
    assert "Created a store" in hasched("init", "--zk", zk, "--insecure-open-store").stdout


def test_required_settings_are_named():
    assert "--zk is required" in complaint(2, "init")
    message = complaint(2, "serve")
    assert "--zk is required" in message
    assert "--master is required" in message


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("{}/hasched", "does not start with zk://"),
        ("zk://{}", "has no path"),
        ("zk://{}/a b", "bad path"),
        ("zk://{}/zookeeper/a", "under /zookeeper"),
        ("zk://127.0.0.1:99999/a", "bad host or port"),
        ("zk://me:hunter2@{}/a", "must not hold credentials"),
    ],
)
def test_bad_zookeeper_addresses(cluster, serve, address, cause):
    for command in (["init"], serve):
        message = complaint(2, *command, "--zk", address.format(cluster.zookeeper.hosts))
        assert cause in message
        assert "hunter2" not in message


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--master", "127.0.0.1:5050", "expected a URL"),
        ("--master", "http://127.0.0.1:5050/master", "no path"),
        ("--master", "http://127.0.0.1:0", "expected a URL"),
        ("--master", "http://me:hunter2@127.0.0.1", "must not hold credentials"),
        ("--master", "http://a..test", "expected a URL"),
        ("--master", "http://[:]:5050", "expected a URL"),
        ("--master", ",", "expected zk://"),
        ("--listen", "8470", "HOST:PORT"),
        ("--listen", "127.0.0.1:65536", "HOST:PORT"),
        ("--advertise", "ftp://127.0.0.1", "expected a URL"),
        ("--advertise", "http://[:]", "expected a URL"),
        ("--name", "a\nb", "printable"),
        ("--framework-name", "\udcff", "printable"),
        ("--roles", "a b", "Mesos roles"),
        ("--takeover-after", "1ms", "between"),
        ("--takeover-after", "soon", "soon"),
        ("--failover-timeout", "0", "kill every task"),
        ("--log-format", "xml", "'text' or 'json'"),
    ],
    ids=ascii,
)
def test_a_bad_value_is_refused_as_a_flag_and_as_a_variable(serve, flag, value, cause):
    others = dict(zip(serve[1::2], serve[2::2], strict=True))
    others.pop(flag, None)
    command = ["serve", *(word for pair in others.items() for word in pair)]
    variable = "HASCHED_" + flag.removeprefix("--").replace("-", "_").upper()

    for source, message in (
        (flag, complaint(2, *command, flag, value)),
        (variable, complaint(2, *command, env={variable: value})),
    ):
        assert message.startswith(f"Error: {source}: ")
        assert cause in message
        assert "hunter2" not in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"zk = ", "is not TOML"),
        (b"\xff\xfe", "is not TOML"),
        (b'takeover-afer = "3s"', "did you mean 'takeover_after'"),
    ],
)
def test_bad_config_files(serve, tmp_path, content, cause):
    path = tmp_path / "hasched.toml"
    if content:
        path.write_bytes(content)
    for command in (["init"], serve):
        message = complaint(2, *command, "--config", path)
        assert str(path) in message
        assert cause in message


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (path := tmp_path / "hasched.toml").write_text("""
        zk = "zk://zk.test/hasched"
        master = ["http://a.test:5050", "http://b.test:5050"]
        name = "file"
        framework-name = "file"
        default_user = "file"
    """)
    monkeypatch.setenv("HASCHED_NAME", "variable")
    monkeypatch.setenv("HASCHED_FRAMEWORK_NAME", "variable")

    settings = Settings.load({"name": "flag", "framework_name": None}, path)

    assert (settings.name, settings.framework_name, settings.user) == ("flag", "variable", "file")
    assert settings.master == ("http://a.test:5050", "http://b.test:5050")


def test_listening_beyond_loopback_takes_consent(serve):
    assert "--allow-unauthenticated" in complaint(2, *serve, "--listen", "0.0.0.0:0")


def test_a_missing_store_names_the_command_that_creates_it(serve):
    assert "hasched init" in complaint(1, *serve)


def test_a_busy_port_is_named(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        message = complaint(1, *serve, "--listen", address)
    assert f"cannot listen on {address}: Address already in use" in message


def test_an_absent_zookeeper_is_named(serve, monkeypatch, request):
    monkeypatch.setattr(creation, "TIMEOUT_S", 0.1)
    monkeypatch.setattr(server, "START_TIMEOUT_S", 0.1)
    unused = lease_free_port()
    request.addfinalizer(unused.release)
    address = f"zk://127.0.0.1:{unused.port}/hasched"

    for command in (["init"], serve):
        assert address in complaint(1, *command, "--zk", address)
