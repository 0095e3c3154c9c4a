"""Which files of the secrets folder a task can be given."""

import asyncio
import os

import pytest
import structlog
from structlog.testing import capture_logs

from hasched.api.settings import Settings
from hasched.errors import InvalidInput
from hasched.server.secrets.folder import SecretsFolder
from hasched.server.secrets.keyring import NO_KEYS
from hasched.server.secrets.values import SecretValues
from hasched.spec.values import MAX_TEXT_BYTES


async def test_a_folder_of_links_is_followed_as_it_changes(tmp_path):
    secrets = SecretsFolder(tmp_path, structlog.get_logger())
    (tmp_path / "db-main").symlink_to("..data/db-main")
    for version, written, value in [("..1", "one\n\n", "one\n"), ("..2", "", "")]:
        (tmp_path / version).mkdir()
        (tmp_path / version / "db-main").write_text(written)
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").rename(tmp_path / "..data")
        await secrets.read()
        assert dict(secrets) == {"db-main": value}


async def test_an_unusable_file_is_logged_once_by_name_and_never_by_content(tmp_path):
    (tmp_path / "largest").write_bytes(b"x" * MAX_TEXT_BYTES + b"\n")
    (tmp_path / "large").write_bytes(b"hunter2".ljust(MAX_TEXT_BYTES) + b"\nx")
    (tmp_path / "binary").write_bytes(b"hunter2\xff")
    (tmp_path / "nul").write_bytes(b"hunter2\0")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "Folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    secrets = SecretsFolder(tmp_path, structlog.get_logger())

    with capture_logs() as logs:
        await secrets.read()
        await secrets.read()

    assert list(secrets) == ["largest"]
    unusable = ["Folder", "binary", "dangling", "large", "nul", "pipe"]
    assert [entry["path"] for entry in logs] == [str(tmp_path / name) for name in unusable]
    assert "hunter2" not in repr(logs)
    assert "xxx" not in repr(secrets)


async def test_each_namespace_has_a_folder_and_the_top_is_the_default(tmp_path):
    files = {"db": "top", "shop/db": "shop's", "default/db": "hidden", "default/shop": "named so"}
    files |= {"db@lab": "no name", "shop/db@lab": "no name", "shop/lab/db": "too deep"}
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(value)
    secrets = SecretsFolder(tmp_path, structlog.get_logger())

    await secrets.read()

    assert dict(secrets) == {"db": "top", "db@shop": "shop's", "shop": "named so"}


async def test_a_file_that_is_replaced_counts_as_changed_whatever_time_it_claims(tmp_path):
    secrets, seen = SecretsFolder(tmp_path, structlog.get_logger()), []
    for value in ("old", "new"):
        (draft := tmp_path / ".db").write_text(value)
        os.utime(draft, (0, 0))
        draft.rename(tmp_path / "db")
        for _ in range(2):
            await secrets.read()
            seen.append(SecretValues({}, secrets, NO_KEYS).listed)
        await asyncio.sleep(0.02)  # the kernel stamps files by a coarse clock

    assert seen[0] == seen[1] != seen[2] == seen[3]


async def test_a_folder_that_has_gone_holds_no_secrets(tmp_path):
    (folder := tmp_path / "secrets").mkdir()
    (folder / "db-main").write_text("hunter2")
    secrets = SecretsFolder(folder, structlog.get_logger())
    await secrets.read()
    folder.rename(tmp_path / "elsewhere")

    with capture_logs() as logs:
        await secrets.read()
    assert (dict(secrets), [entry["path"] for entry in logs]) == ({}, [str(folder)])


def test_a_mistyped_folder_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setenv("HASCHED_SECRETS_DIR", str(tmp_path / "absent"))
    with pytest.raises(InvalidInput, match=r"--secrets-dir: expected a folder.*absent"):
        Settings.load({"zk": "zk://127.0.0.1:2181/hasched", "master": "http://127.0.0.1"}, None)
