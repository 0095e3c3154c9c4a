"""Describes the process that an agent starts, a task's or an executor's.

The two runtimes read a CommandInfo differently. Docker's takes its user only as the sandbox's
owner, and would hand a list to the image's entrypoint, so those go as parameters.
"""

import shlex
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from hasched.proto import mesos_pb2 as mesos
from hasched.scheduler.mesos.container_info import describe_container
from hasched.scheduler.mesos.files import written_by_shell
from hasched.scheduler.mesos.wrapper import (
    EXEC_ARGUMENTS,
    SHELL,
    keep_variables,
    odd_names,
    supervised,
)
from hasched.scheduler.model.params import ParamValue
from hasched.spec.job import Job as Spec
from hasched.spec.launch_size import ARGUMENT_BYTES, REFERENCE, VARIABLE_BYTES, json_bytes
from hasched.spec.names import full_name
from hasched.spec.params import code_positions
from hasched.spec.privileges import UNPRIVILEGED_USER, is_root
from hasched.spec.sections.container import is_shell
from hasched.spec.sections.inline_files import DOCKER_SECRETS

# Leaves room for what the agent adds.
_MAX_BYTES = ARGUMENT_BYTES - 3 * 1024
_MAX_JSON_BYTES_PER_CHARACTER = 6
# Mesos's command executor heeds a KILL's grace only if it speaks HTTP to its agent. It reads this
# from the task's variables, where it does for one task what --http_command_executor does for all.
# A restarted agent waits 2 s for such an executor, which by default may pause for as long.
_FOR_THE_EXECUTOR = {
    "MESOS_HTTP_COMMAND_EXECUTOR": "1",
    "MESOS_SUBSCRIPTION_BACKOFF_MAX": "250ms",
}
_LOOPBACK = "127.0.0.1,localhost"


class Users(NamedTuple):
    """The operator's settings for who tasks run as."""

    default: str
    allow_root: bool = False


def describe_task(
    task: mesos.TaskInfo,
    spec: Spec,
    variables: Mapping[str, str],
    secrets: Mapping[str, str],
    users: Users,
) -> None:
    """Sets the task's user, command and variables.

    The job's command is wrapped in the script of `wrapper.py`, unless its image may lack a shell.
    If the launch is then too large, its variables move to the command line, where they cost half.
    """
    _describe_sandbox(task, spec, users)
    words = words_of(spec.command, spec, variables)
    if spec.uses_docker:
        _run_in_docker(task, spec, words, variables)
        return
    hidden = secret_values(spec, secrets) if spec.secrets else {}
    files = written_by_shell(spec, secrets)
    variables = {**variables, **files.variables}
    environment = {**variables, **hidden, **files.secrets, **_FOR_THE_EXECUTOR}
    environment |= _proxy_exceptions(spec, environment)
    if spec.starts_in_shell:
        kept = [] if isinstance(spec.command, str) else odd_names(environment)
        # Mesos's executor finds curl, for an HTTP check, by the task's PATH.
        hides_path = "PATH" in environment and spec.health and spec.health.path
        kept += ["PATH"] if hides_path and not spec.container else []
        run = EXEC_ARGUMENTS
        if kept:
            run, copies = keep_variables({name: environment[name] for name in kept})
            environment = {n: v for n, v in environment.items() if n not in kept} | copies
        words = supervised(words, files.script + in_workdir(run, spec))
    size = _launch_bytes(words, environment)
    if size > _MAX_BYTES and spec.command and not spec.container:
        # Mesos writes a variable out twice, and an argument once. `env` replaces itself at once.
        moved = {
            n: v
            for n, v in variables.items()
            if v == environment.get(n) and n not in _FOR_THE_EXECUTOR
        }
        words = ["/usr/bin/env", "--", *(f"{n}={v}" for n, v in moved.items()), *words]
        environment = {name: value for name, value in environment.items() if name not in moved}
        if spec.health and spec.health.command:
            add_variables(task.health_check.command, moved)
        if spec.ready and spec.ready.command:
            add_variables(task.check.command.command, moved)
        size = _launch_bytes(words, environment)
    set_command(task.command, words, environment, has_program=bool(spec.command))
    if size > _MAX_BYTES:
        _fail_as_too_large(task, size)


def describe_executor(
    info: mesos.ExecutorInfo,
    spec: Spec,
    written: str | tuple[str, ...],
    variables: Mapping[str, str],
    secrets: Mapping[str, str],
    users: Users,
) -> None:
    """Mesos stops an executor with events and then SIGKILL, so it needs no wrapper."""
    _describe_sandbox(info, spec, users)
    command, hidden = info.command, secret_values(spec, secrets)
    words = words_of(written, spec, variables)
    files = written_by_shell(spec, secrets)
    variables, hidden = {**variables, **files.variables}, {**hidden, **files.secrets}
    if isinstance(written, str):
        command.value = files.script + in_workdir(written, spec)
    elif spec.uses_docker:
        info.container.docker.parameters.add(key="entrypoint", value=words[0])
        set_command(command, words[1:], {}, has_program=False)
    elif spec.workdir or files.script:
        given = {**variables, **hidden}
        run, copies = keep_variables({name: given[name] for name in odd_names(given)})
        script = files.script + in_workdir(run, spec)
        set_command(command, [SHELL, "-c", script, "sh", *words], {})
        hidden |= copies
    else:
        set_command(command, words, {})
    add_variables(command, variables)
    if spec.uses_docker:
        add_variables(command, hidden)
    else:
        add_secrets(command, hidden)


def add_secrets(command: mesos.CommandInfo, hidden: Mapping[str, str]) -> None:
    for name, value in hidden.items():
        variable = command.environment.variables.add(name=name)
        variable.type, variable.secret.type = variable.SECRET, mesos.Secret.VALUE
        variable.secret.value.data = value.encode()


def in_workdir(script: str, spec: Spec) -> str:
    if not spec.workdir or spec.uses_docker:
        return script
    start = "" if spec.workdir.startswith("/") else '"$MESOS_SANDBOX"/'
    # On a line of its own, so that it binds to no part of the script.
    return f"cd {start}{shlex.quote(spec.workdir)} || exit\n{script}"


def _describe_sandbox(owner: mesos.TaskInfo | mesos.ExecutorInfo, spec: Spec, users: Users) -> None:
    owner.command.user = user_on_agent(spec, users)
    add_fetches(owner.command, spec)
    if spec.container:
        describe_container(owner.container, spec.container, spec, users.allow_root)


def add_fetches(command: mesos.CommandInfo, spec: Spec) -> None:
    for file in spec.fetch:
        command.uris.add(
            value=file.uri,
            extract=file.extract,
            executable=file.executable,
            cache=file.cache,
            output_file=file.output_file,
        )


def user_on_agent(spec: Spec, users: Users) -> str:
    """Who owns the sandbox and the volumes. Mesos drops the task if its agent has no such user."""
    if not spec.uses_docker:
        return spec.user or users.default
    if spec.user is None:
        return users.default if users.allow_root else UNPRIVILEGED_USER
    if is_root(spec.user):
        return "root"
    # A container's user may exist only in its image, but volumes are useless to any other owner.
    return spec.user if spec.volumes and not spec.user.isdecimal() else UNPRIVILEGED_USER


def words_of(
    written: str | tuple[str, ...] | None, spec: Spec, variables: Mapping[str, str]
) -> list[str]:
    if isinstance(written, str):
        return [SHELL, "-c", written, "sh"]
    # A name that is not set stays as written, so `sh -c 'echo $(date)'` still works. So does a
    # secret's, since anyone on the agent can read a command line.
    words = written or (spec.container.args if spec.container else ())
    trusted = {name: v for name, v in variables.items() if not isinstance(v, ParamValue)}
    safe = [_expand(word, trusted) for word in words]
    if len(trusted) == len(variables):
        return safe
    code = code_positions(safe, has_program=bool(written))
    return [safe[at] if at in code else _expand(word, variables) for at, word in enumerate(words)]


def _expand(word: str, variables: Mapping[str, str]) -> str:
    return REFERENCE.sub(lambda found: variables.get(found[1], found[0]), word)


def _run_in_docker(
    task: mesos.TaskInfo, spec: Spec, words: list[str], variables: Mapping[str, str]
) -> None:
    parameters = task.container.docker.parameters
    if spec.command:
        if is_shell(words[0]):
            words = supervised(words, EXEC_ARGUMENTS, words[0], in_docker=True)
            parameters.add(key="stop-signal", value="SIGTERM")
        else:
            # Process 1 ignores a signal for which it has no handler.
            parameters.add(key="init", value="true")
        parameters.add(key="entrypoint", value=words.pop(0))
    # Mesos would also give these to its own executor, which runs as root on the host, and to its
    # HTTP checks: PATH and LD_PRELOAD would choose their code, and http_proxy their route.
    own = {n for n, v in variables.items() if n in spec.env or isinstance(v, ParamValue)}
    for name in sorted(own):
        parameters.add(key="env", value=f"{name}={variables[name]}")
    environment = {n: v for n, v in variables.items() if n not in own}
    if spec.has_env_file:
        # Mesos's executor runs Docker in the sandbox.
        parameters.add(key="env-file", value=DOCKER_SECRETS)
    set_command(task.command, words, environment, has_program=False)


def secret_values(spec: Spec, secrets: Mapping[str, str]) -> dict[str, str]:
    named = sorted(spec.secrets.items())
    return {variable: secrets[full_name(spec.namespace, name)] for variable, name in named}


def _proxy_exceptions(spec: Spec, environment: Mapping[str, str]) -> dict[str, str]:
    """Mesos runs an HTTP check with curl and the task's variables, so it would go to a proxy."""
    if not (spec.health and spec.health.path):
        return {}
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    listed = environment.get("no_proxy") or environment.get("NO_PROXY")
    return {} if listed == "*" else {"no_proxy": f"{listed},{_LOOPBACK}" if listed else _LOOPBACK}


def _launch_bytes(words: list[str], environment: Mapping[str, str]) -> int:
    """The exact size only if it may be over the limit, and otherwise a quick upper bound."""
    characters = len("".join([*words, *environment, *environment.values()]))
    overhead = (VARIABLE_BYTES + 6) * (len(words) + len(environment) + 1)
    if (bound := 2 * (_MAX_JSON_BYTES_PER_CHARACTER * characters + overhead)) <= _MAX_BYTES:
        return bound
    variables = json_bytes(chain(*environment.items())) + VARIABLE_BYTES * len(environment)
    return json_bytes(words) + 2 * variables


def _fail_as_too_large(task: mesos.TaskInfo, size: int) -> None:
    """Host names and secrets are known only now, and Mesos would say only "exit code 7"."""
    why = (
        f"This task's command, variables, addresses and secrets take {size:,} bytes in its launch, "
        f"and Mesos can pass {_MAX_BYTES:,}. Shorten them, or `fetch` long text as a file."
    )
    fail_at_once(task, why)


def fail_at_once(owner: mesos.TaskInfo | mesos.ExecutorInfo, why: str) -> None:
    """Replaces the process with one that only says why it cannot be started."""
    user = owner.command.user
    owner.ClearField("command")
    owner.ClearField("container")
    if isinstance(owner, mesos.TaskInfo):
        owner.ClearField("health_check")
        owner.ClearField("check")
    owner.command.user, owner.command.value = user, f"echo {shlex.quote(why)} >&2; exit 126"


def set_command(
    command: mesos.CommandInfo,
    words: list[str],
    environment: Mapping[str, str],
    *,
    has_program: bool = True,
) -> None:
    command.shell = False
    if has_program:
        command.value = words[0]
    command.arguments.extend(words)
    # A task's secrets are plain variables too: Mesos would put a SECRET's value on its executor's
    # command line, where every user of the host can read it.
    add_variables(command, environment)


def add_variables(command: mesos.CommandInfo, variables: Mapping[str, str]) -> None:
    add = command.environment.variables.add
    for name, value in variables.items():
        add(name=name, value=value)
