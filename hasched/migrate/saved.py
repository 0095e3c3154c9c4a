"""Keeps the last reading of Marathon in ZooKeeper, so that a migration outlives its command.

`<root>/migration` names the reading, whose chunks are its children. One transaction names a new
reading and deletes all other chunks, so what is named is always whole. The transaction that
publishes the store deletes it all.
"""

import secrets
import zlib
from contextlib import suppress

from pydantic import ValidationError

from hasched.ha.log.layout import Store
from hasched.ha.zookeeper.interface import (
    Check,
    Create,
    Delete,
    NoAnswer,
    Operation,
    Put,
    Refused,
    StoreError,
)
from hasched.migrate.marathon import Reading

NODE = "migration"
CHUNK_BYTES = 128 * 1024


class SavedReading:
    """After NoAnswer, each method can be called again."""

    def __init__(self, store: Store) -> None:
        self._zk = store.zk
        self._store = store
        self._path = f"{store.root}/{NODE}"

    async def load(self) -> Reading | None:
        await self._zk.sync(self._path)
        if (node := await self._zk.get(self._path)) is None or not node.data:
            return None
        chunks = [await self._zk.get(f"{self._path}/{name}") for name in node.data.decode().split()]
        if await self._zk.get(self._path) != node:
            raise NoAnswer("another migration keeps saving here")
        try:
            data = b"".join(chunk.data for chunk in chunks if chunk)
            return Reading.model_validate_json(zlib.decompress(data))
        except (zlib.error, ValidationError):
            raise StoreError(f"{self._path} is damaged; start Marathon, and repeat this") from None

    async def save(self, reading: Reading) -> None:
        zk, path, prefix = self._zk, self._path, secrets.token_hex(8)
        data = zlib.compress(reading.model_dump_json(by_alias=True).encode())
        chunks = {
            f"{prefix}-{start}": data[start : start + CHUNK_BYTES]
            for start in range(0, len(data), CHUNK_BYTES)
        }
        if not await zk.exists(path):
            await self._store.create_root()
            with suppress(Refused):  # another migration has just created it
                await zk.transact([Create(path)])
        try:
            for name, chunk in chunks.items():
                await zk.transact([Create(f"{path}/{name}", chunk)])
            others = set(await zk.children(path) or ()) - chunks.keys()
            await zk.transact(
                [
                    *(Check(f"{path}/{name}") for name in chunks),
                    *(Delete(f"{path}/{name}") for name in sorted(others)),
                    Put(path, " ".join(chunks).encode()),
                ]
            )
        except Refused:
            raise NoAnswer("another migration keeps saving here") from None

    async def removal(self) -> list[Operation]:
        """Refused if another reading is saved meanwhile."""
        if (names := await self._zk.children(self._path)) is None:
            return []
        return [*(Delete(f"{self._path}/{name}") for name in names), Delete(self._path)]
