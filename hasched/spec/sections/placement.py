"""A job's constraints, which rule agents out, and its placement, which ranks the rest."""

import fnmatch
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self, cast

from hasched.spec.field_types import any_case, from_text, matching
from hasched.spec.units import quote
from hasched.spec.values import MAX_INSTANCES, MAX_NAME_LENGTH, whole_number

# Every constraint is tried on every agent, so these bound the leader's work.
MAX_CONSTRAINTS = 32
MAX_VALUES = 1_000
MAX_PATTERNS = 10
MAX_VALUE_LENGTH = 255

Operator = Literal["in", "not in", "=", "!=", "like", "not like", "exists", "unique", "max"]

_NEGATIVE = ("not in", "!=", "not like")
_ATTRIBUTE = rf"[A-Za-z0-9_][A-Za-z0-9._/-]{{0,{MAX_NAME_LENGTH - 1}}}"
_CONSTRAINT = re.compile(
    rf"({_ATTRIBUTE})(?: ?(!?=)=? ?(.+)| ((?:not )?(?:in|like)|max) (.+)| (exists|unique))",
    re.IGNORECASE | re.ASCII,
)
_PLACEMENT = re.compile(rf"(pack)|spread(?: by ({_ATTRIBUTE}))?", re.IGNORECASE | re.ASCII)
# These refuse the syntax of regular expressions and lists, which would silently match no agent.
_VALUE = re.compile(r"""[^ "'=()\[\]{}*?|]+""")
_PATTERN = re.compile(r"""(?:[^ "'=()\[\]{}|^$\\]|\[[^ \[\]^\\]+\])+""")


@dataclass(frozen=True)
class Constraint:
    attribute: str
    """One of the agent's attributes, or "hostname"."""
    operator: Operator
    values: tuple[str, ...] = ()
    limit: int | None = None
    """The most tasks of the job on agents that share a value."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _CONSTRAINT.fullmatch(" ".join(text.split()))
        if not match:
            raise ValueError(
                f"{quote(text)} is not a constraint; write an attribute and then in, not in, =, "
                '!=, like, not like, exists, unique or max, in quotes, as in "rack in a,b"'
            )
        attribute, word, *rest = filter(None, match.groups())
        operator = cast(Operator, word.lower())
        if operator == "max":
            return cls(attribute, operator, limit=whole_number(rest[0], 1, MAX_INSTANCES))
        if rest:
            return cls(attribute, operator, _operands(operator, rest[0]))
        return cls(attribute, operator, limit=1 if operator == "unique" else None)

    def admits(self, value: str | None) -> bool:
        """Whether an agent with this value, or with none, qualifies. This ignores `limit`."""
        negative = self.operator in _NEGATIVE
        if value is None:
            return negative
        return not self.values or bool(self._matches(value)) != negative

    @cached_property
    def _matches(self) -> Callable[[str], object]:
        """One look-up however many values there are, since it is made for every agent."""
        if self.operator in ("like", "not like"):
            # What `translate` gives never backtracks over a `*`, so no pattern takes long.
            return re.compile("|".join(map(fnmatch.translate, self.values))).match
        return frozenset(self.values).__contains__

    def __str__(self) -> str:
        operand = str(self.limit) if self.operator == "max" else ",".join(self.values)
        return f"{self.attribute} {self.operator} {operand}".rstrip()


def _operands(operator: Operator, text: str) -> tuple[str, ...]:
    operands = tuple(operand.strip() for operand in text.split(","))
    if operator in ("=", "!=") and len(operands) > 1:
        raise ValueError(f"'{operator}' takes one value; use 'in' or 'not in' for several")
    if operator in ("like", "not like"):
        most, pattern = MAX_PATTERNS, _PATTERN
        advice = "a shell pattern; use *, ? and [a-z], not a regular expression"
    else:
        most, pattern = MAX_VALUES, _VALUE
        advice = "a value; write it bare, as in a,b, and use 'like' for a pattern"
    if len(operands) > most:
        raise ValueError(f"'{operator}' takes at most {most:,} values")
    for operand in operands:
        if len(operand) > MAX_VALUE_LENGTH:
            raise ValueError(f"a value has at most {MAX_VALUE_LENGTH} characters")
        if not operand.isprintable() or not pattern.fullmatch(operand):
            raise ValueError(f"{quote(operand)} is not {advice}")
    return operands


@dataclass(frozen=True)
class Placement:
    strategy: Literal["spread", "pack"] = "spread"
    by: str | None = None
    """The attribute over whose values to spread; None spreads over agents."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _PLACEMENT.fullmatch(" ".join(text.split()))
        if not match:
            raise ValueError(f"expected 'spread', 'spread by rack' or 'pack', not {quote(text)}")
        return cls("pack" if match[1] else "spread", match[2])

    def __str__(self) -> str:
        return f"{self.strategy} by {self.by}" if self.by else self.strategy


_CONSTRAINT_SCHEMA = matching(
    rf"{_ATTRIBUTE}\s*!?=[\s\S]+",
    rf"{_ATTRIBUTE}\s+(?:{any_case('not')}\s+)?(?:{any_case('in', 'like', 'max')})\s[\s\S]+",
    rf"{_ATTRIBUTE}\s+(?:{any_case('exists', 'unique')})",
) | {"examples": ["hostname unique", "rack in a,b"]}
_PLACEMENT_SCHEMA = matching(
    any_case("pack"), rf"{any_case('spread')}(?:\s+{any_case('by')}\s+{_ATTRIBUTE})?"
) | {"examples": ["spread", "spread by rack", "pack"]}

ConstraintText = Annotated[Constraint, from_text(Constraint, Constraint.parse, _CONSTRAINT_SCHEMA)]
PlacementText = Annotated[Placement, from_text(Placement, Placement.parse, _PLACEMENT_SCHEMA)]
