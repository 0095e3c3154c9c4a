"""Replicas with tokens and TLS, on a store of their own in another cluster's ZooKeeper.

Each has its own files, so that a test can make them differ. They have no Mesos, and need none.
"""

import secrets
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager

import requests
import trustme

from hasched import web
from hasched.local.directory import replace_text
from hasched.local.ports import lease_free_port
from hasched.local.processes import Daemon, wait_for

ADMIN = secrets.token_hex(16)
READER = secrets.token_hex(16)
TOKENS = f"ops admin {ADMIN}\nviewer read {READER}\n"
HASCHED = [sys.executable, "-m", "hasched"]
AUTHORITY = trustme.CA()


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


class GuardedReplica(Daemon):
    def __init__(self, directory, name, port, arguments, *, tls):
        self.folder = directory / name
        self.folder.mkdir()
        self.port = port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        self.ca = self.folder / "ca"
        self.write("tokens", TOKENS)
        self.write("ca", AUTHORITY.cert_pem.bytes().decode())
        self.install(AUTHORITY.issue_cert("127.0.0.1"))
        self._trust = web.trusting(self.ca)
        flags = {"name": name, "listen": f"127.0.0.1:{port}", "tls-ca": self.ca}
        flags["tokens-file"] = self.folder / "tokens"
        if tls:
            flags |= {"tls-cert": self.folder / "cert", "tls-key": self.folder / "key"}
        own = [f"--{flag}={value}" for flag, value in flags.items()]
        command = [*HASCHED, "serve", *arguments, *own]
        super().__init__(name, command, self.folder / "log")

    def write(self, name, text):
        replace_text(self.folder / name, text)

    def install(self, certificate):
        self.write("cert", certificate.cert_chain_pems[0].bytes().decode())
        self.write("key", certificate.private_key_pem.bytes().decode())

    def log(self):
        return (self.folder / "log").read_text()

    def ask(self, request, token=None, headers=None, **options):
        """`request` is like "GET /v1/jobs"."""
        method, path = request.split(" ")
        headers = bearer(token) | (headers or {})
        with web.direct_session(self._trust) as session:
            return session.request(method, self.url + path, headers=headers, timeout=60, **options)

    def view(self):
        try:
            return self.ask("GET /v1/cluster", ADMIN).json()
        except requests.ConnectionError:
            return {}

    def gauge(self, name):
        lines = self.ask("GET /metrics", ADMIN).text.splitlines()
        [value] = [line.split()[1] for line in lines if line.startswith(f"{name} ")]
        return float(value)


@contextmanager
def guarded_replicas(directory, zookeeper, tls=(True, True)):
    zk = f"zk://{zookeeper.hosts}/guarded-{uuid.uuid4().hex}"
    replace_text(directory / "zk-auth", f"hasched:{secrets.token_hex(16)}\n")
    store = ["--zk", zk, "--zk-auth-file", str(directory / "zk-auth")]
    subprocess.run(
        [*HASCHED, "init", *store],
        check=True,
        capture_output=True,
        timeout=60,
    )
    with ExitStack() as stack:
        no_master, *leases = [lease_free_port() for _ in range(1 + len(tls))]
        for lease in (no_master, *leases):
            stack.callback(lease.release)
        # So a takeover within a test's deadline is proof that a crash was seen as one.
        arguments = [*store, "--takeover-after", "60s"]
        arguments += ["--master", f"http://127.0.0.1:{no_master.port}"]
        replicas = [
            GuardedReplica(directory, f"guarded-{index}", lease.port, arguments, tls=has_tls)
            for index, (lease, has_tls) in enumerate(zip(leases, tls, strict=True))
        ]
        for replica in replicas:
            stack.callback(replica.kill)
            replica.start()
        yield replicas


def leader_first(replicas):
    """Waits until they all reach one another, and name one leader."""

    def agreed():
        for replica in replicas:
            replica.require_alive()
        views = [replica.view() for replica in replicas]
        reached = [[peer["reachable"] for peer in view.get("replicas", ())] for view in views]
        if reached == [[True] * len(views)] * len(views):
            leaders = {view["leader"] for view in views}
            return leaders.pop() if len(leaders) == 1 else None
        return None

    leader = wait_for(agreed, "the replicas to agree")
    return sorted(replicas, key=lambda replica: replica.name != leader)
