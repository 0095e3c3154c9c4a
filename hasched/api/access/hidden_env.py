"""Keeps the values of `env` and `params`, and the text of `files`, from callers who may only read.

They do see the names and the paths.
"""

import json
from typing import Any, TypeVar

from hasched import documents
from hasched.api.access.rights import Caller
from hasched.errors import InvalidInput
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.state import Records
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of

HIDDEN = "(hidden from this token)"
_MEMBERS = ("init", "sidecars")

_WithParams = TypeVar("_WithParams", documents.RunStatus, documents.BackfillStatus)


def shown_spec(caller: Caller, namespace: str, spec: dict[str, Any]) -> dict[str, Any]:
    if caller.rights.may_write(namespace):
        return spec
    hidden = {
        "env": dict.fromkeys(spec.get("env", ()), HIDDEN),
        "params": {n: None if v is None else HIDDEN for n, v in spec.get("params", {}).items()},
        "files": {path: _shown_file(file) for path, file in spec.get("files", {}).items()},
    }
    hidden |= {key: _shown_members(spec.get(key)) for key in _MEMBERS}
    return spec | {key: value for key, value in hidden.items() if value}


def _shown_members(members: list[dict[str, Any]] | None) -> Any:
    return members and [
        member | {"env": dict.fromkeys(member["env"], HIDDEN)} if "env" in member else member
        for member in members
    ]


def shown_definition(caller: Caller, namespace: str, document: dict[str, Any]) -> dict[str, Any]:
    """For an app or a pod of Marathon's API."""
    if caller.rights.may_write(namespace):
        return document
    shown = document | {
        key: {name: HIDDEN if isinstance(v, str) else v for name, v in document[key].items()}
        for key in document.keys() & ("env", "environment")
    }
    if "containers" in document:
        shown["containers"] = [shown_definition(caller, namespace, c) for c in shown["containers"]]
    if parameters := document.get("container", {}).get("docker", {}).get("parameters"):
        parameters = [p | {"value": HIDDEN} if p.get("key") == "env" else p for p in parameters]
        docker = document["container"]["docker"] | {"parameters": parameters}
        shown["container"] = document["container"] | {"docker": docker}
    return shown


def refuse_hidden_definition(given: object) -> None:
    """Like `refuse_hidden_values`, for anything that is sent to Marathon's API."""
    if json.dumps(HIDDEN) in json.dumps(given):
        raise InvalidInput(
            f"{HIDDEN!r} stands for a value that was not shown; "
            "fetch the app with a token that may write it"
        )


def hide_params(caller: Caller, status: _WithParams) -> _WithParams:
    if not caller.rights.may_write(status.namespace):
        status.params = dict.fromkeys(status.params, HIDDEN)
    return status


def _shown_file(file: str | dict[str, Any]) -> str | dict[str, Any]:
    if isinstance(file, str):
        return HIDDEN
    return file | {"text": HIDDEN} if "text" in file else file


def may_show_live_downloads(caller: Caller, state: Records, task: Attempt) -> bool:
    """Whether a task's stderr, where its fetcher logs, may give a reader a URL that still works."""
    if task.started_at or task.ended_at or caller.rights.may_write(namespace_of(task.job)):
        return False
    spec = state.index.of_job(task.job).readable(task.version)
    return spec is None or spec.has_downloads


def refuse_hidden_values(spec: Spec) -> None:
    """A job that was fetched with a reader's token would otherwise lose its values in silence."""
    keys = [f"env.{name}" for name, value in spec.env.items() if value == HIDDEN]
    keys += [f"files.{path}" for path, file in spec.files.items() if file.text == HIDDEN]
    keys += [f"{m.name}.env.{n}" for m in spec.members for n, v in m.env.items() if v == HIDDEN]
    keys += [f"params.{name}" for name, value in (spec.params or {}).items() if value == HIDDEN]
    if keys:
        raise InvalidInput(
            f"{keys[0]}: {HIDDEN!r} stands for a value that was not shown; "
            "fetch the job with a token that may write it"
        )


def spec_to_plan(caller: Caller, spec: Spec, present: Spec | None) -> Spec:
    """A reader's own values are never used, or a plan would say whether a guess is right."""
    if caller.rights.may_write(spec.namespace):
        return spec
    env = {name: present.env.get(name, HIDDEN) if present else HIDDEN for name in spec.env}
    # Not validated again, since a complaint about its size would tell of the values.
    keys: dict[str, Any] = {key: getattr(spec, key) for key in Spec.model_fields} | {"env": env}
    stored = {path: file.text for path, file in present.files.items()} if present else {}
    keys["files"] = {
        path: file
        if file.secret
        else file.model_copy(update={"text": _or_hidden(stored.get(path))})
        for path, file in spec.files.items()
    }
    envs = {member.name: member.env for member in present.members} if present else {}
    for key in _MEMBERS:
        keys[key] = tuple(
            member.model_copy(
                update={"env": {n: envs.get(member.name, {}).get(n, HIDDEN) for n in member.env}}
            )
            for member in keys[key]
        )
    defaults = (present and present.params) or {}
    keys["params"] = spec.params and {
        name: None if default is None else _or_hidden(defaults.get(name))
        for name, default in spec.params.items()
    }
    return Spec.model_construct(spec.model_fields_set, **keys)


def _or_hidden(text: str | None) -> str:
    return HIDDEN if text is None else text


def shown_plan(caller: Caller, spec: Spec, plan: documents.Plan) -> documents.Plan:
    if caller.rights.may_write(spec.namespace):
        return plan
    for difference in plan.differences:
        if difference.key.partition(".")[0] in ("env", "files", "params"):
            difference.before = None if difference.before is None else HIDDEN
            difference.after = None if difference.after is None else HIDDEN
        elif difference.key in _MEMBERS:
            difference.before = _shown_members(difference.before)
            difference.after = _shown_members(difference.after)
    given = {"env": spec.env or any(member.env for member in spec.members), "files": spec.files}
    given["params"] = bool(spec.params)
    hidden = " and ".join(f"`{key}`" for key in given if given[key])
    if hidden and plan.change != "created":
        plan.notes.append(f"This token may only read, so the values of {hidden} were not compared.")
    return plan
