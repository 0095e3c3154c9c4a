"""A production cluster in a folder, built by following the page on the first deployment."""

import getpass
import os
import re
import secrets
import shutil
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import requests
from kazoo.client import KazooClient
from prometheus_client.parser import text_string_to_metric_families

from chaos.certificates import Authority
from hasched import Client
from hasched.api.settings import read_config
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.local.mesos_cluster import MesosSecurity, local_mesos
from hasched.local.ports import lease_free_port
from hasched.local.processes import Daemon, wait_for
from hasched.local.zookeeper import find_zookeeper
from hasched.web import direct_session, trusting
from tests.runbooks.pages import INDEX, REPOSITORY
from tests.runbooks.runbook import Runbook
from tests.runbooks.services import Services, Unit
from tests.runbooks.shell import Shell, confine

MASTER = "master"
# Requests are mostly polls, which would otherwise take the cores from what they wait for.
POLITE_PAUSE_S = 0.03


class Site:
    """`desk` is the operator's folder. `replicas` and `zookeepers` are processes, by host."""

    def __init__(self, directory, zookeepers=1):
        self.is_sound = True  # false from the start of a drill until it has passed
        self.desk = directory / "desk"
        self.replicas, self.zookeepers = {}, {}
        self._directory = directory
        self._version = "1.0"
        with ExitStack() as self._cleanup:
            # Hosts use the real ports, on addresses that the lease keeps other sites off.
            lease = lease_free_port()
            self._cleanup.callback(lease.release)
            self._network = "127.{}.{}".format(*divmod(lease.port, 256))
            # A socket's path must be short.
            self._socket = Path(
                self._cleanup.enter_context(tempfile.TemporaryDirectory()), "socket"
            )
            self._services = self._cleanup.enter_context(Services(self._socket))
            self._start_mesos()
            for number in range(zookeepers):
                self._add_zookeeper(21 + number)
            for number in range(3):
                self.add_host(11 + number)
            self._deploy()
            self._cleanup = self._cleanup.pop_all()

    def close(self):
        self._cleanup.close()

    def home(self, host):
        return self._directory / "hosts" / host

    def add_host(self, number):
        """Adds a bare host, whose hasched unit works once hasched is installed."""
        home = self.home(host := f"{self._network}.{number}")
        (home / "etc/systemd/system").mkdir(parents=True)
        unit = (REPOSITORY / "deploy/systemd/hasched.service").read_text()
        [command] = re.findall(r"^ExecStart=(.+)$", confine(unit), re.M)
        variables = {
            "PYTHONPATH": str(home / "opt/hasched/lib"),
            "HASCHED_LISTEN": f"{host}:8470",
            "HASCHED_NAME": host,
        }
        self.replicas[host] = self._unit(host, "hasched", command.split(), "hasched.log", variables)
        return host

    def add_unit(self, host, name, unit):
        self._services.units[host, name] = unit

    def wheel(self, version=None):
        """A wheel of that version, or by default of the version that the replicas run."""
        self._version = version or self._version
        (wheel := self.desk / f"hasched-{self._version}-py3-none-any.whl").touch()
        return wheel

    def open_shell(self):
        shell = Shell(self.desk, DRILL_HOSTS=self.home(""), DRILL_SERVICES=self._socket)
        self.set_up(shell)
        return shell

    def set_up(self, shell):
        Runbook(INDEX, shell).run(
            "Set up your shell",
            CHECKOUT=self._directory / "checkout",
            REPLICAS=" ".join(self.replicas),
            ZOOKEEPERS=" ".join(self.zookeepers),
            MASTERS=MASTER,
        )

    @property
    def urls(self):
        return [f"https://{host}:8470" for host in self.replicas]

    def client(self, token=None, url=None):
        ca = self.desk / "trusted.pem"
        return Client(url or self.urls, token=token or self.token(), ca=ca, timeout=60)

    def store_address(self):
        return ZooKeeperAddress.parse(read_config(self.desk / "files/hasched.toml")["zk"])

    @contextmanager
    def store(self, password=None):
        """A client of ZooKeeper and the store's path, to do what hasched would not."""
        address = self.store_address()
        password = password or (self.desk / "files/zk-auth").read_text().strip()
        bundle = str(self.desk / "pki" / next(iter(self.zookeepers)) / "bundle.pem")
        tls = {"ca": str(self.desk / "trusted.pem"), "certfile": bundle, "keyfile": bundle}
        zk = KazooClient(address.hosts, auth_data=[("digest", password)], use_ssl=True, **tls)
        zk.start()
        try:
            yield zk, address.path
        finally:
            zk.stop()
            zk.close()

    def token(self, name="admin"):
        return (self.desk / f"{name}.token").read_text().strip()

    def get(self, host, path):
        """That replica's answer, or None unless it is a success."""
        time.sleep(POLITE_PAUSE_S)
        headers = {"Authorization": f"Bearer {self.token()}"}
        with direct_session(trusting(self.desk / "trusted.pem")) as session, suppress(OSError):
            return session.get(f"https://{host}:8470{path}", headers=headers, timeout=5) or None
        return None

    def samples(self, name, hosts=None):
        """What a scrape of each replica that runs would find."""
        hosts = hosts or [host for host, replica in self.replicas.items() if replica.alive()]
        return [
            sample
            for answer in filter(None, (self.get(host, "/metrics") for host in hosts))
            for family in text_string_to_metric_families(_lines_of(name, answer.text))
            for sample in family.samples
            if sample.name == name
        ]

    def metric(self, name, **labels):
        return [s.value for s in self.samples(name) if labels.items() <= s.labels.items()]

    def await_metric(self, name, values, **labels):
        wait_for(lambda: self.metric(name, **labels) == values, f"{name} to be {values}")

    def settle(self):
        """Waits until all replicas agree on one subscribed leader, and returns its host."""

        def agreed_leader():
            answers = [self.get(host, "/v1/cluster") for host in self.replicas]
            views = [answer.json() for answer in answers] if all(answers) else []
            leaders = {view["leader"] for view in views}
            whole = all(
                view["subscribed"]
                and view["zookeeper"]
                and sum(peer["reachable"] for peer in view["replicas"]) == len(views)
                for view in views
            )
            return whole and len(leaders) == 1 and leaders.pop()

        return wait_for(agreed_leader, f"the replicas to agree (see the logs in {self.home('')})")

    def _unit(self, host, name, command, log, variables=None):
        home = self.home(host)
        daemon = Daemon(host, ["env", "-C", str(home), *command], home / log, variables)
        self._cleanup.callback(daemon.kill)
        self._services.units[host, name] = daemon
        return daemon

    def _add_zookeeper(self, number):
        home = self.home(host := f"{self._network}.{number}")
        home.mkdir(parents=True)
        command = [*find_zookeeper(), "etc/zookeeper/conf/zoo.cfg"]
        log = "var/log/zookeeper/zookeeper.log"
        self.zookeepers[host] = self._unit(host, "zookeeper", command, log)

    def _suit_zookeeper_to_one_machine(self):
        """The servers all dial from one address, which their certificates lack."""
        for host in self.zookeepers:
            file = self.home(host) / "etc/zookeeper/conf/zoo.cfg"
            own = [f"secureClientPortAddress={host}", "sslQuorum=false", "preAllocSize=4096"]
            file.write_text("\n".join([confine(file.read_text()), *own]))

    def _start_mesos(self):
        """HASCHED_TEST_MESOS_BIN gives real Mesos, which then has no TLS."""
        (files := self.desk / "files").mkdir(parents=True)
        secret, tls = secrets.token_hex(16), {}
        (files / "mesos-credentials").write_text(f"hasched {secret}\n")
        if not (real := os.environ.get("HASCHED_TEST_MESOS_BIN")):
            ca = Authority(self._directory / "mesos-ca")
            cert, key = ca.issue("mesos")
            tls = {"tls_cert": cert, "tls_key": key, "tls_ca": ca.path}
            shutil.copy(ca.path, files / "mesos-ca.pem")
        self.mesos = mesos = self._cleanup.enter_context(
            local_mesos(
                self._directory / "mesos",
                bin_dir=real and Path(real),
                security=MesosSecurity(credentials={"hasched": secret}, **tls),
            )
        )
        self.master = mesos.daemons()[0] if real else _stand_in_master(mesos)
        self._services.units[MASTER, "mesos-master"] = self.master
        self.home(MASTER).mkdir(parents=True)
        for agent in mesos.agent_ids():
            self.home(host := mesos.hostname(agent)).mkdir()
            restart = partial(mesos.restart_agent, agent)
            self._services.units[host, "mesos-agent"] = Unit(restart, lambda: None, lambda: True)

    def _deploy(self):
        checkout = self._directory / "checkout"
        shutil.copytree(REPOSITORY / "deploy", checkout / "deploy")
        settings = checkout / "deploy/hasched.toml"
        # Tasks use the drill's private files, so they run as the drill's own user.
        text = confine(settings.read_text()).replace('"nobody"', f'"{getpass.getuser()}"')
        if os.geteuid() == 0:
            text = text.replace("#allow_root = false", "allow_root = true")
        settings.write_text(text)
        shell = self.open_shell()
        self._cleanup.callback(shell.close)
        self.deployment = steps = Runbook("first-deployment", shell)
        steps.run("1. Install ZooKeeper")
        self._suit_zookeeper_to_one_machine()
        steps.run("2. Install hasched", WHEEL=self.wheel())
        steps.run("3. Make certificates", NAMES=" ".join([*self.replicas, *self.zookeepers]))
        steps.run("4. Start ZooKeeper")
        steps.run("5. Write the settings and secrets", MESOS=self.mesos.url)
        steps.run("6. Copy them to the replicas")
        steps.run("7. Create the store, and start")
        self.settle()


def _lines_of(name, scrape):
    return "\n".join(line for line in scrape.splitlines() if line.startswith(name))


def _stand_in_master(mesos):
    def is_up():
        return requests.get(mesos.control_url, timeout=5).json()["masters"][0]["state"] != "dead"

    start, kill = (partial(mesos.inject, f"masters/0/{verb}") for verb in ("start", "kill"))
    return Unit(start, kill, is_up)
