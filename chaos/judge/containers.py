"""The rules of files, of downloads from a leader, and of reserved resources."""

import base64
from collections.abc import Iterator

from chaos.history import TaskStarted
from chaos.judge.evidence import Evidence
from chaos.judge.verdict import Finding
from chaos.workload import LOGIN


def tasks_get_their_files(evidence: Evidence) -> Iterator[Finding]:
    """Each task starts with the files of its own version, and Docker with its two."""
    for start in evidence.history.of(TaskStarted):
        spec = evidence.goal_of(start).spec if evidence.goals.get(start.job) else {}
        if not spec.get("files"):
            continue
        wanted = {p: f if isinstance(f, str) else LOGIN for p, f in spec["files"].items()}
        if spec.get("container", {}).get("pull_secret"):
            wanted[".docker/secrets.env"] = f"LOGIN={LOGIN}\n"
            wanted[".docker/config.json"] = base64.b64encode(LOGIN.encode()).decode()
        is_right = start.files.keys() == wanted.keys() and all(
            text in start.files[path] if path.endswith(".json") else text == start.files[path]
            for path, text in wanted.items()
        )
        yield Finding("" if is_right else f"{start.task_id} starts with {start.files}")


def tasks_take_their_kind_of_resources(evidence: Evidence) -> Iterator[Finding]:
    for job, _ in evidence.jobs_with("resources_from"):
        for start in (start for task in evidence.tasks_of[job] for start in task.starts):
            kind = evidence.goal_of(start).spec["resources_from"]
            yield Finding("" if start.takes == [kind] else f"{start.task_id} takes {start.takes}")
