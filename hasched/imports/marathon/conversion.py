"""Converts Marathon's apps, pods and groups into valid jobs, and says what did not carry over."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hasched.imports.fields import Fields
from hasched.imports.json_files import read_each
from hasched.imports.marathon import apps, pods
from hasched.imports.marathon.files import Entry, find_entries
from hasched.imports.marathon.names import Dependencies, remark_on_name
from hasched.imports.names import job_name
from hasched.imports.results import Imported, Keys, conclude, give_up, valid_keys
from hasched.imports.secrets import SecretFiles, Secrets
from hasched.spec.files import JobFile

MAX_LOSSES_OF_A_DEFINITION = 20


def import_apps(*files: JobFile, namespace: str | None = None) -> list[Imported]:
    """Raises InvalidInput if a file is not Marathon's JSON."""
    return _convert(read_each(files, find_entries), namespace)


def convert(data: object, namespace: str | None = None) -> list[Imported]:
    """The same for JSON that is decoded already, such as a request's body. It does no I/O."""
    return _convert(find_entries("", data), namespace)


def convert_definition(definition: Mapping[str, Any], namespace: str, *, is_pod: bool) -> Imported:
    """For the API, which resolves `dependencies` itself, and must not spend long on a bad app."""
    fields = Fields({key: value for key, value in definition.items() if key != "dependencies"})
    entry = Entry("", "pod" if is_pod else "app", fields.text("id"), fields, None)
    return _convert([entry], namespace, MAX_LOSSES_OF_A_DEFINITION)[0]


def _convert(
    entries: Sequence[Entry], namespace: str | None, most_losses: float = math.inf
) -> list[Imported]:
    dependencies = Dependencies([entry for entry in entries if entry.kind != "group"])
    by_name: dict[str, Entry] = {}
    secret_files = SecretFiles()
    jobs: dict[Entry, Keys | None] = {}
    for entry in entries:
        fields, name = entry.fields, job_name(entry.id)
        if entry.kind == "group":
            fields.skip("version", "dependencies")
            fields.lose_if_set("enforceRole", "groups have no role; set each job's 'role'")
            fields.lose_if_set("scaleBy", "set each job's 'instances'")
        elif fields.text("executor") not in ("", "//cmd"):
            give_up(fields, "executor", "it expects the app as its data; write the job by hand")
        elif (first := by_name.setdefault(name, entry)) is not entry:
            give_up(fields, "id", f"{first.id} in {first.file} is already the job {name}")
        else:
            remark_on_name(entry)
            form = pods if entry.kind == "pod" else apps
            keys = form.job_keys(fields, entry.id, Secrets(fields, secret_files))
            keys |= {"name": name, "kind": "service", "needs": dependencies.needs_of(entry)}
            keys |= {"namespace": namespace} if namespace else {}
            jobs[entry] = valid_keys(keys, form.SOURCES, fields, most_losses)
    # An app reads its groups' dependencies, so their remarks are complete only now.
    results = {e: conclude("Marathon", e.file, e.id, jobs.get(e), e.fields) for e in entries}
    return [each for entry, each in results.items() if entry.kind != "group" or each.remarks]
