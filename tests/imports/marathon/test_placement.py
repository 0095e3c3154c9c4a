import re
from fnmatch import fnmatchcase
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hasched.imports.patterns import shell_patterns
from tests.imports.marathon.importing import app


@pytest.mark.parametrize(
    ("constraint", "rule"),
    [
        (["@hostname", "UNIQUE"], "hostname unique"),
        (["rack", "CLUSTER", "r1"], "rack = r1"),
        (["cores", "IS", "10.0"], "cores = 10"),
        (["rack", "MAX_PER", "2"], "rack max 2"),
        (["rack", "LIKE", "r(1|2)"], "rack in r1,r2"),
        (["rack", "UNLIKE", "r-[1-3]"], "rack not like r-[1-3]"),
        (["hostname", "LIKE", r"^db\d{2}\..*$"], "hostname like db[0-9][0-9].*"),
        (["rack", "LIKE", "r[0-9]+"], None),
        (["rack", "LIKE", ".*{2}"], None),
        (["rack", "CLUSTER"], None),
        (["rack", "CLUSTER", "a,b"], None),
        (["rack in", "CLUSTER", "a"], None),
        (["@zone", "UNIQUE"], "zone unique"),
        (["@region", "IS", "west"], "region = west"),
        (["@rack", "UNIQUE"], None),
        ("hostname:UNIQUE", None),
    ],
)
def test_constraints(constraint, rule):
    outcome = app(constraints=[constraint])
    assert list(map(str, outcome.job.constraints)) == ([rule] if rule else [])
    assert outcome.lost == ([] if rule else ["constraints[0]"])


def test_group_by_becomes_a_preference_which_is_a_loss():
    outcome = app(instances=5, constraints=[["rack", "GROUP_BY", "3"]])
    assert (str(outcome.job.placement), outcome.lost) == ("spread by rack", ["constraints[0]"])
    assert list(map(str, outcome.job.constraints)) == ["rack max 2"]
    assert app(constraints=[["rack", "GROUP_BY"]]).lost == []  # one task has no spread


@pytest.mark.parametrize(
    ("role", "accepted", "expected", "is_loss"),
    [
        ("shop", None, ("shop", "any"), False),
        (None, ["*", "public"], ("public", "any"), False),
        ("public", ["*"], ("public", "unreserved"), False),
        (None, ["*"], (None, "unreserved"), False),
        (None, ["public"], ("public", "reserved"), False),
        (None, ["*", "a", "b"], ("a", "any"), True),
    ],
)
def test_roles(role, accepted, expected, is_loss):
    outcome = app(role=role, acceptedResourceRoles=accepted)
    assert (outcome.job.role, outcome.job.resources_from) == expected
    assert (bool(outcome.lost), bool(outcome.noted)) == (is_loss, bool(expected[0]))


PIECES = r"a 1 . .* .+ \. \d [a1] [^a] ( ) (a|1) | ? + * {2} ^ $".split()  # noqa: SIM905
VALUES = ["".join(letters) for size in range(5) for letters in product("a1.", repeat=size)]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join))
def test_patterns_match_just_what_the_expression_does(expression):
    try:
        patterns = shell_patterns(expression)
    except ValueError:
        return
    matched = [value for value in VALUES if any(fnmatchcase(value, each) for each in patterns)]
    assert matched == list(filter(re.compile(expression).fullmatch, VALUES))
