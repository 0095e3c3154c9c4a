"""Gives each app its job's name, and turns its dependencies into `needs`."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from hasched.imports.marathon.files import Entry, absolute_id
from hasched.imports.names import job_name
from hasched.spec.dependencies import find_cycle
from hasched.spec.units import quote
from hasched.spec.values import MAX_NAME_LENGTH

_LEGAL_ID = re.compile(r"(/[a-z0-9][a-z0-9.-]*)+")


def remark_on_name(app: Entry) -> None:
    name = job_name(app.id)
    if not _LEGAL_ID.fullmatch(app.id):
        app.fields.note("id", f"Marathon would refuse this ID; the job is named {name}")
    elif len(app.id) > MAX_NAME_LENGTH + 1:
        app.fields.note("id", f"it is too long for a name; the job is named {name}")


class Dependencies:
    def __init__(self, apps: Sequence[Entry]) -> None:
        self._members: dict[str, list[str]] = {}  # the app IDs at or under each ID
        self._needs: dict[str, list[str]] = {}
        for app in apps:
            path = app.id
            while path != "/":
                self._members.setdefault(path, []).append(app.id)
                path = posixpath.dirname(path)

    def needs_of(self, app: Entry) -> list[str]:
        """An app also depends on whatever the groups around it do."""
        name = job_name(app.id)
        needs = self._needs[name] = []
        for needed in dict.fromkeys(map(job_name, self._needed_ids(app))):
            needs.append(needed)
            if find_cycle(name, lambda job: self._needs.get(job, ())):
                needs.pop()
                app.fields.lose("dependencies", f"needing {needed} would make a cycle")
        if needs:
            app.fields.note(
                "dependencies",
                "'needs' holds back every launch until those jobs are ready, not only a deployment",
            )
        return needs

    def _needed_ids(self, app: Entry) -> Iterator[str]:
        owner: Entry | None = app
        while owner:
            for written in filter(None, owner.fields.texts("dependencies")):
                yield from self._resolve(written, owner, app)
            owner = owner.group

    def _resolve(self, written: str, owner: Entry, app: Entry) -> list[str]:
        # Marathon's releases disagree on where a relative ID starts, so take what exists.
        bases = (owner.id, posixpath.dirname(owner.id), owner.group.id if owner.group else "/")
        for base in bases:
            members = self._members.get(absolute_id(written, base))
            if members and app.id not in members:
                return members
        if not written.startswith("/") or absolute_id(written, "/") in ("/", *self._members):
            advice = f"{quote(written)} names no other app here; import them together"
            app.fields.lose("dependencies", advice)
            return []
        needed = absolute_id(written, "/")
        app.fields.note(
            "dependencies",
            f"{quote(written)} is not among these apps; this job waits for one named "
            f"{job_name(needed)}. If it is a group, import them together",
        )
        return [needed]
