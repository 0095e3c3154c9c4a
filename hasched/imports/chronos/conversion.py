"""Converts Chronos's and Metronome's jobs into valid batch jobs, with their parents."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hasched.errors import InvalidInput
from hasched.imports.chronos import jobs, metronome
from hasched.imports.chronos.starts import Start
from hasched.imports.fields import Fields
from hasched.imports.json_files import json_object, read_each
from hasched.imports.names import job_name
from hasched.imports.results import Imported, conclude, give_up, valid_keys
from hasched.imports.secrets import SecretFiles, Secrets
from hasched.spec.dependencies import find_cycle
from hasched.spec.files import JobFile
from hasched.spec.units import quote


@dataclass(eq=False)
class _Entry:
    file: str
    is_metronome: bool
    id: str
    fields: Fields


def import_jobs(*files: JobFile, namespace: str | None = None, now: float) -> list[Imported]:
    """Raises InvalidInput if a file is neither Chronos's nor Metronome's JSON.

    `now` is when a schedule that names no start begins.
    """
    entries = read_each(files, _find_entries)
    family, secret_files = _Family(entries), SecretFiles()
    imports = []
    for entry in entries:
        fields, job = entry.fields, None
        sources = metronome.SOURCES if entry.is_metronome else jobs.SOURCES
        if (first := family.by_id[entry.id]) is not entry:
            give_up(fields, sources["name"], f"{first.file} has a job of this name already")
        else:
            if entry.is_metronome:
                run = fields.section("run")
                keys, start = metronome.read_job(fields, run, Secrets(run, secret_files))
            else:
                keys, start = jobs.read_job(fields, now)
            keys |= {"name": family.name_of(entry, sources["name"]), "kind": "batch"}
            keys |= {"namespace": namespace} if namespace else {}
            keys |= {"schedule": start.schedule, "after": family.after(entry, start, sources)}
            job = valid_keys(keys, sources, fields)
            job = job and start.applied_to(job)
        scheduler = "Metronome" if entry.is_metronome else "Chronos"
        imports.append(conclude(scheduler, entry.file, entry.id, job, fields))
    return imports


class _Family:
    """The jobs of one import: their names, and which comes after which."""

    def __init__(self, entries: Sequence[_Entry]) -> None:
        self.by_id = {entry.id: entry for entry in reversed(entries)}
        self._uses = Counter(map(job_name, self.by_id))
        self._after: dict[str, list[str]] = {}

    def name_of(self, entry: _Entry, key: str) -> str:
        if (name := self._name(entry.id)) != entry.id:
            entry.fields.note(key, f"the job is named {name}")
        return name

    def after(self, entry: _Entry, start: Start, sources: dict[str, str]) -> list[str]:
        name, fields, key = self._name(entry.id), entry.fields, sources["after"]
        after = self._after[name] = []
        for parent in dict.fromkeys(start.parents):
            after.append(self._name(parent))
            if find_cycle(name, lambda job: self._after.get(job, ())):
                fields.lose(key, f"coming after {after.pop()} would make a cycle")
            elif parent not in self.by_id:
                advice = f"this job waits for one named {after[-1]}"
                fields.note(key, f"{quote(parent)} is not among these jobs; {advice}")
            elif len(start.parents) > 1 and self._succeeded(parent) > self._succeeded(entry.id):
                advice = "move once it has run, or trigger it when its other parents have"
                fields.note(key, f"it has not yet followed the latest run of {parent}; {advice}")
        return after

    def _name(self, written: str) -> str:
        """Chronos tells `Load` from `load`, so one that is respelt may need a hash."""
        name = job_name(written)
        return job_name(written, with_hash=name != written and self._uses[name] > 1)

    def _succeeded(self, written: str) -> str:
        """When it last did, as text that sorts by time."""
        entry = self.by_id[written]
        return "" if entry.is_metronome else entry.fields.text("lastSuccess")


def _find_entries(file: str, data: object) -> list[_Entry]:
    if data == []:
        raise InvalidInput("there is no job in it")
    if not isinstance(data, list):
        return [_entry(file, json_object(data, "expected a job"), "")]
    return [
        _entry(file, json_object(item, f"[{index}]: expected a job"), f"[{index}]: ")
        for index, item in enumerate(data)
    ]


def _entry(file: str, data: dict[str, Any], where: str) -> _Entry:
    fields, is_metronome = Fields(data), "run" in data
    if not (written := fields.text("id" if is_metronome else "name")):
        raise InvalidInput(
            f'{where}a Chronos job needs a "name", and a Metronome job an "id" and a "run"; '
            "`hasched import marathon` reads Marathon's apps"
        )
    return _Entry(file, is_metronome, written, fields)
