"""The Dockerfile's steps and the Compose file's services, run with no container engine.

A folder stands for each container, and a port on loopback for each NAME:PORT. The names are kept,
so that certificates are checked against them.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from hasched import Client
from hasched.local.mesos_cluster import StandInMesos
from hasched.local.ports import LOOPBACK
from hasched.local.processes import wait_for
from hasched.local.zookeeper import find_zookeeper
from tests.deploy.deployment import NUMBERS, Site
from tests.deploy.install.users import PYTHON, environment, unprivileged
from tests.deploy.tools import DEPLOY, ROOT, attempt, compose_services, prepare_compose, run

pytestmark = pytest.mark.timeout(900)

NAMES = [f"{kind}{number}" for kind in ("zk", "replica") for number in NUMBERS]
RESOLVER = f"""
import socket
resolve = socket.getaddrinfo
socket.getaddrinfo = lambda host, *more, **options: resolve(
    {LOOPBACK!r} if host in {NAMES!r} else host, *more, **options
)
"""


@pytest.fixture(scope="module")
def image(outside):
    """Its entry point."""
    dockerfile = (DEPLOY / "docker/Dockerfile").read_text()
    ignored = (DEPLOY / "docker/Dockerfile.dockerignore").read_text().split()
    steps = re.sub(r" /(src|opt)\b", rf" {outside}/\1", dockerfile)
    (outside / "src").mkdir()
    for step, arguments in re.findall(r"^(COPY|RUN) (.*)", steps.split("\nFROM")[1], re.MULTILINE):
        if step == "RUN":
            path = f"{Path(PYTHON).parent}:/usr/bin:/bin"
            run("sh", "-c", arguments, env=environment(outside, PATH=path), timeout=600)
        else:
            *sources, target = arguments.split()
            assert {f"!{source}" for source in sources} <= set(ignored)
            run("cp", "-R", *sources, target, cwd=ROOT)
    shutil.rmtree(outside / "src")
    [program] = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    return outside / "opt/hasched/bin" / program


class Containers(Site):
    def __enter__(self):
        self.write("", "sitecustomize.py", RESOLVER)
        self.hosts = self.write("", "hosts", "".join(f"{LOOPBACK} {name}\n" for name in NAMES))
        return self

    def translate(self, host, text):
        def local(match):
            name, *ports = match[0].split(":")
            return ":".join([name, *(str(self.port(f"{name}:{port}")) for port in ports)])

        text = text.replace("0.0.0.0:8470", self.local(f"{host}:8470"))
        text = text.replace("localhost:8470", f"localhost:{self.port(f'{host}:8470')}")
        text = re.sub(r"\b(zk|replica)\d(:\d+)+", local, text)
        return re.sub(r"/(etc/|data$)", rf"{self.directory / host}/\1", text, flags=re.MULTILINE)

    def mount(self, name, service):
        for target, source in service["mounts"].items():
            inside = self.directory / name / target.lstrip("/")
            inside.parent.mkdir(parents=True, exist_ok=True)
            if source.startswith("/"):
                run("cp", "-Rp", source, inside)

    def start_zookeeper(self, name, service):
        """Does what the official image's entry point does, with the ZooKeeper that is here."""
        self.mount(name, service)
        self.write(name, "data/myid", service["environment"]["ZOO_MY_ID"])
        config = self.directory / name / "conf/zoo.cfg"
        port = f"Port={self.port(f'{name}:2281')}\nsecureClientPortAddress={LOOPBACK}"
        config.write_text(self.translate(name, config.read_text()).replace("Port=2281", port))
        *java, main_class = find_zookeeper()
        flags = service["environment"]["SERVER_JVMFLAGS"].split()
        return self.start(
            name, [*java, *flags, f"-Djdk.net.hosts.file={self.hosts}", main_class, config]
        )

    def options(self, name, service):
        """For `subprocess`, to run a command in a container of hasched's image."""
        self.mount(name, service)
        variables = {key: self.translate(name, v) for key, v in service["environment"].items()}
        variables["PYTHONPATH"] = str(self.directory)
        return {"env": variables, "cwd": "/", **unprivileged()}


def test_the_compose_file_makes_a_secured_cluster(image, outside, tmp_path):
    with StandInMesos(tmp_path / "mesos", agents=1) as mesos, Containers(outside / "up") as site:
        folder = prepare_compose(tmp_path, mesos.url)
        services = compose_services(folder)
        for server in [site.start_zookeeper(name, services[name]) for name in NAMES[:3]]:
            server.wait_for(lambda s=server: " - broadcast" in s.log_path.read_text(), "serve")
        run(image, *services["init"]["command"], **site.options("init", services["init"]))

        replicas, options = {}, {name: site.options(name, services[name]) for name in NAMES[3:]}
        for name in options:
            replicas[name] = subprocess.Popen([image, *services[name]["command"]], **options[name])
            site.cleanup.enter_context(replicas[name])
            site.cleanup.callback(replicas[name].kill)
        for name in options:
            _, program, *arguments = services[name]["healthcheck"]["test"]
            check = [image.with_name(program), *(site.translate(name, a) for a in arguments)]
            wait_for(lambda c=check, n=name: attempt(*c, **options[n]).returncode == 0, name)

        urls = [f"https://localhost:{site.port(f'{name}:8470')}" for name in replicas]
        token = (folder / "private/admin.token").read_text().strip()
        site.ca = folder / "private/ca.pem"
        assert site.request("GET", f"{urls[0]}/v1/jobs").status_code == 401
        with Client(urls, token=token, ca=site.ca) as client:
            leader = replicas[client.cluster().leader]
            leader.terminate()
            assert leader.wait(30) == 0
            client.apply({"name": "hello", "kind": "batch", "command": "true"})
            assert client.wait("hello", timeout=60).state == "succeeded"
