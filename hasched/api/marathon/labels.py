"""Marathon's label selectors, as in `team==shop, tier in (web, api), canary`."""

import re
from collections.abc import Callable, Mapping

from hasched.imports.marathon.field_types import refuse

_TERM = r"(?:\\.|[-A-Za-z0-9_.])++"
_CONDITION = re.compile(
    rf"\s*({_TERM})\s*"
    rf"(?:(==|!=)\s*({_TERM})|(in|notin)\s*\((\s*{_TERM}\s*(?:,\s*{_TERM}\s*)*+)\))?"
    r"\s*(?:,|\Z)"
)


def label_selector(text: str) -> Callable[[Mapping[str, str]], bool]:
    """Each condition needs its label to exist, even one that says what the value is not."""
    conditions: list[tuple[str, bool, set[str]]] = []
    at = 0
    while at < len(text):
        if not (found := _CONDITION.match(text, at)):
            raise refuse("label", "expected a selector such as 'a==b, c in (d, e), f'")
        name, comparison, value, membership, values = found.groups()
        listed = set(map(_unescaped, re.findall(_TERM, value or values or "")))
        conditions.append((_unescaped(name), comparison == "==" or membership == "in", listed))
        at = found.end()
    return lambda labels: all(
        name in labels and (labels[name] in listed) == is_among
        for name, is_among, listed in conditions
    )


def _unescaped(term: str) -> str:
    return re.sub(r"\\(.)", r"\1", term)
