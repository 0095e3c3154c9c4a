"""A throwaway certificate authority, whose files lie in one folder."""

from pathlib import Path
from typing import NamedTuple

import trustme

from hasched.local.directory import replace_text
from hasched.local.ports import LOOPBACK

# The second and third are those of the local cluster's other agents.
_OWN_HOSTS = (LOOPBACK, "127.0.0.2", "127.0.0.3", "localhost")


class Certificate(NamedTuple):
    cert: Path
    key: Path


class Authority:
    def __init__(self, directory: Path, name: str = "ca") -> None:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        self._directory = directory
        self._ca = trustme.CA()
        self.path = directory / f"{name}.pem"
        self._ca.cert_pem.write_to_path(self.path)

    def issue(self, name: str, *hosts: str) -> Certificate:
        """Good for a server on loopback, or on `hosts`, and for a client. A repeat renews it."""
        issued = self._ca.issue_cert(*(hosts or _OWN_HOSTS), common_name=name)
        files = Certificate(self._directory / f"{name}.pem", self._directory / f"{name}.key")
        replace_text(files.key, issued.private_key_pem.bytes().decode())
        replace_text(files.cert, issued.cert_chain_pems[0].bytes().decode())
        return files
