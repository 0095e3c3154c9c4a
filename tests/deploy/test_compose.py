"""What can be told without starting anything. install/test_containers.py runs the services."""

import re
import stat
from pathlib import Path

import pytest

from hasched.api.access.tokens import identify, read_tokens
from hasched.api.settings import Settings
from hasched.server.secrets.keyring import read_keyring
from tests.deploy.tools import DEPLOY, attempt, compose_services, prepare_compose, run

MASTER = "zk://[fd00::1]:2181,mesos-zk:2181/mesos"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return prepare_compose(tmp_path_factory.mktemp("compose"), MASTER)


@pytest.fixture(scope="module")
def services(folder):
    return compose_services(folder)


@pytest.mark.parametrize("name", ["replica1", "replica2", "replica3"])
def test_a_replica_is_secured_by_files_that_it_can_read(folder, services, name, monkeypatch):
    service = services[name]
    for variable, value in service["environment"].items():
        assert variable.removeprefix("HASCHED_").lower() in Settings.model_fields
        monkeypatch.setenv(variable, value)
    settings = Settings.load({}, None)

    assert (str(settings.master), settings.advertise) == (MASTER, f"https://{name}:8470")
    assert service["mounts"]["/etc/hasched/tls"].endswith(name)
    files = [value for _, value in settings if isinstance(value, Path)]
    assert len(files) == 9
    for file in files:
        source = Path(service["mounts"][str(file.parent)], file.name)
        assert source.stat().st_mode & stat.S_IROTH
        assert source.parent.stat().st_mode & stat.S_IXOTH
    assert stat.S_IMODE((folder / "private").stat().st_mode) == 0o700


def test_ports_are_published_on_loopback_alone(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    hosts = [port.split(":")[0] if isinstance(port, str) else port["host_ip"] for port in ports]
    assert hosts == ["127.0.0.1"] * 3


def test_the_image_does_not_run_as_root():
    [user] = re.findall(r"^USER (.*)", (DEPLOY / "docker/Dockerfile").read_text(), re.MULTILINE)
    assert int(user) > 0


def test_preparing_again_keeps_the_secrets_and_the_settings(tmp_path):
    folder = prepare_compose(tmp_path, MASTER)
    names = ("ca.key", "admin.token", "shared/zk-auth", "shared/secrets-key")
    kept = [folder / "private" / name for name in names]
    before = [path.read_text() for path in kept]
    with (folder / ".env").open("a") as settings:
        print("HASCHED_DEFAULT_USER=batch", file=settings)
    run(folder / "prepare", "http://other:5050")

    assert [path.read_text() for path in kept] == before
    token = identify(read_tokens(folder / "private/shared/tokens"), before[1].strip())
    assert token.rights.scope == "admin"
    assert len(read_keyring(kept[-1])) == 1
    environment = compose_services(folder)["replica1"]["environment"]
    assert environment["HASCHED_MASTER"] == "http://other:5050"
    assert environment["HASCHED_DEFAULT_USER"] == "batch"


@pytest.mark.parametrize("arguments", [[], ["mesos:5050"], ["http://a\nX=1"], ["http://a", "b"]])
def test_prepare_wants_one_master(folder, arguments):
    result = attempt(folder / "prepare", *arguments)
    assert (result.returncode, result.stderr[:6]) == (2, "usage:")
