"""Rewrites a regular expression as shell patterns that match just the same, where some do."""

import re

from hasched.spec.sections.placement import MAX_VALUES

_MAX_GROUPS = 50
_ANY = {".*": "*", ".+": "?*", ".": "?", r"\d": "[0-9]"}
_TOKEN = re.compile(
    r"\.[*+]|\(\?:|\\[^A-Za-z0-9]|\\d|\[\^?\w[\w.-]*\]|\{[0-9]\}|.", re.ASCII | re.DOTALL
)
_LITERAL = re.compile(r"\\?([\w./:@-])|\\(\+)", re.ASCII)


def shell_patterns(expression: str) -> list[str]:
    """For an expression that must match a whole value. Raises ValueError if there are none."""
    if expression.count("(") > _MAX_GROUPS:
        raise ValueError
    tokens = _TOKEN.findall(expression)[::-1]
    patterns = _alternatives(tokens, at_top=True)
    if tokens:
        raise ValueError
    return list(dict.fromkeys(patterns))


def _alternatives(tokens: list[str], at_top: bool = False) -> list[str]:
    """Takes tokens off the end of the list, up to a closing bracket."""
    finished: list[str] = []
    growing = [""]
    while tokens and tokens[-1] != ")":
        token = tokens.pop()
        at_start, at_end = growing == [""], tokens[-1:] in ([], ["|"])
        if token == "|":
            finished, growing = finished + growing, [""]
        elif not (at_top and ((token == "^" and at_start) or (token == "$" and at_end))):
            choices = _choices(token, tokens)
            if token in (".*", ".+"):
                pass  # It is repeated already, so a further `?` or count is refused in its turn.
            elif tokens[-1:] == ["?"]:
                tokens.pop()
                choices = ["", *choices]
            elif tokens and re.fullmatch(r"\{[0-9]\}", tokens[-1]) and token[0] != "(":
                choices = [choices[0] * int(tokens.pop()[1])]
            if len(finished) + len(growing) * len(choices) > MAX_VALUES:
                raise ValueError
            growing = [start + choice for start in growing for choice in choices]
    return finished + growing


def _choices(token: str, tokens: list[str]) -> list[str]:
    if token in ("(", "(?:"):
        choices = _alternatives(tokens)
        if not tokens:
            raise ValueError
        tokens.pop()
        return choices
    if token in _ANY:
        return [_ANY[token]]
    if token.startswith("[") and len(token) > 1:
        return [token.replace("^", "!")]
    if literal := _LITERAL.fullmatch(token):
        return [literal[1] or literal[2]]
    raise ValueError
