"""A task's variables: its own, its secrets, and those that its old scheduler gave it."""

import re
from collections.abc import Mapping

from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.imports.secrets import Secrets
from hasched.spec.launch_size import REFERENCE
from hasched.spec.values import MAX_NAME_LENGTH, port_variable

OF_THE_TASK = {"HOST": "$(HASCHED_HOST)", "MESOS_TASK_ID": "$(HASCHED_TASK_ID)"}

_MENTION = re.compile(r"\$\{?(\w+)", re.ASCII)
_LONGEST_LABEL_VARIABLE = 511


def add_own_variables(job: Keys, env: Fields, secrets: Secrets) -> None:
    """Marathon's and Metronome's form, where a value is text or names a secret."""
    plain, secret = job.setdefault("env", {}), job.setdefault("secrets", {})
    for name in env:
        plain.pop(name, None)
        secret.pop(name, None)
        if not isinstance(env.raw(name), dict):
            plain[name] = env.text(name)
        elif file := secrets.file_for(env.section(name).text("secret"), env, name):
            secret[name] = file


def add_given_variables(job: Keys, fields: Fields, given: Mapping[str, str], prefix: str) -> None:
    """The job's own variables win. It reports those with the `prefix` that are used but not set."""
    ports = set(map(port_variable, job.get("ports", ())))
    taken = {*job["env"], *job.get("secrets", ()), *ports}
    for name, value in job["env"].items():
        for reference in dict.fromkeys(REFERENCE.findall(value)):
            if reference.startswith("HASCHED_") or reference in ports:
                fields.lose(f"env.{name}", f"hasched puts a value in place of $({reference})")
    job["env"] |= {name: value for name, value in given.items() if name not in taken}
    taken |= given.keys()

    command = job.get("command", job.get("container", {}).get("args", []))
    words = [command] if isinstance(command, str) else command
    for name in sorted(set(_MENTION.findall(" ".join([*words, *job["env"].values()]))) - taken):
        if name.startswith(prefix):
            fields.lose(f"${name}", "it is not set; add it to 'env', or do without it")
    if isinstance(command, list):
        for name in dict.fromkeys(REFERENCE.findall(" ".join(command))):
            if name in taken or name.startswith("HASCHED_"):
                fields.lose("args", f"hasched puts the variable's value in place of $({name})")


def resource_variables(job: Keys, prefix: str) -> dict[str, str]:
    """Marathon's, which Metronome's tasks get too."""
    amounts = {name: job["resources"].get(name, 0) for name in ("cpus", "mem", "disk", "gpus")}
    return {
        f"{prefix}_RESOURCE_{name.upper()}": str(int(amount) if name == "gpus" else float(amount))
        for name, amount in amounts.items()
    }


def label_variables(labels: Mapping[str, str], fields: Fields) -> dict[str, str]:
    """Marathon's, which Metronome's tasks get too."""
    variables: dict[str, str] = {}
    names = []
    for label, value in labels.items():
        name = re.sub("[^A-Za-z0-9_]+", "_", label).upper()
        variable = f"MARATHON_APP_LABEL_{name}"
        if len(variable) > MAX_NAME_LENGTH:
            fields.note(f"labels.{label}", "it is too long for a MARATHON_APP_LABEL_ variable")
        elif variable in variables:
            fields.note(f"labels.{label}", f"another label already sets {variable}")
        elif len(value) <= _LONGEST_LABEL_VARIABLE:
            variables[variable] = value
            names.append(name)
    return variables | ({"MARATHON_APP_LABELS": " ".join(names)} if names else {})
