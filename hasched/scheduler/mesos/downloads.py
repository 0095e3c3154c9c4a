"""The files that an agent downloads from the leader, for a task that no shell of ours starts.

Mesos has no field for a file, and puts every variable on the command line of `docker run`. But its
fetcher fills the sandbox before Docker runs, and Docker reads two files from there: the registry's
credentials, and a list of variables. So the launch holds only URLs, each of which works once.
"""

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Attempt
from hasched.spec.job import Job as Spec
from hasched.spec.names import full_name
from hasched.spec.sections.inline_files import DOCKER_CONFIG, DOCKER_SECRETS

# Returns the URL of an attempt's download with that number and content.
OfferDownload = Callable[[Attempt, int, str], str]

_MAX_ENV_LINE_BYTES = 64 * 1024 - 1
_DOCKER_HUB = "https://index.docker.io/v1/"
# Other keys of Docker's configuration would have it run programs, as root.
_CREDENTIAL_KEYS = ("auth", "username", "password", "identitytoken", "registrytoken")


class UnusableSecret(Exception):
    """Its message names the secret, and holds no part of the value."""


class Download(NamedTuple):
    path: str
    content: str
    is_secret: bool
    executable: bool = False


def refuse_downloads(attempt: Attempt, number: int, content: str) -> str:
    raise RuntimeError("no replica serves downloads")


def downloads_of(spec: Spec, secrets: Mapping[str, str]) -> Iterator[Download]:
    def value(name: str) -> str:
        return secrets[full_name(spec.namespace, name)]

    if spec.container and (name := spec.container.pull_secret):
        yield Download(DOCKER_CONFIG, _docker_config(spec.container.image, name, value(name)), True)
    if spec.has_env_file:
        lines = (_env_line(var, name, value(name)) for var, name in sorted(spec.secrets.items()))
        yield Download(DOCKER_SECRETS, "".join(lines), True)
    for path, file in () if spec.starts_in_shell else spec.files.items():
        content = value(file.secret) if file.secret else file.text or ""
        yield Download(path, content, bool(file.secret), file.executable)


def add_downloads(
    command: mesos.CommandInfo, attempt: Attempt, downloads: list[Download], offer: OfferDownload
) -> None:
    """The fetcher logs all URLs as it starts, so the secrets' are used up first.

    The other files come after the job's `fetch`, whose files they replace.
    """
    for number, file in enumerate(downloads):
        url = offer(attempt, number, file.content)
        uri = mesos.CommandInfo.URI(
            value=url, output_file=file.path, executable=file.executable, extract=False
        )
        command.uris.insert(0 if file.is_secret else len(command.uris), uri)


def _env_line(variable: str, name: str, value: str) -> str:
    line = f"{variable}={value}\n"
    if "\n" in value or value.endswith("\r") or len(line.encode()) > _MAX_ENV_LINE_BYTES:
        raise UnusableSecret(
            f"Docker takes a secret variable only as one line of under 64 KiB, which the secret "
            f"{name!r} is not. Give it to the task in `files`."
        )
    return line


def _docker_config(image: str, name: str, value: str) -> str:
    try:
        if value.lstrip().startswith("{"):
            auths = {
                registry: {key: entry[key] for key in _CREDENTIAL_KEYS if key in entry}
                for registry, entry in json.loads(value)["auths"].items()
            }
        else:
            user, password = value.split(":", 1)
            encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
            auths = {_registry_of(image): {"auth": encoded}}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        auths = {}
    if not any(auths.values()):
        raise UnusableSecret(
            f"The pull_secret {name!r} holds no credentials. Set it to USER:PASSWORD, or to a "
            "config.json of Docker's that has them under 'auths'."
        )
    return json.dumps({"auths": auths})


def _registry_of(image: str) -> str:
    """As Docker reads a name: its first part is a host only if it looks like one."""
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return first if is_host and first not in ("docker.io", "index.docker.io") else _DOCKER_HUB
