"""A real ZooKeeper that speaks TLS, and asks each client for a certificate."""

from collections.abc import Sequence
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from chaos.certificates import Authority
from hasched.local.ports import LOOPBACK, lease_remembered_port
from hasched.local.zookeeper import ZooKeeperServer


class SecuredZooKeeper(ZooKeeperServer):
    """`hosts` is the port with TLS. `plain_hosts` has none, for probes and anonymous clients."""

    def __init__(self, directory: Path, ca: Authority, settings: Sequence[str] = ()) -> None:
        self._secure_lease = lease_remembered_port(directory / "secure-port")
        certificate = ca.issue("zookeeper")
        key_store = certificate.cert.with_name("zookeeper-store.pem").absolute()
        key_store.write_bytes(_pkcs8(certificate.key) + certificate.cert.read_bytes())
        tls = [
            f"secureClientPort={self._secure_lease.port}",
            f"secureClientPortAddress={LOOPBACK}",
            "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
            f"ssl.keyStore.location={key_store}",
            f"ssl.trustStore.location={ca.path.absolute()}",
            "ssl.clientAuth=need",
        ]
        super().__init__(directory, settings=[*tls, *settings])
        self.plain_hosts, self.hosts = self.hosts, f"{LOOPBACK}:{self._secure_lease.port}"

    def close(self) -> None:
        super().close()
        self._secure_lease.release()


def _pkcs8(key: Path) -> bytes:
    """The only form of a PEM key that ZooKeeper reads."""
    return serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
