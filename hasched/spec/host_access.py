"""Which of a job's keys reach the agent itself, and through it the tasks of other namespaces.

The rules follow what Mesos does with each key, and as which user. tests/spec/test_host_access.py
says for every other key why it is harmless, and fails for a key that it does not know.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from hasched.spec.job import Job
from hasched.spec.sections.container import Container
from hasched.spec.sections.docker_options import Reach, reaching
from hasched.spec.sections.inline_files import folders_of, is_docker_config
from hasched.spec.sections.sandbox import Fetch

# Mesos takes a URI with no scheme, or with `file://`, for a path on the agent. It gives every
# scheme but the first four to Hadoop, which has more spellings of a local path, such as `FILE://`.
_REMOTE_SCHEMES = ("http", "https", "ftp", "ftps", "hdfs", "hftp", "s3", "s3a", "s3n")
_REMOTE = tuple(f"{scheme}://" for scheme in _REMOTE_SCHEMES)
_ARCHIVES = (".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".zip")
# The variables that steer Mesos's own programs, the C library, or a library that they load.
_FOR_THE_EXECUTOR = re.compile(
    "(LD|MESOS|LIBPROCESS|GLOG|GLIBC|GCONV|OPENSSL|GNUTLS|SASL|GSS|GRPC)_.*|KRB5.*"
    "|MALLOC_TRACE|LOCPATH|NLSPATH|HOSTALIASES"
)
# Those that choose which `curl` makes an HTTP check, or which files it reads and writes.
_FOR_CURL = re.compile("PATH|HOME|XDG_CONFIG_HOME|CURL_HOME|SSLKEYLOGFILE|QLOGDIR")


class HostAccess(NamedTuple):
    key: str
    effect: str  # follows the key in a sentence. It quotes no value, which may hold a password.
    alternative: str


def host_access(job: Job) -> Iterator[HostAccess]:
    for number, file in enumerate(job.fetch):
        if not file.uri.startswith(_REMOTE):
            schemes = ", ".join(_REMOTE_SCHEMES)
            yield HostAccess(
                f"fetch[{number}].uri",
                "may name a file on the agent",
                f"give a URL that begins with one of {schemes}, in lower case",
            )
        # An archive's links are followed: by the fetcher, as the user who owns the sandboxes and
        # the cache of every docker task, and by the agent, as root, when it then mounts there.
        # The mesos runtime mounts first, and fetches as the job's own user.
        elif job.uses_docker and _is_unpacked(file):
            yield HostAccess(
                f"fetch[{number}].extract",
                "unpacks an archive on the agent, where its links can lead out of the container",
                "set 'extract: false' and unpack it in the command, or use 'runtime: mesos'",
            )
        elif job.uses_docker and is_docker_config(file.output_file or posixpath.basename(file.uri)):
            yield HostAccess(
                f"fetch[{number}].output_file",
                "configures Docker, which runs as root on the agent",
                "use 'container.pull_secret'",
            )
    if job.container:
        yield from _of_container(job, job.container)
    for key, members in (("init", job.init), ("sidecars", job.sidecars)):
        for number, member in enumerate(members):
            for found in _of_container(job, member.container) if member.container else ():
                yield found._replace(key=f"{key}[{number}].{found.key}")


def _is_unpacked(file: Fetch) -> bool:
    names = (file.uri, file.output_file or "")
    is_archive = any(name.rstrip("/").endswith(_ARCHIVES) for name in names)
    return is_archive and file.extract and not file.executable


def _of_container(job: Job, container: Container) -> Iterator[HostAccess]:
    if container.privileged:
        yield HostAccess("container.privileged", "gives root on the agent", "leave it out")
    for name in reaching(container.options, Reach.AGENT, Reach.ROOT):
        yield HostAccess(f"container.options.{name}", "reaches the agent", "leave it out")
    # An agent whose registry is a folder joins the name to that folder.
    if ".." in re.split("[/:@]", container.image):
        yield HostAccess("container.image", "names a path on the agent", "write it with no '..'")
    # Any other path in the sandbox, and any inside a volume, may be a link that a task has left.
    own = {volume.path for volume in job.volumes}
    if not job.members:  # a sidecar's restart mounts again, after the task may have changed them
        own |= {each for path in job.files for each in (path, *folders_of(path))}
    for number, mount in enumerate(container.mounts):
        key = f"container.mounts[{number}]"
        if posixpath.normpath(mount.host_path) not in own:
            files = "" if job.members else ", or its 'files'"
            alternative = f"mount only whole volumes of the job{files}, as in data:/data"
            yield HostAccess(key, "can lead to any path on the agent", alternative)
        elif ".." in mount.container_path.split("/"):
            yield HostAccess(key, "has the agent make a folder outside the image", "use no '..'")
    if container.runtime == "mesos" and not (job.executor or job.members):
        yield from _of_root_executor(job)


def _of_root_executor(job: Job) -> Iterator[HostAccess]:
    """To enter an image, Mesos runs its command executor as root, with the task's variables."""
    for key, check in (("health", job.health), ("ready", job.ready)):
        if check and check.command:
            effect = "runs as root under the mesos runtime"
            yield HostAccess(f"{key}.command", effect, "check by 'http' or 'tcp'")
    uses_curl = bool(job.health and job.health.path)
    for key, names in (("env", job.env), ("secrets", job.secrets)):
        for name in names:
            if _FOR_THE_EXECUTOR.fullmatch(name) or (uses_curl and _FOR_CURL.fullmatch(name)):
                yield HostAccess(
                    f"{key}.{name}",
                    "reaches a process that runs as root under the mesos runtime",
                    "set that variable in the command or the image",
                )
