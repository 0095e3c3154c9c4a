"""What an operator builds from deploy/, on one machine, with the stand-in for Mesos.

Each host is a folder. The files are used as they are, apart from paths and addresses.
"""

import re
import shlex
import shutil
import sys
from contextlib import ExitStack, contextmanager, suppress

import requests

from hasched import Client
from hasched.api.access.tokens_editing import add_token
from hasched.local.mesos_cluster import MesosSecurity, StandInMesos
from hasched.local.ports import LOOPBACK, lease_free_port
from hasched.local.processes import Daemon, wait_for
from hasched.local.zookeeper import find_zookeeper
from tests.deploy.tools import DEPLOY, run, tool

NUMBERS = (1, 2, 3)
BALANCER = "hasched.example.com"
_HASCHED = shlex.join([sys.executable, "-P", "-m", "hasched"])
_MESOS_SECRET = "for-the-stand-in"


class Site:
    """The hosts' folders, certificates and addresses."""

    def __init__(self, directory):
        self.directory = directory
        self.ca = directory / "pki/ca.pem"
        self.cleanup = ExitStack()
        self._ports = {}

    def __enter__(self):
        hosts = [f"{kind}{n}.example.com" for kind in ("zk", "replica") for n in NUMBERS]
        names = [f"{host},{LOOPBACK}" for host in (*hosts, BALANCER, "mesos.example.com")]
        run(DEPLOY / "make-certificates", self.ca.parent, *names)
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def port(self, address):
        """The port on loopback that stands for this HOST:PORT."""
        if address not in self._ports:
            lease = lease_free_port()
            self.cleanup.callback(lease.release)
            self._ports[address] = lease.port
        return self._ports[address]

    def local(self, address):
        return f"{LOOPBACK}:{self.port(address)}"

    def translate(self, host, text):
        def local(match):
            name, *ports = match[0].split(":")
            return ":".join([LOOPBACK, *(str(self.port(f"{name}:{port}")) for port in ports)])

        text = re.sub(r"\w+\.example\.com(:\d+)+", local, text)
        return re.sub(r"/(etc|var)/", lambda match: f"{self.directory / host}{match[0]}", text)

    def install(self, host, source, path, changes=None):
        text = (DEPLOY / source).read_text()
        for pattern, replacement in (changes or {}).items():
            text, count = re.subn(pattern, replacement, text, flags=re.MULTILINE)
            assert count, f"{source} has no {pattern!r}"
        return self.write(host, path, self.translate(host, text))

    def write(self, host, path, text):
        target = self.directory / host / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        return target

    def install_certificate(self, host, path):
        source = self.ca.with_name(f"{host}.example.com")
        shutil.copytree(source, self.directory / host / path, dirs_exist_ok=True)

    def start(self, host, command):
        daemon = Daemon(host, list(map(str, command)), self.directory / host / "log")
        self.cleanup.callback(daemon.kill)
        daemon.start()
        return daemon

    def request(self, method, url, **options):
        """The answer, with no retry."""
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, url, verify=str(self.ca), timeout=30, **options)

    def answers(self, url):
        with suppress(requests.ConnectionError):
            return self.request("GET", url).ok

    @contextmanager
    def balancer(self):
        """HAProxy. Gives its URL."""
        address = self.local(f"{BALANCER}:443")
        self.install_certificate("hasched", "etc/haproxy/tls")
        changes = {
            "bind :443": f"bind {address}",
            "log /dev/log": "log stderr",
            r"^ +(user|group) haproxy\n": "",
        }
        config = self.install("hasched", "haproxy.cfg", "etc/haproxy/haproxy.cfg", changes)
        run(tool("haproxy"), "-c", "-dW", "-f", config)
        haproxy = self.start("hasched", [tool("haproxy"), "-db", "-f", config])
        try:
            haproxy.wait_for(lambda: self.answers(f"https://{address}/healthz"), "answer")
            yield f"https://{address}"
        finally:
            haproxy.kill()


class Deployment(Site):
    def __enter__(self):
        super().__enter__()
        try:
            self._start()
        except BaseException:
            self.cleanup.close()
            raise
        return self

    def commands(self, host, unit, key="ExecStart"):
        """Those of a systemd unit."""
        text = self.translate(host, (DEPLOY / "systemd" / unit).read_text())
        text = text.replace("/opt/hasched/bin/hasched", _HASCHED)
        lines = re.findall(f"^{key}=(.*)", text, re.MULTILINE)
        return [shlex.split(line.replace("$$", "$").replace("%%", "%")) for line in lines]

    def client(self, urls=None):
        return Client(urls or list(self.urls.values()), token=self.admin_token, ca=self.ca)

    def wait_until_ready(self, name):
        self.replicas[name].wait_for(lambda: self.answers(f"{self.urls[name]}/readyz"), "be ready")

    def settle(self):
        """Starts any replica that is down, and waits until all is well. Gives the leader's name."""
        for replica in self.replicas.values():
            replica.start()
        for name in self.replicas:
            self.wait_until_ready(name)
        with self.client() as client:
            wait_for(lambda: client.cluster().subscribed, "the leader to subscribe")
            return client.cluster().leader

    def _start(self):
        self.zookeepers = [self._start_zookeeper(number) for number in NUMBERS]
        keys = self.ca.with_name("mesos.example.com")
        security = MesosSecurity(
            credentials={"hasched": _MESOS_SECRET},
            tls_cert=keys / "cert.pem",
            tls_key=keys / "key.pem",
            tls_ca=self.ca,
        )
        self.task_port = self.port("task")
        mesos = StandInMesos(
            self.directory / "mesos",
            agents=1,
            resources=f"cpus:4;mem:4096;ports:[{self.task_port}-{self.task_port}]",
            security=security,
        )
        self.mesos = self.cleanup.enter_context(mesos)
        tokens = self.directory / "tokens"
        self.admin_token = add_token(tokens, "operator", "admin")
        self.read_token = add_token(tokens, "prometheus", "read")
        names = [f"replica{number}" for number in NUMBERS]
        self.urls = {n: "https://" + self.local(f"{n}.example.com:8470") for n in names}
        self.configs = {name: self._configure(name, tokens) for name in names}
        for server in self.zookeepers:
            server.wait_for(lambda s=server: " - broadcast" in s.log_path.read_text(), "serve")
        run(*shlex.split(_HASCHED), "init", "--config", self.configs["replica1"])
        self.replicas = {n: self.start(n, *self.commands(n, "hasched.service")) for n in names}
        self.settle()

    def _start_zookeeper(self, number):
        host = f"zk{number}"
        self.install_certificate(host, "etc/zookeeper/tls")
        self.write(host, "var/lib/zookeeper/myid", f"{number}\n")
        port = self.port(f"{host}.example.com:2281")
        changes = {"ClientPort=2281": f"ClientPort={port}\nsecureClientPortAddress={LOOPBACK}"}
        config = self.install(host, "zookeeper/zoo.cfg", "etc/zookeeper/conf/zoo.cfg", changes)
        changes = {"/var/log/zookeeper/zookeeper.log": "System.err"}
        environment = self.install(host, "zookeeper/environment", "etc/default/zookeeper", changes)
        options = run("sh", "-c", '. "$0" && echo $JAVA_OPTS', environment).split()
        *java, main_class = find_zookeeper()
        return self.start(host, [*java, *options, main_class, config])

    def _configure(self, host, tokens):
        self.install_certificate(host, "etc/hasched/tls")
        self.write(host, "etc/hasched/tokens", tokens.read_text())
        self.write(host, "etc/hasched/secrets-key", "5e" * 32)
        self.write(host, "etc/hasched/zk-auth", "hasched:for-this-ensemble\n")
        self.write(host, "etc/hasched/mesos-credentials", f"hasched {_MESOS_SECRET}\n")
        self.write(host, "etc/hasched/mesos-ca.pem", self.ca.read_text())
        changes = {
            "^master = .*": f'master = "{self.mesos.url}"',
            "^listen = .*": f'listen = "{host}.example.com:8470"',
            "^#name = .*": f'name = "{host}"',
        }
        return self.install(host, "hasched.toml", "etc/hasched/hasched.toml", changes)
