"""The operator's file: what `hasched-service` lines become, and what is refused."""

import pytest
from click.testing import CliRunner

from hasched import InvalidInput
from hasched.balancer.config import Backend, Config
from hasched.cli import main
from tests.deploy.tools import ROOT, tool

WEB = "listen web\n  bind 127.0.0.1:8080\n"


def read(tmp_path, text):
    (path := tmp_path / "lb.cfg").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Config.read(path)


def check(path, program=None):
    arguments = ["haproxy", "--check", "--haproxy", program or tool("haproxy"), str(path)]
    result = CliRunner().invoke(main, arguments)
    return result.exit_code, result.output


def test_a_file_from_another_editor_reads_the_same(tmp_path):
    text = "\ufeffbackend b\r\n\thasched-service  web@shop http ssl  verify none # TLS\r\n"
    assert read(tmp_path, text).backends == [Backend("b", "shop", "web", "http", "ssl verify none")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (WEB, "lb.cfg: no backend has a line"),
        (WEB + "hasched-service web", "lb.cfg:3: expected a service and a port's name"),
        (WEB + "hasched-service Web! http", "lb.cfg:3: 'Web!' is not a valid name"),
        (WEB + "hasched-service web@a.b http", "lb.cfg:3: 'a.b' is not a valid name"),
        (WEB + 'hasched-service web http sni "$NAME"', "with no quote"),
        (WEB + "hasched-service a http\nhasched-service b http", "lb.cfg:4: web has a service"),
        (WEB + "frontend f\nhasched-service web http", "belongs in a 'backend' or 'listen'"),
        (WEB + "default-server ssl\nhasched-service web http", "ignores 'default-server'"),
        (WEB.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda each: str(each)[-25:],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, problem):
    with pytest.raises(InvalidInput) as caught:
        read(tmp_path, text)
    assert problem in str(caught.value)


def test_haproxy_judges_the_rest_by_the_lines_of_the_operators_file(tmp_path):
    assert check(ROOT / "examples/haproxy.cfg")[0] == 0
    read(tmp_path, f"defaults\n timeout server 5m\n{WEB}hasched-service web http\nbogus\n")
    status, said = check(tmp_path / "lb.cfg")
    assert (status, f"[{tmp_path}/lb.cfg:6]" in said, "'bogus'" in said) == (2, True, True)
    assert "install HAProxy" in check(tmp_path / "lb.cfg", str(tmp_path / "none"))[1]
