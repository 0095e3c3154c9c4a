"""Marathon's and Metronome's secrets. Each gets a file name that no other secret has."""

import hashlib
import posixpath
import re

from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.imports.task import uses_docker
from hasched.spec.units import quote
from hasched.spec.values import FILE_NAME, MAX_NAME_LENGTH


class SecretFiles:
    """The secrets' file names in one import, whose apps share one secrets folder."""

    def __init__(self) -> None:
        self._source_of: dict[str, str] = {}

    def name_for(self, source: str) -> str:
        """`shop/db` is `shop_db`. If that is another's, or no valid name, it ends in a hash."""
        source = source.lstrip("/")
        name = re.sub(r"[^A-Za-z0-9._-]", "_", source)
        is_valid = len(name) <= MAX_NAME_LENGTH and re.fullmatch(FILE_NAME, name)
        if not is_valid or self._source_of.get(name, source) != source:
            digest = hashlib.sha256(ascii(source).encode()).hexdigest()[:8]
            name = f"{name.lstrip('.-')[: MAX_NAME_LENGTH - len(digest) - 1] or 'secret'}-{digest}"
        self._source_of[name] = source
        return name


class Secrets:
    """The `secrets` of one definition, which its variables and volumes refer to."""

    def __init__(self, owner: Fields, files: SecretFiles) -> None:
        self._defined, self._files = owner.section("secrets"), files
        self._defined.skip(*self._defined)  # One has an effect only where it is used.

    def file_for(self, secret: str, user: Fields, key: str) -> str | None:
        """The name that a job has for it. The remark goes on the `user`'s `key`."""
        if not (source := self._defined.section(secret).text("source")):
            user.lose(key, "it names no secret with a source; add that to the job")
            return None
        file = self._files.name_for(source)
        user.note(key, f"store the secret {quote(source)} under the name {file}")
        return file

    def add_file(self, job: Keys, member: Keys, volume: Fields, secret: str, path: str) -> None:
        """Puts a secret at a path of the `member`, which is the job or one of its sidecars."""
        if not (file := self.file_for(secret, volume, "secret")):
            return
        if not path.startswith("/"):
            job.setdefault("files", {})[posixpath.normpath(path)] = {"secret": file}
        elif uses_docker(member):
            job.setdefault("files", {})[f"secrets/{file}"] = {"secret": file}
            member["container"]["mounts"].append(f"secrets/{file}:{path}:ro")
        else:
            job.setdefault("files", {})[f"secrets/{file}"] = {"secret": file}
            advice = f"only docker mounts a single file; it is $MESOS_SANDBOX/secrets/{file}"
            volume.lose("secret", advice)
