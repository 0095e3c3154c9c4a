"""The values that launches are given. Each is decrypted only then, so a takeover decrypts none."""

from collections.abc import Iterator, Mapping

from hasched.proto.secrets_pb2 import Secret
from hasched.scheduler.model.inputs import SecretsListed
from hasched.server.secrets.folder import SecretsFolder
from hasched.server.secrets.keyring import Keyring


class SecretValues(Mapping[str, str]):
    """By full name. A stored secret wins over the folder's file."""

    def __init__(
        self, stored: Mapping[str, Secret], folder: Mapping[str, str], keyring: Keyring
    ) -> None:
        self._stored = stored
        self._folder = dict(folder)
        self.keyring = keyring
        changed_at_ns = folder.changed_at_ns if isinstance(folder, SecretsFolder) else {}
        self.listed = SecretsListed(frozenset(folder), frozenset(keyring), changed_at_ns)

    def __getitem__(self, name: str) -> str:
        if secret := self._stored.get(name):
            return self.keyring[secret.key_id].decrypt(name, secret.ciphertext)
        return self._folder[name]

    def __iter__(self) -> Iterator[str]:
        return iter({*self._stored, *self._folder})

    def __len__(self) -> int:
        return len({*self._stored, *self._folder})
