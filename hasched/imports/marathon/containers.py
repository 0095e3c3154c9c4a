"""An app's container: its image, docker's parameters, and volumes."""

from typing import Any

from hasched.imports.fields import Fields
from hasched.imports.marathon.ports import Network
from hasched.spec.units import quote

_AGENT_LOGIN = "log the agents in to the registry, or fetch a docker.tar.gz"


def add_container(job: dict[str, Any], container: Fields, docker: Fields, network: Network) -> None:
    runtime = container.word("type", ("DOCKER", "MESOS"))
    container.lose_if_set("linuxInfo", "a job cannot set seccomp or IPC; set the agents' defaults")
    mounts = _add_volumes(job, container, can_mount=bool(docker))
    if not docker:
        return
    section = job["container"] = {"image": docker.text("image")}
    if runtime == "MESOS" and network.is_bridge:
        container.lose("type", "only docker has a bridge, so the job uses it; agents must have it")
    elif runtime == "MESOS":
        section["runtime"] = "mesos"
    if network.is_bridge:
        section["network"] = "bridge"
        section["ports"] = {
            port.name: f"{port.inside}/udp" if port.protocol == "udp" else port.inside
            for port in network.ports
            if port.inside
        }
    section["mounts"] = mounts
    if docker.flag("privileged"):
        section["privileged"] = True
    if docker.flag("forcePullImage"):
        section["pull"] = "always"
    docker.lose_if_set("credential", _AGENT_LOGIN)
    docker.lose_if_set("pullConfig", _AGENT_LOGIN)
    if runtime == "MESOS":
        docker.lose_if_set("parameters", "the mesos runtime takes none")
        return
    for parameter in docker.sections("parameters"):
        _add_parameter(job, parameter)


def _add_parameter(job: dict[str, Any], parameter: Fields) -> None:
    key, value = parameter.text("key"), parameter.text("value")
    if key == "user" or (key == "workdir" and value.startswith("/")):
        job[key] = value
    elif key == "env" and "=" in value:
        name, _, text = value.partition("=")
        job["env"][name] = text
    elif key == "volume" and value.startswith("/"):
        job["container"]["mounts"].append(value)
    elif key == "entrypoint" and value and "command" not in job:
        job["command"] = [value]
    else:
        advice = "set it in the image or in the agents' docker daemon"
        parameter.lose("", f"a job cannot pass {quote('--' + key)} to docker; {advice}")


def _add_volumes(job: dict[str, Any], container: Fields, can_mount: bool) -> list[str]:
    """Returns the mounts."""
    mounts = []
    for volume in container.sections("volumes"):
        path, mode = volume.text("containerPath"), volume.word("mode", ("RW", "RO"))
        if "persistent" in volume:
            job.setdefault("volumes", []).append({"path": path, "size": _size(volume)})
            volume.note("", "each rank's volume starts empty; copy the data over")
            if mode == "RO":
                volume.lose("mode", "a volume is always writable")
        elif "external" in volume:
            volume.lose(
                "", "there are no external volumes; mount it on the agents, or use 'volumes'"
            )
        elif "secret" in volume:
            volume.lose("", "a secret cannot be a file; pass it as a variable, under 'secrets'")
        elif not can_mount:
            volume.lose("", "only a job with an image has mounts; use the host's path itself")
        else:
            mounts.append(f"{volume.text('hostPath')}:{path}:{mode.lower()}")
    return mounts


def _size(volume: Fields) -> int:
    persistent = volume.section("persistent")
    if persistent.word("type", ("root", "path", "mount")) != "root":
        persistent.lose(
            "type",
            "a volume takes the root disk if it fits there, and otherwise a PATH or MOUNT disk",
        )
    for key in ("maxSize", "profileName", "constraints"):
        persistent.lose_if_set(key, "a volume cannot choose its disk; constrain the job's agents")
    return persistent.whole("size", 0)
