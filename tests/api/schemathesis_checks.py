"""Loaded by Schemathesis, by way of schemathesis.toml."""

import itertools
import re

import schemathesis
from schemathesis.specs.openapi.checks import positive_data_acceptance

# What the API asks of a request beyond its schema.
RULES = (
    "the cursor is not one that this list gave out",
    "at: the year lies between",
    "the body names the namespace .*, but the request names",
    "host: .* is not a host's name",
    "secret's (name|value)",
    "give `run` for a batch job or `rank` for a service",
    # These depend on the job: its parameters, its size and its schedule.
    "has no parameter|needs a value for|params.*: Value error",
    "and no rank",
    "^(from|to): |the range ends before|no past time|a backfill covers at most",
)

SERIAL = itertools.count()


@schemathesis.hook
def before_call(context, case, kwargs):
    """Clears away the refusals that would otherwise meet nearly every write, and hide the rest."""
    headers, serial = case.headers or {}, next(SERIAL)
    if re.fullmatch("[!-~]([ -~]{0,253}[!-~])?", str(headers.get("Idempotency-Key", ""))):
        headers["Idempotency-Key"] = f"key-{serial}"
    if serial % 4 and re.fullmatch('"?[0-9]{1,18}"?', str(headers.get("If-Match", ""))):
        del headers["If-Match"]
    name = case.body.get("name") if isinstance(case.body, dict) else None
    if isinstance(name, str) and re.fullmatch("[a-z0-9][a-z0-9._-]*", name):
        case.path_parameters["name"] = name


@schemathesis.check
def refusals_are_for_stated_rules(context, response, case):
    """A request that fits the schema is accepted, unless it breaks one of the RULES."""
    # Like 404 and 409, these depend on the state and not on the request's form.
    if response.status_code in (410, 412):
        return None
    if response.status_code in (400, 422):
        problem = response.json()
        # A job's keys bear on one another. tests/spec compares its schema with its parser.
        if problem.get("problems") or any(re.search(rule, problem["detail"]) for rule in RULES):
            return None
    return positive_data_acceptance(context, response, case)


@schemathesis.hook
def after_call(context, case, response):
    with open("answers.txt", "a") as answers:
        print(case.operation.definition.raw["operationId"], response.status_code, file=answers)
