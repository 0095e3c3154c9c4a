"""How to be let in to ZooKeeper: a digest credential, and TLS."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class ZooKeeperAccess:
    @classmethod
    def load(
        cls,
        auth_file: Path | None = None,
        tls_ca: Path | None = None,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
    ) -> Self:
        return cls()


ANONYMOUS = ZooKeeperAccess()
