"""The files that a job writes into each task's sandbox, from its own text or from a secret."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from hasched.spec import values
from hasched.spec.field_errors import FieldError
from hasched.spec.field_types import TEXT, Flag, MaxKeys, Parse, Schema, SecretName, Text, either
from hasched.spec.sections.base import Section
from hasched.spec.units import quote

MAX_FILES = 100
MAX_PATH_BYTES = 255

# In the sandbox of a docker container. Docker reads them there, as root on the agent.
DOCKER_CONFIG = ".docker/config.json"
DOCKER_SECRETS = ".docker/secrets.env"


class InlineFile(Section):
    """A file's text, or a mapping with exactly one of text and secret."""

    shorthand_key = "text"

    text: Text | None = None
    """The content, byte for byte."""
    secret: SecretName | None = None
    """The secret of the job's namespace whose value is the content."""
    executable: Flag = False
    """Makes the file executable."""

    def normal_form(self) -> object:
        return self.text if self.secret is None and not self.executable else super().normal_form()

    @classmethod
    def _complete_schema(cls, schema: Schema) -> None:
        """Plain text stands for the mapping, though `text` itself may be left out."""
        super()._complete_schema(schema)
        del schema["anyOf"], schema["default"]
        schema |= either(TEXT, schema)

    @model_validator(mode="after")
    def _have_one_content(self) -> Self:
        if (self.text is None) == (self.secret is None):
            raise ValueError("give exactly one of 'text' and 'secret'")
        return self


def is_docker_config(path: str) -> bool:
    return posixpath.normpath(path).partition("/")[0] in (".docker", ".dockercfg")


def folders_of(path: str) -> Iterator[str]:
    """The folders that lead to a path in the sandbox: a/b and a, for a/b/c."""
    while path := posixpath.dirname(path):
        yield path


def conflicts(files: Mapping[str, InlineFile], job: Mapping[str, Any]) -> Iterator[FieldError]:
    volumes = {volume.path for volume in job.get("volumes", ())}
    container = job.get("container")
    runtime = container and container.runtime
    mounted = {posixpath.normpath(m.host_path) for m in container.mounts} if container else set()
    for path in files:
        if above := next((folder for folder in folders_of(path) if folder in files), None):
            problem = f"{quote(above)} is a file, so it cannot be a folder too"
        elif path.partition("/")[0] in volumes:
            problem = "this is in a volume, which is the task's own; copy it there in the command"
        elif runtime == "docker" and is_docker_config(path):
            problem = "Docker would read this on the agent; use 'container.pull_secret'"
        elif runtime == "mesos" and path in mounted:
            problem = "the mesos runtime can mount only its folder, as in conf:/etc/app"
        else:
            continue
        yield FieldError((path,), problem)


def _parse_path(value: object) -> str:
    path = values.line(value)
    if path.startswith("/"):
        raise ValueError(
            f"{quote(path)} is not inside the sandbox; use a relative path, and in a container "
            "put it in place with 'container.mounts'"
        )
    if (plain := posixpath.normpath(values.sandbox_path(path))) != path:
        raise ValueError(f"write the file's path as {quote(plain)}")
    if len(path.encode()) > MAX_PATH_BYTES:
        raise ValueError(f"a file's path has at most {MAX_PATH_BYTES} bytes")
    if (top := path.partition("/")[0]) in ("stdout", "stderr"):
        raise ValueError(f"the sandbox keeps the task's output in {top}; choose another name")
    return path


def _text_or_mapping(value: object) -> object:
    return value if isinstance(value, Mapping | InlineFile) else values.text(value)


_Path = Annotated[
    str, Parse(_parse_path, {"type": "string", "pattern": "^[^/]", "maxLength": MAX_PATH_BYTES})
]
InlineFiles = Annotated[
    dict[_Path, Annotated[InlineFile, BeforeValidator(_text_or_mapping)]],
    MaxKeys(MAX_FILES),
    AfterValidator(lambda files: dict(sorted(files.items()))),
]
