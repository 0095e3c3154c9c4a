"""The keys of --secrets-key-file, and the encryption of a secret's value with one.

The cipher is AES-SIV (RFC 5297), with the secret's full name as associated data, so a ciphertext is
of no use under another name or in another namespace. It takes no nonce: one name, value and key
always give one ciphertext. That tells a repeated request, or an unchanged value, without a hash
against which a weak password could be guessed.

Stored secrets outlive releases, so the derivations and the padding can never change.
"""

import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from hasched.errors import HaschedError, InvalidInput

KEY_BYTES = 32
MAX_KEYS = 32
MAX_FILE_BYTES = 64 * 1024
# A value is padded with NULs, which it cannot hold, so that a password's length does not show.
PADDING_BYTES = 64

_FLAG = "--secrets-key-file"


class Undecryptable(Exception):
    """The ciphertext is not one that this key made for this name."""


class Key:
    def __init__(self, material: bytes) -> None:
        self.id = _derive(material, b"hasched secrets: key ID", 6).hex()
        self._cipher = AESSIV(_derive(material, b"hasched secrets: AES-SIV", 64))

    def encrypt(self, name: str, value: str) -> bytes:
        data = value.encode()
        padded = data + bytes(PADDING_BYTES - len(data) % PADDING_BYTES)
        return self._cipher.encrypt(padded, [name.encode()])

    def decrypt(self, name: str, ciphertext: bytes) -> str:
        try:
            return self._cipher.decrypt(ciphertext, [name.encode()]).rstrip(b"\0").decode()
        except InvalidTag:
            raise Undecryptable(
                f"the stored secret {name!r} has been altered; set it again, then start the job"
            ) from None


class Keyring(Mapping[str, Key]):
    """Keys by their IDs, the oldest first."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self._keys = {key.id: key for key in keys}

    def __getitem__(self, key_id: str) -> Key:
        return self._keys[key_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


NO_KEYS = Keyring()


def read_keyring(path: Path) -> Keyring:
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        with open(path, "rb", opener=lambda name, f: os.open(name, f | os.O_NONBLOCK)) as file:
            keyring = _parse(file.read(MAX_FILE_BYTES + 1) or b"", path)
    except OSError as error:
        raise InvalidInput(f"{_FLAG}: cannot read {path}: {error.strerror}") from None
    if not keyring:
        raise InvalidInput(f"{_FLAG}: {path} holds no key; `hasched secret key add` makes one")
    return keyring


def add_key(path: Path) -> str:
    """Appends a new key, and returns its ID. Only this user can read a file that is new."""
    material = secrets.token_bytes(KEY_BYTES)
    key_id = Key(material).id
    line = f"{material.hex()}  # {key_id}, made {datetime.now(UTC):%Y-%m-%d}\n".encode()
    try:
        with open(path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.seek(0)
            if len(_parse(content := file.read(MAX_FILE_BYTES + 1), path)) == MAX_KEYS:
                raise InvalidInput(f"{_FLAG}: {path} has {MAX_KEYS} keys; remove an unused one")
            file.write(line if content[-1:] in (b"", b"\n") else b"\n" + line)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise HaschedError(f"{_FLAG}: cannot change {path}: {error.strerror}") from None
    return key_id


def _parse(content: bytes, path: Path) -> Keyring:
    keys = []
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if re.fullmatch(f"[0-9a-fA-F]{{{2 * KEY_BYTES}}}", text := line.partition("#")[0].strip()):
            keys.append(Key(bytes.fromhex(text)))
        elif text:
            # The line is left out, as it may be most of a key.
            raise InvalidInput(
                f"{_FLAG}: line {number} of {path} is not a key, which is {2 * KEY_BYTES} "
                "hexadecimal digits; `hasched secret key add` makes one"
            )
    if len(keys) > MAX_KEYS or len(content) > MAX_FILE_BYTES:
        raise InvalidInput(f"{_FLAG}: {path} has more than {MAX_KEYS} keys, or more than 64 KiB")
    return Keyring(keys)


def _derive(material: bytes, purpose: bytes, size: int) -> bytes:
    return HKDFExpand(SHA256(), size, purpose).derive(material)
