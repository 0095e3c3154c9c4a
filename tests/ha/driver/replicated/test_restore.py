"""`hasched state` and `hasched doctor` on the store of a framework that runs."""

import json

from tests.backup.backups import state_command
from tests.doctor.visit import Visit


def records_in(table, *source):
    rows = map(json.loads, state_command("dump", *source).stdout.splitlines())
    return {row["key"]: row["record"] for row in rows if row.get("table") == table}


def items_in(*source):
    return {key: json.loads(item["json"]) for key, item in records_in("items", *source).items()}


def test_a_restored_framework_goes_on_and_starts_no_running_task_again(replicas, address, tmp_path):
    def started(count):
        replicas.wait_for(lambda: len(replicas.lines("started")) >= count, f"{count} tasks")

    def launches():
        return records_in("launches", "--zk", restored)

    def finished():
        return items_in("--zk", restored).get("finished", [])

    file, config, restored = tmp_path / "backup", tmp_path / "config.toml", f"{address}-restored"
    replicas.start("Stateful", "a")
    started(4)
    saved = state_command("backup", "--zk", address, file)
    assert "Saved a framework's 4 tasks and 1 state key" in saved.stdout
    assert items_in(file) == {"next": 4}
    assert state_command("verify", "--zk", address).exit_code == 0
    config.write_text(f'zk = "{address}"\n')
    doctor = Visit("--config", config)
    assert "'Stateful' (tasks: 4, state keys: 1)" in doctor.said("store.readable", "ok")
    assert "replicas.addresses" in doctor.names("ok")

    # The backup lacks the end of tasks 0 to 3, and the launch of 4 to 7.
    replicas.allow("end-0")
    started(8)
    replicas.processes["a"].kill()
    result = state_command("restore", "--zk", restored, "--insecure-open-store", file)
    assert (result.exit_code, "hasched resume" in result.stdout) == (0, False)

    replicas.start("Stateful", "b", zk=restored)
    # Tasks 4 to 7 run until the driver has found them, since one that has ended leaves no trace.
    replicas.wait_for(lambda: len(launches()) >= 8, "the running tasks to be found")
    replicas.allow("end-1")
    started(12)
    replicas.allow("end-2")
    replicas.wait_for(lambda: set(finished()) >= set(range(4, 12)), "the tasks to finish")
    assert sorted(map(int, replicas.lines("started"))) == list(range(12))
    assert len(finished()) == len(set(finished()))
    # Nobody knows how 0 to 3 ended, but the framework must not wait for them for ever.
    replicas.wait_for(lambda: all(each["is_terminal"] for each in launches().values()), "all ends")
    assert replicas.facts("registered")[-1] == ("b", replicas.framework_id)
    assert state_command("verify", "--zk", restored).exit_code == 0
