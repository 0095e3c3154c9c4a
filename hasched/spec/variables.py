"""Fills `${{ name }}` in a job file's values.

A value is filled after the YAML is parsed, so it stays text: it cannot add a key or an item, and
it is not searched for further references. This module knows nothing of jobs or of YAML's parser.
"""

import difflib
import re
from collections.abc import Callable, Mapping

from hasched.errors import InvalidInput
from hasched.spec import values
from hasched.spec.units import quote

MAX_VARIABLES = 1_000
NAME = rf"[A-Za-z_][A-Za-z0-9_-]{{0,{values.MAX_NAME_LENGTH - 1}}}"
REFERENCE = re.compile(rf"\$\{{\{{\s*+({NAME})\s*+\}}\}}")

# Before `{{`, each `$$` stands for one `$`. A `$` that is left over starts a reference.
_OPENING = re.compile(rf"(?<!\$)(\$++)\{{\{{(?:\s*+({NAME})\s*+\}}\}})?")
# Unicode sets these two aside for a program's internal use.
_HIDE_BRACES = str.maketrans("{}", "\ufdd0\ufdd1")
_HIDDEN = re.compile(rf"\$\ufdd0\ufdd0(\s*+{NAME}\s*+)\ufdd1\ufdd1")
_ESCAPE_ADVICE = "write $${{ for the text ${{"


def hide_references(text: str) -> str:
    """Lets a reference stand unquoted inside YAML's `{ }` and `[ ]`. No character moves."""
    return REFERENCE.sub(lambda found: found[0].translate(_HIDE_BRACES), text)


def show_references(text: str) -> str:
    return _HIDDEN.sub(r"${{\1}}", text)


def checked_variable(name: object, value: object) -> str:
    """The value as text. Raises ValueError, which does not quote the value."""
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise ValueError(
            f"{quote(str(name))} is not a variable's name: use up to {values.MAX_NAME_LENGTH} "
            "letters, digits, '_' and '-', and start with a letter or '_'"
        )
    if isinstance(value, dict | list):
        raise ValueError(f"{name}: a variable is one piece of text, not {values.describe(value)}")
    try:
        return values.text(str(value) if type(value) is int else value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


class Variables:
    """The variables that a user has given, and which of them the files have used."""

    def __init__(self, given: Mapping[str, str | int]) -> None:
        if len(given) > MAX_VARIABLES:
            raise InvalidInput(
                f"there are {len(given):,} variables; the limit is {MAX_VARIABLES:,}"
            )
        try:
            self._values = {name: checked_variable(name, value) for name, value in given.items()}
        except ValueError as error:
            raise InvalidInput(f"variables: {error}") from None
        self.used: set[str] = set()

    def fill(
        self, text: str, report: Callable[[str, str], None], count: Callable[[int], None]
    ) -> str:
        """Calls `report` with each mistake as it is written, and with its message.

        `count` gets the length of each value before it is inserted, and raises to end the filling.
        """

        def replacement(found: re.Match[str]) -> str:
            dollars, name = len(found[1]), found[2]
            written, literal = found[0][dollars - 1 :], "$" * (dollars // 2)
            if dollars % 2 == 0:
                return literal + written[1:]
            if name in self._values:
                self.used.add(name)
                count(len(self._values[name]))
                return literal + self._values[name]
            if name:
                report(written, self._missing(name))
            else:
                near = text[found.end(1) - 1 : found.end(1) + 40].partition("\n")[0]
                report(
                    near[:8],
                    f"{quote(near)} does not name a variable as ${{{{ tag }}}} does; "
                    + _ESCAPE_ADVICE,
                )
            return found[0]

        return _OPENING.sub(replacement, text)

    def _missing(self, name: str) -> str:
        spellings = {given.lower(): given for given in self._values}
        near = difflib.get_close_matches(name.lower(), spellings, n=1)
        advice = f"did you mean {spellings[near[0]]!r}?" if near else f"add --var {name}=VALUE"
        return f"the variable {name!r} is not given; {advice}"


def as_key(text: str) -> str:
    """A mapping's key, in a file that is being filled. Raises ValueError if it has a reference."""

    def refuse(written: str, message: str) -> None:
        raise ValueError(f"only a value can hold a variable, not a key; {_ESCAPE_ADVICE}")

    return Variables({}).fill(text, refuse, lambda length: None)


def left_unfilled(name: str) -> str:
    """What to tell a user who may have forgotten to give the variables."""
    return (
        f"${{{{ {name} }}}} stays as it is, since no variable is given; "
        f"to fill it, add --var {name}=VALUE"
    )
