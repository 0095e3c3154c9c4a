"""Converts one app into a job's keys. `conversion` validates them afterwards."""

from hasched.imports import environment
from hasched.imports.fields import Fields
from hasched.imports.marathon import scheduling
from hasched.imports.marathon.checks import read_health, read_ready
from hasched.imports.marathon.containers import add_container, read_limits
from hasched.imports.marathon.placement import add_constraints, add_role
from hasched.imports.marathon.ports import add_ports, port_variables, read_network
from hasched.imports.results import Keys
from hasched.imports.secrets import Secrets
from hasched.imports.task import add_arguments, add_user, read_fetch, read_labels, read_resources
from hasched.spec.units import format_duration
from hasched.spec.values import MAX_INSTANCES

# A job's keys in the order in which they are printed, and the field that each comes from.
SOURCES = {
    **dict.fromkeys(("name", "namespace", "kind"), "id"),
    "instances": "instances",
    "command": "cmd",
    "container": "container",
    "container.mounts": "container.volumes",
    "container.network": "networks",
    "container.options": "container.docker.parameters",
    "container.pull_secret": "container.docker.pullConfig",
    "resources": "cpus",
    **{f"resources.{name}": name for name in ("cpus", "mem", "disk", "gpus")},
    "limits": "resourceLimits",
    "ports": "ports",
    "discovery": "ports",
    "user": "user",
    "role": "role",
    "resources_from": "acceptedResourceRoles",
    "workdir": "container.docker.parameters",
    "fetch": "fetch",
    "files": "container.volumes",
    "volumes": "container.volumes",
    "constraints": "constraints",
    "placement": "constraints",
    "needs": "dependencies",
    "health": "healthChecks",
    "ready": "readinessChecks",
    "update": "upgradeStrategy",
    "backoff": "backoffSeconds",
    "replace_after": "unreachableStrategy",
    "stop_grace": "taskKillGracePeriodSeconds",
    "labels": "labels",
    "secrets": "env",
    "env": "env",
}
DEFAULT_RESOURCES = {"cpus": 1.0, "mem": 128.0, "disk": 0.0, "gpus": 0.0}
# What the API adds to an app to say how it is doing.
STATUS = (
    *("deployments", "lastTaskFailure", "readinessCheckResults", "taskStats", "tasks"),
    *("tasksHealthy", "tasksRunning", "tasksStaged", "tasksStats", "tasksUnhealthy", "versionInfo"),
)


def job_keys(app: Fields, app_id: str, secrets: Secrets) -> Keys:
    container = app.section("container")
    docker = container.section("docker")
    job: Keys = {"instances": app.whole("instances", 1, MAX_INSTANCES)}
    if command := app.text("cmd"):
        job["command"] = command
    if (grace := app.whole("taskKillGracePeriodSeconds", None)) is not None:
        job["stop_grace"] = format_duration(grace)
    job["resources"], job["limits"] = read_resources(app, DEFAULT_RESOURCES), read_limits(app)
    job["labels"] = read_service_labels(app)
    job["fetch"] = read_fetch(app.sections("fetch"), app.texts("uris"))
    environment.add_own_variables(job, app.section("env"), secrets)
    add_container(job, app, container, docker, secrets)
    network = read_network(app, container, docker)
    add_ports(job, app, network, {*job["env"], *job["secrets"]})
    add_arguments(job, app)
    add_user(job, app, "user")
    job["health"], job["ready"] = read_health(app, network), read_ready(app, network)
    add_constraints(job, app)
    add_role(job, app, app)
    job["update"] = scheduling.read_update(job, app.section("upgradeStrategy"))
    job["backoff"] = scheduling.read_backoff(app, "backoffSeconds", "maxLaunchDelaySeconds")
    scheduling.add_recovery(job, app)
    given = port_variables(network) | environment.OF_THE_TASK | _app_variables(job, app, app_id)
    environment.add_given_variables(job, app, given, "MARATHON_APP_")
    app.lose_if_set("storeUrls", "there is no artifact store; list the files under 'fetch'")
    app.skip("executorResources", "residency", *STATUS)
    return job


def read_service_labels(owner: Fields) -> dict[str, str]:
    labels = read_labels(owner.section("labels"))
    if any(name.startswith(("HAPROXY_", "DCOS_SERVICE_", "traefik.")) for name in labels):
        owner.note("labels", "a proxy that reads these from Marathon will not see the job")
    return labels


def identity_variables(owner: Fields, app_id: str) -> dict[str, str]:
    version = owner.text("version")
    return {"MARATHON_APP_ID": app_id} | ({"MARATHON_APP_VERSION": version} if version else {})


def _app_variables(job: Keys, app: Fields, app_id: str) -> dict[str, str]:
    variables = identity_variables(app, app_id)
    if "container" in job:
        variables["MARATHON_APP_DOCKER_IMAGE"] = job["container"]["image"]
    variables |= environment.resource_variables(job, "MARATHON_APP")
    return variables | environment.label_variables(job["labels"], app)
