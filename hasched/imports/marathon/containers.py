"""An app's container: its image, its limits and its volumes."""

from hasched.imports import docker as images
from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.imports.secrets import Secrets
from hasched.imports.task import plain, uses_docker

NO_LINUX_INFO = "a job cannot set seccomp or IPC; set the agents' defaults"
NO_PULL_SECRET = "under the mesos runtime a job has no credentials; give the agents --docker_config"


def add_container(
    job: Keys, app: Fields, container: Fields, docker: Fields, secrets: Secrets
) -> None:
    by_mesos = container.word("type", ("DOCKER", "MESOS")) == "MESOS"
    container.lose_if_set("linuxInfo", NO_LINUX_INFO)
    if docker:
        pull = docker.flag("forcePullImage")
        images.add_image(job, docker.text("image"), by_mesos=by_mesos, always_pull=pull)
        if docker.flag("privileged") and not by_mesos:  # the Mesos containerizer ignores it
            job["container"]["privileged"] = True
        images.add_parameters(job, docker)
        _add_credentials(job, docker, secrets)
    if app.flag("tty") and uses_docker(job):
        images.add_option(job, "tty", "true")
    elif app.flag("tty"):
        app.lose("tty", "only a docker container can have a terminal")
    for volume in container.sections("volumes"):
        _add_volume(job, volume, secrets)


def read_limits(owner: Fields) -> dict[str, object]:
    limits = owner.section("resourceLimits")
    return {
        name: "unlimited" if limits.raw(name) == "unlimited" else plain(limits.number(name, 0))
        for name in ("cpus", "mem")
        if name in limits
    }


def add_persistent_volume(job: Keys, volume: Fields, path: str) -> None:
    persistent = volume.section("persistent")
    if persistent.word("type", ("root", "path", "mount")) != "root":
        persistent.lose(
            "type",
            "a volume takes the root disk if it fits there, and otherwise a PATH or MOUNT disk",
        )
    for key in ("maxSize", "profileName", "constraints"):
        persistent.lose_if_set(key, "a volume cannot choose its disk; constrain the job's agents")
    job.setdefault("volumes", []).append({"path": path, "size": persistent.whole("size", 0)})
    volume.note("", "each rank's volume starts empty; copy the data over")


def _add_credentials(job: Keys, docker: Fields, secrets: Secrets) -> None:
    docker.lose_if_set("credential", "store USER:PASSWORD as a secret, and name it 'pull_secret'")
    if not uses_docker(job):
        docker.lose_if_set("pullConfig", NO_PULL_SECRET)
    elif config := docker.section("pullConfig"):
        job["container"]["pull_secret"] = secrets.file_for(config.text("secret"), config, "secret")


def _add_volume(job: Keys, volume: Fields, secrets: Secrets) -> None:
    path = volume.text("containerPath")
    if "persistent" in volume:
        add_persistent_volume(job, volume, path)
        if volume.word("mode", ("RW", "RO")) == "RO":
            volume.lose("mode", "a volume is always writable")
    elif "external" in volume:
        external = volume.section("external")
        driver = external.section("options").text("dvdi/driver")
        name = external.text("name")
        external.skip_all()
        images.add_external_volume(job, volume, name, driver)
    elif "secret" in volume:
        volume.skip("mode")
        secrets.add_file(job, job, volume, volume.text("secret"), path)
    else:
        images.add_mount(job, volume)
