"""A small framework that subscribes, launches, labels and reserves as Marathon does.

Marathon cannot be built here, so each part follows its source at release 1.11:

| Here | There |
|---|---|
| `Marathon.start` | MarathonSchedulerDriver |
| `FORMS`, `Instance.label` | Task.Id, Reservation.Id |
| `_reserve` | OfferOperationFactory, TaskLabels, LocalVolumeId |
| `_task`, `_group` | TaskBuilder, TaskGroupBuilder, PortDiscovery |
| `documents` | InfoResource, GroupsResource, TasksResource, and the RAML types |

It serves only what a migration reads. It makes no health check: a task that runs counts as alive.
"""

import getpass
import json
import posixpath
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from hasched.ha import MesosSchedulerDriver, Scheduler
from hasched.local.ports import LOOPBACK, lease_free_port
from hasched.local.processes import wait_for
from hasched.scheduler.model import marathon_ids

VERSION = "2024-03-01T02:30:00.000Z"
ROLE = "marathon"
SERVER = f"exec perl {Path(__file__).with_name('serve.pl')}"
FORMS = {
    "oldest": "{app}_{uuid}",
    "1.4": "{app}.{uuid}",
    "1.4 resident": "{app}.{uuid}.{launches}",
    "upgraded": "{app}.marathon-{uuid}._app.{launches}",
    "1.8": "{app}.instance-{uuid}._app.{launches}",
    "1.4 pod": "{app}.instance-{uuid}.{container}",
    "1.8 pod": "{app}.instance-{uuid}.{container}.{launches}",
}
# So that a loaded agent goes on answering the master.
MAX_STAGING = 8

_LIVE = ("TASK_STAGING", "TASK_STARTING", "TASK_RUNNING", "TASK_UNREACHABLE")
_EXECUTOR = {"cpus": 0.1, "mem": 32, "disk": 10}


def app(app_id, instances=1, *, port=10_000, volume=False, check=None, **fields):
    """An app as Marathon's API gives it. `check` is a protocol, such as HTTP or MESOS_HTTP."""
    definition = {
        "id": app_id,
        "cmd": f"{SERVER} $PORT0",
        "instances": instances,
        "cpus": 0.01,
        "mem": 32,
        "disk": 0,
        "gpus": 0,
        "executor": "",
        "requirePorts": False,
        "backoffSeconds": 1,
        "backoffFactor": 1.15,
        "maxLaunchDelaySeconds": 300,
        "labels": {"HAPROXY_GROUP": "external"},
        "networks": [{"mode": "host"}],
        "portDefinitions": [{"port": port, "name": "http", "protocol": "tcp", "labels": {}}],
        "killSelection": "YOUNGEST_FIRST",
        "upgradeStrategy": {"minimumHealthCapacity": 1, "maximumOverCapacity": 1},
        "unreachableStrategy": {"inactiveAfterSeconds": 300, "expungeAfterSeconds": 600},
        "role": ROLE,
        "version": VERSION,
        "versionInfo": {"lastScalingAt": VERSION, "lastConfigChangeAt": VERSION},
    }
    if check:
        timing = {"gracePeriodSeconds": 300, "intervalSeconds": 10, "timeoutSeconds": 9}
        target = {"protocol": check, "path": "/", "portIndex": 0, "maxConsecutiveFailures": 3}
        definition["healthChecks"] = [timing | target]
    if volume:
        disk = {"containerPath": "data", "mode": "RW", "persistent": {"type": "root", "size": 8}}
        definition["container"] = {"type": "MESOS", "volumes": [disk]}
        definition["upgradeStrategy"] = {"minimumHealthCapacity": 0.5, "maximumOverCapacity": 0}
        definition["unreachableStrategy"] = "disabled"
    return definition | fields


def pod(pod_id, instances=1):
    def container(name, command, **fields):
        resources = {"cpus": 0.01, "mem": 32, "disk": 0, "gpus": 0}
        return {
            "name": name,
            "exec": {"command": {"shell": command}},
            "resources": resources,
        } | fields

    endpoint = {"name": "http", "hostPort": 0, "protocol": ["tcp"]}
    return {
        "id": pod_id,
        "containers": [
            container("web", f"{SERVER} $ENDPOINT_HTTP", endpoints=[endpoint]),
            container("helper", "exec sleep 3600"),
        ],
        "networks": [{"mode": "host"}],
        "scaling": {"kind": "fixed", "instances": instances},
        "executorResources": _EXECUTOR,
        "role": ROLE,
        "version": VERSION,
    }


@dataclass
class Instance:
    definition: dict
    form: str
    uuid: str = field(default_factory=lambda: str(uuid.uuid1(node=1)))
    launches: int = 0
    states: dict = field(default_factory=dict)  # of its latest tasks, by ID
    agent_id: str = ""
    host: str = ""
    port: int = 0
    volume_id: str = ""

    @property
    def safe_id(self):
        return self.definition["id"][1:].replace("/", "_")

    @property
    def is_pod(self):
        return "containers" in self.definition

    @property
    def disk(self):
        return next(iter(self.definition.get("container", {}).get("volumes", ())), None)

    @property
    def label(self):
        return f"{self.safe_id}.{'instance-' * ('instance-' in FORMS[self.form])}{self.uuid}"

    def new_task(self, container=""):
        names = {"app": self.safe_id, "uuid": self.uuid, "container": container}
        task_id = FORMS[self.form].format(launches=self.launches, **names)
        self.states[task_id] = "TASK_STAGING"
        return task_id


def documents(framework_id, instances, definitions, deployments=(), **config):
    """The API's answers, by path."""
    groups = {"/": {"id": "/", "apps": [], "pods": [], "groups": [], "dependencies": []}}

    def group(path):
        if path not in groups:
            groups[path] = {"id": path, "apps": [], "pods": [], "groups": [], "dependencies": []}
            group(posixpath.dirname(path))["groups"].append(groups[path])
        groups[path]["version"] = VERSION
        return groups[path]

    for each in definitions:
        group(posixpath.dirname(each["id"]))["pods" if "containers" in each else "apps"].append(
            each
        )
    pods = {each["id"]: [] for each in definitions if "containers" in each}
    tasks = []
    for instance in instances:
        if instance.is_pod:
            listed = [{"containerId": i, "status": s} for i, s in instance.states.items()]
            pods[instance.definition["id"]].append({"id": instance.label, "containers": listed})
        else:
            tasks += (_listed(instance, *task) for task in instance.states.items())
    config = {"mesos_role": ROLE, "executor": "//cmd", "ha": True, "checkpoint": True} | config
    return {
        "/v2/info": {
            "name": "marathon",
            "version": "1.11.30",
            "buildref": "90619da70",
            "elected": True,
            "frameworkId": framework_id,
            "marathon_config": config,
            "zookeeper_config": {"zk_session_timeout": 1000},
        },
        "/v2/groups": groups["/"],
        "/v2/tasks": {"tasks": tasks},
        "/v2/pods/::status": [{"id": pod_id, "instances": each} for pod_id, each in pods.items()],
        "/v2/deployments": list(deployments),
        "/ping": "pong",
    }


def _listed(instance, task_id, state):
    task = {"id": task_id, "appId": instance.definition["id"], "state": state, "version": VERSION}
    task |= {"slaveId": instance.agent_id, "host": instance.host, "ports": [instance.port]}
    if "healthChecks" in instance.definition and state == "TASK_RUNNING":
        task["healthCheckResults"] = [{"alive": True, "consecutiveFailures": 0}]
    if instance.volume_id:
        task["localVolumes"] = [{"containerPath": "data", "persistenceId": instance.volume_id}]
    return task


class Api:
    """Serves what `answer(path, headers)` returns: a status, and a document."""

    def __init__(self, answer):
        self._answer, self._lease, self._server = answer, lease_free_port(), None
        self.url = f"http://{LOOPBACK}:{self._lease.port}"

    def start(self):
        answer = self._answer

        class Request(BaseHTTPRequestHandler):
            def do_GET(self):
                status, document = answer(self.path, self.headers)
                body = document if isinstance(document, bytes) else json.dumps(document).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, self._lease.port), Request)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def close(self):
        self.stop()
        self._lease.release()


class Marathon(Scheduler):
    """Its records outlast `stop`, as Marathon's do in ZooKeeper."""

    def __init__(self, master, *, principal="marathon", secret=None, ca=None):
        self._master, self._principal, self._secret, self._ca = master, principal, secret, ca
        self._lock = threading.RLock()
        self.api = Api(self._answer)
        self.url = self.api.url
        self.driver = self.framework_id = None
        self.definitions, self.instances, self.deployments = [], [], []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.api.close()

    def start(self):
        capabilities = ("PARTITION_AWARE", "REGION_AWARE", "MULTI_ROLE")
        info = {"name": "marathon", "user": getpass.getuser(), "hostname": LOOPBACK}
        info |= {"checkpoint": True, "failover_timeout": 604800, "webui_url": self.url}
        info |= {"roles": [ROLE], "principal": self._principal}
        info |= {"capabilities": [{"type": each} for each in capabilities]}
        info |= {"id": {"value": self.framework_id}} if self.framework_id else {}
        access = {"principal": self._principal, "secret": self._secret, "mesos_ca": self._ca}
        self.driver = MesosSchedulerDriver(self, info, self._master, **access)
        self.driver.start()
        wait_for(lambda: self.driver.connected and self.framework_id, "Marathon to subscribe")
        self.api.start()

    def stop(self):
        self.api.stop()
        if driver := self.driver:
            self.driver = None
            driver.stop(failover=True)
            driver.join()

    def alive(self):
        return self.driver is not None

    def deploy(self, definition, form="1.8"):
        with self._lock:
            self.definitions.append(definition)
            size = definition.get("scaling", definition)["instances"]
            self.instances += (Instance(definition, form) for _ in range(size))

    def await_running(self, timeout=120):
        def running():
            with self._lock:
                return all({*each.states.values()} == {"TASK_RUNNING"} for each in self.instances)

        wait_for(running, "Marathon's tasks to run", timeout)

    def _answer(self, path, _headers):
        with self._lock:
            known = documents(self.framework_id, self.instances, self.definitions, self.deployments)
        return (200, known[path]) if path in known else (404, {"message": "not found"})

    # Mesos

    def registered(self, driver, framework_id, _master):
        self.framework_id = framework_id["value"]
        with self._lock:
            known = [task_id for each in self.instances for task_id in each.states]
        if known:
            driver.reconcileTasks([{"task_id": {"value": task_id}} for task_id in known])
        driver.reconcileTasks([])

    def statusUpdate(self, driver, update):
        task_id, state = update["task_id"]["value"], update["state"]
        with self._lock:
            owner = next((each for each in self.instances if task_id in each.states), None)
            if owner:
                owner.states[task_id] = state
            elif state == "TASK_RUNNING" and marathon_ids.parse(task_id):
                driver.killTask(update["task_id"])

    def resourceOffers(self, driver, offers):
        with self._lock:
            for offer in offers:
                driver.acceptOffers(offer["id"], self._match(offer), {"refuse_seconds": 0.2})

    def _match(self, offer):
        spans = (
            span
            for each in offer["resources"]
            if each["name"] == "ports" and "reservation" not in each
            for span in each["ranges"]["range"]
        )
        ports = [port for s in spans for port in range(int(s["begin"]), int(s["end"]) + 1)]
        staging = sum("TASK_STAGING" in each.states.values() for each in self.instances)
        room, operations = min(MAX_STAGING // 2, MAX_STAGING - staging), []
        for instance in self.instances:
            if room <= 0 or any(state in _LIVE for state in instance.states.values()):
                continue
            if instance.volume_id:
                labels = self._reservation(instance)["labels"]
                own = [
                    r
                    for r in offer["resources"]
                    if r.get("reservation", {}).get("labels") == labels
                ]
                if len(own) < 4:  # cpus, mem, the port and the volume
                    continue
                operations.append(self._launch(instance, own))
            elif ports:
                instance.agent_id, instance.host = offer["agent_id"]["value"], offer["hostname"]
                instance.port = ports.pop()
                operations += self._first_operations(instance)
            room -= 1
        return operations

    def _first_operations(self, instance):
        if instance.states:  # only a resident instance outlives its task
            instance.uuid, instance.launches = str(uuid.uuid1(node=1)), 0
        if instance.is_pod:
            return [self._group(instance)]
        resources = [*_scalars(instance.definition), _ports(instance.port)]
        if instance.disk:
            return self._reserve(instance, resources)
        return [self._launch(instance, resources)]

    def _reservation(self, instance):
        labels = {"marathon_framework_id": self.framework_id, "marathon_task_id": instance.label}
        return {"principal": self._principal, "labels": _labels(labels)}

    def _reserve(self, instance, resources):
        path, size = instance.disk["containerPath"], instance.disk["persistent"]["size"]
        instance.volume_id = f"{instance.safe_id}#{path}#{uuid.uuid1(node=1)}"
        mark = {"role": ROLE, "reservation": self._reservation(instance)}
        [space] = _scalars({"disk": size})
        disk = {
            "persistence": {"id": instance.volume_id, "principal": self._principal},
            "volume": {"container_path": path, "mode": "RW"},
        }
        return [
            {"type": "RESERVE", "reserve": {"resources": [r | mark for r in (*resources, space)]}},
            {"type": "CREATE", "create": {"volumes": [space | mark | {"disk": disk}]}},
        ]

    def _launch(self, instance, resources):
        instance.states, instance.launches = {}, instance.launches + 1
        definition = instance.definition
        task = _task(instance, "", definition["cmd"], resources, "PORT0")
        task["labels"] = _labels(definition["labels"])
        for check in definition.get("healthChecks", ()):
            if check["protocol"] == "MESOS_HTTP":
                task["health_check"] = {
                    "type": "HTTP",
                    "http": {"scheme": "http", "port": instance.port, "path": check["path"]},
                    "delay_seconds": 0,
                    "interval_seconds": check["intervalSeconds"],
                    "timeout_seconds": check["timeoutSeconds"],
                    "consecutive_failures": check["maxConsecutiveFailures"],
                    "grace_period_seconds": check["gracePeriodSeconds"],
                }
        return {"type": "LAUNCH", "launch": {"task_infos": [task]}}

    def _group(self, instance):
        instance.states, instance.launches = {}, instance.launches + 1
        tasks = []
        for each in instance.definition["containers"]:
            has_port = "endpoints" in each
            resources = _scalars(each["resources"])
            command, variable = each["exec"]["command"]["shell"], "ENDPOINT_HTTP" * has_port
            tasks.append(_task(instance, each["name"], command, resources, variable))
        executor = {
            "type": "DEFAULT",
            "executor_id": {"value": f"instance-{instance.safe_id}.{instance.uuid}"},
            "framework_id": {"value": self.framework_id},
            "resources": [*_scalars(_EXECUTOR), _ports(instance.port)],
        }
        group = {"executor": executor, "task_group": {"tasks": tasks}}
        return {"type": "LAUNCH_GROUP", "launch_group": group}


def _task(instance, container, command, resources, port_variable):
    task_id, app_id = instance.new_task(container), instance.definition["id"]
    host_name = ".".join(reversed(app_id[1:].split("/")))
    variables = {"HOST": instance.host, "MESOS_TASK_ID": task_id, "MARATHON_APP_ID": app_id}
    variables |= {port_variable: str(instance.port)} if port_variable else {}
    environment = {"variables": [{"name": n, "value": v} for n, v in variables.items()]}
    task = {
        "name": container or host_name,
        "task_id": {"value": task_id},
        "agent_id": {"value": instance.agent_id},
        "resources": resources,
        "command": {"value": command, "shell": True, "environment": environment},
    }
    if port_variable:
        ports = {"ports": [{"number": instance.port, "name": "http", "protocol": "tcp"}]}
        task["discovery"] = {"name": host_name, "visibility": "FRAMEWORK", "ports": ports}
    return task


def _scalars(amounts):
    names = (name for name in ("cpus", "mem", "disk") if amounts.get(name))
    return [{"name": name, "type": "SCALAR", "scalar": {"value": amounts[name]}} for name in names]


def _ports(port):
    return {"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": port, "end": port}]}}


def _labels(labels):
    return {"labels": [{"key": key, "value": value} for key, value in labels.items()]}
