"""`hasched state` on files and on a ZooKeeper, with no replica."""

import base64
import json

import pytest
from kazoo.exceptions import NoAuthError

from hasched.backup.file import read_backup, write_backup
from hasched.errors import Conflict
from hasched.proto.records_pb2 import Version
from hasched.proto.store_pb2 import Batch, Change
from tests.backup.backups import changes, of_state, shared_state, state_command, working_state
from tests.client.scripted import Replicas
from tests.server.test_stored_formats import FUTURE_FIELD, FUTURE_TABLE


@pytest.fixture(autouse=True)
def open_stores(monkeypatch):
    monkeypatch.setenv("HASCHED_INSECURE_OPEN_STORE", "1")


@pytest.fixture
def file(tmp_path):
    write_backup(tmp_path / "b", of_state(working_state()))
    return tmp_path / "b"


def dumped(*source):
    first, *rest = map(json.loads, state_command("dump", *source).stdout.splitlines())
    return first["summary"], {(row["table"], row["key"]): row for row in rest}


def test_a_restore_keeps_the_framework_pauses_and_says_what_is_next(file, address):
    result = state_command("restore", "--zk", address, file)
    assert result.exit_code == 0
    for words in ("Restored 2 jobs", " ago)", "may have worked", "\n  work\n", "hasched resume"):
        assert words in result.stdout
    summary, rows = dumped("--zk", address)
    assert summary["framework_id"] == "framework-0"
    assert summary["store_id"] != "store-0"
    assert rows["clusters", ""]["record"]["paused"] is True
    assert rows["jobs", "web"] == dumped(file)[1]["jobs", "web"]
    assert "is sound" in state_command("verify", "--zk", address).stdout

    again = state_command("restore", "--zk", address, file)
    assert (again.exit_code, "already" in again.stderr) == (1, True)


@pytest.mark.parametrize(("flags", "held"), [([], []), (["--outdated"], ["work"])])
def test_the_latest_backup_holds_no_job_unless_it_is_outdated(file, address, flags, held):
    write_backup(file, of_state(working_state(), latest=True))
    restored = json.loads(state_command("restore", "--zk", address, file, "--json", *flags).stdout)
    assert (restored["latest"], restored["held_jobs"]) == (not flags, held)


def test_a_restore_with_a_password_protects_a_root_that_was_open(file, address, operator):
    auth = file.with_name("auth")
    auth.write_text("hasched:password")
    operator.ensure_path(address.path)
    flags = ["--zk", address, "--zk-auth-file", auth]
    assert state_command("restore", *flags, file).exit_code == 0
    assert state_command("verify", *flags).exit_code == 0
    for node in ("", "/meta", "/snapshots", "/snapshots/0-0-0"):
        with pytest.raises(NoAuthError):
            operator.get(address.path + node)
    result = state_command("backup", "--zk", address, file)
    assert (result.exit_code, "ACL" in result.stderr) == (1, True)


def test_a_damaged_backup_is_neither_restored_nor_dumped(file, address, operator):
    file.write_bytes(file.read_bytes()[:-1])
    for words in (["restore", "--zk", address], ["dump"]):
        result = state_command(*words, file)
        assert (result.exit_code, result.stdout, "cut short" in result.stderr) == (1, "", True)
    assert not operator.exists(address.path.rpartition("/")[0])
    result = state_command("verify", file, "--json")
    assert (result.exit_code, "cut short" in json.loads(result.stdout)["damage"][0]) == (1, True)


def test_records_that_contradict_are_damage_but_can_be_restored(file, address):
    state = working_state()
    state.versions.delete("web/1")
    write_backup(file, of_state(state))
    verified = state_command("verify", file)
    restored = state_command("restore", "--zk", address, file)
    assert (verified.exit_code, restored.exit_code) == (1, 0)
    assert "jobs 'web' refers to versions 'web/1'" in verified.stdout
    assert "Warning: jobs 'web' refers to versions 'web/1'" in restored.stderr


def test_a_newer_releases_spec_is_no_damage(file):
    state = working_state()
    state.versions.put("web/1", Version(job="web", number=1, spec_json='{"future": 1}'))
    write_backup(file, of_state(state))
    result = state_command("verify", file)
    assert (result.exit_code, "cannot read version 1 of 'web'" in result.stderr) == (0, True)


def test_unknown_fields_and_tables_survive_and_are_dumped(file, address):
    backup = of_state(working_state())
    backup.batches.append(Batch(changes=[Change(table=1, key="", record=b"")]))
    for change in changes(backup):
        change.record += FUTURE_FIELD
    backup.batches.append(Batch(changes=[Change(table=FUTURE_TABLE, key="k", record=b"\xff")]))
    write_backup(file, backup)
    assert state_command("restore", "--zk", address, file).exit_code == 0
    assert state_command("backup", "--zk", address, file).exit_code == 0

    after = {(change.table, change.key): change.record for change in changes(read_backup(file))}
    assert after[FUTURE_TABLE, "k"] == b"\xff"
    assert all(after[c.table, c.key].endswith(FUTURE_FIELD) for c in changes(backup)[:-1])
    summary, rows = dumped(file)
    assert summary["records"]["99"] == 1
    assert rows["99", "k"] == {"table": "99", "key": "k", "base64": "/w=="}
    assert base64.b64decode(rows["jobs", "web"]["base64"]).endswith(FUTURE_FIELD)


def test_a_dump_has_numbers_and_names(file):
    _, rows = dumped(file)
    task = rows["attempts", rows["ranks", "web/0/0"]["record"]["holder"]]
    wanted = {"job": "web", "version": 1, "state": "running", "exit_code": None}
    assert task["record"].items() >= wanted.items()
    assert "base64" not in task


def test_the_source_of_a_backup_follows_one_rule(store, address, tmp_path):
    config, file = tmp_path / "hasched.toml", tmp_path / "b"
    config.write_text(f'zk = "{address}"')

    def source(*flags, **env):
        result = state_command("backup", file, *flags, **env)
        return "store" if result.exit_code == 0 else result.stderr

    with Replicas() as replicas:
        url = replicas.dead()
        assert source(HASCHED_ZK=str(address), HASCHED_URL=url) == "store"
        assert source("--config", config, HASCHED_URL=url) == "store"
        assert url in source(HASCHED_URL=url)
        assert url in source("--url", url, HASCHED_ZK=str(address))
        assert url in source("--url", url, "--config", tmp_path / "missing")
        assert "not both" in source("--url", url, "--zk", address)
    assert read_backup(file).header.store_id == "store-1"


def test_a_backup_replaces_no_other_kind_of_file(store, address, tmp_path):
    (precious := tmp_path / "web.yaml").write_text("name: web")
    result = state_command("backup", "--zk", address, precious)
    assert (result.exit_code, "holds something else" in result.stderr) == (2, True)
    assert precious.read_text() == "name: web"


def test_a_file_comes_before_the_store_of_the_environment(file, address):
    assert state_command("verify", file, HASCHED_ZK="nonsense").exit_code == 0
    assert "no hasched store" in state_command("verify", HASCHED_ZK=str(address)).stderr
    for words, cause in [
        (["verify"], "give a FILE"),
        (["dump", file, "--zk", address], "not both"),
        (["verify", file.with_name("none")], "No such file"),
        (["backup", "--zk", address, "-"], "standard output"),
    ]:
        result = state_command(*words)
        assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_backup_of_a_store_made_afresh_does_not_replace_the_one_with_the_jobs(
    file, store, address
):
    before = file.read_bytes()
    result = state_command("backup", "--zk", address, file)
    assert file.read_bytes() == before
    assert (result.exit_code, "another store's work" in result.stderr) == (1, True)
    for _ in range(2):
        assert state_command("backup", "--zk", address, file.with_name("new")).exit_code == 0


def test_a_backup_does_not_replace_a_later_one_of_the_same_store(file):
    earlier, later = read_backup(file), read_backup(file)
    later.header.position += 1
    write_backup(file, later)
    with pytest.raises(Conflict, match="a later state of this store"):
        write_backup(file, earlier)
    assert read_backup(file).header.position == later.header.position


def test_a_restore_keeps_namespaces_and_secrets_and_drops_claims(tmp_path, address):
    write_backup(file := tmp_path / "shared.backup", of_state(shared_state()))
    assert state_command("verify", file).exit_code == 0
    said = state_command("restore", "--zk", address, file).output
    assert "2 namespaces, 1 secret, 2 jobs" in said
    assert "key-1" in said

    summary = json.loads(state_command("dump", "--zk", address).stdout.splitlines()[0])["summary"]
    counts = [summary["records"][table] for table in ("namespaces", "secrets", "claims")]
    assert (summary["format"], counts) == (2, [2, 1, 0])
    assert state_command("verify", "--zk", address).exit_code == 0


def test_a_missing_namespace_and_too_low_a_format_are_damage(tmp_path):
    state = shared_state()
    state.namespaces.delete("shop")
    state.clusters.delete("")
    write_backup(file := tmp_path / "shared.backup", of_state(state))
    said = " ".join(state_command("verify", file).output.split())
    assert "jobs 'web@shop' refers to namespaces 'shop'" in said
    assert "secrets 'db@shop' refers to namespaces 'shop'" in said
    assert "which format 1 cannot hold" in said
