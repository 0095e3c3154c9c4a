"""One agent's directory: its ID, its checkpoints, its volumes and its sandboxes."""

import hashlib
import json
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from google.protobuf import json_format

from hasched.errors import HaschedError
from hasched.local.directory import replace_text
from hasched.local.mesos.model import Checkpoint, CheckpointedResources, Resources, SavedTask
from hasched.local.mesos.model.messages import OperationTag
from hasched.local.mesos.reachable import PASSAGE_MODE
from hasched.local.mesos.server.wire.formats import JSON
from hasched.local.mesos.server.wire.http import Request, Response, text
from hasched.local.mesos.server.wire.mesos_json import to_json
from hasched.proto.mesos_pb2 import FrameworkInfo, Resource, TaskStatus

_MAX_READ_BYTES = 64 * 1024


class AgentDisk:
    def __init__(self, directory: Path) -> None:
        self._id_path = directory / "id"
        self._checkpoints = directory / "checkpoints"
        self._sandboxes = directory.resolve() / "sandboxes"
        self._checkpointed = directory / "reservations.json"
        self._volumes = directory.resolve() / "volumes" / "roles"
        self._checkpoints.mkdir(parents=True, exist_ok=True)
        self._checkpoints.chmod(0o700)
        # An earlier release let anyone list these.
        for folder in (self._sandboxes, self._sandboxes / "frameworks", *self._volumes.glob("*")):
            with suppress(FileNotFoundError):
                folder.chmod(PASSAGE_MODE)

    def load_id(self) -> str | None:
        return self._id_path.read_text().strip() if self._id_path.exists() else None

    def save_id(self, agent_id: str) -> None:
        if agent_id != self.load_id():
            replace_text(self._id_path, f"{agent_id}\n")

    def load_tasks(self) -> list[SavedTask]:
        """As in Mesos, a checkpoint that did not survive a power cut counts as none."""
        tasks = []
        for path in sorted(self._checkpoints.glob("*.json")):
            with suppress(ValueError, KeyError, TypeError, json_format.ParseError):
                saved = json.loads(path.read_text())
                framework = json_format.ParseDict(saved["framework"], FrameworkInfo())
                end = saved["end"] and json_format.ParseDict(saved["end"], TaskStatus())
                tasks.append(SavedTask(framework, saved["task_id"], end))
        return tasks

    def apply(self, checkpoint: Checkpoint) -> None:
        task = checkpoint.task
        key = hashlib.sha256(f"{task.framework.id.value}/{task.task_id}".encode()).hexdigest()
        path = self._checkpoints / f"{key}.json"
        if checkpoint.keep:
            end = task.end and to_json(task.end)
            saved = {"framework": to_json(task.framework), "task_id": task.task_id, "end": end}
            replace_text(path, json.dumps(saved))
        else:
            path.unlink(missing_ok=True)

    def load_resources(self) -> CheckpointedResources:
        if not self._checkpointed.exists():
            return CheckpointedResources()
        try:
            saved = json.loads(self._checkpointed.read_text())
            reserved = [json_format.ParseDict(item, Resource()) for item in saved["reserved"]]
            tags = [
                OperationTag(bytes.fromhex(first), *rest) for first, *rest in saved["operations"]
            ]
        except (ValueError, KeyError, TypeError, json_format.ParseError) as error:
            raise HaschedError(f"Cannot read {self._checkpointed}: {error}") from None
        return CheckpointedResources(Resources.from_proto(reserved), tuple(tags))

    def save_resources(self, checkpointed: CheckpointedResources) -> None:
        """Also makes the directories of new volumes, and removes those of destroyed ones."""
        reserved = checkpointed.reserved.to_proto()
        wanted = {self.volume_path(item) for item in reserved if item.disk.HasField("persistence")}
        for path in wanted:
            path.mkdir(0o700, parents=True, exist_ok=True)
        for path in set(self._volumes.glob("*/*")) - wanted:
            shutil.rmtree(path, ignore_errors=True)
        operations = [
            (tag.uuid.hex(), tag.framework_id, tag.id) for tag in checkpointed.unacknowledged
        ]
        saved = {"reserved": [to_json(item) for item in reserved], "operations": operations}
        replace_text(self._checkpointed, json.dumps(saved))

    def volume_path(self, volume: Resource) -> Path:
        role = volume.reservations[-1].role if volume.reservations else volume.role
        return self._volumes / role.replace("/", " ") / volume.disk.persistence.id

    def new_sandbox(self, framework_id: str, task_id: str) -> Path:
        runs = self._sandboxes / "frameworks" / framework_id / "executors" / task_id / "runs"
        sandbox = runs / str(uuid.uuid4())
        sandbox.mkdir(parents=True)
        (runs / "latest").unlink(missing_ok=True)
        (runs / "latest").symlink_to(sandbox.name)
        return sandbox

    def read(self, request: Request) -> Response:
        """Answer /files/read. With no offset, the answer's offset is the file's size."""
        query = request.query
        try:
            offset, length = int(query.get("offset", -1)), int(query.get("length", -1))
        except ValueError:
            return text(400, "'offset' and 'length' must be whole numbers")
        if "path" not in query or min(offset, length) < -1:
            return text(400, "Expected 'path', and no negative 'offset' or 'length'")
        try:
            path = Path(os.path.realpath(self._sandboxes / query["path"].lstrip("/")))
            if not any(map(path.is_relative_to, (self._sandboxes, self._volumes))):
                return text(400, "The path leads out of the sandboxes")
            if path.exists() and not path.is_file():
                return text(400, "The path is not that of a regular file")
            offset, data = _read_piece(path, offset, length)
        except (OSError, ValueError):
            return text(404, "There is no such file")
        # Mesos puts the file's bytes in the JSON as they are, even where they are not UTF-8.
        body = json.dumps({"data": data.decode("latin-1"), "offset": offset}, ensure_ascii=False)
        return Response(200, body.encode("latin-1"), {"Content-Type": JSON})


def _read_piece(path: Path, offset: int, length: int) -> tuple[int, bytes]:
    size = path.stat().st_size
    if not 0 <= offset < size:
        return size, b""
    with path.open("rb") as file:
        file.seek(offset)
        return offset, file.read(_MAX_READ_BYTES if length < 0 else min(length, _MAX_READ_BYTES))
