"""Reads other schedulers' JSON files, as people save them and as their APIs give them."""

import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, TypeVar

from hasched.errors import InvalidInput
from hasched.imports.fields import printable
from hasched.spec.files import JobFile, name_of, read_text
from hasched.spec.values import describe

# An API's answer that lists every task is far larger than any job file.
MAX_FILE_BYTES = 64 * 1024 * 1024

_Found = TypeVar("_Found")


def read_each(
    files: Iterable[JobFile], find: Callable[[str, object], list[_Found]]
) -> list[_Found]:
    """What `find` makes of each file's name and JSON. Raises InvalidInput for all bad files."""
    found: list[_Found] = []
    problems = []
    for file in files:
        name = name_of(file)
        try:
            found += find(name, _parse(read_text(file, MAX_FILE_BYTES)))
        except InvalidInput as error:
            problems.append(printable(f"{name}: {error}"))
    if problems:
        raise InvalidInput("\n".join(problems))
    return found


def json_object(data: object, expected: str) -> dict[str, Any]:
    if isinstance(data, dict):
        return data
    found = "a number" if isinstance(data, Decimal) else describe(data)
    raise InvalidInput(f"{expected}, as a JSON object, not {found}")


def _parse(text: str) -> object:
    try:
        # Decimal keeps 1.10 as it was typed. Raw tabs and line breaks in text harm nothing.
        return json.loads(text, parse_float=Decimal, parse_constant=str, strict=False)
    except json.JSONDecodeError as error:
        advice = "; fill the template in first" if "{{" in text or "${" in text else ""
        where = f"line {error.lineno}, column {error.colno}"
        raise InvalidInput(f"not valid JSON at {where}: {error.msg}{advice}") from None
    except RecursionError:
        raise InvalidInput("the JSON is nested too deeply") from None
    except (ValueError, ArithmeticError):
        raise InvalidInput("a number in it is too large") from None
