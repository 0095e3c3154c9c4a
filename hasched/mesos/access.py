"""How to be let in to Mesos: a credential, and the authority that signs its certificates."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class MesosAccess:
    principal: str | None = None

    @classmethod
    def load(cls, credentials_file: Path | None = None, ca: Path | None = None) -> Self:
        return cls()


ANONYMOUS = MesosAccess()
