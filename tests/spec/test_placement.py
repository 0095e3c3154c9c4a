import pytest

from hasched.spec.sections.placement import Constraint, Placement

VALUES = ["a", "ab", "A", "2.5", None]


@pytest.mark.parametrize(
    ("text", "admitted", "limit"),
    [
        ("rack in a,2.5", ["a", "2.5"], None),
        ("rack not in a,ab", ["A", "2.5", None], None),
        ("rack = a", ["a"], None),
        ("rack != a", ["ab", "A", "2.5", None], None),
        ("rack like a*", ["a", "ab"], None),
        ("rack like a.*,[A-Z]", ["A"], None),
        ("rack not like a?", ["a", "A", "2.5", None], None),
        ("rack exists", VALUES[:-1], None),
        ("hostname unique", VALUES[:-1], 1),
        ("rack max 2", VALUES[:-1], 2),
    ],
)
def test_what_a_constraint_admits(text, admitted, limit):
    constraint = Constraint.parse(text)
    assert [value for value in VALUES if constraint.admits(value)] == admitted
    assert constraint.limit == limit
    assert str(constraint) == text


@pytest.mark.parametrize(
    ("typed", "normal"),
    [(" Rack  NOT in A, 010 ", "Rack not in A,010"), ("rack!=a", "rack != a"), ("r=1", "r = 1")],
)
def test_spellings_of_a_constraint(typed, normal):
    assert str(Constraint.parse(typed)) == normal


def test_a_pattern_of_many_stars_does_not_backtrack_for_ever():
    assert not Constraint.parse(f"rack like {'*a' * 120}b").admits("a" * 255)


def test_placements():
    assert [Placement.parse(text) for text in ("Pack", "spread", "spread  by Rack")] == [
        Placement("pack"),
        Placement("spread"),
        Placement("spread", "Rack"),
    ]
