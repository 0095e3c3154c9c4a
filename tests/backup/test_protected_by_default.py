"""`init` and `state restore` make an open store only when they are told to."""

import re
import subprocess

import pytest
from click.testing import CliRunner
from kazoo.exceptions import NoAuthError

from hasched.backup.file import write_backup
from hasched.cli import main
from tests.backup.backups import of_state, working_state


def hasched(*words, **env):
    env = {"HASCHED_INSECURE_OPEN_STORE": None, "HASCHED_ZK_AUTH_FILE": None, **env}
    return CliRunner().invoke(main, list(map(str, words)), env=env, catch_exceptions=False)


@pytest.fixture(params=["init", "restore"])
def create(request, address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_backup(tmp_path / "backup", of_state(working_state()))
    command = ["init"] if request.param == "init" else ["state", "restore", "backup"]
    return lambda *words, **env: hasched(*command, "--zk", address, *words, **env)


def test_with_no_credential_nothing_is_made_and_the_advice_works(create, address, operator):
    refused = create()
    assert not operator.exists(address.path.rpartition("/")[0])
    assert (refused.exit_code, "--insecure-open-store" in refused.stderr) == (2, True)

    subprocess.run(re.search(r"\(umask.*", refused.stderr)[0], shell=True, check=True)
    assert create(*re.search(r"`(--zk-auth-file \S+)`", refused.stderr)[1].split()).exit_code == 0
    for node in ("", "/log/0", "/snapshot"):
        with pytest.raises(NoAuthError):
            operator.get(address.path + node)


def test_an_auth_file_that_admits_anyone_is_no_protection(create, address, operator, tmp_path):
    (tmp_path / "auth").write_text("hasched:password\nworld:anyone\n")
    refused = create("--zk-auth-file", "auth")
    assert (refused.exit_code, "world:anyone" in refused.stderr) == (2, True)
    assert not operator.exists(address.path)


@pytest.mark.parametrize(
    ("words", "variable", "key", "is_made"),
    [
        (["--insecure-open-store"], None, "false", True),
        ([], "1", "false", True),
        ([], None, "true", True),
        ([], None, "false", False),
        ([], "false", "true", False),
    ],
)
def test_the_switch_is_a_flag_a_variable_and_a_key(
    create, address, operator, tmp_path, words, variable, key, is_made
):
    (tmp_path / "config.toml").write_text(f"insecure-open-store = {key}")
    result = create("--config", "config.toml", *words, HASCHED_INSECURE_OPEN_STORE=variable)
    assert result.exit_code == (0 if is_made else 2)
    assert bool(operator.exists(f"{address.path}/meta")) == is_made


def test_an_open_store_goes_on_working_and_doctor_reports_it(create, address):
    assert create("--insecure-open-store").exit_code == 0
    again = hasched("init", "--zk", address)
    assert (again.exit_code, "It is open" in again.stdout) == (0, True)
    assert hasched("state", "verify", "--zk", address).exit_code == 0
    report = " ".join(hasched("doctor", "--zk", address).stdout.split())
    assert "warning zookeeper.acls the store is open" in report
