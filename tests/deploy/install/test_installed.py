"""hasched, installed outside the checkout. From git, that is the latest commit."""

import json
import signal
import subprocess
import sys

import pytest

from hasched.local.loopback import ask
from hasched.local.processes import wait_for
from tests.deploy.install.users import IS_ROOT, PYTHON, environment, make_home, unprivileged
from tests.deploy.tools import ROOT, run

pytestmark = pytest.mark.timeout(900)

USERS = {"unprivileged": unprivileged()} | ({"root": {}} if IS_ROOT else {})
STATIC = "hasched/api/dashboard/static"


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, outside):
    """The environment's folder, and the dashboard's files as its source has them."""
    home = make_home(outside / request.param, unprivileged())
    as_user = {"cwd": home, "env": environment(home), "timeout": 600, **unprivileged()}
    if request.param == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", home, ROOT)
        [requirement], source = home.glob("*.whl"), ROOT
    else:
        source = home / "source"
        # By way of a bundle, since git distrusts a repository that belongs to another user.
        run("git", "bundle", "create", home / "bundle", "HEAD", cwd=ROOT)
        run("git", "clone", home / "bundle", source, **as_user)
        requirement = f"git+{source.as_uri()}"
    static = {path.name: path.read_bytes() for path in (source / STATIC).iterdir()}
    run(PYTHON, "-m", "venv", home / "venv", **as_user)
    run(home / "venv/bin/pip", "install", requirement, **as_user)
    return home / "venv", static


@pytest.mark.parametrize("who", USERS)
def test_dev_run_and_the_dashboard(installed, who):
    venv, static = installed
    hasched, home = venv / "bin/hasched", make_home(venv.with_name(who), USERS[who])
    as_user = {"cwd": home, "env": environment(home), **USERS[who]}
    description, log = home / ".hasched/cluster.json", home / "log"
    with log.open("w") as output:
        dev = subprocess.Popen(
            [hasched, "dev", "--port", "0"], stdout=output, stderr=output, **as_user
        )
    try:
        wait_for(lambda: description.exists() or dev.poll() is not None, "`hasched dev`", 180)
        assert dev.poll() is None, log.read_text()
        url = json.loads(description.read_text())["replicas"][0]["url"]

        task = "id -u; python3 -c 'import hasched.executor as e; print(e.__file__)'"
        printed = run(hasched, "--url", url, "run", "--", task, **as_user)
        user, module = printed.split()[-2:]
        assert user != "0"
        assert module.startswith(str(venv))

        for name, content in static.items():
            path = "/" if name == "index.html" else f"/dashboard/{name}"
            assert ask("GET", url + path).content == content
    finally:
        dev.send_signal(signal.SIGINT)
        dev.wait(60)
    assert dev.returncode == 0, log.read_text()
