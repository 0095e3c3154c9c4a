"""Recognises what is no job at all, so that one sentence replaces a mistake for each key."""

import re

_REWRITE = "write a job in its place, with a name, a kind and a command or a container"


def what_it_is(data: object) -> str | None:
    if isinstance(data, str) and re.match(r'job "[^"]*" \{', data):
        return f"this is a Nomad job; {_REWRITE}"
    if not isinstance(data, dict):
        return None
    if "apiVersion" in data:
        return f"this is a Kubernetes manifest; {_REWRITE}"
    if "kind" in data or "command" in data:
        return None
    is_app = "id" in data and not data.keys().isdisjoint(("cmd", "args", "container", "cpus"))
    if is_app or not data.keys().isdisjoint(("app", "apps", "groups")):
        return "this is a Marathon file; `hasched import marathon FILE` turns it into jobs"
    if "services" in data:
        return f"this is a Compose file; for each service, {_REWRITE}"
    if "Job" in data or "TaskGroups" in data:
        return f"this is a Nomad job; {_REWRITE}"
    if "jobs" in data:
        return (
            "a file has no 'jobs' key; make the list the whole file, "
            "with any anchors in a first item such as '- x-defaults: &defaults {...}'"
        )
    return None
