"""The validation rules that involve more than one key of a job.

A rule takes one key's validated value and the keys above it in the model, and yields the errors.
A key that has an error of its own is missing from those, so that each error is reported once.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import permutations
from typing import Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from hasched.spec.dependencies import Need, service_variable
from hasched.spec.field_errors import FieldError, raise_errors
from hasched.spec.launch_size import count_references
from hasched.spec.sections.container import Container
from hasched.spec.sections.executor import Executor
from hasched.spec.sections.gang import MAX_GANG_SIZE, Gang
from hasched.spec.sections.rollout import Check, Health, Ready, Update
from hasched.spec.sections.sandbox import Volume
from hasched.spec.values import MAX_TEXT_BYTES, port_variable, refuse_repeats

MAX_EXPANDED_BYTES = 2 * MAX_TEXT_BYTES
MAX_REFERENCES = 1_000
MAX_ADDRESS_REFERENCES = 100

_Value = TypeVar("_Value")
_EarlierKeys = Mapping[str, Any]
_Errors = Iterator[str | FieldError]


def checked_by(rule: Callable[[_Value, _EarlierKeys], _Errors]) -> AfterValidator:
    def check(value: _Value, info: ValidationInfo) -> _Value:
        if value is not None:
            found = rule(value, info.data)
            raise_errors(
                [FieldError((), each) if isinstance(each, str) else each for each in found]
            )
        return value

    return AfterValidator(check)


def only_for(kind: str, reason: str) -> BeforeValidator:
    def check(value: object, info: ValidationInfo) -> object:
        if info.data.get("kind", kind) != kind:
            raise ValueError(reason)
        return value

    return BeforeValidator(check)


def instances(count: int, job: _EarlierKeys) -> _Errors:
    if count == 0 and job.get("kind") == "batch":
        yield "a batch job has at least 1 instance; only a service may have 0"


def executor(_: Executor, job: _EarlierKeys) -> _Errors:
    if job.get("command"):
        yield "an executor runs the tasks in its own way; remove the job's 'command', or use 'data'"


def container(container: Container, job: _EarlierKeys) -> _Errors:
    executor = job.get("executor")
    if container.args and (executor or job.get("command")):
        yield FieldError(("args",), "these are for the image's entrypoint; add them to the command")
    if container.ports and executor and executor.shared:
        yield FieldError(("ports",), "a shared executor's container cannot map each task's ports")


def env(env: dict[str, str], job: _EarlierKeys) -> _Errors:
    if taken := sorted(env.keys() & map(port_variable, job.get("ports", ()))):
        yield f"the scheduler sets {', '.join(taken)} from 'ports'; remove it here"


def expansion(
    path: tuple[str | int, ...], words: object, env: Mapping[str, str]
) -> Iterator[FieldError]:
    """Limits $(NAME), which the leader expands for each task. A short list can become gigabytes."""
    if not isinstance(words, tuple):
        return
    uses, size, lists = count_references(words, env)
    if size > MAX_EXPANDED_BYTES:
        what = (
            f"its $(NAME)s add {size:,} bytes from 'env', and the limit is {MAX_EXPANDED_BYTES:,}"
        )
    elif uses > MAX_REFERENCES:
        what = f"it has {uses:,} $(NAME)s, and the limit is {MAX_REFERENCES:,}"
    elif lists > MAX_ADDRESS_REFERENCES:
        what = f"it names {lists:,} lists of addresses, and the limit is {MAX_ADDRESS_REFERENCES}"
    else:
        return
    yield FieldError(path, f"{what}; let the program read the variables")


def secrets(secrets: dict[str, str], job: _EarlierKeys) -> _Errors:
    for name in sorted(secrets.keys() & job.get("env", {}).keys()):
        yield FieldError((name,), "'env' sets this variable too; keep one")
    for name in sorted(secrets.keys() & map(port_variable, job.get("ports", ()))):
        yield FieldError((name,), "the scheduler sets this variable from 'ports'; remove it here")


def workdir(_: str, job: _EarlierKeys) -> _Errors:
    runs_entrypoint = job.get("command", ...) is None and job.get("executor", ...) is None
    if runs_entrypoint and job.get("container") and job["container"].runtime == "mesos":
        yield "the mesos runtime starts an entrypoint where the image says; give a 'command'"


def needs(needs: tuple[Need, ...], job: _EarlierKeys) -> _Errors:
    refuse_repeats(need.job for need in needs)
    if any(need.job == job.get("name") for need in needs):
        yield "a job cannot need itself; remove its own name"
    prefixes = {need.job: service_variable(need.job, "") for need in needs}
    for (one, prefix), (other, longer) in permutations(prefixes.items(), 2):
        # The port "b__c" of "a" would be the port "c" of "a--b". Ports start with a letter.
        rest = longer.removeprefix(prefix)
        if longer.startswith(prefix) and (rest[0].isalpha() if rest else one < other):
            yield f"{one!r} and {other!r} collide in the variables {longer}*; rename one"


def health(health: Health, job: _EarlierKeys) -> _Errors:
    if job.get("executor"):
        yield "Mesos runs no health check for a custom executor; remove one of them"
    elif not isinstance(health.port, int):
        yield from _checked_port(health, job)


def ready(ready: Ready, job: _EarlierKeys) -> _Errors:
    instead = "check by 'http', 'https' or 'tcp'"
    if ready.command and job.get("executor"):
        yield FieldError(("command",), f"Mesos runs no check for a custom executor; {instead}")
    elif ready.command and job.get("container") and job["container"].runtime == "docker":
        why = "Mesos runs only a health check in a docker container"
        yield FieldError(("command",), f"{why}; {instead}, or move the command to 'health'")
    else:
        yield from _checked_port(ready, job)


def _checked_port(check: Check, job: _EarlierKeys) -> _Errors:
    if not check.command and "ports" in job and "container" in job:
        port = check.port or next(iter(job["ports"]), None)
        inside = job["container"].ports.get(port) if job["container"] else None
        if port is None:
            yield "there is no port to check; give the job one, as in ports: [http]"
        elif port not in job["ports"]:
            yield FieldError(("port",), f"{port!r} is not one of the job's 'ports'")
        elif inside and inside.protocol == "udp":
            yield FieldError(("port",), f"{port!r} is a UDP port, and this check needs TCP")


def volumes(volumes: tuple[Volume, ...], job: _EarlierKeys) -> _Errors:
    if not volumes:
        return
    refuse_repeats(volume.path for volume in volumes)
    executor, container = job.get("executor"), job.get("container")
    if isinstance(job.get("replace_after"), float):
        yield "a rank stays with its volumes; leave 'replace_after' out, or write 'never'"
    if job.get("role") == "*":
        yield "Mesos reserves nothing for the role '*'; name another 'role'"
    if executor and executor.shared:
        yield "a volume belongs to one rank, so its executor cannot be shared"
    elif executor and container and container.runtime == "docker":
        yield "the docker runtime mounts no volume for a custom executor; use 'runtime: mesos'"


def preemptible(is_preemptible: bool, job: _EarlierKeys) -> _Errors:
    if is_preemptible and job.get("volumes"):
        yield "a rank keeps its room together with its volumes, so evicting it would free nothing"


def resources_from(kind: str, job: _EarlierKeys) -> _Errors:
    if kind == "reserved" and job.get("role") == "*":
        yield "Mesos reserves nothing for the role '*'; name another 'role'"
    if kind != "any" and job.get("volumes"):
        yield "a rank with 'volumes' runs in a reservation of its own; leave this key out"


def limit(limit: dict[str, float], namespace: _EarlierKeys) -> _Errors:
    for name, guaranteed in namespace.get("guarantee", {}).items():
        if limit.get(name, guaranteed) < guaranteed:
            yield FieldError((name,), f"this is below the guarantee of {guaranteed:g}")


def update(update: Update, job: _EarlierKeys) -> _Errors:
    if update.max_surge and job.get("volumes"):
        yield "two tasks cannot share a rank's volumes; use max_surge 0 and max_unavailable above 0"


def gang(gang: Gang, job: _EarlierKeys) -> _Errors:
    if (size := job.get("instances")) is None:
        return
    if size > MAX_GANG_SIZE:
        yield f"a gang has at most {MAX_GANG_SIZE:,} instances"
    if gang.ends_with is not None and gang.ends_with >= size:
        yield FieldError(("ends_with",), f"the ranks are 0 to {size - 1}")
    if (job.get("parallelism") or size) < size:
        yield f"all {size:,} ranks of a gang run at once; remove 'parallelism'"


def each_once(names: tuple[str, ...], _: _EarlierKeys) -> _Errors:
    refuse_repeats(names)
    yield from ()


def after(after: tuple[str, ...], job: _EarlierKeys) -> _Errors:
    refuse_repeats(after)
    if job.get("name") in after:
        yield "a job cannot run after itself; remove its own name"
    if after and job.get("schedule"):
        yield "a job runs on a 'schedule' or after others, not both; schedule the first job only"


def expire_after(_: float, job: _EarlierKeys) -> _Errors:
    if (schedule := job.get("schedule")) and not schedule.until:
        yield "a 'schedule' with no 'until' has no last run, so the job would never expire"


def data(_: object, job: _EarlierKeys) -> _Errors:
    if job.get("executor", ...) is None:
        yield "only an 'executor' receives data; use 'env' for a command"
    if job.get("data") is not None or job.get("data_base64") is not None:
        yield "keep one of 'data', 'data_base64' and 'data_per_rank'"


def data_per_rank(items: tuple[str, ...], job: _EarlierKeys) -> _Errors:
    yield from data(items, job)
    if not items:
        yield "the list is empty; give each rank an item"
    elif (size := job.get("instances", len(items))) != len(items):
        yield f"the list has {len(items):,} items for {size:,} instances; leave 'instances' out"
