"""Describes a task that has init steps or sidecars, as Mesos task groups on one executor.

Mesos kills a whole group when one of its tasks fails. So the steps are in the main task's group,
and each sidecar is a group of its own. Mesos starts them all at once, so a shell holds each one
back until the step before it has left a mark in the sandbox.

The executor's sandbox is the one that the job sees: it has the files and the volumes, and every
member starts there. A member's own sandbox, which Mesos nests in it, holds only its logs.
"""

from collections.abc import Mapping
from typing import NamedTuple

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.mesos import process
from hasched.scheduler.mesos.container_info import add_network, describe_container, map_ports
from hasched.scheduler.mesos.files import written_by_shell
from hasched.scheduler.mesos.task_info import (
    EXECUTOR_EXIT_S,
    TaskBuilder,
    describe_check,
    environment_of,
    set_limits,
)
from hasched.scheduler.mesos.wrapper import EXEC_ARGUMENTS, keep_variables, nested, odd_names
from hasched.scheduler.model.effects import Launch
from hasched.scheduler.model.task_groups import STARTER, member_id_for
from hasched.spec.job import Job as Spec
from hasched.spec.sections.container import is_shell
from hasched.spec.sections.task_group import EXECUTOR_RESOURCES

# Mesos's default executor. Asked for by its type, it would run as the framework's user, whose
# sandbox the job's user cannot enter, and would fetch nothing. It lies beside the program that
# starts each container, which is this shell's parent.
_START_EXECUTOR = (
    "launcher=$(tr '\\0' '\\n' </proc/$PPID/cmdline | head -n 1); "
    'exec "${launcher%/*}/mesos-default-executor" --launcher_dir="${launcher%/*}"'
)
# An image has the executor's sandbox mounted in place of its own, and needs no such step.
_ENTER_SANDBOX = 'cd "$MESOS_SANDBOX/../.." && MESOS_SANDBOX=$PWD || exit; '
_NEVER = 2**32 - 1
_STARTER = {"disk": 1.0}  # out of the executor's resources

_SandboxPath = mesos.Volume.Source.SandboxPath


class Groups(NamedTuple):
    """What one launch or restart sends, apart from the tasks' resources."""

    executor: mesos.ExecutorInfo
    executor_resources: Mapping[str, float]
    tasks: list[list[mesos.TaskInfo]]  # by group
    resources: dict[str, Mapping[str, float]]  # by task ID, apart from the main task's


def describe_groups(builder: TaskBuilder, launch: Launch) -> Groups:
    attempt, spec, variables = launch.attempt, launch.spec, builder.variables_of(launch)
    has_limits = any([spec.limits, *(step.limits for step in spec.init)])
    share = {n: EXECUTOR_RESOURCES[n] - _STARTER.get(n, 0) * has_limits for n in EXECUTOR_RESOURCES}
    groups, first = Groups(_describe_executor(builder, launch), share, [], {}), []
    marks = [f'"$MESOS_SANDBOX"/.init-{step.name}-done' for step in spec.init]
    last_mark = marks[-1] if marks else ""
    if not launch.restarted:
        first.append(main := builder.describe(launch))
        _describe_process(main, builder, spec, variables, last_mark)
        if has_limits:
            groups.tasks.append([starter := _describe_starter(main)])
            groups.resources[starter.task_id.value] = _STARTER
        groups.tasks.append(first)
    launched = {m.member: m for m in ([launch.restarted] if launch.restarted else attempt.members)}
    for position, member in enumerate(spec.members):
        if (record := launched.get(member.name)) is None:
            continue
        task = _describe_member(launch, record, own := spec.as_run_by(member))
        groups.resources[record.id] = member.resources
        if record.init_step:
            after = marks[position - 1] if position else ""
            _describe_process(task, builder, own, variables, after, marks[position])
            first.append(task)
        else:
            _describe_process(task, builder, own, variables, last_mark)
            groups.tasks.append([task])
    return groups


def to_remember(executor: mesos.ExecutorInfo) -> bytes:
    """Without the variables, which hold the job's files and secrets."""
    kept = mesos.ExecutorInfo()
    kept.CopyFrom(executor)
    kept.command.ClearField("environment")
    return kept.SerializeToString()


def _describe_executor(builder: TaskBuilder, launch: Launch) -> mesos.ExecutorInfo:
    attempt, spec, info = launch.attempt, launch.spec, mesos.ExecutorInfo()
    files = written_by_shell(spec, builder.secrets)
    if attempt.executor_info:
        info.ParseFromString(attempt.executor_info)
    else:
        # It has the task's ID, as the executor of a plain command does.
        info.type, info.name, info.executor_id.value = info.CUSTOM, attempt.job, attempt.id
        info.shutdown_grace_period.nanoseconds = round((spec.stop_grace + EXECUTOR_EXIT_S) * 1e9)
        info.command.value = files.script + _START_EXECUTOR
        info.command.user = process.user_on_agent(spec, builder.users)
        process.add_fetches(info.command, spec)
        if spec.container and spec.container.network != "host":
            info.container.type = info.container.MESOS
            add_network(info.container, spec.container)
            if spec.container.maps_ports:
                map_ports(info.container, spec, attempt.ports)
    process.add_variables(info.command, dict(sorted(files.variables.items())))
    process.add_secrets(info.command, files.secrets)
    return info


def _describe_starter(main: mesos.TaskInfo) -> mesos.TaskInfo:
    """A task with no `limits`, which goes first so that the executor is sure to start.

    An agent that lacks the isolators drops a group that has limits. If that group was to start the
    executor, the agent fails to tell the master, which then never frees its resources and volumes.
    """
    task = mesos.TaskInfo(name=f"{main.name}.starter", agent_id=main.agent_id)
    task.task_id.value = member_id_for(main.task_id.value, STARTER, "0")
    task.command.value, task.command.user = "sleep 1", main.command.user
    task.container.type, task.container.linux_info.share_cgroups = task.container.MESOS, False
    return task


def _describe_member(launch: Launch, record: Attempt, own: Spec) -> mesos.TaskInfo:
    task = mesos.TaskInfo(name=f"{record.job}.{record.member}")
    task.task_id.value, task.agent_id.value = record.id, record.agent_id
    task.kill_policy.grace_period.nanoseconds = round(own.kill_grace * 1e9)
    set_limits(task, own.limits)
    if own.health:
        describe_check(task.health_check, own.health, launch)
        if own.health.command:
            task.health_check.command.value = process.in_workdir(own.health.command, own)
        # Only a leader could start it again, so only a leader stops it.
        task.health_check.consecutive_failures = _NEVER
    return task


def _describe_process(
    task: mesos.TaskInfo,
    builder: TaskBuilder,
    spec: Spec,
    variables: Mapping[str, str],
    after: str,
    mark: str = "",
) -> None:
    """It starts once the file `after` exists, and leaves the file `mark` if it succeeds."""
    environment = environment_of(spec.env, variables)
    words = process.words_of(spec.command, spec, environment)
    environment |= process.secret_values(spec, builder.secrets)
    enter = "" if spec.container else _ENTER_SANDBOX
    if spec.command and (enter or spec.init or spec.workdir or is_shell(words[0])):
        run = EXEC_ARGUMENTS
        if kept := [] if isinstance(spec.command, str) else odd_names(environment):
            run, copies = keep_variables({name: environment.pop(name) for name in kept})
            environment |= copies
        words = nested(words, process.in_workdir(run, spec), enter, after, mark)
    task.command.user = process.user_on_agent(spec, builder.users)
    process.set_command(task.command, words, environment, has_program=bool(spec.command))
    _describe_container(task.container, spec)
    for check in (task.health_check.command, task.check.command.command):
        if check.value:
            check.value = f"{enter}{f'[ -e {after} ] || exit; ' if after else ''}{check.value}"
    if after and task.HasField("health_check"):
        task.health_check.consecutive_failures = _NEVER  # its grace would not outlast the steps


def _describe_container(info: mesos.ContainerInfo, spec: Spec) -> None:
    info.type = info.MESOS
    # With a cgroup of its own, a member that runs out of memory takes no other with it.
    info.linux_info.share_cgroups = False
    if spec.container is None:
        return
    info.volumes.add(host_path=".", container_path=".", mode=mesos.Volume.RW)
    describe_container(info, spec.container, spec, allow_root=False)
    info.ClearField("network_infos")  # it joins the executor's
    for volume in info.volumes:
        if not volume.host_path.startswith("/"):
            source = volume.source
            source.type, source.sandbox_path.type = source.SANDBOX_PATH, _SandboxPath.PARENT
            source.sandbox_path.path = volume.host_path
            volume.ClearField("host_path")
