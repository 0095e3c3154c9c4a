"""`hasched import`, as a user runs it."""

import json
import sys

import pytest
import requests
from click.testing import CliRunner

from hasched import Client
from hasched.cli import main
from tests.e2e.clusters import running_cluster, settle

WEB = '{\r\n"id": "/shop/web", "cmd": "./serve", "env": {"V": 1.10}}\r\n'


def hasched(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_clean_import_is_quiet_and_validates(encoding):
    result = hasched("import", "marathon", "-", stdin=WEB.encode(encoding))
    assert (result.exit_code, result.stderr) == (0, "")
    [job] = json.loads(hasched("validate", "--json", "-", stdin=result.stdout).stdout)
    assert (job["name"], job["env"]["V"]) == ("shop_web", "1.10")


def test_a_loss_exits_1_and_a_note_0(tmp_path):
    file = tmp_path / "app.json"
    file.write_text(json.dumps({"id": "a", "cmd": "x", "ports": [80]}))
    result = hasched("import", "marathon", file)
    assert result.exit_code == 0
    assert result.stderr.startswith(f"{file}: /a: note: ports: ")

    file.write_text(json.dumps({"id": "a", "cmd": "x", "\x1b[2J\nuser: root": 1}))
    result = hasched("import", "marathon", file)
    assert result.exit_code == 1
    assert result.stderr.startswith(f"{file}: /a: not carried over: \\x1b[2J\\nuser: root: ")
    [job] = json.loads(hasched("validate", "--json", "-", stdin=result.stdout).stdout)
    assert "user" not in job


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read it"),
        (b'{"id": "a",\n}', "not valid JSON at line"),
        (b'{"id": "a", "cpus": {{cpus}}}', "fill the template in"),
        (b'{"id": "\xff"}', "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"mem": 1e99999999999999999999}', "too large"),
        (b'{"apps": []}', "no app in it"),
        (b'{"apps": [{"cmd": "x"}]}', "apps[0]: a Marathon app needs an id"),
        (b"1.5", "not a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_exits_2_and_prints_no_job(tmp_path, content, cause):
    file = tmp_path / "app.json"
    if content:
        file.write_bytes(content)
    result = hasched("import", "marathon", "-", file, stdin=WEB)
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{file}: " in result.stderr
    assert cause in result.stderr


def test_chronos_and_metronome_jobs_come_through_one_command(tmp_path):
    file = tmp_path / "metronome.json"
    file.write_text(json.dumps({"id": "b", "run": {"cmd": "x"}, "dependencies": [{"id": "a"}]}))
    jobs = json.dumps([{"name": "a", "command": "x", "schedule": "R/2020-01-01T00:00:00Z/P1D"}])
    result = hasched("import", "chronos", "--namespace", "shop", "-", file, stdin=jobs)
    assert (result.exit_code, result.stderr) == (0, "")
    a, b = json.loads(hasched("validate", "--json", "-", stdin=result.stdout).stdout)
    assert (a["schedule"]["every"], b["after"], b["namespace"]) == ("1d", ["a"], "shop")
    unconverted = hasched("validate", "-", stdin='{"name": "b", "command": "x", "parents": ["a"]}')
    assert "hasched import chronos" in unconverted.stderr
    wrong = hasched("import", "chronos", "-", stdin=WEB)
    assert (wrong.exit_code, "hasched import marathon" in wrong.stderr) == (2, True)


def test_an_old_style_app_becomes_ready(tmp_path):
    serve = f"exec {sys.executable} -m http.server --bind 127.0.0.1 $PORT0"
    old = {
        "id": "/shop/web",
        "cmd": f"printenv MARATHON_APP_ID PORT > about && {serve}",
        "args": None,
        "cpus": 0.1,
        "ports": [10000],
        "uris": [],
        "healthChecks": [{"protocol": "HTTP", "path": "/about", "intervalSeconds": 1}],
        "upgradeStrategy": {"minimumHealthCapacity": 0.5, "maximumOverCapacity": 0},
    }
    result = hasched("import", "marathon", "-", stdin=json.dumps(old))
    assert result.exit_code == 0
    shape = {"agents": 1, "replicas": 1, "serve_args": ["--takeover-after", "60s"]}
    with running_cluster(tmp_path, **shape) as cluster, Client(cluster.urls) as client:
        settle(cluster)
        apply = ["--url", cluster.urls[0], "apply", "-", "--wait", "--timeout", "90s"]
        applied = hasched(*apply, stdin=result.stdout)
        assert applied.exit_code == 0, applied.output
        [task] = client.tasks("shop_web")
        port = task.ports["port0"]
        answer = requests.get(f"http://127.0.0.1:{port}/about", timeout=30)
        assert answer.text == f"/shop/web\n{port}\n"


@pytest.mark.long
def test_a_pod_and_an_app_that_fills_its_only_agent_run_and_are_updated(tmp_path):
    serve = f"exec {sys.executable} -m http.server --bind 127.0.0.1"
    small = {"cpus": 0.1, "mem": 64}
    mounts = [{"name": "pages", "mountPath": "www"}]
    pod = {
        "id": "/pod",
        "volumes": [{"name": "pages"}],
        "containers": [
            {
                "name": "web",
                "exec": {"command": {"shell": f"cd www && {serve} $ENDPOINT_HTTP"}},
                "endpoints": [{"name": "http", "hostPort": 0}],
                "healthCheck": {"http": {"endpoint": "http", "path": "/by"}, "intervalSeconds": 1},
                "volumeMounts": mounts,
                "resources": small,
            },
            {
                "name": "writer",
                "exec": {"command": {"shell": "echo $MARATHON_CONTAINER_ID > www/by; sleep 999"}},
                "volumeMounts": mounts,
                "resources": small,
            },
        ],
    }
    app = {"id": "/app", "cmd": "sleep 999", "constraints": [["hostname", "UNIQUE"]], **small}

    shape = {"agents": 1, "replicas": 1, "serve_args": ["--takeover-after", "60s"]}
    with running_cluster(tmp_path, **shape) as cluster, Client(cluster.urls) as client:

        def deploy(*definitions):
            result = hasched("import", "marathon", "-", stdin=json.dumps(definitions))
            apply = ["--url", cluster.urls[0], "apply", "-", "--wait", "--timeout", "150s"]
            applied = hasched(*apply, stdin=result.stdout)
            assert (result.exit_code, applied.exit_code) == (0, 0), applied.output

        settle(cluster)
        deploy(pod, app)
        port = client.tasks("pod")[0].ports["http"]
        assert requests.get(f"http://127.0.0.1:{port}/by", timeout=30).text == "writer\n"
        # The new version is healthy only if its check goes to this number, and it has no other.
        deploy(app | {"healthChecks": [{"protocol": "TCP", "port": port, "intervalSeconds": 1}]})
        assert [task.version for task in client.tasks("app") if task.state == "running"] == [2]
