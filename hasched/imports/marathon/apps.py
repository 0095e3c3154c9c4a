"""Converts one app into a job's keys. `conversion` validates them afterwards."""

from typing import Any

from hasched.imports.fields import Fields
from hasched.imports.marathon.containers import add_container
from hasched.imports.marathon.health import read_health
from hasched.imports.marathon.placement import add_constraints, add_role
from hasched.imports.marathon.ports import read_network
from hasched.imports.marathon.updates import read_update
from hasched.imports.marathon.variables import add_marathon_variables, add_own_variables
from hasched.imports.secrets import SecretFiles
from hasched.spec.units import format_duration
from hasched.spec.values import MAX_INSTANCES

# What the API adds to an app to say how it is doing.
_STATUS = (
    *("deployments", "lastTaskFailure", "readinessCheckResults", "taskStats", "tasks"),
    *("tasksHealthy", "tasksRunning", "tasksStaged", "tasksStats", "tasksUnhealthy", "versionInfo"),
)
_DEFAULT_RESOURCES = {"cpus": 1.0, "mem": 128.0, "disk": 0.0, "gpus": 0.0}
# The longest delay was an hour in older releases.
_DEFAULT_BACKOFF = {
    "backoffSeconds": (1,),
    "backoffFactor": (1.15,),
    "maxLaunchDelaySeconds": (300, 3600),
}
_UNSUPPORTED = {
    "resourceLimits": "a task cannot burst above its 'resources'; raise those",
    "storeUrls": "there is no artifact store; list the files under 'fetch'",
    "tty": "a task has no terminal",
}


def job_keys(app: Fields, app_id: str, secret_files: SecretFiles) -> dict[str, Any]:
    container = app.section("container")
    docker = container.section("docker")
    job: dict[str, Any] = {"instances": app.whole("instances", 1, MAX_INSTANCES)}
    if command := app.text("cmd"):
        job["command"] = command
    job["resources"] = _resources(app)
    job["labels"] = _labels(app)
    job["fetch"] = _files(app)
    add_own_variables(job, app, secret_files)
    network = read_network(app, container, docker, {*job["env"], *job["secrets"]})
    job["ports"] = {port.name: port.host or "any" for port in network.ports}
    add_container(job, container, docker, network)
    _add_arguments(job, app)
    _add_user(job, app)
    job["health"] = read_health(job, app, network)
    add_constraints(job, app)
    add_role(job, app)
    job["update"] = read_update(job, app)
    _add_recovery(job, app)
    add_marathon_variables(job, app, app_id, network)
    for key, advice in _UNSUPPORTED.items():
        app.lose_if_set(key, advice)
    app.skip("executorResources", *_STATUS)
    return job


def _resources(app: Fields) -> dict[str, float]:
    # Mesos itself rounds to thousandths.
    amounts = {name: round(app.number(name, n), 3) for name, n in _DEFAULT_RESOURCES.items()}
    return {
        name: int(amount) if amount == int(amount) else amount
        for name, amount in amounts.items()
        if amount or _DEFAULT_RESOURCES[name]
    }


def _labels(app: Fields) -> dict[str, str]:
    labels = app.section("labels")
    if any(name.startswith(("HAPROXY_", "DCOS_SERVICE_", "traefik.")) for name in labels):
        app.note("labels", "a proxy that reads these from Marathon will not see the job")
    if "<<" in labels:
        labels.lose("<<", "a job file reads this name as YAML's merge key; rename it")
    return {name: labels.text(name) for name in labels if name != "<<"}


def _files(app: Fields) -> list[object]:
    files: list[object] = []
    for file in app.sections("fetch"):
        keys: dict[str, object] = {"uri": file.text("uri")}
        for key, default in (("extract", True), ("executable", False), ("cache", False)):
            if file.flag(key, default) != default:
                keys[key] = not default
        older = file.text("outputFile")
        if path := file.text("destPath", older):
            keys["output_file"] = path
        files.append(keys if len(keys) > 1 else keys["uri"])
    fetched = [file["uri"] if isinstance(file, dict) else file for file in files]
    # The API gives both lists.
    return files + [uri for uri in app.texts("uris") if uri not in fetched]


def _add_arguments(job: dict[str, Any], app: Fields) -> None:
    if not (arguments := app.texts("args")):
        return
    if isinstance(job.get("command"), str):
        app.lose("args", "an app has 'cmd' or 'args', not both; the job runs 'cmd'")
    elif "container" in job and "command" not in job:
        job["container"]["args"] = arguments
    else:
        job["command"] = job.get("command", []) + arguments


def _add_user(job: dict[str, Any], app: Fields) -> None:
    user = app.text("user")
    if not user or user == job.get("user"):
        return
    if "container" in job and "runtime" not in job["container"]:
        app.lose(
            "user",
            "under docker it only owned the sandbox; a job's 'user' also runs the container, so "
            "add it if the image allows",
        )
    else:
        job["user"] = user


def _add_recovery(job: dict[str, Any], app: Fields) -> None:
    if (grace := app.whole("taskKillGracePeriodSeconds", None)) is not None:
        job["stop_grace"] = format_duration(grace)
    app.skip("residency")  # It only restates that a task stays with its volumes.
    if app.raw("unreachableStrategy") == "disabled":
        job["replace_after"] = "never"
    elif "unreachableStrategy" in app and "volumes" in job:
        app.lose("unreachableStrategy", "a rank waits for the agent that has its volumes")
    elif "unreachableStrategy" in app:
        strategy = app.section("unreachableStrategy")
        job["replace_after"] = format_duration(strategy.whole("inactiveAfterSeconds", 0))
        strategy.skip("expungeAfterSeconds")  # How long Marathon remembers the replaced task.
    for key, defaults in _DEFAULT_BACKOFF.items():
        if app.number(key, defaults[0]) not in defaults:
            app.lose(key, "the pause after a failure always doubles from 0.5s up to 1m")
    if app.word("killSelection", ("YOUNGEST_FIRST", "OLDEST_FIRST")) == "OLDEST_FIRST":
        app.lose("killSelection", "scaling down always stops the highest ranks")
