import codecs
import io
import json
from pathlib import Path

import pytest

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
    "empty key": CLEAN + "env:\n",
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
        "f:14: needs: a job cannot need itself",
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
    "f:4: this is not UTF-8": (HEAD + "# café\n").encode("latin-1"),
    "f:4: remove the control character U+001B": HEAD + "# \x1b\n",
    "indent with spaces, not tabs": HEAD + "env:\n\tA: b\n",
    "f:3: not valid YAML": HEAD.replace("serve\n", "echo a: b\n"),
    "from line 4": HEAD + "ports: [http\n\n",
    "use single quotes": HEAD + 'env: {A: "\\d"}\n',
    "a directive or an escape": "%YAML 1.9\n---\n" + HEAD,
    "f:3: YAML takes a leading '!'": HEAD.replace("serve\n", "! grep x\n"),
    "f:5: env.A: expected text, not an empty value": HEAD + "env:\n  A:\n",
    "f:4: a key must be text": HEAD + "env: {[a]: b}\n",
    "f:4: '<<' takes an alias": HEAD + "<<: base\n",
    "f:4: no anchor 'loop'": HEAD + "env: &loop {A: *loop}\n",
    "f:1: values are nested more than 20 deep": "[" * 100_000,
    "f:21: values are nested more than 20 deep": DEEP_ALIASES,
    "over 500,000 values": MANY_ALIASES,
    "f: a file is at most 4 MiB": "#" * 5_000_000,
}


@pytest.mark.parametrize("problem", REFUSALS)
def test_a_bad_file_names_the_cause(problem):
    [found] = problems(REFUSALS[problem])
    assert problem in found


def test_a_flood_of_mistakes_is_cut_short():
    assert problems("- x\n" * 1_000)[100:] == ["f: there may be more mistakes; fix these first"]


def test_the_examples_are_valid():
    examples = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
    assert {"web", "ranks"} <= {job.name for job in load_jobs(*examples)}
