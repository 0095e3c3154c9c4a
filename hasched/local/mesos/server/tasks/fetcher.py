"""Fills a sandbox from a command's URIs. As in Mesos, it is a process of its own.

It takes the sandbox and its user as arguments and a CommandInfo on stdin, and says on stdout why
it failed.
"""

import encodings.cp437
import encodings.idna  # noqa: F401  The task's user may be unable to import these two later.
import gzip
import lzma
import os
import shutil
import ssl
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import requests

from hasched.local.mesos.server.tasks.users import find_user
from hasched.proto.mesos_pb2 import CommandInfo

_TARS = (".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz")
_STALL_SECONDS = 60
_BAD_ARCHIVE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


def fetch(uri: CommandInfo.URI) -> None:
    """The file's name in the sandbox, query and all, decides whether it is an archive."""
    target = Path(uri.output_file or uri.value.rpartition("/")[2])
    _require_inside(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    if uri.value.startswith(("http://", "https://")):
        _download(uri.value, target)
    else:
        shutil.copy(_local_path(uri.value), target)
    if uri.executable:
        target.chmod(0o755)
    elif uri.extract:
        _extract(target)


def _local_path(uri: str) -> str:
    path = uri.removeprefix("file://localhost").removeprefix("file://")
    if not path.startswith("/"):
        raise ValueError("the stand-in takes only absolute paths, file://, http:// and https://")
    return path


def _download(url: str, target: Path) -> None:
    headers = {"Accept-Encoding": "identity"}
    # The authorities that come with `requests` may lie where the task's user cannot read them.
    verify = os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile or True
    with requests.get(
        url, headers=headers, stream=True, timeout=_STALL_SECONDS, verify=verify
    ) as response:
        if response.status_code != 200:
            raise ValueError(f"the server answered {response.status_code}")
        with target.open("wb") as file:
            file.writelines(response.iter_content(1 << 16))


def _extract(archive: Path) -> None:
    if archive.name.endswith(_TARS):
        with tarfile.open(archive) as tar:
            for member in tar:
                _require_inside(Path(member.name))
                if member.islnk():
                    _require_inside(Path(member.linkname))
                tar.extract(member)
    elif archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                path = Path(zipped.extract(entry))
                if mode := entry.external_attr >> 16 & 0o777:
                    path.chmod(mode)
    elif archive.suffix == ".gz":
        with gzip.open(archive) as packed, Path(archive.stem).open("wb") as plain:
            shutil.copyfileobj(packed, plain)


def _require_inside(path: Path) -> None:
    if not path.resolve().is_relative_to(Path.cwd()):
        raise ValueError(f"{str(path)!r} leads out of the sandbox")


def main() -> int:
    os.chdir(sys.argv[1])
    os.umask(0o022)
    if user := find_user(sys.argv[2]):
        user.become()
    for uri in CommandInfo.FromString(sys.stdin.buffer.read()).uris:
        try:
            fetch(uri)
        except (OSError, ValueError, *_BAD_ARCHIVE) as error:
            print(f"Failed to fetch {uri.value!r}: {error}")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
