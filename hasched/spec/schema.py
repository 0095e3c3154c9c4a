"""The JSON Schemas of one job as JSON, and of a job file.

The models give the keys and their defaults. What each key takes is stated here, since a model's
types say what a value becomes, not how it may be written. Of the rules between keys, only the kind
of job and the need for something to run are included.
"""

import re
from typing import Any

from pydantic import BaseModel

from hasched.spec import dependencies, job, shapes, units, values
from hasched.spec.sections import container, gang, placement, rollout, sandbox
from hasched.spec.sections.base import written
from hasched.spec.sections.executor import Executor
from hasched.spec.sections.schedule import Schedule
from hasched.spec.shapes import (
    COMMAND,
    JOB_NAME,
    PORT_NAME,
    RESOURCES,
    TEXT,
    VARIABLE_NAME,
    Shape,
    any_case,
    choice,
    duration,
    either,
    flag,
    line,
    list_of,
    mapping_of,
    matching,
    name,
    or_null,
    whole,
)


def job_schema() -> Shape:
    """One job, as `parse_job` and the API take it."""
    schema: Shape = _rebuilt(_JOB, bare_text=False)
    return schema


def job_file_schema() -> Shape:
    """One document of a job file: a job, or a list of jobs."""
    one = _rebuilt(_JOB, bare_text=True) | {"patternProperties": {job.SPARE_KEY: {}}}
    # What is empty, or holds only anchors, is passed over.
    no_job = {"type": ["object", "null"], "propertyNames": {"pattern": job.SPARE_KEY}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "hasched job file",
        "description": "A job, or a list of jobs.",
        "anyOf": [
            {"$ref": "#/definitions/job"},
            {"type": "array", "items": {"anyOf": [{"$ref": "#/definitions/job"}, no_job]}},
            no_job,
        ],
        "definitions": {"job": one},
    }


def _rebuilt(node: Any, *, bare_text: bool) -> Any:
    """A copy. In a file, a bare `1.10` or `true` is text, which an editor does not know."""
    if isinstance(node, list):
        return [_rebuilt(item, bare_text=bare_text) for item in node]
    if not isinstance(node, dict):
        return node
    shape = {keyword: _rebuilt(value, bare_text=bare_text) for keyword, value in node.items()}
    kinds = shape.get("type", ())
    if bare_text and "string" in kinds:
        for kind, sample in (("number", "1"), ("boolean", "true")):
            if {kind, "integer"}.isdisjoint(kinds) and re.search(shape.get("pattern", ""), sample):
                kinds.append(kind)
    if len(kinds) == 1:
        shape["type"] = kinds[0]
    return shape


def _mapping(model: type[BaseModel], **keys: tuple[Shape, str]) -> Shape:
    properties, required = {}, []
    for key, field in model.model_fields.items():
        shape, meaning = keys[key]
        if field.is_required():
            required.append(key)
        else:
            default = field.get_default(call_default_factory=True)
            if default is not None:
                is_duration = isinstance(default, float)
                default = units.format_duration(default) if is_duration else written(default)
            shape = or_null(shape) | {"default": default}
        properties[key] = {"description": meaning} | shape
    return {
        "type": ["object"],
        "properties": properties,
        **({"required": required} if required else {}),
        "additionalProperties": False,
    }


def _any_key_of(*keys: str) -> Shape:
    given = {"not": {"type": "null"}}
    return {"anyOf": [{"required": [key], "properties": {key: given}} for key in keys]}


def _lacking(kind: str, keys: tuple[str, ...]) -> Shape:
    return {
        "if": {"required": ["kind"], "properties": {"kind": matching(any_case(kind))}},
        "then": {"properties": {key: {"type": "null"} for key in keys}},
    }


_RANKS = whole(0, values.MAX_INSTANCES)
_ATTRIBUTE = placement.ATTRIBUTE
_URI = line(r"^[^\\']+$")
_ZONE = r"(?:\w+=\S+\s+)?"
_CRON = matching(rf"{_ZONE}@[A-Za-z]+", rf"{_ZONE}\S+(?:\s+\S+){{4}}") | {
    "examples": ["30 2 * * *", "@daily"]
}
_CONSTRAINT = matching(
    rf"{_ATTRIBUTE}\s*!?=[\s\S]+",
    rf"{_ATTRIBUTE}\s+(?:{any_case('not')}\s+)?(?:{any_case('in', 'like', 'max')})\s[\s\S]+",
    rf"{_ATTRIBUTE}\s+(?:{any_case('exists', 'unique')})",
) | {"examples": ["hostname unique", "rack in a,b"]}
_PLACEMENT = matching(
    any_case("pack"), rf"{any_case('spread')}(?:\s+{any_case('by')}\s+{_ATTRIBUTE})?"
) | {"examples": ["spread", "spread by rack", "pack"]}
_PORTS = either(
    list_of(PORT_NAME, values.MAX_PORTS) | {"uniqueItems": True},
    mapping_of(PORT_NAME, or_null(whole(1, 65_535, any_case("any"))), values.MAX_PORTS),
)
_INNER_PORT = whole(1, 65_535, rf"{units.NUMBER}\s*/\s*(?:{any_case('tcp', 'udp')})")

_EXECUTOR = _mapping(
    Executor,
    command=(COMMAND, "Starts the executor: text for a shell, or a list."),
    shared=(flag(), "One executor runs many tasks. Not with volumes or container.ports."),
    resources=(RESOURCES, "The executor's own, on top of its tasks'."),
)
_CONTAINER = _mapping(
    container.Container,
    image=(line(f"^{container.IMAGE}$"), "As in nginx:1.27."),
    runtime=(choice("docker", "mesos"), "Which of the agent's containerizers runs it."),
    args=(
        list_of(TEXT, values.MAX_WORDS),
        "For the image's entrypoint, with $(NAME) expanded. Not with command or executor.",
    ),
    network=(choice("host", "bridge"), "With ports, the default is bridge. Only docker has it."),
    ports=(
        mapping_of(PORT_NAME, _INNER_PORT, values.MAX_PORTS),
        "Where the job's ports lead inside, as in {http: 80, dns: 53/udp}.",
    ),
    mounts=(
        list_of(line("^[^:]+:/[^:]+(?::r[ow])?$"), container.MAX_MOUNTS),
        "As in /etc/ssl:/etc/ssl:ro. A relative host path is in the sandbox.",
    ),
    privileged=(flag(), "Docker's privileged mode."),
    pull=(choice("always", "if-missing"), "When the agent pulls the image."),
)
_FETCH = _mapping(
    sandbox.Fetch,
    uri=(_URI, "A URL with a path, or a file on the agent."),
    extract=(flag(), "Unpacks an archive."),
    executable=(flag(), "Makes the file executable, and does not unpack it."),
    cache=(flag(), "Uses the agent's fetcher cache."),
    output_file=(line("^[^/]"), "The file's path in the sandbox."),
)
_NEED = _mapping(
    dependencies.Need,
    job=(JOB_NAME, "A service."),
    restart=(flag(), "Restarts this job's tasks when that service moves."),
)
_HEALTH = _any_key_of("http", "tcp", "command") | _mapping(
    rollout.Health,
    http=(line("^/[^ ]*$"), "A path to ask for, as in /health."),
    tcp=(flag(values.PORT_NAME), "true connects to port. A port's name stands for both keys."),
    command=(shapes.SCRIPT, "Text for a shell, which exits 0 when the task is well."),
    port=(PORT_NAME, "For http and tcp: a name in ports. Left out, it is the first."),
    interval=(duration(positive=True), "The time between checks."),
    timeout=(duration(positive=True), "A check that takes longer has failed."),
    grace=(duration(), "Failures this soon after the start do not count, until a check passes."),
    failures=(whole(1, rollout.MAX_FAILURES), "After this many in a row, the task is killed."),
)
_VOLUME = _mapping(
    sandbox.Volume,
    path=(name(values.FILE_NAME), "A folder directly in the sandbox, such as data."),
    size=(shapes.amount(units.SIZE, least=1), "MiB, or as in 10GiB."),
)
_UPDATE = _mapping(
    rollout.Update,
    max_unavailable=(_RANKS, "How many ranks may be down at once."),
    max_surge=(_RANKS, "How many extra tasks may run. With max_unavailable 0, the default is 1."),
    canary=(_RANKS, "This many ranks go first, and wait for `hasched promote`."),
    deadline=(duration(positive=True), "The longest time in which no further rank becomes ready."),
    rollback=(flag(), "Goes back to the stable version when the deadline passes."),
    min_ready=(duration(), "How long a new task must be ready before the rollout relies on it."),
)
_GANG = _mapping(
    gang.Gang, ends_with=(whole(0, gang.MAX_GANG_SIZE - 1), "The rank whose end ends the gang.")
)
_SCHEDULE = _mapping(
    Schedule,
    cron=(_CRON, "Minute, hour, day of month, month and day of week, or as in @daily."),
    timezone=(line("^[A-Za-z][A-Za-z0-9/_+-]*$"), "As in Europe/Berlin."),
    overlap=(choice("skip", "allow", "queue", "replace"), "When an earlier run is still going."),
    missed=(choice("run-once", "skip", "run-all"), "For times that passed with no run."),
)
_KEYS = _mapping(
    job.Job,
    name=(JOB_NAME, "Lower-case letters, digits, '.', '_' and '-'."),
    kind=(choice("service", "batch"), "A service is kept running. A batch job's runs end."),
    instances=(_RANKS, "The number of ranks. Only a service may have 0."),
    command=(COMMAND, "Text runs in a shell. A list does not, and $(NAME) in it is expanded."),
    executor=(_EXECUTOR, "A custom executor that runs the tasks, in place of command."),
    container=(_CONTAINER, "The container to run in. With no command, its entrypoint runs."),
    resources=(RESOURCES, "For each task: cpus, mem, disk, gpus and any scalar that agents offer."),
    ports=(_PORTS, "As in [http] or {http: any, admin: 31005}. Each sets PORT_<NAME>."),
    env=(mapping_of(VARIABLE_NAME, TEXT, values.MAX_VARIABLES), "Environment variables."),
    labels=(
        mapping_of(name(values.LABEL_NAME), TEXT, values.MAX_LABELS),
        "Names and values of your own.",
    ),
    parallelism=(
        whole(1, values.MAX_INSTANCES),
        "Batch only: how many of a run's ranks run at once. Left out, all do.",
    ),
    retries=(whole(0, job.MAX_RETRIES), "Batch only: how often a failed rank is tried again."),
    timeout=(duration(positive=True), "Batch only: an attempt that takes longer has failed."),
    replace_after=(
        duration(any_case("never")) | {"examples": ["5m", "never"]},
        "How long a task's agent may be unreachable before its rank gets another task. Left out, "
        "it is 5m for a service with no volumes and a rank with a retry left, and otherwise never.",
    ),
    stop_grace=(duration(), "The time between SIGTERM and SIGKILL."),
    secrets=(
        mapping_of(VARIABLE_NAME, name(values.FILE_NAME), job.MAX_SECRETS),
        "Variables whose values are in the named files of the replicas' secrets folder.",
    ),
    user=(name(values.USER_NAME), "The user that tasks run as, in place of the default."),
    role=(name(r"[^\x00-\x20\x7f\\]+"), "The Mesos role whose resources the job uses."),
    workdir=(line(), "The folder that a task starts in."),
    fetch=(list_of(either(_URI, _FETCH), sandbox.MAX_FETCHES), "Files to put into the sandbox."),
    constraints=(
        list_of(_CONSTRAINT, placement.MAX_CONSTRAINTS),
        "Rules for agents: an attribute or hostname, then =, !=, in, not in, like, not like, "
        "exists, unique or max.",
    ),
    placement=(_PLACEMENT, "spread, spread by ATTRIBUTE, or pack."),
    priority=(
        whole(-job.MAX_PRIORITY, job.MAX_PRIORITY),
        "Higher is placed first. No task is stopped to make room.",
    ),
    needs=(
        list_of(either(JOB_NAME, _NEED), dependencies.MAX_DEPENDENCIES),
        "Services that must be ready first.",
    ),
    health=(_HEALTH, "A health check: exactly one of http, tcp and command."),
    volumes=(
        list_of(_VOLUME, sandbox.MAX_VOLUMES),
        "Service only: persistent volumes for each rank.",
    ),
    update=(_UPDATE, "Service only: the limits within which tasks are replaced."),
    gang=(either(flag(), _GANG), "Batch only: all ranks start, fail and retry together."),
    schedule=(either(_CRON, _SCHEDULE), "Batch only: when runs start."),
    after=(
        list_of(JOB_NAME, dependencies.MAX_DEPENDENCIES) | {"uniqueItems": True},
        "Batch only: the jobs whose successful runs start this one. Not with schedule.",
    ),
    data=(TEXT, "Text that the executor receives with each task."),
    data_base64=(
        TEXT | {"pattern": r"^[A-Za-z0-9+/=\s]*$"},
        "Bytes that the executor receives with each task, in base64.",
    ),
    data_per_rank=(
        list_of(TEXT, job.MAX_DATA_ITEMS) | {"minItems": 1},
        "One text for each rank's executor. It sets instances when that is left out.",
    ),
)
_JOB = {
    "title": "Job",
    "description": "A service or a batch job. A key whose value is null counts as left out.",
    **_KEYS,
    **_any_key_of("command", "container", "executor"),
    "allOf": [_lacking("service", job.BATCH_KEYS), _lacking("batch", job.SERVICE_KEYS)],
}
