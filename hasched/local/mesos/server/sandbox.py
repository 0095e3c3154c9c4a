"""The directory and environment in which a command runs."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hasched.local.mesos.server.agent_disk import AgentDisk
from hasched.local.processes import task_search_path
from hasched.proto.mesos_pb2 import CommandInfo, Environment, Resource


@dataclass
class Sandbox:
    disk: AgentDisk
    path: Path
    environment: dict[str, str] = field(default_factory=dict)

    def spawn(self, command: CommandInfo) -> subprocess.Popen[bytes]:
        """Start the command in a session of its own. Raises OSError or ValueError."""
        if not command.HasField("value"):
            raise ValueError("it has no value")
        if command.shell:
            program, argv = "/bin/sh", ["sh", "-c", command.value]
        else:
            program, argv = command.value, list(command.arguments) or [command.value]
        base = {
            "PATH": task_search_path(),
            "MESOS_SANDBOX": str(self.path),
            "MESOS_DIRECTORY": str(self.path),
        }
        with (self.path / "stdout").open("ab") as out, (self.path / "stderr").open("ab") as err:
            return subprocess.Popen(
                argv,
                executable=program,
                cwd=self.path,
                env=base | self.environment | variables_of(command),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def link_volumes(self, resources: Iterable[Resource]) -> None:
        for volume in resources:
            if not volume.disk.HasField("persistence"):
                continue
            name = volume.disk.volume.container_path
            if "/" in name:
                # As Mesos does without its filesystem/linux isolator, though it tells only its log.
                self.complain(f"The volume at {name!r} is left out, since its path has a slash.")
                continue
            if (link := self.path / name).is_symlink():
                link.unlink()
            link.symlink_to(self.disk.volume_path(volume))

    def complain(self, line: str) -> None:
        with (self.path / "stderr").open("a", errors="replace") as stderr:
            print(line, file=stderr)


def variables_of(command: CommandInfo) -> dict[str, str]:
    return {variable.name: _value(variable) for variable in command.environment.variables}


def _value(variable: Environment.Variable) -> str:
    secret = variable.type == Environment.Variable.SECRET
    return os.fsdecode(variable.secret.value.data) if secret else variable.value
