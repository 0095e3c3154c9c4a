"""Reads the TOML file that --config names. Its keys are flags' names, with either `-` or `_`."""

import difflib
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hasched.errors import InvalidInput


def read_keys(path: Path, known: Collection[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for written, value in read_table(path).items():
        if (key := written.replace("-", "_")) not in known:
            near = difflib.get_close_matches(key.lower(), known, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            if isinstance(value, dict):
                hint = "; the file has no [sections], so put every key at the top"
            raise InvalidInput(f"{path}: there is no setting {written!r}{hint}")
        if key in settings:
            raise InvalidInput(f"{path}: {key!r} is set twice, once with `-` and once with `_`")
        settings[key] = value
    return settings


def read_table(path: Path) -> dict[str, Any]:
    text = ""
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidInput(f"{path} is not TOML: {error}{_key_at(text, str(error))}") from None


def _key_at(text: str, error: str) -> str:
    """The parser gives only a position. The value is left out, as it may be a password."""
    line = re.search(r"at line ([0-9]+)", error)
    before = text.split("\n")[: int(line[1]) if line else None]
    keys = re.findall(r"^[ \t]*([\w-]+)[ \t]*[=:]", "\n".join(before), re.MULTILINE)
    return f'; look at `{keys[-1]}`, and write text as in key = "text"' if keys else ""
