"""The one-machine cluster with every kind of security on, set up from files as in production."""

import json
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import requests

from chaos.certificates import Authority
from chaos.secured_zookeeper import SecuredZooKeeper
from hasched import Client
from hasched.api.access.tokens_editing import add_token
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.local.cluster import LocalCluster, Replica
from hasched.local.directory import replace_text
from hasched.local.mesos_handle import OPEN, LocalMesos, MesosSecurity
from hasched.local.ports import LOOPBACK
from hasched.web import direct_session, trusting

_PRINCIPAL = "hasched"


class Keyring:
    """A new set of tokens, passwords and certificates, as files in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory = directory.absolute()
        self.ca = Authority(directory)
        self.tokens_file = directory / "tokens"
        self.tokens_file.unlink(missing_ok=True)
        self.admin_token = add_token(self.tokens_file, "operator", "admin")
        self.read_token = add_token(self.tokens_file, "monitoring", "read")
        self.zk_password, self.mesos_secret = secrets.token_hex(16), secrets.token_hex(16)
        self.zk_auth_file = self._write("zookeeper.auth", f"{_PRINCIPAL}:{self.zk_password}")
        self.mesos_credentials_file = self._write("mesos.auth", f"{_PRINCIPAL} {self.mesos_secret}")
        self.zk_certificate = self.ca.issue("zookeeper-client")
        self.secrets_dir = directory / "secrets"
        self.secrets_dir.mkdir(exist_ok=True)

    def store_settings(self) -> dict[str, object]:
        return {
            "zk-auth-file": self.zk_auth_file,
            "zk-tls-ca": self.ca.path,
            "zk-tls-cert": self.zk_certificate.cert,
            "zk-tls-key": self.zk_certificate.key,
        }

    def replica_settings(self, name: str, *, mesos_tls: bool = True) -> dict[str, object]:
        """It issues the replica's certificate."""
        certificate = self.ca.issue(name)
        return {
            "tokens-file": self.tokens_file,
            "tls-cert": certificate.cert,
            "tls-key": certificate.key,
            "tls-ca": self.ca.path,
            **self.store_settings(),
            "mesos-credentials-file": self.mesos_credentials_file,
            **({"mesos-ca": self.ca.path} if mesos_tls else {}),
            "secrets-dir": self.secrets_dir,
        }

    def mesos_security(self, *, tls: bool = True) -> MesosSecurity:
        credentials = {_PRINCIPAL: self.mesos_secret}
        if not tls:
            return MesosSecurity(credentials=credentials)
        cert, key = self.ca.issue("mesos")
        return MesosSecurity(
            credentials=credentials, tls_cert=cert, tls_key=key, tls_ca=self.ca.path
        )

    def zk_access(self) -> ZooKeeperAccess:
        return ZooKeeperAccess.load(self.zk_auth_file, self.ca.path, *self.zk_certificate)

    def client(self, urls: str | Sequence[str], timeout: float = 60) -> Client:
        return Client(urls, token=self.admin_token, ca=self.ca.path, timeout=timeout)

    def get(self, url: str, timeout_s: float = 5) -> requests.Response | None:
        """A replica's answer to the admin, or None if none comes."""
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        with direct_session(trusting(self.ca.path)) as session:
            try:
                return session.get(url, headers=headers, timeout=timeout_s, allow_redirects=False)
            except requests.RequestException:
                return None

    def _write(self, name: str, line: str) -> Path:
        (path := self.directory / name).touch(mode=0o600)
        path.write_text(f"{line}\n")
        return path


def write_config(path: Path, settings: Mapping[str, object]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        f"{key} = {json.dumps(value, default=str, ensure_ascii=False)}\n"
        for key, value in settings.items()
    )
    replace_text(path, "".join(lines))
    return path


class SecuredReplica(Replica):
    """`hasched serve --config FILE`. After a change to `settings`, `save` them and restart it."""

    def __init__(
        self,
        name: str,
        port: int,
        arguments: Sequence[str],
        directory: Path,
        keyring: Keyring,
        settings: Mapping[str, object],
    ) -> None:
        super().__init__(name, port, [], directory / "log")
        self.config = directory / "hasched.toml"
        self.command[self.command.index("serve") + 1 :] = ["--config", str(self.config), *arguments]
        self.url = f"https://{LOOPBACK}:{port}"
        self.settings = {"name": name, "listen": f"{LOOPBACK}:{port}", **settings}
        self._keyring = keyring
        self.save()

    def save(self) -> None:
        write_config(self.config, self.settings)

    def get(self, path: str) -> requests.Response | None:
        return self._keyring.get(self.url + path)

    def wait_until_ready(self, timeout: float = 60) -> None:
        self.wait_for(lambda: self.get("/readyz"), "be ready", timeout)

    def view(self) -> dict[str, Any]:
        return response.json() if (response := self.get("/v1/cluster")) else {}


class SecuredCluster(LocalCluster):
    """Takes LocalCluster's arguments, and needs a new `directory`.

    Real Mesos (`mesos_bin`) is asked for credentials only, since few builds of it have TLS.
    """

    zookeeper: SecuredZooKeeper
    replicas: list[SecuredReplica]  # type: ignore[assignment]

    def __init__(self, directory: Path, **shape: Any) -> None:
        super().__init__(directory, **shape)
        self.keyring = Keyring(self.directory / "etc")
        self._mesos_tls = self._mesos_bin is None and self._master is None

    def client(self, timeout: float = 60) -> Client:
        return self.keyring.client(self.urls, timeout)

    def environment(self) -> dict[str, str]:
        """What an operator's shell on the first replica's host would hold."""
        return {
            "HASCHED_URL": ",".join(self.urls),
            "HASCHED_TOKEN": self.keyring.admin_token,
            "HASCHED_TLS_CA": str(self.keyring.ca.path),
            "HASCHED_CONFIG": str(self.replicas[0].config),
        }

    def _new_zookeeper(self) -> SecuredZooKeeper:
        return SecuredZooKeeper(self.directory / "zookeeper", self.keyring.ca)

    def _new_mesos(self, zk: str | None, security: MesosSecurity = OPEN) -> LocalMesos:
        # Masters speak no TLS to ZooKeeper.
        plain = zk and self.zookeeper.plain_hosts
        return super()._new_mesos(plain, self.keyring.mesos_security(tls=self._mesos_tls))

    def _new_replica(self, name: str, port: int) -> SecuredReplica:
        settings = {
            "zk": self.zk_url,
            "master": self.master_url,
            **self.keyring.replica_settings(name, mesos_tls=self._mesos_tls),
        }
        home = self.directory / name
        return SecuredReplica(name, port, self._serve_args, home, self.keyring, settings)

    def _choose_password(self) -> None:
        self.zk_auth_file = self.keyring.zk_auth_file

    def _store_arguments(self) -> list[str]:
        flags = [f"--{key}={value}" for key, value in self.keyring.store_settings().items()]
        return ["--zk", self.zk_url, *flags]
