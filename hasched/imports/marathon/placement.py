"""Where an app's or a pod's tasks may run: its constraints and its roles."""

import math

from hasched.imports.constraints import plain_attribute, rule, words_of
from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.spec.sections.placement import Placement
from hasched.spec.units import quote
from hasched.spec.values import MAX_INSTANCES, whole_number


def add_constraints(job: Keys, owner: Fields) -> None:
    constraints = owner.items("constraints")
    rules = []
    for index in constraints:
        try:
            attribute, operator, value = _words(constraints, index)
            if operator != "GROUP_BY":
                rules.append(rule(attribute, operator, value))
                continue
            rules += _spread(job, attribute, value)
            if job["instances"] > 1:
                advice = "Marathon kept the spread even at any size, and a job only prefers that"
                constraints.lose(index, advice)
        except ValueError as error:
            constraints.lose(index, str(error))
    job["constraints"] = list(dict.fromkeys(rules))


def add_role(job: Keys, owner: Fields, placement: Fields) -> None:
    """A job has one role, and takes what is reserved for it, what is unreserved, or both."""
    role, accepted = owner.text("role", "*"), placement.texts("acceptedResourceRoles")
    reserved = [each for each in dict.fromkeys(accepted) if each not in ("*", "")]
    chosen = next((each for each in (*reserved, role) if each not in ("*", "")), None)
    # With volumes a job cannot choose, which matters only if its role may have reservations.
    if accepted and not (reserved and "*" in accepted) and (chosen or "volumes" not in job):
        job["resources_from"] = "reserved" if reserved else "unreserved"
    if not chosen:
        return
    job["role"] = chosen
    if len(reserved) > 1:
        advice = f"a job has one role, and this one has {quote(chosen)}"
        placement.lose("acceptedResourceRoles", advice)
    fields, key = (placement, "acceptedResourceRoles") if reserved else (owner, "role")
    fields.note(key, f"the replicas' --roles must include {quote(chosen)}")


def _words(constraints: Fields, index: str) -> tuple[str, str, str]:
    """An app's constraint is a list, and a pod's is an object."""
    if not isinstance(constraints.raw(index), dict):
        return words_of(constraints.raw(index))
    each = constraints.section(index)
    attribute = plain_attribute(each.text("fieldName"))
    return attribute, each.text("operator").upper(), each.text("value")


def _spread(job: Keys, attribute: str, groups: str) -> list[str]:
    """The placement and the rules that come closest to GROUP_BY."""
    if "placement" in job:
        raise ValueError("a job spreads by one attribute; add a 'max' constraint")
    by_host = attribute == "hostname"
    job["placement"] = "spread" if by_host else str(Placement.parse(f"spread by {attribute}"))
    if groups.isdecimal() and job["instances"] > 1:
        most = math.ceil(job["instances"] / whole_number(groups, 1, MAX_INSTANCES))
        return [rule(attribute, "MAX_PER", str(most))]
    return [] if by_host else [f"{attribute} exists"]
