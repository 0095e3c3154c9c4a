"""Converts one Chronos job into a job's keys. `conversion` validates them afterwards."""

import posixpath
import shlex

from hasched.imports import docker, environment
from hasched.imports.chronos import intervals
from hasched.imports.chronos.starts import DISABLED, Start
from hasched.imports.constraints import rule, words_of
from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.imports.task import add_user, read_fetch, read_resources, uses_docker
from hasched.spec.job import MAX_RETRIES
from hasched.spec.units import format_duration, quote

# A job's keys in the order in which they are printed, and the field that each comes from.
SOURCES = {
    **dict.fromkeys(("name", "namespace", "kind"), "name"),
    "schedule": "schedule",
    "after": "parents",
    "command": "command",
    "executor": "executor",
    "data": "taskInfoData",
    "container": "container",
    "container.mounts": "container.volumes",
    "container.options": "container.parameters",
    "resources": "cpus",
    **{f"resources.{name}": name for name in ("cpus", "mem", "disk")},
    "retries": "retries",
    "backoff": "retries",
    "timeout": "maxCompletionTime",
    "priority": "highPriority",
    "user": "runAsUser",
    "workdir": "container.parameters",
    "fetch": "fetch",
    "constraints": "constraints",
    "labels": "description",
    "env": "environmentVariables",
}
# Chronos's flags --mesos_task_cpu, --mesos_task_mem, --mesos_task_disk and --failure_retry.
_DEFAULT_RESOURCES = {"cpus": 0.1, "mem": 128.0, "disk": 256.0}
_RETRY_DELAY = {"first": "1m", "max": "1m"}
_STATUS = ("successCount", "errorCount", "errorsSinceLastSuccess", "lastSuccess", "lastError")
_UNSUPPORTED = {
    "async": "a run ends with its task, and waits for no call to the API",
    "softError": "the jobs after it run only if it succeeds; end its command with '|| true'",
    "dataProcessingJobType": "a task cannot report its progress",
}


def read_job(fields: Fields, now: float) -> tuple[Keys, Start]:
    amounts = read_resources(fields, _DEFAULT_RESOURCES)
    job: Keys = {"resources": {name: n or _DEFAULT_RESOURCES[name] for name, n in amounts.items()}}
    variables = fields.sections("environmentVariables")
    # Of two variables with one name, Chronos keeps the first.
    pairs = [(each.text("name"), each.text("value")) for each in variables]
    job["env"] = dict(pairs) | dict(reversed(pairs))
    job["fetch"] = read_fetch(fields.sections("fetch"), fields.texts("uris"))
    container = fields.section("container")
    _add_container(job, container)
    _add_command(job, fields, container)
    add_user(job, fields, "runAsUser")
    job["constraints"] = _constraints(fields.items("constraints"))
    if retries := fields.whole("retries", 2, MAX_RETRIES):
        job |= {"retries": retries, "backoff": dict(_RETRY_DELAY)}
    if seconds := fields.whole("maxCompletionTime", 0):
        job["timeout"] = format_duration(seconds)
    if fields.flag("highPriority"):
        job["priority"] = 1
    labels = {key: fields.text(key) for key in ("description", "owner", "ownerName")}
    job["labels"] = {key: text for key, text in labels.items() if text}
    if labels["owner"]:
        fields.note("owner", "hasched sends no mail; use its alerts or a webhook")
    for key, advice in _UNSUPPORTED.items():
        if fields.flag(key):
            fields.lose(key, advice)
    fields.skip(*_STATUS)
    _add_chronos_variables(job, fields)
    return job, _read_start(fields, now)


def _read_start(fields: Fields, now: float) -> Start:
    if "parents" in fields:  # Chronos then ignores a schedule.
        fields.skip("schedule", "scheduleTimeZone", "epsilon", "concurrent")
        start = Start(parents=fields.texts("parents"))
    else:
        start = intervals.read_start(fields, now)
    start.is_enabled = not fields.flag("disabled")
    if not start.is_enabled and (start.schedule or start.parents):
        fields.note("disabled", DISABLED.format("after" if start.parents else "schedule"))
    elif start.is_enabled and start.runs_at_once:
        fields.note(
            "schedule", "the job runs once, when it is applied; if it has run, leave it out"
        )
    return start


def _add_container(job: Keys, container: Fields) -> None:
    if "image" not in container:
        container.skip_all()  # as Chronos does
        return
    by_mesos = container.word("type", ("DOCKER", "MESOS")) == "MESOS"
    pull = container.flag("forcePullImage")
    docker.add_image(job, container.text("image"), by_mesos=by_mesos, always_pull=pull)
    mode = container.word("network", ("HOST", "BRIDGE", "USER")).lower()
    names = list(filter(None, [container.text("networkName")]))
    for network in container.sections("networkInfos"):
        names.append(network.text("name"))
        network.lose_if_set("labels", "a network takes no labels; configure it on the agents")
        network.skip("protocol", "portMappings")  # Chronos passes neither on to Mesos.
    if len(set(names)) > 1:
        container.lose("networkInfos", "a task joins one network")
    if names and (by_mesos or mode == "user"):
        docker.join_network(job, names[0])
    elif mode == "user" and not by_mesos:
        container.lose("network", "it names no network, so the job is on the host's")
    elif not by_mesos:
        docker.join_network(job, mode)
    for volume in container.sections("volumes"):
        if external := volume.section("external"):
            external.skip("options")
            name, driver = external.text("name"), external.text("provider")
            docker.add_external_volume(job, volume, name, driver)
        else:
            docker.add_mount(job, volume)


def _add_command(job: Keys, fields: Fields, container: Fields) -> None:
    """What Mesos made of the command, the arguments and `shell`, which depends on the runtime."""
    command, arguments = fields.text("command"), fields.texts("arguments")
    flags, data = fields.text("executorFlags"), fields.text("taskInfoData")
    in_shell = fields.flag("shell", default=True)
    if executor := fields.text("executor"):
        job |= {"executor": {"command": executor}, "data": data or f"{flags}|{command}"}
    elif command.startswith(("http://", "https://", "ftp://", "ftps://")):
        job["fetch"] = [{"uri": command, "executable": True}]
        job["command"] = shlex.quote(f"./{command.rpartition('/')[2]}")
    elif in_shell and command:
        job["command"] = command
        if arguments:
            fields.note("arguments", "left out, as Mesos ignores them beside a shell's command")
    elif command and not uses_docker(job):
        job["command"] = [command, *arguments[1:]]
        if arguments and posixpath.basename(arguments[0]) != posixpath.basename(command):
            cause = "Mesos passed it as the program's own name"
            fields.note("arguments", f"{quote(arguments[0])} is left out, as {cause}")
    elif "container" in job:
        job["container"]["args"] = [command, *arguments] if command else arguments
    if "container" in job:
        docker.add_parameters(job, container)
        if "command" in job and (words := job["container"].pop("args", None)):
            job["command"] += words  # A parameter has replaced the entrypoint.


def _constraints(constraints: Fields) -> list[str]:
    rules = []
    for index in constraints:
        try:
            attribute, operator, value = words_of(constraints.raw(index))
            if operator not in ("EQUALS", "LIKE", "UNLIKE"):
                raise ValueError(f"Chronos has no operator {quote(operator)}, and ignored this")
            rules.append(rule(attribute, operator, value))
            if operator == "UNLIKE" and attribute != "hostname":
                rules.append(f"{attribute} exists")  # Chronos refuses an agent that lacks it.
        except ValueError as error:
            constraints.lose(index, str(error))
    return list(dict.fromkeys(rules))


def _add_chronos_variables(job: Keys, fields: Fields) -> None:
    resources = job["resources"]
    given = environment.OF_THE_TASK | {
        "mesos_task_id": environment.OF_THE_TASK["MESOS_TASK_ID"],
        "CHRONOS_JOB_NAME": fields.text("name"),
        "CHRONOS_JOB_OWNER": fields.text("owner"),
        "CHRONOS_RESOURCE_CPU": str(float(resources["cpus"])),
        "CHRONOS_RESOURCE_MEM": str(float(resources["mem"])),
        "CHRONOS_RESOURCE_DISK": str(float(resources["disk"])),
    }
    for name in given.keys() & job["env"].keys():  # Chronos's own win.
        del job["env"][name]
    environment.add_given_variables(job, fields, given, "CHRONOS_")
