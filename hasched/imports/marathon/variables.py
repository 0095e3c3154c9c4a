"""An app's environment, with the variables that Marathon gives to every task."""

import re
from typing import Any

from hasched.imports.fields import Fields
from hasched.imports.marathon.ports import Network
from hasched.imports.secrets import SecretFiles
from hasched.spec.launch_size import REFERENCE
from hasched.spec.units import quote
from hasched.spec.values import MAX_NAME_LENGTH, port_variable

_MENTION = re.compile(r"\$\{?(\w+)", re.ASCII)
_SHELL_NAME = re.compile(r"\w+", re.ASCII)
_LONGEST_LABEL_VARIABLE = 511


def add_own_variables(job: dict[str, Any], app: Fields, secret_files: SecretFiles) -> None:
    env, secrets = app.section("env"), app.section("secrets")
    job["env"], job["secrets"] = {}, {}
    for name in env:
        if not isinstance(env.raw(name), dict):
            job["env"][name] = env.text(name)
        elif source := secrets.section(env.section(name).text("secret")).text("source"):
            file = job["secrets"][name] = secret_files.name_for(source)
            where = f"the file {file} in the replicas' --secrets-dir"
            env.note(name, f"put the secret {quote(source)} into {where}")
        else:
            env.lose(name, "it names no secret with a source; add it to the job's 'secrets'")
    secrets.skip(*secrets)  # One has an effect only where it is used.


def add_marathon_variables(job: dict[str, Any], app: Fields, app_id: str, network: Network) -> None:
    """The app's own variables win, as they do in Marathon."""
    taken = {*job["env"], *job["secrets"], *map(port_variable, job["ports"])}
    for name, value in job["env"].items():
        for reference in dict.fromkeys(REFERENCE.findall(value)):
            if reference.startswith("HASCHED_") or reference in map(port_variable, job["ports"]):
                app.lose(f"env.{name}", f"hasched puts a value in place of $({reference})")
    given = _task_variables(network) | _app_variables(job, app, app_id)
    job["env"] |= {name: value for name, value in given.items() if name not in taken}

    container = job.get("container", {})
    command = job.get("command", container.get("args", []))
    words = [command] if isinstance(command, str) else command
    mentioned = set(_MENTION.findall(" ".join([*words, *job["env"].values()])))
    for name in sorted(mentioned - job["env"].keys() - taken):
        if name.startswith("MARATHON_APP_"):
            app.lose(f"${name}", "it is not set; add it to 'env'")
    if isinstance(command, list):
        for name in dict.fromkeys(REFERENCE.findall(" ".join(command))):
            if name in taken or name in job["env"] or name.startswith("HASCHED_"):
                app.lose("args", f"hasched puts the variable's value in place of $({name})")


def _task_variables(network: Network) -> dict[str, str]:
    numbers = [str(port.host or f"$({port_variable(port.name)})") for port in network.ports]
    variables = {"PORT": numbers[0], "PORTS": ",".join(numbers)} if numbers else {}
    for index, (port, number) in enumerate(zip(network.ports, numbers, strict=True)):
        variables[f"PORT{index}"] = number
        if asked_for := port.inside if network.is_bridge else port.service:
            variables[f"PORT_{asked_for}"] = number
        if _SHELL_NAME.fullmatch(port.written_name):
            variables[f"PORT_{port.written_name.upper()}"] = number
    return variables | {"HOST": "$(HASCHED_HOST)", "MESOS_TASK_ID": "$(HASCHED_TASK_ID)"}


def _app_variables(job: dict[str, Any], app: Fields, app_id: str) -> dict[str, str]:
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
        elif variable in variables:
            app.note(f"labels.{label}", f"another label already sets {variable}")
        elif len(value) <= _LONGEST_LABEL_VARIABLE:
            variables[variable] = value
            names.append(name)
    return variables | ({"MARATHON_APP_LABELS": " ".join(names)} if names else {})
