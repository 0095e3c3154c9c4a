"""An app's environment, with the variables that Marathon gives to every task.

Those known in advance go into `env`. The rest differ from task to task, so the command sets them
from hasched's own. An image's entrypoint has no command in front of it, and goes without.
"""

import posixpath
import re
from typing import Any

from hasched.marathon.fields import Fields
from hasched.marathon.ports import Network
from hasched.spec.values import MAX_NAME_LENGTH, port_variable

_REFERENCE = re.compile(r"\$\(([\w.-]+)\)", re.ASCII)
_MENTION = re.compile(r"\$\{?(\w+)", re.ASCII)
_SHELL_NAME = re.compile(r"\w+", re.ASCII)
_SHELLS = ("sh", "bash", "ash", "dash")
_LONGEST_LABEL_VARIABLE = 511


def add_own_variables(job: dict[str, Any], app: Fields) -> None:
    env, secrets = app.section("env"), app.section("secrets")
    job["env"], job["secrets"] = {}, {}
    for name in env:
        if not isinstance(env.raw(name), dict):
            job["env"][name] = env.text(name)
        elif source := secrets.section(env.section(name).text("secret")).text("source"):
            file = job["secrets"][name] = re.sub(r"[^A-Za-z0-9._-]", "_", source.lstrip("/"))
            env.note(name, f"put the secret into the file {file} in the replicas' --secrets-dir")
        else:
            env.lose(name, "it names no secret with a source; add it to the job's 'secrets'")
    secrets.skip(*secrets)  # One has an effect only where it is used.


def add_marathon_variables(job: dict[str, Any], app: Fields, app_id: str, network: Network) -> None:
    """The app's own variables win, as they do in Marathon."""
    taken = {*job["env"], *job["secrets"], *map(port_variable, job["ports"])}
    per_task: dict[str, str] = {}
    for name, value in _of_task(network).items():
        if name not in taken:
            (per_task if "$(" in value else job["env"])[name] = value
    job["env"] |= {k: v for k, v in _of_app(job, app, app_id).items() if k not in taken}

    container = job.get("container", {})
    command = job.get("command", container.get("args", []))
    words = [command] if isinstance(command, str) else command
    mentioned = set(_MENTION.findall(" ".join([*words, *job["env"].values()])))
    for name in sorted(mentioned - job["env"].keys() - taken):
        if name.startswith("MARATHON_APP_"):
            app.lose(f"${name}", "it is not set; add it to 'env'")
    if isinstance(command, list):
        for name in dict.fromkeys(_REFERENCE.findall(" ".join(command))):
            if name in taken or name in job["env"] or name.startswith("HASCHED_"):
                app.lose("args", f"hasched puts the variable's value in place of $({name})")
    if not per_task:
        return
    if check := job["health"].get("command"):
        job["health"]["command"] = _with_exports(check, per_task)
    if isinstance(command, str):
        job["command"] = _with_exports(command, per_task)
    elif len(command) > 2 and posixpath.basename(command[0]) in _SHELLS and command[1] == "-c":
        command[2] = _with_exports(command[2], per_task)
    elif command and not container and "=" not in command[0]:
        command[:0] = ["/usr/bin/env", *(f"{name}={value}" for name, value in per_task.items())]
    else:
        _remark_on_entrypoint(job, app, network, per_task, mentioned)


def _remark_on_entrypoint(
    job: dict[str, Any], app: Fields, network: Network, unset: dict[str, str], mentioned: set[str]
) -> None:
    # A program can learn of such a port in no other way.
    must_be_read = any(
        not (port.host or port.inside)
        and (not port.is_implied or job["health"].get("port") == port.name)
        for port in network.ports
    )
    own = dict.fromkeys(_REFERENCE.findall(" ".join(unset.values())))
    remark = app.lose if must_be_read or mentioned & unset.keys() else app.note
    remark(
        ", ".join(f"${name}" for name in unset),
        f"an image's entrypoint gets {', '.join(f'${name}' for name in own)} in their place; "
        "if it reads the old names, give the job a 'command' that exports them",
    )


def _with_exports(script: str, variables: dict[str, str]) -> str:
    settings = (name + "=" + _REFERENCE.sub(r"$\1", value) for name, value in variables.items())
    # On a line of its own, so that it binds to no part of the script.
    return f"export {' '.join(settings)}\n{script}"


def _of_task(network: Network) -> dict[str, str]:
    numbers = [str(port.host or f"$({port_variable(port.name)})") for port in network.ports]
    variables = {"PORT": numbers[0], "PORTS": ",".join(numbers)} if numbers else {}
    for index, (port, number) in enumerate(zip(network.ports, numbers, strict=True)):
        variables[f"PORT{index}"] = number
        if asked_for := port.inside if network.is_bridge else port.service:
            variables[f"PORT_{asked_for}"] = number
        if _SHELL_NAME.fullmatch(port.written_name):
            variables[f"PORT_{port.written_name.upper()}"] = number
    return variables | {"HOST": "$(HASCHED_HOST)", "MESOS_TASK_ID": "$(HASCHED_TASK_ID)"}


def _of_app(job: dict[str, Any], app: Fields, app_id: str) -> dict[str, str]:
    variables = {"MARATHON_APP_ID": app_id}
    if version := app.text("version"):
        variables["MARATHON_APP_VERSION"] = version
    if "container" in job:
        variables["MARATHON_APP_DOCKER_IMAGE"] = job["container"]["image"]
    for resource in ("cpus", "mem", "disk", "gpus"):
        amount = job["resources"].get(resource, 0)
        shown = int(amount) if resource == "gpus" else float(amount)
        variables[f"MARATHON_APP_RESOURCE_{resource.upper()}"] = str(shown)
    names = []
    for label, value in job["labels"].items():
        name = re.sub("[^A-Za-z0-9_]+", "_", label).upper()
        variable = f"MARATHON_APP_LABEL_{name}"
        if len(variable) > MAX_NAME_LENGTH:
            app.note(f"labels.{label}", "its name is too long for a MARATHON_APP_LABEL_ variable")
        elif len(value) <= _LONGEST_LABEL_VARIABLE:
            variables[variable] = value
            names.append(name)
    return variables | ({"MARATHON_APP_LABELS": " ".join(names)} if names else {})
