"""Gives each of Marathon's secrets a file name that no other secret has."""

import hashlib
import re

from hasched.spec.values import FILE_NAME, MAX_NAME_LENGTH


class SecretFiles:
    """The secrets' file names in one import, whose apps share one secrets folder."""

    def __init__(self) -> None:
        self._source_of: dict[str, str] = {}

    def name_for(self, source: str) -> str:
        """`shop/db` is `shop_db`. If that is another's, or no valid name, it ends in a hash."""
        source = source.lstrip("/")
        name = re.sub(r"[^A-Za-z0-9._-]", "_", source)
        is_valid = len(name) <= MAX_NAME_LENGTH and re.fullmatch(FILE_NAME, name)
        if not is_valid or self._source_of.get(name, source) != source:
            digest = hashlib.sha256(ascii(source).encode()).hexdigest()[:8]
            name = f"{name.lstrip('.-')[: MAX_NAME_LENGTH - len(digest) - 1] or 'secret'}-{digest}"
        self._source_of[name] = source
        return name
