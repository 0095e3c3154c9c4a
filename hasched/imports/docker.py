"""An image, with what Docker is told about it: its parameters, mounts and networks."""

from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.imports.task import uses_docker

_NETWORK_OPTIONS = ("net", "network")


def add_image(job: Keys, image: str, *, by_mesos: bool, always_pull: bool) -> None:
    """It puts the keys in the order in which they are printed. Empty ones are left out later."""
    job["container"] = {"image": image} | ({"runtime": "mesos"} if by_mesos else {})
    job["container"] |= {"pull": "always"} if always_pull else {}
    job["container"] |= {"network": [], "ports": {}, "mounts": [], "options": {}}


def join_network(job: Keys, name: str) -> None:
    job["container"]["network"] = [] if name == "host" else name


def read_networks(owner: Fields, default: str = "host") -> str:
    """The `networks` of Marathon and Metronome, as a job's `container.network`."""
    chosen: list[str] = []
    for network in owner.sections("networks"):
        mode = network.word("mode", ("container", "container/bridge", "host"))
        name = network.text("name")
        network.lose_if_set("labels", "a network takes no labels; configure it on the agents")
        if chosen:
            network.lose("", "a task joins one network")
        elif mode == "container" and not name:
            network.lose("name", "name the network, which was --default_network_name")
            chosen.append("bridge")
        else:
            chosen.append(name if mode == "container" else mode.removeprefix("container/"))
    return chosen[0] if chosen else default


def network_in_parameters(docker: Fields) -> str | None:
    """Docker takes the last `--net`, which comes after the one that Mesos gives."""
    given = docker.raw("parameters")
    parameters = [each for each in given if isinstance(each, dict)] if type(given) is list else []
    names = [each.get("value") for each in parameters if each.get("key") in _NETWORK_OPTIONS]
    return str(names[-1]) if names else None


def add_parameters(job: Keys, docker: Fields) -> None:
    if not uses_docker(job):
        if docker.raw("parameters"):
            docker.note("parameters", "left out, as they did nothing under the Mesos containerizer")
        return
    for parameter in docker.sections("parameters"):
        key, value = parameter.text("key"), parameter.text("value")
        if not _add_as_job_key(job, key, value):
            add_option(job, key, value or "true")


def add_option(job: Keys, name: str, value: str) -> None:
    options = job["container"]["options"]
    earlier = options.get(name, [])
    values = [earlier, value] if isinstance(earlier, str) else [*earlier, value]
    options[name] = values if earlier else value


def add_mount(job: Keys, volume: Fields) -> None:
    """A volume with a `hostPath`."""
    mode = volume.word("mode", ("RW", "RO")).lower()
    mount = f"{volume.text('hostPath')}:{volume.text('containerPath')}:{mode}"
    if "container" in job:
        job["container"]["mounts"].append(mount)
    else:
        volume.lose("", "only a job with an image has mounts; use the host's path itself")


def add_external_volume(job: Keys, volume: Fields, name: str, driver: str) -> None:
    """A volume of a Docker volume driver. Under docker, Mesos passes no option on to the driver."""
    path, mode = volume.text("containerPath"), volume.word("mode", ("RW", "RO")).lower()
    if not (uses_docker(job) and name and driver):
        volume.lose("", "only docker mounts external volumes, through a volume driver")
    elif job["container"]["options"].setdefault("volume-driver", driver) != driver:
        volume.lose("", "a container has one volume driver")
    else:
        add_option(job, "volume", f"{name}:{path}:{mode}")


def _add_as_job_key(job: Keys, key: str, value: str) -> bool:
    """False for an option that has no key of its own."""
    container = job["container"]
    if key == "user" or (key == "workdir" and value.startswith("/")):
        job[key] = value
    elif key == "env" and "=" in value:
        name, _, text = value.partition("=")
        job["env"][name] = text
    elif key == "volume" and value.startswith("/"):
        container["mounts"].append(value)
    elif key == "entrypoint" and value and "command" not in job:
        job["command"] = [value]
    elif key in _NETWORK_OPTIONS:
        join_network(job, value)
    elif key == "privileged" and value in ("true", "false"):
        container["privileged"] = container.get("privileged", False) or value == "true"
    elif key == "stop-timeout":
        pass  # Mesos gives `docker stop` a time of its own, which wins.
    else:
        return False
    return True
