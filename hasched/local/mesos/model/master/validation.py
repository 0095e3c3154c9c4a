"""A master's validation of calls. Each function returns the first problem it finds, or None."""

import re
from collections.abc import Iterable
from itertools import pairwise

from hasched.local.mesos.model.messages import MAX_SECONDS, UUID_BYTES, Capability
from hasched.local.mesos.model.resources.amounts import MAX_SCALAR
from hasched.proto.mesos_pb2 import (
    CommandInfo,
    ContainerInfo,
    Environment,
    ExecutorInfo,
    FrameworkInfo,
    HealthCheck,
    Offer,
    Resource,
    Secret,
    TaskInfo,
    Value,
)
from hasched.proto.scheduler_pb2 import Call

# IDs become the names of directories.
_ID = re.compile(r"(?!\.\.?$)[^\x00-\x1f\x7f/\\]+")
_MAX_ID_BYTES = 255
_ROLE = re.compile(r"(?!\.\.?$|-)[^\x00-\x20\x7f/]+")

_OPERATIONS = "LAUNCH, LAUNCH_GROUP, RESERVE, UNRESERVE, CREATE, DESTROY and GROW_VOLUME"
_BODIES = {
    Call.SUBSCRIBE: "subscribe",
    Call.ACCEPT: "accept",
    Call.DECLINE: "decline",
    Call.KILL: "kill",
    Call.SHUTDOWN: "shutdown",
    Call.ACKNOWLEDGE: "acknowledge",
    Call.RECONCILE: "reconcile",
    Call.MESSAGE: "message",
    Call.REQUEST: "request",
    Call.ACCEPT_INVERSE_OFFERS: "accept_inverse_offers",
    Call.DECLINE_INVERSE_OFFERS: "decline_inverse_offers",
    Call.ACKNOWLEDGE_OPERATION_STATUS: "acknowledge_operation_status",
    Call.RECONCILE_OPERATIONS: "reconcile_operations",
}


def call_problem(call: Call) -> str | None:
    """A problem that is answered with 400."""
    if not call.IsInitialized():
        missing = call.FindInitializationErrors()  # type: ignore[attr-defined]
        return f"required fields are missing: {', '.join(missing)}"
    if call.type == Call.UNKNOWN:
        return "'type' is missing, or is one that the stand-in does not support"
    body = _BODIES.get(call.type)
    if body and not call.HasField(body):  # type: ignore[arg-type]
        return f"'{body}' is missing"
    if call.type == Call.SUBSCRIBE:
        same = call.framework_id.value == call.subscribe.framework_info.id.value
        return None if same else "'framework_id' differs from 'subscribe.framework_info.id'"
    if not call.HasField("framework_id"):
        return "'framework_id' is missing"
    if call.type == Call.ACKNOWLEDGE and len(call.acknowledge.uuid) != UUID_BYTES:
        return "'acknowledge.uuid' is not a UUID"
    if call.type == Call.ACKNOWLEDGE_OPERATION_STATUS:
        receipt = call.acknowledge_operation_status
        if len(receipt.uuid) != UUID_BYTES or not receipt.HasField("agent_id"):
            return "'acknowledge_operation_status' needs a UUID and an 'agent_id'"
    if any(operation.type == Offer.Operation.UNKNOWN for operation in call.accept.operations):
        return f"the stand-in supports only the operations {_OPERATIONS}"
    return None


def subscription_problem(subscribe: Call.Subscribe) -> str | None:
    """A problem that is answered with 200, and then an ERROR event."""
    info: FrameworkInfo = subscribe.framework_info
    multi_role = any(capability.type == Capability.MULTI_ROLE for capability in info.capabilities)
    if multi_role and info.HasField("role"):
        return "A framework with MULTI_ROLE must set 'roles', not 'role'"
    if not multi_role and info.roles:
        return "Only a framework with MULTI_ROLE may set 'roles'"
    roles = list(info.roles) if multi_role else [info.role]
    for role in roles:
        if roles.count(role) > 1 or not all(map(_ROLE.fullmatch, role.split("/"))):
            return f"The role {role!r} is invalid or repeated"
    if any(role not in roles for role in subscribe.suppressed_roles):
        return "A suppressed role is not among the framework's roles"
    if info.id.value and not _is_id(info.id.value):
        return f"The framework ID {info.id.value!r} is invalid"
    if not abs(info.failover_timeout) < MAX_SECONDS:
        return f"The failover timeout {info.failover_timeout} is invalid"
    return None


def task_problem(task: TaskInfo, agent_id: str, role: str, in_group: bool = False) -> str | None:
    """A problem that is answered with TASK_ERROR, given where the offer came from."""
    if not _is_id(task.task_id.value):
        return f"The task ID {task.task_id.value!r} is invalid"
    if task.agent_id.value != agent_id:
        return f"The task names agent {task.agent_id.value}, but the offer is of {agent_id}"
    if task.HasField("command") == task.HasField("executor") and not in_group:
        return "The task needs a command or an executor, and not both"
    if task.executor.type == ExecutorInfo.DEFAULT and not in_group:
        return "'ExecutorInfo.type' must be 'CUSTOM'"
    if task.kill_policy.grace_period.nanoseconds < 0 or task.max_completion_time.nanoseconds < 0:
        return "The task has a negative grace period or completion time"
    if problem := _command_problem(task.command):
        return problem
    if task.HasField("container") and (problem := _container_problem(task.container)):
        return problem
    if task.HasField("health_check") and (problem := _health_check_problem(task.health_check)):
        return f"Task uses invalid health check: {problem}"
    return resources_problem(task.resources, role)


def group_problem(group: Offer.Operation.LaunchGroup) -> str | None:
    """A problem of a task group as a whole, which is answered with TASK_ERROR for each task."""
    executor, tasks = group.executor, group.task_group.tasks
    if any(task.container.HasField("docker") for task in tasks):
        return "Docker ContainerInfo is not supported on the task"
    if len({task.container.linux_info.share_cgroups for task in tasks}) > 1:
        return "If set, the value of 'share_cgroups' must be the same for all tasks"
    if not executor.HasField("type"):
        return "'ExecutorInfo.type' must be set"
    if not {"cpus", "mem", "disk"} <= {resource.name for resource in executor.resources}:
        return "The executor of a task group needs cpus, mem and disk"
    if any(task.HasField("executor") and task.executor != executor for task in tasks):
        return "A task names another executor than its group does"
    if len({task.task_id.value for task in tasks}) < len(tasks):
        return "Two tasks of the group have the same ID"
    return None


def executor_problem(info: ExecutorInfo, framework_id: str, role: str) -> str | None:
    if not _is_id(info.executor_id.value):
        return f"The executor ID {info.executor_id.value!r} is invalid"
    if info.framework_id.value != framework_id:
        return "ExecutorInfo has an invalid FrameworkID"
    if info.HasField("command") == (info.type == ExecutorInfo.DEFAULT):
        return "'ExecutorInfo.command' must be set, except for a 'DEFAULT' executor"
    if info.shutdown_grace_period.nanoseconds < 0:
        return "The executor has a negative grace period"
    if info.HasField("container") and (problem := _container_problem(info.container)):
        return problem
    return _command_problem(info.command) or resources_problem(info.resources, role)


def _container_problem(container: ContainerInfo) -> str | None:
    if container.type == ContainerInfo.DOCKER and not container.HasField("docker"):
        return "A container of type DOCKER needs 'docker'"
    return None


def resources_problem(resources: Iterable[Resource], role: str) -> str | None:
    for resource in resources:
        if problem := _resource_problem(resource, role):
            return f"The resource {resource.name!r} {problem}"
    return None


def _command_problem(command: CommandInfo) -> str | None:
    for variable in command.environment.variables:
        if variable.type == Environment.Variable.VALUE:
            if not variable.HasField("value") or variable.HasField("secret"):
                return f"The environment variable {variable.name!r} has no value, or has a secret"
        elif variable.type != Environment.Variable.SECRET or variable.HasField("value"):
            return f"The environment variable {variable.name!r} has a value, but not of its type"
        elif variable.secret.type != Secret.VALUE or not variable.secret.HasField("value"):
            return f"The secret of the environment variable {variable.name!r} has no value"
        elif b"\0" in variable.secret.value.data:
            return f"The secret of the environment variable {variable.name!r} has a null byte"
    return None


def _health_check_problem(check: HealthCheck) -> str | None:
    times = (check.delay_seconds, check.interval_seconds, check.timeout_seconds)
    if not all(0 <= seconds < MAX_SECONDS for seconds in (*times, check.grace_period_seconds)):
        return "a time is negative or out of range"
    match check.type:
        case HealthCheck.COMMAND if check.command.HasField("value"):
            return _command_problem(check.command)
        case HealthCheck.HTTP if check.HasField("http"):
            if check.http.HasField("scheme") and check.http.scheme not in ("http", "https"):
                return f"the scheme {check.http.scheme!r} is not supported"
            if check.http.HasField("path") and not check.http.path.startswith("/"):
                return f"the path {check.http.path!r} must start with '/'"
            return None
        case HealthCheck.TCP if check.HasField("tcp"):
            return None
    return "it needs a type, and the field of that name"


def _resource_problem(resource: Resource, role: str) -> str | None:
    if resource.HasField("allocation_info") and resource.allocation_info.role != role:
        return f"is not allocated to the offer's role, {role!r}"
    has = resource.HasField
    if has("revocable") or has("shared") or has("provider_id"):
        return "was not offered in that form"
    reserved = resource.reservations or resource.role != "*" or has("reservation")
    if reserved and (problem := _reservation_problem(resource)):
        return problem
    if has("disk") and (problem := _volume_problem(resource, bool(reserved))):
        return problem
    if resource.type == Value.SCALAR and resource.HasField("scalar"):
        if not 0 <= resource.scalar.value <= MAX_SCALAR:
            return "is negative or out of range"
        whole = resource.name != "gpus" or round(resource.scalar.value * 1000) % 1000 == 0
        return None if whole else "must be a whole number"
    if resource.type == Value.RANGES and resource.HasField("ranges"):
        spans = sorted((span.begin, span.end) for span in resource.ranges.range)
        if any(a > b for a, b in spans) or any(a[1] >= b[0] for a, b in pairwise(spans)):
            return "has an inverted or overlapping range"
        return None
    return "has no amount of its type"


def _reservation_problem(resource: Resource) -> str | None:
    if not resource.reservations:
        return None if resource.role != "*" else "has a 'reservation', but no 'role'"
    roles = [reservation.role for reservation in resource.reservations]
    if resource.HasField("role") != resource.HasField("reservation") or (
        resource.HasField("role") and roles != [resource.role]
    ):
        return "has a 'role' or 'reservation' that does not match its 'reservations'"
    first, *refinements = (info.type for info in resource.reservations)
    if not first or any(kind != Resource.ReservationInfo.DYNAMIC for kind in refinements):
        return "has a reservation of no type, or a refinement that is not of type DYNAMIC"
    if "*" in roles or "" in roles:
        return "cannot be reserved for the role '*', or for none"
    if not all(child.startswith(f"{parent}/") for parent, child in pairwise(roles)):
        return "has a reservation that does not refine the one before it"
    return None


def _volume_problem(resource: Resource, reserved: bool) -> str | None:
    disk = resource.disk
    if resource.name == "disk" and [field.name for field, _ in disk.ListFields()] == ["source"]:
        return None
    if resource.name != "disk" or not disk.HasField("persistence"):
        return "was not offered in that form"
    if not reserved:
        return "must be reserved to be a persistent volume"
    if not disk.HasField("volume") or disk.volume.HasField("host_path"):
        return "needs a 'volume' with no 'host_path' to be a persistent volume"
    return None if _is_id(disk.persistence.id) else "has an invalid persistence ID"


def _is_id(text: str) -> bool:
    # Protobuf hands over bytes where a string field is not valid UTF-8.
    return (
        isinstance(text, str) and bool(_ID.fullmatch(text)) and len(text.encode()) <= _MAX_ID_BYTES
    )
