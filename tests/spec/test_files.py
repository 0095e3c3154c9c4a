import codecs
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hasched import InvalidJob, Job, load_jobs

HEAD = "name: web\nkind: service\ncommand: serve\n"
CLEAN = "name: web\nkind: service\ncommand: |\n  echo café\n  serve\nresources: {mem: 1024}\n"
WEB = Job(name="web", kind="service", command="echo café\nserve\n", resources={"mem": 1024})


def load(content):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    stream.name = "f"
    return load_jobs(stream)


def problems(content):
    with pytest.raises(InvalidJob) as caught:
        load(content)
    return caught.value.problems


SPELLINGS = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "capital kind": CLEAN.replace("service", "Service"),
    "unit": CLEAN.replace("1024", "1G"),
    "empty documents": f"---\n---\n{CLEAN}---\n# nothing\n",
    "tabs that separate": CLEAN.replace("name: ", "name:\t").replace("1024}", "1024}\t# c\n\t"),
    "anchor holder": "x-small: &small {mem: 1G}\n" + CLEAN.replace("{mem: 1024}", "*small"),
    "empty amount": CLEAN.replace("1024", "1024, disk: "),
    "joined files": "\ufeff---\n\ufeff---\n" + CLEAN,
    "JSON with comments and trailing commas": '// web\n{"$schema": "a//b", /* it\'s\n"x" */'
    + json.dumps(WEB.normal_form())[1:-1]
    + ", // last\n}",
    "empty key": CLEAN + "env:\n",
    "CR alone": CLEAN.replace("\n", "\r"),
    "JSON with tabs": json.dumps(WEB.normal_form(), indent="\t"),
    "compact JSON list": json.dumps([WEB.normal_form()], separators=(",", ":")),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_same_job(spelling):
    assert load(SPELLINGS[spelling]) == [WEB]


@pytest.mark.parametrize("directive", ["", "%YAML 1.1\n---\n"])
@pytest.mark.parametrize(
    "typed", ["1.10", "010", "no", "True", "0x1F", "1e3", "2024-01-02", "1:30"]
)
def test_text_stays_as_typed(directive, typed):
    [job] = load(f"{directive}{HEAD}env:\n  ON: {typed}\n")
    assert job.env == {"ON": typed}


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_json_text_survives_the_yaml_parser(ensure_ascii):
    job = Job(name="a", kind="batch", command="x", env={"A": "🎨 \x7f \x85 \u2028 \t/"})
    assert load(json.dumps(job.normal_form(), ensure_ascii=ensure_ascii)) == [job]


def test_anchors_and_merges_share_keys_and_own_keys_win():
    first, second = load(
        "- &base {name: a, kind: batch, command: [echo, 007], env: &env {A: 1}}\n"
        "- {name: b, <<: *base, labels: *env}\n"
    )
    assert (first.name, second.name) == ("a", "b")
    assert second.command == ("echo", "007")
    assert second.env == second.labels == {"A": "1"}


def test_each_document_may_be_a_list():
    job = "- {{name: {}, kind: batch, command: x}}\n"
    for separator in ("---\n", "...\n---\n"):
        assert [j.name for j in load(separator.join(map(job.format, "ab")))] == ["a", "b"]


def test_an_item_that_only_holds_anchors_is_no_job():
    [job] = load("- x-base: &base {kind: batch, command: x}\n- {name: a, <<: *base}\n")
    assert job == Job(name="a", kind="batch", command="x")


@pytest.mark.parametrize("written", ["a\tb", "'a\tb'", '"a\tb"', "|-\n    a\tb"])
def test_a_tab_in_a_value_stays(written):
    assert load(f"{HEAD}env:\n  A:\t{written}\n")[0].env == {"A": "a\tb"}


def test_what_looks_like_a_comment_in_json_text_stays():
    job = Job(name="a", kind="batch", command='ls /* "//" */ [a,] \\')
    assert load(json.dumps(job.normal_form()) + " // end") == [job]


@pytest.mark.parametrize(("word", "meant"), [("Yes", True), ("on", True), ("no", False)])
def test_a_switch_may_be_yes_or_no(word, meant):
    assert load(f"{HEAD}update: {{rollback: {word}}}")[0].update.rollback is meant


def places(content):
    return [": ".join(problem.split(": ")[:2]).split(";")[0] for problem in problems(content)]


def test_a_broken_document_hides_neither_earlier_jobs_nor_later_documents():
    assert places(
        "- {name: a, kind: x, command: x}\n- name: b\n kind: batch\n"
        "---\nname: 'open\n"
        "--- {name: c, env: *none}\n"
        f"--- # \x1b\n---\n{HEAD}instances: x\n"
    ) == [
        "f:1: kind",
        "f:3: not valid YAML near ' kind",
        'f:6: not valid YAML near "name',
        "f:6: no anchor 'none' ends above this",
        "f:7: remove the control character U+001B",
        "f:12: instances",
    ]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("update: {min_ready: 1h, deadline: x}", ["update.deadline"]),
        ("health: {htp: /}", ["health.htp"]),
        ("ports: {a: x}\nhealth: {tcp: a}", ["ports.a"]),
        ("container: {imag: x}", ["container.imag"]),
    ],
)
def test_an_invalid_value_causes_no_second_error(keys, expected):
    assert places(HEAD + keys) == [f"f:4: {place}" for place in expected]


def test_a_folder_is_named_as_one(tmp_path):
    with pytest.raises(InvalidJob, match="this is a folder; name its files"):
        load_jobs(tmp_path)


PIECES = [
    *HEAD.splitlines(keepends=True),
    "---",
    "...",
    "&a ",
    "*a",
    "<<: ",
    "- ",
    ": ",
    "x-",
    "/*",
]
PIECES += ["//", "%YAML 1.9", "needs", "env", "ports", *"\n\n\t []{},\"'\\|!?#\x1b\x85\xa0\ufeff"]


@settings(deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
@example('" ": 1')
def test_any_text_gives_jobs_or_located_problems(text):
    try:
        assert load(text)
    except InvalidJob as error:
        lines = error.problems
    else:
        lines = []
    assert all(re.match(r"f(:[1-9]\d*)?: \S", line) and line.isprintable() for line in lines)


def test_all_mistakes_come_together_with_file_and_line(tmp_path):
    one, two, absent = tmp_path / "one.yaml", tmp_path / "two.yaml", tmp_path / "absent.yaml"
    one.write_text(HEAD + "instnces: 2\nresources:\n  cpus: 1\n  mem: lots\ncommand: again\n")
    two.write_text("name: fine\nkind: batch\ncommand: x\n---\nname: web\nkind: batch\n")
    with pytest.raises(InvalidJob) as caught:
        load_jobs(one, two, absent)
    assert [line.replace(f"{tmp_path}/", "") for line in caught.value.problems] == [
        "one.yaml:4: instnces: unknown key; did you mean 'instances'?",
        "one.yaml:7: resources.mem: 'lots' is not a size; write it as in 256MiB, 1GiB or 1024",
        "one.yaml:8: 'command' is already set on line 3; keep one",
        "two.yaml:5: name: 'web' is already used at one.yaml:1; rename one",
        "two.yaml:5: command: this key is required, as in 'command: ./serve', "
        "unless there is a container or an executor",
        "absent.yaml: cannot read it: No such file or directory",
    ]


def test_nested_mistakes_and_conflicts_come_together_with_their_lines():
    assert problems(
        HEAD + "fetch:\n  - /fine\n  - uri: /tool\n    cach: true\n"
        "constraints:\n  - rack exists\n  - rack max 0\n"
        "container:\n  image: nginx\n  pul: always\n"
        "needs: [web]\n"
    ) == [
        "f:7: fetch.1.cach: unknown key; did you mean 'cache'?",
        "f:10: constraints.1: expected a whole number from 1 to 1,000,000",
        "f:13: container.pul: unknown key; did you mean 'pull'?",
        "f:14: needs: a job cannot need itself; remove its own name",
    ]


def test_each_cycle_is_reported_once_even_across_files(tmp_path):
    one, two = tmp_path / "one.yaml", tmp_path / "two.yaml"
    one.write_text(
        "- {name: a, kind: service, command: x, needs: [elsewhere, b]}\n"
        "- {name: c, kind: batch, command: x, after: [d]}\n"
    )
    two.write_text(
        "- {name: b, kind: service, command: x, needs: [a]}\n"
        "- {name: d, kind: batch, command: x, after: [c]}\n"
    )
    assert len(load_jobs(one)) == 2
    with pytest.raises(InvalidJob) as caught:
        load_jobs(one, two)
    assert caught.value.problems == [
        f"{one}:1: needs: these jobs wait for each other in a cycle: a -> b -> a",
        f"{one}:2: after: these jobs wait for each other in a cycle: c -> d -> c",
    ]


def test_a_long_cycle_is_cut_short():
    job = "- {{name: j{}, kind: batch, command: x, after: [j{}]}}\n"
    [found] = problems("".join(job.format(n, (n + 1) % 30) for n in range(30)))
    assert found.endswith("j6 -> j7 -> ... -> j0")


MANY_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
DEEP_ALIASES = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2_000))
REFUSALS = {
    "f: there is no job in it": "# only a comment\n",
    "f:1: expected a mapping": "just words\n",
    "f: line 4 is not UTF-8": (HEAD + "# café\n").encode("latin-1"),
    "f:4: remove the control character U+001B": HEAD + "# \x1b\n",
    r"f:5: not valid YAML near '\tA: b'": HEAD + "env:\n\tA: b\n",
    "f:3: not valid YAML": HEAD.replace("serve\n", "echo a: b\n"),
    "from line 4": HEAD + "ports: [http\n\n",
    "unknown escape character 'd'": HEAD + 'env: {A: "\\d"}\n',
    "a directive or an escape": "%YAML 1.9\n---\n" + HEAD,
    "f:3: YAML takes a leading '!'": HEAD.replace("serve\n", "! grep x\n"),
    "f:5: env.A: expected text, not an empty value": HEAD + "env:\n  A:\n",
    "f:4: a key must be text": HEAD + "env: {[a]: b}\n",
    "f:4: '<<' takes an alias": HEAD + "<<: base\n",
    "f:4: no anchor 'loop'": HEAD + "env: &loop {A: *loop}\n",
    "f:1: values are nested more than 20 deep": "[" * 100_000,
    "f:345: with its aliases written out": DEEP_ALIASES,
    "a job has over 60,000 values": MANY_ALIASES,
    "over 500,000 values": f"- x-a: &a [{'x,' * 100}]\n- x-b: &b [{'*a,' * 500}]\n"
    + "- x-c: *b\n" * 10,
    "over 16 MiB of text": f"x-a: &a {'x' * 20_000}\nx-b: [{'*a,' * 1_000}]\n",
    "f: a file has at most 20,000 documents": "---\n" * 20_001,
    "f:20001: a file has at most 20,000 jobs": "-\n" * 20_001,
    "f:4: instances: expected a whole number": HEAD + "instances: " + "9" * 10_000,
    "f:1: remove the control character U+007F": b"\x7fELF\x02\x01\x01\0\0\0",
    "f:3: curly quotes": HEAD.replace("serve\n", "\u201cserve it\u201d\n"),
    "f:4: replace the no-break": HEAD + "user: \xa0www\n",
    r"f:1: not valid YAML near 'name:\xa0web'": "name:\xa0web\nkind: service\n",
    "f:4: not valid YAML near 'instances:3'": HEAD + "instances:3\n",
    "put a space after the ':' in 'cpus:1'": HEAD + "resources: {cpus:1}\n",
    "f:1: not valid YAML near '```yaml'": f"```yaml\n{HEAD}```\n",
    "put text that holds symbols in single quotes": HEAD + "env: {A: ${B}}\n",
    "f:3: not valid JSON: Expecting ','": '// web\n{"name": "a"\n"kind": "batch"}',
    "as in 'ports: {http: 8080}'": HEAD + "ports: [8080]\n",
    "'container: {ports: {http: 80}}'": HEAD + "ports: ['8080:80']\n",
    "did you mean 'schedule.start_deadline'?": HEAD + "start_deadline: 5m\n",
    "'schedule: {every: 5m}'": HEAD.replace("service", "batch") + "schedule: every 5m\n",
    "write 0.5": HEAD + "resources: {cpus: 500m}\n",
    "directly in 'resources'": HEAD + "resources: {limits: {cpu: 1}}\n",
    "as in 'env: {MODE: production}', not a list": HEAD + "env: [A=b]\n",
    "f:3: cmd: unknown key; did you mean 'command'?": HEAD.replace("command", "cmd"),
    "did you mean 'container.image'?": HEAD.replace("command", "image"),
    "did you mean 'my-app'?": HEAD.replace("web", "My App"),
    "start its name with 'x-'": HEAD + "defaults: &defaults {A: b}\n",
    "f: a file is at most 4 MiB": "#" * 5_000_000,
}


@pytest.mark.parametrize("problem", REFUSALS)
def test_a_bad_file_names_the_cause(problem):
    [found] = problems(REFUSALS[problem])
    assert problem in found


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("jobs:\n- name: a\n", "make the list of jobs the whole file"),
        ('{"id": "/web", "cmd": "serve", "cpus": 1}', "`hasched import marathon FILE`"),
        ('{"apps": []}', "`hasched import marathon FILE`"),
        ("apiVersion: apps/v1\nkind: Deployment\n", "does not read Kubernetes manifests"),
        ("services:\n  web: {image: nginx}\n", "does not read Compose files"),
    ],
)
def test_another_schedulers_file_is_named_as_one(text, advice):
    assert advice in "\n".join(problems(text))


def test_a_flood_of_mistakes_is_cut_short():
    assert problems("- x\n" * 1_000)[100:] == ["f: there may be more mistakes; fix these first"]


def test_the_examples_are_valid():
    examples = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
    assert {"web", "ranks"} <= {job.name for job in load_jobs(*examples)}
