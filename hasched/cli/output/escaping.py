"""Escapes control characters, so that text from tasks and users cannot control the terminal."""

import re

# C0 and C1 controls, the marks that reorder text, and lone surrogates; not tab or newline.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def as_lines(text: str) -> str:
    """The text with its lines and tabs, and any other control character spelt out."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def as_one_line(text: str) -> str:
    """As `as_lines`, but unable to break out of a table's row."""
    if text.isprintable():
        return text
    return as_lines(text).replace("\n", "\\n").replace("\t", "\\t")
