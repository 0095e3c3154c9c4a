"""Turns another scheduler's ID into a job's name."""

import hashlib
import re

from hasched.spec.values import MAX_NAME_LENGTH


def job_name(written: str, *, with_hash: bool = False) -> str:
    """Depends on the ID alone, so that jobs imported at different times find each other.

    Marathon allows no `_` in an ID, so no two of its IDs give the same name.
    """
    name = re.sub("[^a-z0-9._-]+", "-", written.lower().replace("/", "_")).lstrip("._-")
    if name and len(name) <= MAX_NAME_LENGTH and not with_hash:
        return name
    digest = hashlib.sha256(written.encode(errors="replace")).hexdigest()[:8]
    return f"{name[: MAX_NAME_LENGTH - len(digest) - 1] or 'job'}-{digest}"
