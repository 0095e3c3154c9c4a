"""Keeps a suggested command about a job in `default` right in a shell that has chosen another."""

import os
import re

from hasched.spec.names import ALL_NAMESPACES, DEFAULT_NAMESPACE

JOB_COMMANDS = (
    *("status", "why", "runs", "versions", "logs", "events", "volumes", "scale", "restart"),
    *("promote", "rollback", "trigger", "stop", "start", "delete", "audit"),
    *("retry", "backfill", "mark-succeeded"),
)

_BARE_NAME = re.compile(
    rf"`hasched (?!volumes purge )(?:{'|'.join(JOB_COMMANDS)})(?: --purge| --force)* "
    r"(?![^ `]+\.[0-9a-f]+-[0-9]+-[0-9]+[ `])"  # a task's ID means the same in every namespace
    r"[a-z0-9][a-z0-9._-]*(?=[ `])"
)


def for_this_shell(text: str) -> str:
    """Sentences use full names, so a bare one is in `default`. HASCHED_NAMESPACE undoes that."""
    chosen = os.environ.get("HASCHED_NAMESPACE", "")
    if "`" not in text or chosen in ("", DEFAULT_NAMESPACE, ALL_NAMESPACES):
        return text
    return _BARE_NAME.sub(rf"\g<0>@{DEFAULT_NAMESPACE}", text)
