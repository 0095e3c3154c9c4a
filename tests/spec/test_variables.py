"""`${{ name }}` in job files, and files of variables."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hasched import InvalidInput, InvalidJob, load_jobs, load_variables

HEAD = "name: web\nkind: service\ncommand: serve\n"


def file(text):
    return io.BytesIO(text.encode())


def load(text, **variables):
    [job] = load_jobs(file(HEAD + text), variables=variables)
    return job


def problems(text, **variables):
    with pytest.raises(InvalidJob) as raised:
        load(text, **variables)
    return raised.value.problems


@pytest.mark.parametrize("text", ["${{ tag }}", "$${{ tag }}", "${{ a.b }} ${{", "$$ ${A} $(A)"])
def test_with_no_variables_nothing_is_filled_or_unescaped(text):
    [job] = load_jobs(file(f"{HEAD}env: {{A: '{text}'}}\nlabels: {{'{text}': x}}"))
    assert (job.env, job.labels) == ({"A": text}, {text: "x"})


@pytest.mark.parametrize(
    "place",
    [
        "env:\n  A: ${{ v }}",
        "env: {A: ${{v}}}",
        "env: {A: '${{ v }}'}",
        'env: {"A": "${{\tv }}"}',
        "env:\n  A: |-\n    ${{ v }}",
        "x-a: &a ${{ v }}\nenv: {A: *a}",
    ],
)
@pytest.mark.parametrize(
    "value",
    ["1.10", "010", "no", "null", "", " a ", "a\nuser: root", "'\"}, B: [", "${{ v }}", r"\1 $$"],
)
def test_a_value_stays_as_it_was_typed(place, value):
    job = load(place, v=value)
    assert (job.env, job.user) == ({"A": value}, None)


@settings(deadline=None, max_examples=50)
@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_text_is_only_data(value):
    assert load("env: {A: <${{ v }}>}", v=value).env == {"A": f"<{value}>"}


def test_numbers_flags_and_durations_can_be_variables():
    text = "instances: ${{ n }}\nresources: {mem: ${{ n }}GiB}\npreemptible: ${{ p }}\n"
    job = load(text + "stop_grace: ${{ n }}s", n=3, p="yes")
    assert (job.instances, job.resources["mem"], job.stop_grace) == (3, 3072, 3)
    assert job.preemptible


def test_json_may_have_a_reference_in_a_string_or_bare():
    text = '{"name": "w${{ n }}", "kind": "service", "command": "x", "instances": ${{ n }}}'
    [job] = load_jobs(file(text), variables={"n": "2"})
    assert (job.name, job.instances) == ("w2", 2)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("$${{ v }}", "${{ v }}"),
        ("$${{ a.b", "${{ a.b"),
        ("$$${{ v }}", "$5"),
        ("$$ ${v} {{ v }} $(V)", "$$ ${v} {{ v }} $(V)"),
    ],
)
def test_two_dollars_before_the_braces_stand_for_one(written, meant):
    assert load(f"env:\n  A: {written}", v="5").env == {"A": meant}


def test_a_comment_needs_no_variable():
    assert load("instances: 2  # ${{ n }} ${{\n# ${{ m }}").instances == 2


def test_each_missing_variable_is_reported_once_at_its_own_line():
    text = "instances: ${{ n }}\nenv:\n  A: |\n    one\n    ${{ Tag }}\nretrys: 1"
    assert problems(text, tag="1") == [
        "<input>:4: the variable 'n' is not given; add --var n=VALUE",
        "<input>:8: the variable 'Tag' is not given; did you mean 'tag'?",
        "<input>:9: retrys: unknown key; did you mean 'retries'?",
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("env:\n  A: ${{ v }", "5: '${{ v }' does not name a variable"),
        ("env:\n  A: ${{ vars.v }}", "5: '${{ vars.v }}' does not name a variable"),
        ("${{ v }}: root", "4: only a value can hold a variable, not a key"),
        ("env: ${{ v }}", "4: env: expected a mapping"),
        ("instances: ${{ empty }}", "4: instances: expected a whole number"),
        ("env: {A: ${{ v }}}\ninstances: x", "5: instances: expected a whole number"),
        ("env: {A: ${{ v }}}}", "4: not valid YAML near 'env: {A: ${{ v }}}}'"),
        ("env: {A: ${{ big }}${{ big }}}", "4: env.A: the text has 200,000 bytes"),
        ("env: {A: " + "${{ big }}" * 1_000 + "}", "4: with its aliases and variables written out"),
        ("x-a: &a ${{ big }}\nx-b: [" + "*a," * 200 + "]", "5: with its aliases and variables"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_and_limits_are_reported_after_filling(text, problem):
    [found] = problems(text, v="{A: b}\n\n", empty="", big="x" * 100_000)
    assert found.startswith(f"<input>:{problem}")


def test_a_flood_of_missing_variables_ends_the_reading():
    assert len(problems("env:\n  A: " + "${{ v }}" * 20_000)) <= 3


@pytest.mark.parametrize("variables", [{"v": 1.10}, {"v": True}, {"v": None}, {"a b": "x"}])
def test_python_gives_text_or_whole_numbers(variables):
    with pytest.raises(InvalidInput, match=r"^variables: "):
        load("", **variables)


def test_files_of_variables_keep_what_was_typed_and_the_last_wins():
    files = file("a: 1.10\nb: 010\nc: no\nd: ${{ a }}\n"), file('{"c": 2.50}'), file("# none\n")
    assert load_variables(*files) == {"a": "1.10", "b": "010", "c": "2.50", "d": "${{ a }}"}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a=1\nb=2\n", "1: a file of variables is one mapping"),
        ("a: 1\n---\na: 2\n", "3: a file of variables is one mapping"),
        ("a: 1\nb: {c: 2}\n", "2: b: a variable is one piece of text, not a mapping"),
        ("a:\n", '1: a: expected text, not an empty value; write ""'),
        ("a: 1\na: 2\n", "2: 'a' is already set on line 1"),
        ("a.b: 1\n", "1: 'a.b' is not a variable's name"),
    ],
)
def test_a_wrong_file_of_variables_is_refused_with_its_line(text, problem):
    with pytest.raises(InvalidJob) as raised:
        load_variables(file(text))
    [found] = raised.value.problems
    assert found.startswith(f"<input>:{problem}")
