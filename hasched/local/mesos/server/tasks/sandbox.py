"""The directory and environment in which a command runs."""

import json
import os
import subprocess
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from hasched.local.mesos.server.tasks.agent_disk import AgentDisk
from hasched.local.mesos.server.tasks.users import User, give_to
from hasched.local.mesos.server.wire.mesos_json import to_json
from hasched.local.processes import task_search_path
from hasched.proto.mesos_pb2 import CommandInfo, Environment, Resource
from hasched.spec.launch_size import ARGUMENT_BYTES

_AGENTS_OWN_BYTES = 2_000  # about what a real agent's variables add


@dataclass
class Sandbox:
    disk: AgentDisk
    path: Path
    user: User | None
    environment: dict[str, str] = field(default_factory=dict)

    def prepare(self) -> None:
        """Creates `stdout` and `stderr`, and gives the sandbox to the task's user."""
        for name in ("stdout", "stderr"):
            (self.path / name).touch(0o600)
            if self.user:
                os.chown(self.path / name, self.user.uid, self.user.gid)
        give_to(self.path, self.user)

    def nest(self, task_id: str) -> "Sandbox":
        """The sandbox of a task of a group, in this one of its executor."""
        for name in ("containers", "tasks"):
            # The executor's user owns this folder, and could put a link to one of root's there.
            if (folder := self.path / name).is_symlink():
                raise ValueError(f"{name!r} is a link")
            folder.mkdir(exist_ok=True)
        nested = Sandbox(self.disk, self.path / "containers" / str(uuid.uuid4()), self.user)
        nested.path.mkdir()
        nested.prepare()
        (self.path / "tasks" / task_id).symlink_to(nested.path)
        return nested

    def spawn(self, command: CommandInfo) -> subprocess.Popen[bytes]:
        """Start the command in a session of its own. Raises OSError or ValueError."""
        if not command.HasField("value"):
            raise ValueError("it has no value")
        if command.shell:
            program, argv = "/bin/sh", ["sh", "-c", command.value]
        else:
            program, argv = command.value, list(command.arguments) or [command.value]
        base = {
            "PATH": task_search_path(for_other_user=bool(self.user and self.user.uid)),
            "MESOS_SANDBOX": str(self.path),
            "MESOS_DIRECTORY": str(self.path),
        }
        uid, gid, groups = self.user or (None, None, None)
        with self._append_to("stdout") as out, self._append_to("stderr") as err:
            return subprocess.Popen(
                argv,
                executable=program,
                cwd=self.path,
                env=base | self.environment | variables_of(command),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                user=uid,
                group=gid,
                extra_groups=groups,
                umask=0o022,
            )

    def link_volumes(self, resources: Iterable[Resource]) -> None:
        for volume in resources:
            if not volume.disk.HasField("persistence"):
                continue
            name = volume.disk.volume.container_path
            if "/" in name:
                # As Mesos does without its filesystem/linux isolator, though it tells only its log.
                self.log_error(f"The volume at {name!r} is left out, since its path has a slash.")
                continue
            if (link := self.path / name).is_symlink():
                link.unlink()
            give_to(self.disk.volume_path(volume), self.user)
            link.symlink_to(self.disk.volume_path(volume))

    def log_error(self, line: str) -> None:
        with self._append_to("stderr") as stderr:
            stderr.write(f"{line}\n".encode(errors="replace"))

    def _append_to(self, name: str) -> BinaryIO:
        # The task owns the folder, so it could put a link to one of root's files there, or a pipe.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        return open(os.open(self.path / name, flags, 0o600), "ab")


def exceeds_one_argument(command: CommandInfo, environment: Mapping[str, str]) -> bool:
    """Mesos's command executor passes the command and the whole environment as one JSON text."""
    variables = [{"name": n, "type": "VALUE", "value": v} for n, v in environment.items()]
    launch = {"command": to_json(command), "environment": {"variables": variables}}
    text = json.dumps(launch, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode(errors="replace")) + _AGENTS_OWN_BYTES >= ARGUMENT_BYTES


def variables_of(command: CommandInfo) -> dict[str, str]:
    return {variable.name: _value(variable) for variable in command.environment.variables}


def _value(variable: Environment.Variable) -> str:
    secret = variable.type == Environment.Variable.SECRET
    return os.fsdecode(variable.secret.value.data) if secret else variable.value
