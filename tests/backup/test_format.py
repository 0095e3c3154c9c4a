"""No change to a backup's bytes goes unnoticed, and no failure to write one harms another."""

import errno
import os
import re
import stat
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hasched.backup import file as backup_file
from hasched.backup.file import read_backup, write_backup
from hasched.backup.format import Backup, UnusableBackup, encode, parts
from hasched.backup.jobs import contradictions
from hasched.errors import HaschedError, InvalidInput
from hasched.ha.log.checksum import FORMAT
from hasched.proto.backup_pb2 import Header, Holder
from hasched.proto.records_pb2 import Job, Version
from hasched.proto.store_pb2 import Batch, Change
from tests.backup.backups import as_bytes, as_file, changes, from_bytes, header, of_receipts

GOLDEN = Path(__file__).parents[1] / "golden/backup-format-1.backup"
SMALL = of_receipts(a=b"one", b=b"two", c=b"three")

backups = st.dictionaries(st.sampled_from("abcd"), st.binary(max_size=30)).map(
    lambda bodies: of_receipts(**bodies)
)


def pieces(backup):
    return list(encode(backup.header, backup.batches))


def findings(data):
    found = []
    list(parts(as_file(data), "b", found.append))
    return found


def require_named(data, pattern=r"offset \d+|empty"):
    with pytest.raises(UnusableBackup, match=f"the backup b is damaged: .*({pattern})"):
        from_bytes(data)
    assert re.search(pattern, findings(data)[0])


@given(backups)
def test_a_backup_reads_as_it_was_written(backup):
    assert from_bytes(as_bytes(backup)) == backup
    assert findings(as_bytes(backup)) == []


def test_a_cut_at_any_offset_is_named():
    data = as_bytes(SMALL)
    for length in range(1, len(data)):
        require_named(data[:length], f"cut short at offset {length},")
    require_named(b"", "empty")


def test_a_flip_of_any_bit_is_traced_to_its_frame():
    start, data = 0, as_bytes(SMALL)
    for piece in pieces(SMALL):
        for offset in range(start, start + len(piece)):
            for bit in range(8):
                flipped = bytearray(data)
                flipped[offset] ^= 1 << bit
                require_named(flipped, rf"offset {start}\b")
        start += len(piece)


@given(backups, st.data())
def test_any_edit_of_the_bytes_is_named(backup, data):
    whole = as_bytes(backup)
    start = data.draw(st.integers(0, len(whole)))
    end = data.draw(st.integers(start, len(whole)))
    edited = whole[:start] + data.draw(st.binary(max_size=40)) + whole[end:]
    assume(edited != whole)
    require_named(edited)


@given(backups, st.data())
def test_frames_that_are_moved_dropped_or_repeated_are_named(backup, data):
    preamble, *frames = pieces(backup)
    others = data.draw(st.permutations(frames) | st.lists(st.sampled_from(frames), max_size=8))
    assume(others != frames)
    require_named(preamble + b"".join(others), "out of order|cut short|follow its end")


@given(backups, st.binary(min_size=1))
def test_bytes_after_the_end_are_named(backup, junk):
    data = as_bytes(backup)
    require_named(data + junk, f"follow its end marker, from offset {len(data)}")


def test_a_sound_frame_of_another_backup_is_noticed():
    mixed = pieces(SMALL)
    mixed[3] = pieces(of_receipts(a=b"one", b=b"2"))[3]
    require_named(b"".join(mixed), "ends another backup")


def test_each_damaged_frame_is_listed():
    spoilt = pieces(SMALL)
    for index in (2, 4):
        spoilt[index] = spoilt[index][:-1] + b"?"
    offsets = [len(b"".join(spoilt[:index])) for index in (2, 4)]
    expected = [f"the frame at offset {offset} fails its checksum" for offset in offsets]
    assert findings(b"".join(spoilt)) == expected


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (Change(table=2, key="web", record=b"\xff"), "cannot be decoded: jobs 'web'"),
        (
            Change(table=3, key="web/1", record=Version(spec_json="{").SerializeToString()),
            "not JSON: versions 'web/1'",
        ),
    ],
)
def test_a_record_that_cannot_be_loaded_is_named(change, named):
    require_named(as_bytes(Backup(header(), [Batch(changes=[change])])), named)


def test_a_header_without_a_framework_id_is_refused():
    require_named(as_bytes(Backup(header(framework_id=""), [])), "does not hold what belongs")


def test_a_newer_format_is_refused():
    data = as_bytes(Backup(header(format=FORMAT + 1), []))
    with pytest.raises(UnusableBackup, match=rf"in format {FORMAT + 1}.*newer release"):
        from_bytes(data)


def test_format_1_opens_as_it_was_written():
    backup = read_backup(GOLDEN)
    assert backup.header == Header(
        store_id="5ca1ab1e",
        framework_id="framework-2",
        position=7,
        taken_at=1_800_000_000.5,
        source="a",
        release="0.1.0",
        latest=True,
        holder=Holder(
            epoch=2,
            uses_store=True,
            holds_last_copy=True,
            url="http://127.0.0.1:8001",
            peer_urls=["http://127.0.0.1:8002"],
        ),
    )
    state = backup.load()
    assert state.jobs == {"web": Job(name="web", version=1, instances=2)}
    assert state.index.jobs["web"].spec(1).command == "serve"
    assert changes(backup)[-1] == Change(table=99, key="future", record=b"\xff")
    assert list(contradictions(state)) == []


def test_a_backup_is_private_and_on_disk_before_it_takes_its_name(tmp_path, monkeypatch):
    path, synced = tmp_path / "b", []
    earlier = as_bytes(of_receipts(d=b"earlier"))
    path.write_bytes(earlier)
    path.chmod(0o644)

    def fsync(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.read_bytes()))

    monkeypatch.setattr(os, "fsync", fsync)
    write_backup(path, SMALL)
    assert synced == [(False, earlier), (True, as_bytes(SMALL))]
    assert (stat.S_IMODE(path.stat().st_mode), os.listdir(tmp_path)) == (0o600, ["b"])


def full_disk(*_):
    yield b"hasched"
    raise OSError(errno.ENOSPC, "No space left on device")


def faulty_disk(*backup):
    return list(encode(*backup))[:-1]


@pytest.mark.parametrize(("disk", "cause"), [(full_disk, "No space"), (faulty_disk, "cut short")])
def test_a_failed_backup_leaves_the_earlier_one(tmp_path, monkeypatch, disk, cause):
    write_backup(tmp_path / "b", SMALL)
    monkeypatch.setattr(backup_file, "encode", disk)
    with pytest.raises(HaschedError, match=cause):
        write_backup(tmp_path / "b", of_receipts(d=b"later"))
    assert (read_backup(tmp_path / "b"), os.listdir(tmp_path)) == (SMALL, ["b"])


def test_a_link_is_followed_and_only_a_regular_file_is_replaced(tmp_path):
    (tmp_path / "link").symlink_to("b")
    write_backup(tmp_path / "link", SMALL)
    assert read_backup(tmp_path / "b") == SMALL
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("pipe", "regular file"), (".", "regular file"), ("no/b", "folder")]:
        with pytest.raises(InvalidInput, match=cause):
            write_backup(tmp_path / name, SMALL)
