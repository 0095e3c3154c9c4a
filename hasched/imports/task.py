"""The fields that all three schedulers pass on to Mesos alike: resources, URIs, labels, user."""

from collections.abc import Iterable, Mapping

from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.spec.privileges import UNPRIVILEGED_USER, is_root


def read_resources(fields: Fields, defaults: Mapping[str, float]) -> dict[str, float]:
    # Mesos itself rounds to thousandths.
    amounts = {name: round(fields.number(name, n), 3) for name, n in defaults.items()}
    return {name: plain(amount) for name, amount in amounts.items() if amount or defaults[name]}


def plain(number: float) -> float:
    """Prints as 1, not as 1.0."""
    return int(number) if number == int(number) else number


def read_labels(labels: Fields) -> dict[str, str]:
    if "<<" in labels:
        labels.lose("<<", "a job file reads this name as YAML's merge key; rename it")
    return {name: labels.text(name) for name in labels if name != "<<"}


def read_fetch(artifacts: Iterable[Fields], uris: Iterable[str] = ()) -> list[object]:
    files: list[object] = []
    fetched = set()
    for artifact in artifacts:
        keys: Keys = {"uri": artifact.text("uri")}
        for key, default in (("extract", True), ("executable", False), ("cache", False)):
            if artifact.flag(key, default) != default:
                keys[key] = not default
        paths = [artifact.text(key) for key in ("destPath", "outputFile", "output_file")]
        if path := next(filter(None, paths), None):
            keys["output_file"] = path
        files.append(keys if len(keys) > 1 else keys["uri"])
        fetched.add(keys["uri"])
    # An API's answer has both lists.
    return files + [uri for uri in uris if uri not in fetched]


def uses_docker(job: Keys) -> bool:
    return "container" in job and "runtime" not in job["container"]


def add_user(job: Keys, fields: Fields, key: str) -> None:
    """Under docker, Mesos gives the sandbox to this user, and runs the image's own user."""
    user = fields.text(key)
    if not user or user == job.get("user"):
        return
    if not uses_docker(job):
        job["user"] = user
    elif not (is_root(user) or user == UNPRIVILEGED_USER):  # a job's sandbox is as open as theirs
        fields.lose(
            key,
            "under docker it only owned the sandbox; a job's 'user' also runs the container, so "
            "add it if the image allows",
        )


def add_arguments(job: Keys, fields: Fields) -> None:
    """Marathon's and Metronome's `args`."""
    if not (arguments := fields.texts("args")):
        return
    if isinstance(job.get("command"), str):
        fields.lose("args", "give 'cmd' or 'args', not both; the job runs 'cmd'")
    elif "container" in job and "command" not in job:
        job["container"]["args"] = arguments
    else:
        job["command"] = job.get("command", []) + arguments
