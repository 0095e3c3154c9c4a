"""Converts one Metronome job into a job's keys. `conversion` validates them afterwards."""

from hasched.imports import docker, environment, task
from hasched.imports.chronos.starts import DISABLED, Start
from hasched.imports.constraints import plain_attribute, rule
from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.imports.secrets import Secrets
from hasched.spec.job import MAX_RETRIES
from hasched.spec.units import format_duration

# A job's keys in the order in which they are printed, and the field that each comes from.
SOURCES = {
    **dict.fromkeys(("name", "namespace", "kind"), "id"),
    "schedule": "schedules",
    "after": "dependencies",
    "command": "run.cmd",
    "container": "run.docker",
    "container.mounts": "run.volumes",
    "container.network": "run.networks",
    "container.options": "run.docker.parameters",
    "resources": "run",
    **{f"resources.{name}": f"run.{name}" for name in ("cpus", "mem", "disk", "gpus")},
    "retries": "run.restart",
    "backoff": "run.restart",
    "user": "run.user",
    "workdir": "run.docker.parameters",
    "stop_grace": "run.taskKillGracePeriodSeconds",
    "fetch": "run.artifacts",
    "files": "run.volumes",
    "constraints": "run.placement",
    "labels": "labels",
    "secrets": "run.env",
    "env": "run.env",
}
_DEFAULT_RESOURCES = {"cpus": 1.0, "mem": 128.0, "disk": 0.0, "gpus": 0.0}
_STATUS = ("activeRuns", "history", "historySummary")
_RETRIES_FOR_A_DEADLINE = 3


def read_job(fields: Fields, run: Fields, secrets: Secrets) -> tuple[Keys, Start]:
    job: Keys = {"resources": task.read_resources(run, _DEFAULT_RESOURCES)}
    if command := run.text("cmd"):
        job["command"] = command
    if (grace := run.whole("taskKillGracePeriodSeconds", None)) is not None:
        job["stop_grace"] = format_duration(grace)
    job["fetch"] = task.read_fetch(run.sections("artifacts"))
    environment.add_own_variables(job, run.section("env"), secrets)
    _add_container(job, run, secrets)
    task.add_arguments(job, run)
    task.add_user(job, run, "user")
    job["constraints"] = _constraints(run.section("placement"))
    _add_retries(job, run.section("restart"))
    labels, description = task.read_labels(fields.section("labels")), fields.text("description")
    job["labels"] = ({"description": description} if description else {}) | labels
    # Metronome launches each run as an app of a Marathon that is built into it.
    given = environment.OF_THE_TASK | environment.resource_variables(job, "MARATHON_APP")
    given |= environment.label_variables(labels, fields)
    environment.add_given_variables(job, run, given, "MARATHON_APP_")
    run.skip("maxLaunchDelay")  # It caps a delay that is always 0.
    fields.skip(*_STATUS)
    return job, _read_start(fields)


def _add_container(job: Keys, run: Fields, secrets: Secrets) -> None:
    if section := run.section("docker"):
        pull = section.flag("forcePullImage")
        docker.add_image(job, section.text("image"), by_mesos=False, always_pull=pull)
        if section.flag("privileged"):
            job["container"]["privileged"] = True
    elif ucr := run.section("ucr"):
        ucr.skip("privileged")  # Metronome does not pass it on.
        image = ucr.section("image")
        image.word("kind", ("docker",))
        docker.add_image(job, image.text("id"), by_mesos=True, always_pull=image.flag("forcePull"))
    network = docker.read_networks(run)
    if "container" not in job:
        if network != "host":
            run.lose("networks", "only a job with an image has a network; it is on the host's")
        if run.raw("volumes"):
            run.note("volumes", "left out, as Metronome ignores them for a job with no image")
        return
    docker.join_network(job, network)
    docker.add_parameters(job, section)
    for volume in run.sections("volumes"):
        if "secret" in volume:
            volume.skip("mode")
            secrets.add_file(job, job, volume, volume.text("secret"), volume.text("containerPath"))
        else:
            docker.add_mount(job, volume)


def _constraints(placement: Fields) -> list[str]:
    rules = []
    for each in placement.sections("constraints"):
        attribute = plain_attribute(each.text("attribute"))
        try:
            rules.append(rule(attribute, each.text("operator").upper(), each.text("value")))
        except ValueError as error:
            each.lose("", str(error))
    return list(dict.fromkeys(rules))


def _add_retries(job: Keys, restart: Fields) -> None:
    deadline = restart.whole("activeDeadlineSeconds", None)
    if restart.word("policy", ("NEVER", "ON_FAILURE")) == "NEVER" or deadline == 0:
        return
    job["backoff"] = {"first": "0s"}
    job["retries"] = MAX_RETRIES if deadline is None else _RETRIES_FOR_A_DEADLINE
    if deadline is not None:
        advice = f"retries are counted, not timed; the job has {_RETRIES_FOR_A_DEADLINE}"
        restart.lose("activeDeadlineSeconds", advice)


def _read_start(fields: Fields) -> Start:
    parents = [each.text("id") for each in fields.sections("dependencies")]
    if "schedules" not in fields and not parents:
        advice = "if it has a schedule, ask Metronome for /v1/jobs?embed=schedules"
        fields.note("schedules", f"there are none, so the job runs only when triggered; {advice}")
    schedules = fields.sections("schedules")
    schedules.sort(key=lambda each: not each.flag("enabled", default=True))
    for extra in schedules[0 if parents else 1 :]:
        extra.lose("", "a job has one schedule, or comes after others; write a second job")
    if parents or not schedules:
        return Start(parents=parents)
    start = Start(_schedule(schedules[0]), is_enabled=schedules[0].flag("enabled", default=True))
    if not start.is_enabled:
        schedules[0].note("enabled", DISABLED.format("schedule"))
    return start


def _schedule(schedule: Fields) -> Keys:
    schedule.skip("id", "nextRunAt")
    words = schedule.text("cron").split()
    policy = schedule.word("concurrencyPolicy", ("ALLOW", "FORBID"))
    return {
        "cron": " ".join(words[:5] if words[5:] == ["*"] else words),  # the sixth is the year
        "timezone": schedule.text("timezone", "UTC"),
        "overlap": "allow" if policy == "ALLOW" else "skip",
        "start_deadline": format_duration(schedule.whole("startingDeadlineSeconds", 900)),
    }
