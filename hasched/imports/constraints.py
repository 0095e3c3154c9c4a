"""Writes another scheduler's constraint as a job's."""

import re
from decimal import Decimal

from hasched.imports.fields import as_text
from hasched.imports.patterns import shell_patterns
from hasched.spec.sections.placement import Constraint
from hasched.spec.units import quote


def words_of(constraint: object) -> tuple[str, str, str]:
    """The attribute, operator and value in a list. Raises ValueError for anything else."""
    words = [as_text(word) for word in constraint] if isinstance(constraint, list) else []
    match words:
        case [str(attribute), str(operator), *rest] if len(rest) <= 1 and None not in rest:
            return plain_attribute(attribute), operator.upper(), (rest[0] if rest else None) or ""
    raise ValueError('expected a list such as ["rack", "LIKE", "a.*"]')


def plain_attribute(attribute: str) -> str:
    is_built_in = attribute in ("@hostname", "@region", "@zone")
    return attribute.removeprefix("@") if is_built_in else attribute


def rule(attribute: str, operator: str, value: str) -> str:
    """Raises ValueError, with advice, if no constraint means the same."""
    operands: list[str] = []
    match operator:
        case "UNIQUE":
            word = "unique"
        case "MAX_PER":
            word = f"max {value}"
        case "CLUSTER" if not value:
            raise ValueError(f"say which value the tasks share, as in '{attribute} = a'")
        case "IS" | "EQ" if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
            word, operands = "=", [f"{round(Decimal(value), 3).normalize():f}"]
        case "CLUSTER" | "IS" | "EQ" | "EQUALS":
            word, operands = "=", [value]
        case "LIKE" if value == ".*":
            word = "exists"
        case "LIKE" | "UNLIKE":
            try:
                operands = shell_patterns(value)
            except ValueError:
                advice = "write a 'like' constraint with *, ? and [a-z]"
                raise ValueError(f"no shell pattern means {quote(value)}; {advice}") from None
            word = "like" if re.search(r"[*?\[]", "".join(operands)) else "in"
            word = f"not {word}" if operator == "UNLIKE" else word
        case _:
            raise ValueError(f"there is no operator {quote(operator)}")
    parsed = Constraint.parse(f"{attribute} {word} {','.join(operands)}")
    if (parsed.attribute, list(parsed.values)) != (attribute, operands):
        raise ValueError("a constraint's attribute and values can hold no space or comma")
    return str(parsed)
