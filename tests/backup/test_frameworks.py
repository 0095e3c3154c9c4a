"""Backups of a framework's store, made from records. The driver's tests restore a live one."""

import json

import pytest

from hasched.backup import frameworks
from hasched.backup.file import write_backup
from hasched.backup.format import Backup
from hasched.errors import Conflict
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.proto.driver_pb2 import Framework, Item, Launch
from hasched.proto.records_pb2 import Attempt
from tests.backup.backups import as_bytes, header, of_state, state_command


@pytest.fixture
def tables():
    """With one launch that never reached Mesos, and one key of state."""
    tables = FrameworkTables()
    tables.frameworks.put("", Framework(name="render"))
    tables.tasks.put("t", Attempt(id="t"))
    tables.launches.put("t", Launch(task_id="t", operation="{}", awaits_offer=True))
    tables.items.put("next", Item(key="next", json="1"))
    return tables


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup"


def test_dump_names_and_decodes_the_drivers_tables(tables, file):
    write_backup(file, of_state(tables))
    first, *rows = map(json.loads, state_command("dump", file).stdout.splitlines())
    counts = {"clusters": 0, "frameworks": 1, "tasks": 1, "launches": 1, "items": 1}
    assert first["summary"]["records"] == counts
    records = {row["table"]: row["record"] for row in rows}
    assert records["frameworks"]["name"] == "render"
    assert records["launches"]["awaits_offer"] is True
    assert not any("base64" in row for row in rows)


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        (lambda tables: tables.launches.delete("t"), "tasks 't' refers to launches 't'"),
        (lambda tables: tables.tasks.delete("t"), "launches 't' refers to tasks 't'"),
        (lambda tables: tables.items.put("k", Item(json="{")), "items 'k' is not JSON"),
        (lambda tables: tables.items.rows.update(k=b"\xff"), "cannot be decoded: items 'k'"),
    ],
)
def test_verify_names_damage(tables, file, damage, finding):
    file.write_bytes(as_bytes(of_state(tables)))
    assert "holds a framework's 1 task and 1 state key" in state_command("verify", file).stdout
    damage(tables)
    file.write_bytes(as_bytes(of_state(tables)))
    result = state_command("verify", file)
    assert (result.exit_code, finding in result.stdout) == (1, True)


@pytest.mark.parametrize("kept", ["tasks", "items"])
def test_an_empty_store_does_not_replace_a_frameworks_backup(tables, file, kept):
    (tables.items if kept == "tasks" else tables.tasks).rows.clear()
    write_backup(file, of_state(tables))
    fresh = FrameworkTables()
    fresh.frameworks.put("", Framework(name="render"))
    for empty in (of_state(fresh, store_id="new"), Backup(header(store_id="new"), [])):
        with pytest.raises(Conflict, match="another store's work"):
            write_backup(file, empty)


def test_a_restore_sends_no_stored_launch_again_and_first_looks_for_live_tasks(tables):
    frameworks.prepare(tables, 1e9)
    assert tables.tasks["t"].may_have_started
    assert not tables.launches["t"].awaits_offer
    assert (tables.cluster.expects_strays, tables.cluster.restored_at) == (True, 1e9)
