"""The key file, the encryption of a value, and which value a launch is given."""

import os
import stat

import pytest

from hasched.errors import InvalidInput
from hasched.proto.secrets_pb2 import Secret
from hasched.server.secrets.keyring import Key, Keyring, Undecryptable, add_key, read_keyring
from hasched.server.secrets.values import SecretValues

MATERIAL = bytes(range(32))
KEY = Key(MATERIAL)


def test_what_an_earlier_release_stored_is_still_read():
    stored = (
        "b20b53bb8cee423903f6d673779e32152cfa986ab720f66a11a7e0720319e883e60d457c8defb579"
        "3ac56a523c524872927736dd08adfea6b317d809e044b1ab6ca0a6157acd209db95c87db8a58c8f0"
    )
    assert (KEY.id, KEY.decrypt("db@shop", bytes.fromhex(stored))) == ("661f177f21c4", "hunter2")


@pytest.mark.parametrize("value", ["x", "x" * 63, "x" * 64, " stäple\r\n", "é" * 60_000])
def test_a_value_comes_back_exactly(value):
    assert KEY.decrypt("db", KEY.encrypt("db", value)) == value


def test_a_ciphertext_shows_neither_a_passwords_length_nor_that_another_secret_shares_it():
    assert len(KEY.encrypt("db", "x")) == len(KEY.encrypt("db", "x" * 63))
    assert KEY.encrypt("db@shop", "same") != KEY.encrypt("db@lab", "same")


def test_a_ciphertext_is_of_no_use_under_another_name_or_key_or_once_altered():
    good = KEY.encrypt("db@shop", "hunter2")
    altered = [good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in range(len(good))]
    tries = [(KEY, "db@lab", good), (KEY, "db", good), (Key(bytes(32)), "db@shop", good)]
    tries += [(KEY, "db@shop", each) for each in (*altered, good[:-1], good[:16], b"")]
    for key, name, ciphertext in tries:
        with pytest.raises(Undecryptable):
            key.decrypt(name, ciphertext)


def test_a_stored_secret_wins_over_a_file_and_is_decrypted_only_when_it_is_asked_for():
    stored = {
        "db": Secret(key_id=KEY.id, ciphertext=KEY.encrypt("db", "stored")),
        "broken": Secret(key_id=KEY.id, ciphertext=bytes(80)),
    }
    values = SecretValues(stored, dict.fromkeys(["db", "broken", "other"], "file"), Keyring([KEY]))

    assert (values["db"], values["other"]) == ("stored", "file")
    with pytest.raises(Undecryptable, match="'broken' has been altered"):
        values["broken"]


def test_keys_are_added_to_a_private_file_the_newest_last(tmp_path):
    path = tmp_path / "key"
    first = add_key(path)
    path.write_text(path.read_text().rstrip())
    second = add_key(path)

    assert list(read_keyring(path)) == [first, second]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_key_file_may_have_been_through_any_editor(tmp_path):
    (path := tmp_path / "key").write_bytes(f"\ufeff# é\r\n\r\n {MATERIAL.hex().upper()} ".encode())
    assert list(read_keyring(path)) == [KEY.id]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "holds no key"),
        (f"# mine\n{MATERIAL.hex()[:-1]}\n", "line 2 of .* is not a key"),
        (f"{MATERIAL.hex()}\n" * 33, "more than 32 keys"),
    ],
)
def test_a_bad_key_file_is_refused_without_being_quoted(tmp_path, content, said):
    (path := tmp_path / "key").write_text(content)
    with pytest.raises(InvalidInput, match=said) as refused:
        read_keyring(path)
    assert MATERIAL.hex()[:16] not in str(refused.value)


def test_no_key_is_added_to_some_other_file_and_no_pipe_is_waited_for(tmp_path):
    (tokens := tmp_path / "tokens").write_text("ci admin sha256:00\n")
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(InvalidInput, match="is not a key"):
        add_key(tokens)
    assert tokens.read_text() == "ci admin sha256:00\n"
    with pytest.raises(InvalidInput, match="holds no key"):
        read_keyring(tmp_path / "pipe")
