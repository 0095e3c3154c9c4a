"""The files of deploy/, and the programs that read them."""

import os
import shutil
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from hasched.local.processes import task_search_path

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def find(program):
    """deploy/install-missing puts some programs beside this Python."""
    return shutil.which(program, path=os.pathsep.join([task_search_path(), "/usr/sbin"]))


def tool(program):
    path = find(program)
    assert path, f"{program} is missing; `make test` installs it"
    return path


def attempt(*command, **options):
    options = {"capture_output": True, "text": True, "timeout": 170, **options}
    return subprocess.run(list(map(str, command)), **options)


def run(*command, **options):
    """The output of a command that must succeed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
    return result.stdout


def read_yaml(source):
    return YAML(typ="safe", pure=True).load(source)


def prepare_compose(directory, master):
    """Runs `prepare` in a copy of deploy/, and gives the copy's folder."""
    private = shutil.ignore_patterns("private", ".env")
    folder = shutil.copytree(DEPLOY, directory / "deploy", ignore=private) / "docker"
    run(folder / "prepare", master)
    return folder


def compose_services(folder):
    """As Compose itself reads them, with their mounts as {path inside: source}."""
    compose = [find("docker-compose")] if find("docker-compose") else [tool("docker"), "compose"]
    ours = {name: value for name, value in os.environ.items() if not name.startswith("HASCHED_")}
    printed = run(*compose, "--profile", "init", "config", cwd=folder, env=ours)
    services = read_yaml(printed)["services"]
    for service in services.values():
        # Compose 1 prints the short form, and later ones the long.
        service["mounts"] = dict(
            mount.split(":")[1::-1]
            if isinstance(mount, str)
            else (mount["target"], mount["source"])
            for mount in service["volumes"]
        )
    return services
