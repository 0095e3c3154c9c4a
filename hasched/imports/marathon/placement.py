"""Where an app's tasks may run: its constraints and its roles."""

import re
from decimal import Decimal
from typing import Any

from hasched.imports.fields import Fields, as_text
from hasched.imports.patterns import shell_patterns
from hasched.spec.sections.placement import Constraint, Placement
from hasched.spec.units import quote


def add_constraints(job: dict[str, Any], app: Fields) -> None:
    constraints = app.items("constraints")
    rules = []
    for index in constraints:
        try:
            attribute, operator, value = _words(constraints.raw(index))
            if operator != "GROUP_BY":
                rules.append(_rule(attribute, operator, value))
                continue
            if "placement" in job:
                raise ValueError("a job spreads by one attribute; add a 'max' constraint")
            if attribute == "hostname":
                job["placement"] = "spread"
            else:
                job["placement"] = str(Placement.parse(f"spread by {attribute}"))
                rules.append(f"{attribute} exists")
            remark = constraints.lose if value else constraints.note
            remark(index, "'spread' waits only briefly for a better agent; a 'max' constraint does")
        except ValueError as error:
            constraints.lose(index, str(error))
    job["constraints"] = list(dict.fromkeys(rules))


def _words(constraint: object) -> tuple[str, str, str]:
    words = [as_text(word) for word in constraint] if isinstance(constraint, list) else []
    match words:
        case [str(attribute), str(operator), *rest] if len(rest) <= 1 and None not in rest:
            if attribute in ("@hostname", "@region", "@zone"):
                attribute = attribute.removeprefix("@")
            return attribute, operator.upper(), (rest[0] if rest else None) or ""
    raise ValueError('expected a list such as ["hostname", "UNIQUE"]')


def _rule(attribute: str, operator: str, value: str) -> str:
    operands: list[str] = []
    match operator:
        case "UNIQUE":
            word = "unique"
        case "MAX_PER":
            word = f"max {value}"
        case "CLUSTER" if not value:
            raise ValueError(f"say which value the tasks share, as in '{attribute} = a'")
        case "IS" if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
            word, operands = "=", [f"{round(Decimal(value), 3).normalize():f}"]
        case "CLUSTER" | "IS":
            word, operands = "=", [value]
        case "LIKE" | "UNLIKE":
            try:
                operands = shell_patterns(value)
            except ValueError:
                advice = "write a 'like' constraint with *, ? and [a-z]"
                raise ValueError(f"no shell pattern means {quote(value)}; {advice}") from None
            word = "like" if re.search(r"[*?\[]", "".join(operands)) else "in"
            word = f"not {word}" if operator == "UNLIKE" else word
        case _:
            raise ValueError(f"Marathon has no operator {quote(operator)}")
    rule = Constraint.parse(f"{attribute} {word} {','.join(operands)}")
    if (rule.attribute, list(rule.values)) != (attribute, operands):
        raise ValueError("a constraint's attribute and values can hold no space or comma")
    return str(rule)


def add_role(job: dict[str, Any], app: Fields) -> None:
    """A job uses what is unreserved, and what is reserved for its one role."""
    role, accepted = app.text("role", "*"), app.texts("acceptedResourceRoles")
    reserved = [each for each in dict.fromkeys(accepted or [role]) if each not in ("*", "")]
    if role not in ("*", "", *reserved[:1]):
        app.note("role", "left out, as the app takes nothing reserved for it; check its quota")
    if not reserved:
        return
    job["role"] = reserved[0]
    field = "acceptedResourceRoles" if accepted else "role"
    if len(reserved) > 1:
        app.lose(field, f"a job has one role, and this one has {quote(reserved[0])}")
    if accepted and "*" not in accepted:
        app.lose(field, "the job also takes unreserved resources; add a constraint for its agents")
    app.note(field, f"the replicas' --roles must include {quote(reserved[0])}")
